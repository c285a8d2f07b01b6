"""`run SCRIPT --local`, and what `run` checks for any bundle on the worker runtime."""

import json
import signal

import pytest
from click.testing import CliRunner

from cuda_farm.cli import main
from tests.rehearsal.workstation import read_until

SCRIPT = """\
import os, pathlib, sys, time
state = pathlib.Path(os.environ["CHECKPOINT_DIR"], "state")
print("resumed" if state.exists() else "new", sys.argv[1:], os.environ.get("NOTE"))
if not state.exists():
    state.write_text("1"); print("waiting"); time.sleep(600)
"""


@pytest.mark.long
def test_ctrl_c_and_resume_with_the_same_settings(laptop):
    (laptop.project / "train.py").write_text(SCRIPT)
    options = ("--local", "--env", "NOTE=a b", "--output", "été")
    with laptop.start("cuda-farm", "run", "train.py", *options, "--", "--lr", "3e-4") as process:
        read_until(process, "waiting")
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=60)
    assert output.endswith(
        f"Cancelled.\nTo continue: cuda-farm run --local --resume '{laptop.project / 'été'}'\n"
    )
    assert "with --resume" in laptop.cuda_farm("run", "train.py", *options, expect=1)
    output = laptop.cuda_farm("run", "train.py", "--local", "--resume", "été")
    assert "\nresumed ['--lr', '3e-4'] a b\n" in output
    assert laptop.json_of("run", "train.py", "--local", "--dry-run")["left_out"] == ["été"]
    assert f"été ({len(laptop.json_of('ls', 'été')['files'])} files)" in output
    assert "new [" in (laptop.project / "été/earlier/1/trials/main/output.log").read_text()
    assert json.loads((laptop.project / "été/summary.json").read_text())["status"] == "succeeded"


def test_a_missing_library_and_another_working_folder_are_named(laptop):
    (laptop.home / "src").mkdir()
    (laptop.home / "src/train.py").write_text("import absent_library")
    (laptop.home / "config.yaml").touch()
    arguments = ("run", "src/train.py", "--local", "--", "--config=config.yaml")
    output = laptop.cuda_farm(*arguments, cwd=laptop.home, expect=1)
    assert f"It runs in {laptop.home / 'src'}. --workdir" in output
    assert output.endswith("-m pip install absent_library\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian.py"], "trian.py: no such file. Did you mean train.py?"),
        (["train.py", "--lr", "1"], "go after `--`, as in: -- --lr"),
        (["gpu_test", "--", "x"], "only a .py or .sh script takes arguments"),
        (["gpu_test", "--workers", "2"], "--workers: gpu_test has no parameter Workers"),
        (["train.py", "--workers", "2"], "there is no --sweep"),
        (["train.py", "--max-hours", "1", "-p", "MaxHours=2"], "set the same thing"),
        (["train.py", "--env", "A B=1"], "--env A B: write NAME=VALUE"),
        (["train.py", "--env", "OUTPUT_DIR=x"], "a folder of its own"),
        (["train.py", "-p", "SweepFile=big.yaml"], "makes 20,000 trials"),
        (["train.py", "-p", "DataUri=bucket/x"], "Write s3://BUCKET/FOLDER"),
        (["train.py", "-p", "DataUri=s3://b/x", "-p", "DataDir=."], "Keep one"),
        (["train.py", "--", "--from={latest}"], "Move that argument to --on-resume"),
        (["train.py", "--resume", "."], "holds no run to continue"),
    ],
)
def test_a_bad_run_leaves_nothing_behind(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").touch()
    (tmp_path / "big.yaml").write_text("random: {a: [1]}\nsamples: 2e4")
    result = CliRunner().invoke(main, ["run", "--local", *arguments])
    assert message in result.output
    assert result.exit_code
    assert not (tmp_path / "runs").exists()
