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


@pytest.mark.parametrize(
    ("metric", "values", "status", "code", "last_line"),
    [
        ("loss", ["nan"], "diverged", 1, "It diverged: loss stopped being finite."),
        ("mean_reward", ["nan"], "succeeded", 0, "Succeeded."),
        ("best_loss_scale", ["inf"], "succeeded", 0, "Succeeded."),
        ("loss", ["hang"], "stopped", 3, "MaxHours passed"),
        ("loss", ["1", "nan"], "succeeded", 0, "Succeeded."),
        ("loss", ["inf", "nan"], "diverged", 1, "Every trial diverged"),
        ("loss", ["1", "crash"], "partial", 3, "1 of 2 trials failed. trial-002: it exited"),
    ],
)
def test_everything_says_the_same(tmp_path, metric, values, status, code, last_line):
    (tmp_path / "s.yaml").write_text(json.dumps({"grid": {"x": values}}))
    options = ["-p", "SweepFile=s.yaml"] if values[1:] else ["--", "--x", *values]
    options[:0] = ["--max-hours", "0.0002"] * (status == "stopped")
    ran = command(
        "run", "t.py", "--local", "--output", "out", "--metric", rf"{metric}=is (\S+)", *options
    )
    for result in (ran, command("follow", "out")):
        last = result.output.splitlines()[-1]
        assert (result.exit_code, last[: len(last_line)]) == (code, last_line)
        assert last.endswith(f"--resume {tmp_path / 'out'}") == (code == 3)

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
