"""Ultralytics trainings that know nothing of cuda-farm, compared with their plain runs."""

import csv
import random
import re
import subprocess
import sys

import cv2
import numpy as np
import pytest

from tests.hooks.test_keras import KILL, SELDOM, plain_run
from tests.hooks.trainings import Start, finish, interrupt, training_job, weights
from tests.rehearsal import offline

pytestmark = pytest.mark.slow
# Ultralytics looks for the network, and reports to its makers.
OFFLINE = (sys.executable, offline.__file__)
BATCHES = 5
TINY = """
nc: 1
end2end: {end2end}
backbone:
  - [-1, 1, Conv, [8, 3, 2]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [16, 3, 2]]
head:
  - [[2, 3], 1, Detect, [nc]]
"""


def draw_squares(folder, count):
    generator = np.random.default_rng(count)
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        image, (x, y) = generator.integers(60, size=(64, 64, 3)), generator.integers(32, size=2)
        image[y : y + 32, x : x + 32] = 255
        cv2.imwrite(str(folder / f"images/{number}.png"), image.astype("uint8"))
        (folder / f"labels/{number}.txt").write_text(f"0 {(x + 16) / 64} {(y + 16) / 64} 0.5 0.5")


def yolo_job(folder, arguments="", versions="ultralytics", **parameters):
    draw_squares(folder / "train", 4 * BATCHES)
    draw_squares(folder / "val", 12)
    (folder / "data.yaml").write_text(f"path: {folder}\ntrain: train\nval: val\nnames: [square]\n")
    # From 8.4 on, such a model's loss has a schedule of its own.
    (folder / "tiny.yaml").write_text(TINY.format(end2end=versions == "ultralytics"))
    for settings in (folder / "settings", folder / "settings/Ultralytics"):
        settings.mkdir()
        (settings / "Arial.ttf").touch()  # or it would download one
    env = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
    env |= {"YOLO_CONFIG_DIR": str(folder / "settings"), "MPLCONFIGDIR": str(folder / "plots")}
    env |= {"MODEL": str(folder / "tiny.yaml"), "DATA": str(folder / "data.yaml")}
    job = training_job(folder, "yolo_train.py", arguments, versions=versions, env=env, **parameters)
    job.env.pop("PYTEST_CURRENT_TEST", None)  # with it, Ultralytics writes among its own files
    job.prefix = OFFLINE
    return job


def batches(*logs):
    """The images of each, and the number of updates before it."""
    return re.findall(r"images (\S+ fold \d step \d+)", "".join(logs))


def results(path):
    return [{**row, "time": ""} for row in csv.DictReader(path.read_text().splitlines())]


def files_in(folder):
    paths = (path for path in folder.glob("train*/**/*") if "tfevents" not in path.name)
    return sorted(str(path.relative_to(folder)) for path in paths)


def assert_same_as_plain(job, last):
    log, folder = plain_run(job)
    assert re.findall("ends after .*", last.log)[-1] == re.findall("ends after .*", log)[-1]
    assert weights(last.log) == weights(log)
    assert files_in(job.file("")) == files_in(folder) != []
    for path in folder.glob("*/results.csv"):
        assert results(job.file(path.relative_to(folder))) == results(path)
    return log


@pytest.mark.parametrize("versions", ["ultralytics", "ultralytics-oldest"])
def test_a_notice_costs_no_batch_and_changes_no_result(tmp_path, versions):
    job = yolo_job(tmp_path, "" if "oldest" in versions else "warmup_epochs=1.5", versions)
    first = interrupt(job, "SIGTERM", after_steps=random.Random(versions).randint(6, 8))
    with Start(job) as second:
        second.until(lambda: "validating" in second.log, "a validation")
        second.strike("SIGTERM")
    third = interrupt(job.resumed(), "SIGTERM", after_steps=2 * BATCHES + 1)
    last = finish(job)

    assert f"continues from epoch 2, batch {BATCHES}." in third.log
    log = assert_same_as_plain(job, last)
    assert batches(first.log, second.log, third.log, last.log) == batches(log)
    assert b"cuda_farm" not in job.file("train/weights/best.pt").read_bytes()


@pytest.mark.parametrize("versions", ["ultralytics", "ultralytics-oldest"])
def test_with_loader_processes_the_images_go_on_in_their_order(tmp_path, versions):
    job = yolo_job(tmp_path, "loaders=2", versions)
    first = interrupt(job, "SIGTERM", after_steps=3 * BATCHES + 1)
    last = finish(job)

    assert batches(last.log)
    assert batches(first.log, last.log) == batches(plain_run(job)[0])


def test_a_kill_continues_from_a_save_made_at_an_interval(tmp_path):
    job = yolo_job(tmp_path, "epochs=8")
    job.env["PAUSE"] = "0.2"
    interrupt(job, KILL, after_steps=BATCHES + 2)
    job.env["PAUSE"] = "0"
    last = finish(job)

    assert len(last.steps()) < 8 * BATCHES
    assert_same_as_plain(job, last)


@pytest.mark.parametrize("versions", ["ultralytics", "ultralytics-oldest"])
def test_a_fold_that_had_stopped_early_is_not_trained_again(tmp_path, versions):
    job = yolo_job(tmp_path, "folds=2 epochs=12 patience=2", versions, **SELDOM)
    with Start(job) as first:
        first.until(lambda: len(first.steps("fold 1 ")) > 2 * BATCHES, "the second fold")
        first.strike("SIGTERM")
    last = finish(job.resumed())

    assert len(first.steps("fold 0 ")) == 4 * BATCHES
    assert batches(first.log, last.log) == batches(assert_same_as_plain(job, last))


def test_an_uninterrupted_run_is_as_without_the_hook(tmp_path):
    job = yolo_job(tmp_path, "epochs=2")
    assert_same_as_plain(job, finish(job))


def test_the_yolo_command_continues_in_its_folder(tmp_path):
    options = "epochs=20 batch=4 imgsz=64 plots=False device=cpu"
    command = f"yolo train model={tmp_path}/tiny.yaml data={tmp_path}/data.yaml {options}"
    job = yolo_job(tmp_path, Command=command)
    # Installed inside a Git checkout, as here, it would write into that checkout.
    subprocess.run([*OFFLINE, "yolo", "settings", "runs_dir=runs"], env=job.env, check=True)
    with Start(job) as first:
        first.until(lambda: " 3/20" in first.log, "the third epoch")
        first.strike("SIGTERM")
    last = finish(job.resumed())

    assert "Ultralytics continues from epoch " in last.log
    (table,) = job.output.glob("trials/**/results.csv")
    assert [path.name for path in table.parents[1].iterdir()] == ["train"]
    assert [int(row["epoch"]) for row in results(table)] == list(range(1, 21))


def test_more_epochs_continue_and_another_rate_or_dataset_does_not(tmp_path):
    job = yolo_job(tmp_path)
    interrupt(job, "SIGTERM", after_steps=2)
    job.parameters["Command"] += " epochs=6"
    second = interrupt(job, "SIGTERM", after_steps=2)
    job.parameters["Command"] += " lr0=0.02"
    third = interrupt(job, "SIGTERM", after_steps=2)
    draw_squares(tmp_path / "train", 4 * (BATCHES + 1))
    last = finish(job)

    assert "Ultralytics continues from epoch 1" in second.log
    assert "lr0 has changed from 0.01 to 0.02" in third.log
    assert len(last.steps()) == 6 * (BATCHES + 1)


def test_a_training_of_a_set_time_counts_the_time_before_the_notice(tmp_path):
    job = yolo_job(tmp_path, "time=0.003")
    interrupt(job, "SIGTERM", after_steps=3 * BATCHES + 1)
    finish(job)

    rows = list(csv.DictReader(job.file("train/results.csv").read_text().splitlines()))
    times = [float(row["time"]) for row in rows]
    assert len(times) > 3
    assert times == sorted(times)


def test_a_script_that_passes_resume_is_left_alone(tmp_path):
    job = yolo_job(tmp_path, "resume=True")
    interrupt(job, "SIGTERM", after_steps=BATCHES + 1)
    last = finish(job)

    assert "leaves Ultralytics alone, as the script resumes by itself." in last.log
    assert [int(row["epoch"]) for row in results(job.file("train/results.csv"))] == [1, 2, 3, 4, 5]
