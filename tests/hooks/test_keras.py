"""Keras scripts that know nothing of cuda-farm, compared with their uninterrupted selves."""

import os
import random
import re
import subprocess
import zipfile

import pytest

from tests.hooks.trainings import Start, finish, interrupt, training_job, weights

slow = pytest.mark.slow
KILL = "SIGKILL of everything"
# So that the only saves are those at a notice and at the end of a fold.
SELDOM = {"CheckpointSeconds": 600}
STEPS = 72


def keras_job(folder, arguments="", backend="torch", versions="newest", env=None, **parameters):
    env = {"KERAS_BACKEND": backend, "KERAS_HOME": str(folder / "keras")} | (env or {})
    return training_job(folder, "keras_fit.py", arguments, versions=versions, env=env, **parameters)


def plain_run(job, **env):
    """Its log and its folder, without the runtime and the hooks."""
    (folder := job.folder / "plain").mkdir(exist_ok=True)
    done = subprocess.run(
        [*job.prefix, *job.parameters["Command"].split()],
        env=job.env | {"OUTPUT_DIR": str(folder), "PAUSE": "0"} | env,
        cwd=job.code,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, folder


def assert_same_as_plain(job, last):
    log, folder = plain_run(job)
    assert weights(last.log) == weights(log)
    made = [name for name in os.listdir(job.file("")) if not name.endswith(".log")]  # noqa: PTH208
    assert sorted(made) == sorted(path.name for path in folder.iterdir())
    for path in folder.glob("*.csv"):
        assert job.file(path.name).read_text() == path.read_text()


@pytest.mark.long
def test_a_notice_costs_no_step_and_changes_no_result(tmp_path):
    job = keras_job(tmp_path)
    first = interrupt(job, "SIGTERM", after_steps=28)
    last = finish(job)

    assert "Keras continues from epoch " in last.log
    assert first.steps() + last.steps() == list(range(1, STEPS + 1))
    assert_same_as_plain(job, last)


@slow
@pytest.mark.parametrize(
    ("backend", "versions", "arguments"),
    [
        ("torch", "newest", "--data PyDataset"),
        ("torch", "oldest", ""),
        ("tensorflow", "keras-backends", ""),
        ("tensorflow", "keras-backends", "--data tf.data --model two-optimizers"),
        ("tensorflow", "keras-backends", "--data generator --at-once 2"),
        ("tensorflow", "keras-backends", "--data unsized"),
        ("tensorflow", "keras-backends-oldest", "--data tf.data"),
        ("jax", "keras-backends", "--at-once 2"),
        ("jax", "keras-backends", "--data tf.data"),
        ("jax", "keras-backends-oldest", ""),
    ],
)
def test_each_backend_and_kind_of_data_continues_exactly(tmp_path, backend, versions, arguments):
    job = keras_job(tmp_path, arguments, backend, versions)
    moments = random.Random(backend + versions + arguments)
    first = interrupt(job, "SIGTERM", after_steps=moments.randint(13, 16))
    with Start(job) as second:
        second.until(lambda: "validating" in second.log, "a validation")
        second.strike("SIGTERM")
    last = finish(job.resumed())

    steps = first.steps() + second.steps() + last.steps()
    assert steps == list(range(1, len(steps) + 1))
    assert "Keras continues from epoch " in last.log
    assert_same_as_plain(job, last)


@slow
def test_a_kill_continues_from_a_save_made_at_an_interval(tmp_path):
    job = keras_job(tmp_path, env={"PAUSE": "0.2"})
    interrupt(job, KILL, after_steps=14)
    job.env["PAUSE"] = "0"
    last = finish(job)

    assert last.steps()[0] > 1
    assert_same_as_plain(job, last)


@slow
@pytest.mark.parametrize(
    ("backend", "versions"), [("tensorflow", "keras-backends"), ("jax", "keras-backends")]
)
def test_a_fold_that_had_stopped_early_is_not_trained_again(tmp_path, backend, versions):
    job = keras_job(tmp_path, "--folds 2 --patience 2 --epochs 20", backend, versions, **SELDOM)
    with Start(job) as first:
        first.until(lambda: len(first.steps("fold 1 ")) > 14, "the second fold")
        first.strike("SIGTERM")
    last = finish(job.resumed())

    assert len(first.steps("fold 0 ")) < 20 * 12
    assert last.steps("fold 0 ") == []
    assert last.steps("fold 1 ")[0] == first.steps("fold 1 ")[-1] + 1
    assert_same_as_plain(job, last)


@slow
def test_an_uninterrupted_run_is_as_without_the_hook(tmp_path):
    job = keras_job(tmp_path)
    assert_same_as_plain(job, finish(job))
    with zipfile.ZipFile(job.file("0-0-1.keras")) as model:
        assert not any(b"cuda_farm" in model.read(name) for name in model.namelist())


@slow
def test_more_epochs_continue_and_another_rate_does_not(tmp_path):
    job = keras_job(tmp_path)
    first = interrupt(job, "SIGTERM", after_steps=14)
    job.parameters["Command"] += " --epochs 7"
    second = interrupt(job, "SIGTERM", after_steps=3)
    job.parameters["Command"] += " --rate 0.02"
    last = finish(job)

    assert second.steps()[0] == first.steps()[-1] + 1
    assert "the optimizer's learning_rate has changed from 0.01 to 0.02" in last.log
    assert last.steps() == list(range(1, 7 * 12 + 1))


@slow
def test_ranks_that_each_train_a_model_continue_their_own(tmp_path):
    job = keras_job(tmp_path, Ranks=2)
    with Start(job) as first:
        first.until(lambda: all(first.steps(f"rank {r} fold 0 ") for r in (0, 1)), "both ranks")
        first.strike("SIGTERM")
    last = finish(job.resumed())

    for words in ("rank 0 fold 0 ", "rank 1 fold 0 "):
        assert first.steps(words) + last.steps(words) == list(range(1, STEPS + 1))
    alone = "".join(plain_run(job, CUDA_FARM_RANK=rank)[0] for rank in "01")
    assert weights(last.log) == weights(alone)


@slow
def test_a_script_that_passes_a_later_initial_epoch_is_left_alone(tmp_path):
    job = keras_job(tmp_path, "--resumes initial_epoch")
    interrupt(job, "SIGTERM", after_steps=14)
    last = finish(job)

    assert "leaves Keras alone, as the script resumes by itself." in last.log
    assert last.steps() == list(range(1, 13))


@slow
@pytest.mark.parametrize(
    ("arguments", "versions", "legacy", "why"),
    [
        ("--resumes backup", "keras-backends", "0", "the script resumes by itself"),
        ("--mirrored", "keras-backends", "0", "its hook isn't tested with a distribution strategy"),
        (
            "",
            "keras-backends-oldest",
            "1",
            "its hook is tested with 3.6 to 3.16, and this is 2.18.0",
        ),
    ],
)
def test_it_steps_aside(tmp_path, arguments, versions, legacy, why):
    env = {"TF_USE_LEGACY_KERAS": legacy, "PAUSE": "0"}
    last = finish(keras_job(tmp_path, f"{arguments} --epochs 1", "tensorflow", versions, env))

    assert re.findall("Auto-resume leaves Keras alone, as (.*)\\.", last.log) == [why]
    assert last.steps() == list(range(1, 13))
