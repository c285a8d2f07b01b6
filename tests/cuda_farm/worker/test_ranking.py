"""From a program's own logs to a ranked summary."""

import json
import signal

import pytest

from tests.cuda_farm.worker.jobs import Job
from tests.projects import write_files

LOGS = """
for step, loss in enumerate(json.loads(ARGS["--losses"])):
    with open("log.jsonl", "a") as file:
        print(json.dumps({"step": step, "grad_accum": 4 * loss, NAME: loss}), file=file)
"""
LOSSES = "grid: {losses: ['[3, 2]', '[1, 4]', '[0.5, NaN]']}\n"


def curves(job, trial="main"):
    return json.loads((job.output / f"workers/curves/{trial}.json").read_text())["curves"]


@pytest.mark.parametrize(
    ("name", "more", "best", "said"),
    [
        ("loss", "", ("trial-001", 2), "lowest loss, at its last value. The metric is a guess"),
        (
            "Val/Gap",
            "minimize: val_gap\nrank_by: best",
            ("trial-002", 1),
            "Val/Gap, at its best value.",
        ),
        ("gap", "", (None, None), "they aren't ranked. The metrics are grad_accum, gap."),
        ("loss", "minimize: val_loss", (None, None), "No trial reported val_loss"),
    ],
)
def test_a_sweep_is_ranked_honestly(tmp_path, name, more, best, said):
    job = Job(tmp_path, f"NAME = {name!r}{LOGS}", sweep=LOSSES + more).run()
    assert (job.summary["best"], job.summary["metrics"].get(name)) == best
    assert said in job.log
    assert job.trials["trial-003"]["not_finite"][name] == "NaN"
    assert job.trials["trial-003"].get("diverged", False) == (name != "gap")
    assert curves(job, "trial-003")[name]["values"] == [0.5, None]


def test_every_place_is_read_but_not_what_came_with_the_code(tmp_path):
    script = r"""
    (OUT / "a.csv").write_text("step,in_output,loss\n1,1,7\n")
    (CKPT / "b.csv").write_text("step,in_checkpoint\n1,2\n")
    with open("history.csv", "a") as file: file.write("3,\n")
    for n in range(5): print(f"\r\x1b[32mbar\x1b[0m \x1b[1m{n}\x1b[0m", end="")
    print("\r      \r", end="")
    metrics(loss=0.5)
    """
    job = Job(tmp_path, script, Metrics=r"'bar=bar (\d)'")
    write_files(job.code, {"runs/old.csv": "step,old\n1,1\n", "history.csv": "beside,older\n9,9\n"})
    write_files(job.code, {"metrics.json": '{"stale": 1}'})
    expected = {"loss": 0.5, "bar": 4, "in_output": 1, "in_checkpoint": 2, "beside": 3}
    assert (job.run().summary["best"], job.summary["metrics"]) == ("main", expected)
    assert curves(job)["bar"]["values"] == [0, 1, 2, 3, 4]


def test_a_resume_replaces_the_repeated_steps_and_is_marked(tmp_path):
    script = r"""
    is_resumed = (CKPT / "state").exists()
    time.sleep(is_resumed)
    for step in range(2 * is_resumed, 4):
        with open("log.jsonl", "a") as file:
            print(json.dumps({"step": step, "loss": 1 if is_resumed else 9}), file=file)
        print("acc", step)
        if step == 1:
            (CKPT / "state").write_text("1"); Path(os.environ["CHECKPOINT_COMPLETE"]).touch()
            time.sleep(0.3)
    if not is_resumed:
        (SHARED / "ready").touch(); time.sleep(60)
    """
    job = Job(tmp_path, script, Metrics=r"'acc=acc (\d)'")
    process = job.start()
    job.await_file("ready")
    process.send_signal(signal.SIGTERM)
    job.wait(process, expect=128 + signal.SIGTERM)
    found = curves(job.resumed().run())
    del found["loss"]["times"]
    assert found["loss"] == {"steps": [0, 1, 2, 3], "values": [9, 9, 1, 1], "resumed_at": [2]}
    assert found["acc"]["values"] == [0, 1, 2, 3]
    assert "1 restart" in (job.output / "report.html").read_text()


FOLDS = r"""
for fold, top in enumerate({"a": [0.9, 0.9, 0.6], "b": [0.5, 0.5, 0.7]}[ARGS["--model"]]):
    Path(f"fold_{fold}").mkdir()
    Path(f"fold_{fold}/metrics.csv").write_text(f"epoch,val_acc\n0,0.1\n1,{top}\n")
"""


def test_folds_count_as_their_mean(tmp_path):
    job = Job(tmp_path, FOLDS, sweep="grid: {model: [b, a]}\nmaximize: val_acc").run()
    assert (job.summary["best"], job.summary["metrics"]["fold_2/val_acc"]) == ("trial-002", 0.6)
    assert job.summary["metrics"]["val_acc"] == pytest.approx(0.8)
    assert "which is the mean of fold_0 to fold_2" in job.log


@pytest.mark.long
def test_points_outlive_a_logger_that_starts_its_file_afresh_at_each_resume(tmp_path):
    script = r"""
    done = int((CKPT / "done").read_text()) if (CKPT / "done").exists() else 0
    with open("metrics.csv", "w") as file:
        print("epoch,val_loss", file=file)
        for epoch in range(done, int(os.environ["EPOCHS"])):
            print(epoch, [9, 1, 5, 6, 7, 8][epoch], sep=",", file=file)
            print("acc", epoch)
    (CKPT / "done").write_text(os.environ["EPOCHS"])
    """
    job = Job(tmp_path, script, Variables="EPOCHS=2", Metrics=r"'acc=acc (\d)'").run()
    for epochs in (4, 6):
        job.resumed(Variables=f"EPOCHS={epochs}").run()
    found = curves(job)
    assert (found["val_loss"]["values"], found["acc"]["values"]) == (
        [9, 1, 5, 6, 7, 8],
        [*range(6)],
    )
    assert (found["val_loss"]["resumed_at"], found["val_loss"]["axis"]) == ([2, 4], "epoch")


def test_a_program_that_starts_over_has_its_points_once(tmp_path):
    script = r"""
    with open("log.jsonl", "a") as file:
        for step in range(3):
            print(json.dumps({"step": step, "loss": step + int(os.environ["N"])}), file=file)
    """
    job = Job(tmp_path, script, Variables="N=10").run()
    assert curves(job.resumed(Variables="N=20").run())["loss"]["values"] == [20, 21, 22]


def test_an_unread_file_and_a_trial_with_no_objective_are_named(tmp_path):
    script = r"""
    Path("metrics.csv").write_bytes("epoch,loss\n1,0.5\n".encode(ARGS["--code"]))
    """
    job = Job(tmp_path, script, sweep="grid: {code: [utf-16, utf-8]}\nminimize: loss").run()
    for text in (job.log, (job.output / "report.html").read_text().replace("&#39;", "'")):
        assert "trial-001 reported no loss." in text
        assert "trial-001: metrics.csv is not read: it isn't UTF-8 text" in text


def test_the_objective_is_asked_for_once_two_are_likely_and_decides_the_winner(tmp_path):
    script = 'metrics(val_loss=float(ARGS["--n"]), val_acc=float(ARGS["--n"]))'
    job = Job(tmp_path, script, sweep="grid: {n: [1, 2]}").run()
    assert job.log.count("Add `minimize: val_loss` or `maximize: val_acc`") == 1
    assert job.summary["best"] is None
    assert "depends on it: trial-001 by val_loss, trial-002 by val_acc" in job.log


def test_results_show_values_as_the_program_got_them(tmp_path):
    sweep = "grid: {version: [3.10, 3.1], commit: [1234e56], lr: [1e-3]}"
    job = Job(tmp_path, "metrics(loss=len(ARGS['--version']))", sweep=sweep).run()
    assert "trial-001  4  version=3.10 commit=1234e56 lr=1e-3" in job.log
    expected = {"version": "3.10", "commit": "1234e56", "lr": 0.001}
    assert job.trials["trial-001"]["parameters"] == expected


@pytest.mark.parametrize(("logged", "loss"), [("", 3), ("step,loss\n1,2\n", 2)])
def test_a_metrics_json_in_another_folder_counts_if_nothing_else_does(tmp_path, logged, loss):
    script = f"""
    Path("results/0").mkdir(parents=True); Path("history.csv").write_text({logged!r})
    Path("results/0/metrics.json").write_text('{{"loss": 3}}')
    """
    assert Job(tmp_path, script).run().summary["metrics"] == {"loss": loss}
