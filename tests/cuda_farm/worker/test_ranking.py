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
        ("loss", "", ("trial-001", 2), "Ranked by lowest loss. That is a guess"),
        ("Val/Gap", "minimize: val_gap\nrank_by: best", ("trial-002", 1), "each at its best."),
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
    assert curves(job, "trial-003")[name] == {"steps": [0, 1], "values": [0.5, None]}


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
    assert found["loss"] == {"steps": [0, 1, 2, 3], "values": [9, 9, 1, 1], "resumed_at": [2]}
    assert found["acc"]["values"] == [0, 1, 2, 3]
    assert "1 restart" in (job.output / "report.html").read_text()
