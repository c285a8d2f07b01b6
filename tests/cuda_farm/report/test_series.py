"""Series that share a name or a file are told apart, and each keeps every point."""

import json
import math
import os
import subprocess

import pytest
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
from tensorboardX import SummaryWriter

from cuda_farm.report.metrics import MetricReader
from tests.cuda_farm.report.reading import files_in, points, record_of
from tests.projects import write_files


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"a.csv": "step,loss\n0,4\n10,3\n0,2\n10,1\n"},
            {"loss": [(0, 4), (10, 3), (20, 2), (30, 1)]},
        ),
        ({"a.csv": "epoch,loss\n0,4\n0,3\n1,2\n"}, {"loss": [(0, 4), (0, 3), (1, 2)]}),
        (
            {"a.csv": "epoch,phase,loss\n1,train,4\n1,val,3\n2,train,2\n2,val,1\n"},
            {"train/loss": [(1, 4), (2, 2)], "val/loss": [(1, 3), (2, 1)]},
        ),
        (
            {"a.jsonl": lines(*({"step": 1, "task": t, "acc": len(t)} for t in ("qa", "code")))},
            {"qa/acc": [(1, 2)], "code/acc": [(1, 4)]},
        ),
        (
            {"a.csv": "fold,epoch,acc\n0,1,4\n0,2,3\n1,1,2\n"},
            {"fold_0/acc": [(1, 4), (2, 3)], "fold_1/acc": [(1, 2)]},
        ),
        (
            {"train.csv": "step,loss\n1,4\n", "val.csv": "step,loss\n2,3\n"},
            {"train/loss": [(1, 4)], "val/loss": [(2, 3)]},
        ),
        (
            {"pretrain/a.csv": "step,loss\n1,4\n", "finetune/a.csv": "step,loss\n1,3\n"},
            {"pretrain/loss": [(1, 4)], "finetune/loss": [(1, 3)]},
        ),
        (
            {f"logs/version_{n}/metrics.csv": f"step,loss\n1,{n}\n" for n in range(2)},
            {"version_0/loss": [(1, 0)], "version_1/loss": [(1, 1)]},
        ),
        (
            {f"2026-01-0{n}/metrics.csv": f"step,loss\n{n},{n}\n" for n in (1, 2)},
            {"loss": [(1, 1), (2, 2)]},
        ),
        (
            {"a.csv": "step,time/step,loss\n1,0.9,4\n2,0.8,3\n"},
            {"time/step": [(1, 0.9), (2, 0.8)], "loss": [(1, 4), (2, 3)]},
        ),
        (
            {"a.csv": "episode,steps,score\n1,20,4\n2,50,3\n3,30,2\n"},
            {"steps": [(1, 20), (2, 50), (3, 30)], "score": [(1, 4), (2, 3), (3, 2)]},
        ),
        (
            {"log.jsonl": lines({"lr": 1}, {"step": 5, "loss": 4}, {"test_acc": 3})},
            {"loss": [(5, 4)], "test_acc": [(5, 3)]},
        ),
        (
            {"a.csv": "step,metric,value\n1,loss,4\n1,acc,3\n2,loss,2\n"},
            {"loss": [(1, 4), (2, 2)], "acc": [(1, 3)]},
        ),
        ({"metrics.csv": "class,f1\ncat,4\ndog,3\n"}, {"cat/f1": [(1, 4)], "dog/f1": [(2, 3)]}),
        (
            {"log.csv": "loss;acc\n1,5;0,5\n \n1;1\n"},
            {"loss": [(1, 1.5), (2, 1)], "acc": [(1, 0.5), (2, 1)]},
        ),
        ({"metrics.json": '{"precision": [0.5, 0.25]}'}, {}),
        (
            {"a.csv": "episode,seed\n" + "".join(f"{n},{n}\n" for n in range(40))},
            {"seed": [(n, n) for n in range(40)]},
        ),
        ({"a.csv": "epoch,loss\n1,4\nmean,3\n"}, {"loss": [(1, 4)], "mean/loss": [(1, 3)]}),
        (
            {"a.csv": "epoch,loss\n1,9\n", "each.csv": "epoch,id,label,loss\n1,0,1,4\n1,1,0,2\n"},
            {"loss": [(1, 9)], "each/loss": [(1, 3)]},
        ),
        ({"metrics.csv": "image,psnr\na.png,20\nb.png,30\n"}, {"psnr": [(1, 25)]}),
        (
            {"a.csv": "step,loss\n1,0.1235\n", "a.jsonl": lines({"step": 1, "loss": 0.123456})},
            {"loss": [(1, 0.1235)]},
        ),
        (
            {"a.csv": "epoch,loss\n1,4\n", "a.jsonl": lines({"step": 1, "loss": 3})},
            {"loss": [(1, 4)], "json/loss": [(1, 3)]},
        ),
    ],
)
def test_series_are_told_apart(tmp_path, files, expected):
    write_files(tmp_path, files)
    assert points(tmp_path) == expected


def test_several_trainings_count_as_the_last_and_say_so(tmp_path):
    for time, name in enumerate(("pretrain", "finetune"), 1):
        for step in (5, 10):
            history = [{"step": n, "loss": time * 100 + n} for n in range(5, step + 1, 5)]
            file = f"{name}/checkpoint-{step}/trainer_state.json"
            write_files(tmp_path, {file: json.dumps({"log_history": history})})
            os.utime(tmp_path / file, (0, time * 100 + step))
    record = record_of(tmp_path)
    assert record["metrics"] == {"loss": 210, "pretrain/loss": 110, "finetune/loss": 210}
    assert record["derived"] == {"loss": "that of finetune, the last of 2 trainings"}


FOLD_LOGS = {f"fold{n}/log.csv": f"epoch,loss\n0,9\n1,{n + 1}\n" for n in range(3)}


@pytest.mark.parametrize(
    "files",
    [
        FOLD_LOGS,
        FOLD_LOGS | {"cv_metrics.csv": "fold,loss\n0,1\n1,2\n2,3\n"},
        {"cv_metrics.csv": "fold,loss\n0,1\n1,2\n2,3\nmean,2\nstd,1\n"},
        {"cv_metrics.csv": "Fold,loss\n1/2,1\n2/2,3\n"},
        *(
            {"a.csv": f"{column},epoch,loss\n0,0,9\n0,1,1\n1,0,9\n1,1,3\n"}
            for column in ("fold_idx", "kfold", "random_seed", "run")
        ),
        {"metrics.csv": "class,loss\ncat,1\ndog,3\nmacro avg,2\nstd,1\n"},
        {"metrics.csv": "image,loss\na.png,1\nb.png,3\nmean,2\nstd,1\n"},
        {
            "log.csv": "epoch,loss\n0,9\n1,1\n2,3\n3,2\n",
            "top.csv": "epoch,loss,path\n1,1,a.pt\n3,2,b.pt\n2,3,c.pt\n",
        },
    ],
)
def test_a_value_is_the_mean_of_its_folds_and_never_a_spread_or_an_excerpt(tmp_path, files):
    write_files(tmp_path, files)
    assert record_of(tmp_path)["metrics"]["loss"] == 2


@pytest.mark.parametrize("axis", ["epoch", "step"])
@pytest.mark.parametrize("name", ["log.csv", "fold_{}/log.csv"])
def test_a_fold_that_a_restart_does_again_has_its_points_once(tmp_path, axis, name):
    def log(fold, *values):
        (path := tmp_path / name.format(fold)).parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            file.write(f"fold,{axis},loss\n" * (not file.tell()))
            file.writelines(f"{fold},{step},{value}\n" for step, value in enumerate(values))

    log(0, 9, 8, 7)
    log(1, 6, 5)
    (reader := MetricReader({})).resume(files_in(tmp_path), None)
    log(1, 4, 3, 2)
    assert points(tmp_path, reader) == {
        "fold_0/loss": [(0, 9), (1, 8), (2, 7)],
        "fold_1/loss": [(0, 4), (1, 3), (2, 2)],
    }


def test_an_older_checkpoint_that_is_left_doesnt_take_back_the_history(tmp_path):
    for step in (1, 2):
        history = [{"step": n, "loss": n} for n in range(1, step + 1)]
        file = f"checkpoint-{step}/trainer_state.json"
        write_files(tmp_path, {file: json.dumps({"log_history": history})})
        os.utime(tmp_path / file, (step, step))
    points(tmp_path, reader := MetricReader({}))
    (tmp_path / file).unlink()
    assert points(tmp_path, reader) == {"loss": [(1, 1), (2, 2)]}


@pytest.mark.parametrize(
    "cell", ["", "nan", "NaN", "-nan(ind)", "NA", "None", "tensor(nan, device='cuda:0')", "-inf"]
)
def test_nan_counts_however_it_is_written(tmp_path, cell):
    rows = [{"epoch": n, "lr": 1, "val_loss": (cell or None) if n > 1 else 0.5} for n in range(4)]
    table = "".join(f"{n},1,{cell if n > 1 else 0.5}\n" for n in range(4))
    for name, text in {"a.csv": f"epoch,lr,val_loss\n{table}", "a.jsonl": lines(*rows)}.items():
        write_files(tmp_path / name, {name: text})
        assert list(record_of(tmp_path / name)["not_finite"]) == ["val_loss"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("history.csv", ",val_loss,acc\n0,2,1\n1,1,1\n2,,0\n"),
        ("history.csv", "loss,val_loss\n2,2\n1,1\n,\n"),
        ("history.csv", 'val_loss\n2\n1\n""\n'),
        ("log.jsonl", lines({"val_loss": 2}, {"note": "saved"}, {"val_loss": None})),
    ],
)
def test_nan_counts_in_a_table_with_no_steps(tmp_path, name, text):
    write_files(tmp_path, {name: text})
    assert "val_loss" in record_of(tmp_path)["not_finite"]


def test_nan_counts_in_one_phase_of_a_table(tmp_path):
    write_files(tmp_path, {"a.csv": "epoch,phase,loss\n1,train,1\n1,val,2\n2,train,1\n2,val,\n"})
    assert record_of(tmp_path)["not_finite"] == {"val/loss": "NaN"}


@pytest.mark.parametrize(
    "text",
    [
        "step,loss,val_loss\n1,4,\n2,3,\n3,2,\n3,,5\n",  # as Lightning writes it
        "epoch,loss,val_loss\n0,4,9\n1,3,\n2,2,\n",
        "epoch,loss,val_loss\n0,4,9\n1,3,8\n2,2,7\n3,,6\n",
        "epoch,loss,val_loss\n0,4,9\n1,3,8\n2,2,\n3,2,7\n4,2,\n",
    ],
)
def test_a_value_that_is_only_logged_now_and_then_is_no_nan(tmp_path, text):
    write_files(tmp_path, {"a.csv": text})
    assert not any(math.isnan(v) for curve in points(tmp_path).values() for _, v in curve)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "epoch,loss\n1,2\n".encode("utf-16"), "is not read: it isn't UTF-8"),
        ("metrics.csv", b"1,2\n2,3\n", "no row of numbers under a header"),
        ("metrics.csv", b"epoch loss\n1 2\n", "no row of numbers under a header"),
        ("a.csv", b"epoch,loss\n1,2\n2,<Loss>\n", "only partly read: its loss holds '<Loss>'"),
        ("a.csv", b'epoch,note,loss\n1,a,2\n2,"b,3\n', "a quotation mark is never closed"),
        ("a.csv", b"epoch,loss,acc\n1,,0.1\n2,,0.1\n", "its loss is always empty"),
        ("metrics.jsonl", b"{'step': 1}\n", "isn't a JSON object"),
        ("events.out.tfevents.1", b"not an event file at all", "damaged from byte 0"),
    ],
)
def test_a_file_that_cant_be_read_is_named_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    data = {"words.csv": "a,b\nc,d\n", "train.log": "step one\nstep, two\n", "x.jsonl": "no\n"}
    write_files(tmp_path, data)
    [note] = record_of(tmp_path)["notes"]
    assert note.startswith(name)
    assert cause in note


def test_an_episodes_return_counts_as_a_mean_even_in_a_thinned_curve(tmp_path):
    rows = "".join(f"{n},{n % 2 * 100},{n % 2}\n" for n in range(5000))
    write_files(tmp_path, {"a.csv": f"episode,reward,eval_reward\n{rows}"})
    assert record_of(tmp_path)["metrics"] == {"reward": 50, "eval_reward": 1}


def test_the_values_and_times_are_those_that_tensorboard_reads(tmp_path):
    with SummaryWriter(str(tmp_path)) as writer:
        for number in range(40):
            writer.add_scalar("loss", 1 / (number + 1), number % 10, walltime=1000 + number)
            writer.add_scalar("acc", number / 64, number)
        writer.add_hparams({"lr": 1}, {"acc": 0.75, "hparam/best": 0.5}, name="end")
    board = EventMultiplexer(purge_orphaned_data=False).AddRunsFromDirectory(str(tmp_path)).Reload()
    places = {"loss": ".", "acc": ".", "hparams/acc": "end", "hparam/best": "end"}
    curves = record_of(tmp_path)["curves"]
    assert curves.keys() == places.keys()
    for name, run in places.items():
        theirs = board.Scalars(run, name.removeprefix("hparams/"))
        assert curves[name]["values"] == pytest.approx([each.value for each in theirs])
    assert curves["loss"]["times"] == [(n, 1000 + n) for n in range(40)]


PANDAS = """
import json, sys, numpy, pandas
table = pandas.DataFrame({"epoch": numpy.arange(8) / 2, "note": ['a, "b"\\nc'] * 8})
table["loss"] = numpy.where(table.epoch < 2, numpy.logspace(3, -9, 8), numpy.nan)
table.to_csv("a/a.csv")
table.to_csv("b/a.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig", na_rep="NA")
table.to_json("c/a.jsonl", orient="records", lines=True)
table.to_json("d/history.json", orient="records")
read = {
    "a": pandas.read_csv("a/a.csv"),
    "b": pandas.read_csv("b/a.csv", sep=";", decimal=","),
    "c": pandas.read_json("c/a.jsonl", lines=True),
    "d": pandas.read_json("d/history.json"),
}
print(json.dumps({name: each[["epoch", "loss"]].values.tolist() for name, each in read.items()}))
"""


def test_the_values_are_those_that_pandas_reads(tmp_path, pytestconfig):
    for name in "abcd":
        (tmp_path / name).mkdir()
    python = pytestconfig.rootpath / ".venv/frameworks/newest/bin/python"
    theirs = json.loads(subprocess.check_output([python, "-c", PANDAS], cwd=tmp_path))
    for name, rows in theirs.items():
        ours = points(tmp_path / name)["loss"]
        assert ours == [pytest.approx(tuple(row), nan_ok=True) for row in rows], name
