"""The command, the API and the pages agree on whether the work is done."""

import json

import pytest
from click.testing import CliRunner

import cuda_farm
from cuda_farm.cli import main

SCRIPT = """\
import sys, time
assert sys.argv[2] != "crash", "no data"
time.sleep(600 * (sys.argv[2] == "hang"))
print("it is", sys.argv[2])
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "t.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".settings"))


def command(*words):
    return CliRunner().invoke(main, words)


@pytest.mark.long
@pytest.mark.parametrize(
    ("metric", "values", "status", "code", "outcome"),
    [
        ("loss", ["nan"], "diverged", 1, "It diverged: loss stopped being finite."),
        ("mean_reward", ["nan"], "succeeded", 0, "Succeeded."),
        ("best_loss_scale", ["inf"], "succeeded", 0, "Succeeded."),
        ("loss", ["hang"], "stopped", 3, "The time limit passed"),
        ("loss", ["1", "nan"], "succeeded", 0, "Succeeded."),
        ("loss", ["inf", "nan"], "diverged", 1, "Every trial diverged"),
        ("loss", ["1", "crash"], "partial", 3, "1 of 2 trials failed. trial-002: it exited"),
    ],
)
def test_everything_says_the_same(tmp_path, metric, values, status, code, outcome):
    (tmp_path / "s.yaml").write_text(json.dumps({"grid": {"x": values}}))
    options = ["--sweep", "s.yaml"] if values[1:] else ["--", "--x", *values]
    options[:0] = ["--max-hours", "0.0002"] * (status == "stopped")
    ran = command(
        "run", "t.py", "--local", "--output", "out", "--metric", rf"{metric}=is (\S+)", *options
    )
    for result in (ran, command("follow", "out")):
        last = [line for line in result.output.splitlines() if not line.startswith("To ")][-1]
        assert (result.exit_code, last[: len(outcome)]) == (code, outcome)
        assert result.output.endswith(f"--resume {tmp_path / 'out'}\n") == (code == 3)
    assert ("Trials: 1 succeeded, 1 diverged." in ran.output) == (values == ["1", "nan"])

    job = cuda_farm.Local().job("out")
    assert job.wait().exit_status == code
    [listed] = json.loads(command("status", "--local", "--json").output)["local_jobs"]
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    said = {job.status, job.wait().status, job.show().status, listed["status"], summary["status"]}
    assert said == {status}
    assert (
        f'<span class="{status}">{status}</span></h1>' in (job.output / "report.html").read_text()
    )
    (tmp_path / "out").rename(tmp_path / "moved")
    assert command("follow", "moved").exit_code == code


@pytest.mark.parametrize(
    ("printed", "logged", "code"),
    [
        ("step 1: loss 2.5\nstep 2: loss nan, time 8 ms\nSaved.", "", 1),
        ("Test set: Average loss: nan, Accuracy: 980/10000", "", 1),
        ("{'train_loss': 'nan', 'epoch': '1'}", "", 1),
        ("loss=tensor(nan, grad_fn=<MeanBackward0>)", '{"accuracy": 0.1}', 1),
        ("loss nan, so the batch is skipped\nloss .5", "", 0),
        ("loss 0.3\nbatches with loss nan: 0", "", 0),
        ("max_loss: inf\nloss nanoseconds", "", 0),
        ("loss nan\nBack to the best weights.", '{"val_loss": 0.5}', 0),
    ],
)
def test_a_loss_that_is_only_printed_can_diverge(tmp_path, printed, logged, code):
    logs = f"open('metrics.json', 'w').write({logged!r})" if logged else ""
    (tmp_path / "t.py").write_text(f"print({printed!r})\n{logs}")
    ran = command("run", "t.py", "--local", "--output", "out")
    assert (ran.exit_code, "succeeded" in ran.output) == (code, False)
    assert ("It diverged: printed loss stopped being finite." in ran.output) == bool(code)


@pytest.mark.parametrize("verb", ["follow", "cancel", "logs", "ls", "get", "show", "tensorboard"])
@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("out/trials/main", "Give the run's folder"),
        ("out/summary.json", "Give the run's folder"),
        ("2024", "holds no run"),
        ("t.py", "holds no run"),
    ],
)
def test_a_path_that_is_no_run_never_leads_to_aws(tmp_path, verb, path, advice):
    for folder in ("out/trials/main", "2024"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("summary.json", "report.html"):
        (tmp_path / "out" / name).touch()
    result = command(verb, path)
    assert (result.exit_code, advice in result.output) == (1, True)
