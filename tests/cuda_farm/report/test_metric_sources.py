"""The readers, on files that real libraries write. The heavier libraries are in a slow test."""

import json
import math
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuda_farm.core.curves import MAX_POINTS, Curve
from cuda_farm.report.metric_names import goal_of
from cuda_farm.report.metrics import MAX_METRICS, MetricReader
from cuda_farm.report.sources import printed
from tests.cuda_farm.report.reading import files_in, points
from tests.projects import write_files


@pytest.mark.parametrize("library", ["torch.utils.tensorboard", "tensorboardX"])
def test_event_files_are_read_as_they_grow_and_a_resume_replaces_steps(tmp_path, library):
    writer_class, reader = pytest.importorskip(library).SummaryWriter, MetricReader({})
    with writer_class(str(tmp_path / "version_0")) as writer:
        writer.add_text("notes", "no metric")
        for step in range(4):
            writer.add_scalar("train/loss", 0.1 * (step + 1), step)
        writer.add_scalars("acc", {"train": 0.5, "val": 0.25}, 3)
    [file] = (tmp_path / "version_0").glob("events*")
    whole = file.read_bytes()
    file.write_bytes(whole[:-7])
    assert points(tmp_path, reader)["train/loss"] == [(0, 0.1), (1, 0.2), (2, 0.3)]
    file.write_bytes(whole)
    os.utime(file, (1, 1))
    reader.resume(files_in(tmp_path), None)
    with writer_class(str(tmp_path / "version_1")) as writer:
        writer.add_scalar("train/loss", 9, 2)
    expected = {"acc/train": [(3, 0.5)], "acc/val": [(3, 0.25)]}
    assert points(tmp_path, reader) == expected | {"train/loss": [(0, 0.1), (1, 0.2), (2, 9)]}


def test_tensors_as_keras_writes_them_in_a_folder_for_each_split(tmp_path):
    from tensorboard.summary import Writer

    for split, value in {"train": 0.3, "validation": 0.7}.items():
        writer = Writer(str(tmp_path / split))
        writer.add_scalar("epoch_loss", value, step=1)
        writer.close()
    assert points(tmp_path) == {"train/epoch_loss": [(1, 0.3)], "validation/epoch_loss": [(1, 0.7)]}


@pytest.mark.parametrize("kind", ["csv", "json"])
def test_stable_baselines_tables_gain_columns(tmp_path, kind):
    from stable_baselines3.common.logger import configure

    logger, reader = configure(str(tmp_path), [kind]), MetricReader({})
    rows = {10: {"reward": 1}, 20: {"reward": 2, "train/loss": 0.5}, 30: {"eval": 3}}
    for step, values in rows.items():
        for name, value in (values | {"time/total_timesteps": step}).items():
            logger.record(name, value)
        logger.dump()
        found = points(tmp_path, reader)
    logger.close()
    assert found == {"reward": [(10, 1), (20, 2)], "train/loss": [(20, 0.5)], "eval": [(30, 3)]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("results.csv", "   epoch,   loss\n       1,    0.5\n       2,   3e-4\n"),
        ("training.log", "epoch,loss\r\n1,0.5\r\nepoch,loss\r\n2,0.0003\r\n"),
        ("b.csv", "# lr=0.1, seed=3\nstep,loss\n1,0.5\n2,3e-4\n"),
        ("metrics.csv", "Run 7\nstep,loss\n1,0.5\n2,3e-4\n"),
        ("a.csv", '\ufeff"Step";"loss";note\n1;0,5;"a; b"\n;;\n2;0,0003;\n'),
        ("results.csv", "Training run 3,\n,\nlr,0.1\nepoch,loss\n1,0.5\n2,3e-4\n"),
        ("a.csv", "step,level,loss\n1,epoch,0.5\n2,step,3e-4\n"),
        ("a.csv", 'epoch,sample,loss\r1,"two\nlines",0.5\r2,5" disk,3e-4\r'),
        ("a.tsv", "epoch\tloss\n1/2\t0,5\n2/2\t0,0003\n"),
        ("a.csv", "epoch,loss\n1,tensor(0.5, grad_fn=<NllLossBackward0>)\n2,np.float32(3e-4)\n"),
        ("a.csv", 'epoch,loss\n1,[0.5]\n2,"tf.Tensor(0.0003, shape=(), dtype=float32)"\n'),
        ("history.json", '{"loss": [0.5, 0.0003]}'),
        ("metrics.json", '[\n {"epoch": 1, "loss": 0.5},\n {"epoch": 2, "loss": "3e-4"}\n]'),
        ("history.tsv", "\tloss\n0\t0.5\n1\t0.0003"),
        (
            "a.jsonl",
            '{"model": "m"}\n{"step": 1, "loss": 0.5}\n{"step": 2, "loss": 3e-4}\n{"step": 3, "lo',
        ),
        ("log.txt", '{"epoch": 1, "loss": 0.5, "ok": true}\nsaved\n{"epoch": 2, "loss": 0.0003}\n'),
    ],
)
def test_tables_as_people_write_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    reader = MetricReader({})
    assert points(tmp_path, reader) == {"loss": [(1, 0.5), (2, 0.0003)]}
    assert not reader.notes


def test_a_half_written_number_waits_and_data_is_no_metric(tmp_path):
    data = {
        "predictions.csv": "id,score\n1,0.5\n",
        "train.jsonl": '{"label": 1}\n',
        "a.log": "step 1\n",
    }
    write_files(tmp_path, data | {"metrics.csv": "step,loss\n1,0.5\n2,0.12"})
    reader = MetricReader({})
    assert points(tmp_path, reader, is_whole=False) == {"loss": [(1, 0.5)]}
    with (tmp_path / "metrics.csv").open("a") as file:
        file.write("34")
    assert points(tmp_path, reader) == {"loss": [(1, 0.5), (2, 0.1234)]}


def test_many_metrics_dont_crowd_out_the_objective(tmp_path):
    row = {f"grad{n}": 1 for n in range(2 * MAX_METRICS)} | {"step": 1, "val_loss": 2, "mine": 3}
    write_files(tmp_path, {"a.jsonl": json.dumps(row)})
    reader = MetricReader({}, objective="mine")
    assert list(points(tmp_path, reader))[MAX_METRICS:] == ["val_loss", "mine"]
    assert reader.notes


def test_printed_numbers(tmp_path):
    patterns = {"lr": r"lr ([0-9.]+)", "loss": r"(?P<step>\d+): loss=(\S+)", "acc": r"acc=([\d.]+)"}
    reader = MetricReader(patterns)
    reader.read_output("lr 3.5e-05\nlr 0.5.\r\n10: loss=2,\n20: loss=nan\n")
    reader.read_output("acc=0.1\racc=0.1\racc=0.2\racc=0.2\nacc=0.2\n")
    found = points(tmp_path, reader)
    assert (found["lr"], found["acc"]) == ([(1, 3.5e-5), (2, 0.5)], [(1, 0.1), (2, 0.2), (3, 0.2)])
    assert (found["loss"][0], math.isnan(found["loss"][1][1])) == ((10, 2), True)


def test_a_slow_pattern_is_given_up_and_the_others_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(printed, "MAX_SECONDS", 0.1)
    reader = MetricReader({"slow": r"^(?:(\d)|a|aa)+$", "loss": r"loss (\d)"})
    reader.read_output("1\n" + f"{'a' * 200}! loss 4\n" * 50)
    assert list(points(tmp_path, reader)) == ["loss"]
    assert "slow is too slow" in reader.notes[0]


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=20), st.integers(1, 400))
def test_a_long_curve_keeps_its_ends_and_extremes(spikes, gap):
    values, curve = [each for spike in spikes for each in (spike, *[0.5] * gap)], Curve()
    for step, value in enumerate(values):
        curve.add(step, value)
    assert len(curve.steps) <= MAX_POINTS
    assert (min(curve.values), max(curve.values)) == (min(values), max(values))
    assert (curve.steps[0], curve.steps[-1]) == (0, len(values) - 1)


def test_only_whole_well_known_names_have_a_goal():
    lower = ("loss", "val/loss", "eval_loss", "validation/epoch_loss", "Test WER")
    higher = ("val_acc", "charts/episodic_return", "rollout/ep_rew_mean", "metrics/mAP50-95(B)")
    others = ("grad_accum", "value_loss", "std_reward", "rollout/ep_len_mean", "epoch", "lr")
    goals = [set(map(goal_of, names)) for names in (lower, higher, others)]
    assert goals == [{"minimize"}, {"maximize"}, {None}]
