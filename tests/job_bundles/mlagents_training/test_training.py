"""The real ML-Agents, in the bundle's own environment, against player.py."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from cuda_farm.jobs.planning.bundle import find_bundle, load_bundle
from tests.job_bundles.mlagents_training.builds import write_build
from tests.job_bundles.mlagents_training.trainer_files import FILES
from tests.rehearsal.offline import namespace_prefix
from tests.rehearsal.workstation import read_until

pytestmark = pytest.mark.slow

CACHE = {"XDG_CACHE_HOME": str(Path(sys.prefix, "slow-cache"))}
MAKE_ENVIRONMENT = """\
import os, sys
from farm_unity.environment import trainer_environment
trainer_environment(sys.argv[1].split())
os._exit(0)
"""


@pytest.fixture(scope="module")
def offline():
    """Downloads first. Training then has nothing but loopback."""
    if not (prefix := namespace_prefix()):
        pytest.skip("there is no network namespace here")
    bundle = load_bundle(find_bundle("mlagents_training"))
    [packages] = [item["default"] for item in bundle.parameters if item["name"] == "CondaPackages"]
    command = [sys.executable, "-c", MAKE_ENVIRONMENT, packages]
    subprocess.run(command, env=os.environ | CACHE, cwd=bundle.folder / "scripts", check=True)
    return prefix


@pytest.fixture
def command(offline, laptop):
    laptop.environment |= CACHE
    options = write_build(laptop.project)
    return [
        *offline,
        "cuda-farm",
        "run",
        "mlagents_training",
        "--local",
        "--output",
        "out",
        *options,
    ]


def summary(laptop):
    return json.loads((laptop.project / "out/summary.json").read_text())


def details(laptop, trial="main"):
    return json.loads((laptop.project / "out/trials" / trial / "details.json").read_text())


def players(laptop, trial="main"):
    logs = (laptop.project / "out/trials" / trial / "run_logs").glob("Player-*.log")
    return [json.loads(path.read_text()) for path in logs]


def test_it_learns_and_delivers_the_model(laptop, command):
    output = laptop.run(*command, "-p", "Seed=1")
    assert summary(laptop)["metrics"]["mean_reward"] > 8, output
    assert summary(laptop)["metrics"]["timesteps"] >= 6000
    assert b"discrete_actions" in (laptop.project / "out/Signs.onnx").read_bytes()
    assert "Return while training" in (laptop.project / "out/report.html").read_text()
    lines = (laptop.project / "out/trials/main/curves.jsonl").read_text().splitlines()
    assert json.loads(lines[0])["step"] < 1000, "before ML-Agents' own first summary"
    assert json.loads(lines[-1])["mean_reward"] > 8
    seen = [(each["graphics"], each["CUDA_VISIBLE_DEVICES"]) for each in players(laptop)]
    assert seen == [(False, "")] * len(os.sched_getaffinity(0))


def test_it_saves_on_sigterm_and_resumes(laptop, command):
    with laptop.start(*command, "-p", "MaxSteps=1e6", "-p", "NumEnvs=1") as process:
        read_until(process, "Step: 2000")
        family = psutil.Process(process.pid).children(recursive=True)
        tables = Path(f"/proc/{process.pid}/net").glob("tcp*")  # those of its own namespace
        rows = [line.split() for table in tables for line in table.read_text().splitlines()]
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=60)
    listening = [row[1].partition(":")[0] for row in rows if row[3] == "0A"]
    assert listening
    assert all(int(address, 16) for address in listening), "one listens on every interface"
    assert not [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    output = laptop.run(*command, "--resume", "out", "-p", "MaxSteps=8000")
    assert int(output.partition("Resuming training from step ")[2].partition(".")[0]) >= 2000
    assert 8000 <= summary(laptop)["metrics"]["timesteps"] < 8200
    # The speed is over both starts, and the parts of the time are of the second alone.
    speed = summary(laptop)["metrics"]["steps_per_second"]
    assert sum(details(laptop)["seconds"].values()) <= summary(laptop)["trials"][0]["seconds"]
    training = sum(details(laptop)["seconds"][n] for n in ("environment", "inference", "learning"))
    assert training < 0.98 * summary(laptop)["metrics"]["timesteps"] / speed

    path = laptop.project / "trainer.yaml"
    path.write_bytes(path.read_bytes().replace(b"hidden_units: 16", b"hidden_units: 32"))
    assert "another trainer_type or network" in laptop.run(*command, "--resume", "out", expect=1)


def test_concurrent_trials_have_their_own_ports(laptop, command):
    (laptop.project / "s.yaml").write_text("grid: {hyperparameters.learning_rate: [1e-9, 3e-3]}")
    laptop.run(*command, "-p", "SweepFile=s.yaml", "-p", "CoresPerTrial=0.5")
    ports = [{each["port"] for each in players(laptop, f"trial-00{n}")} for n in (1, 2)]
    assert all(ports)
    assert not ports[0] & ports[1]
    assert summary(laptop)["best"] == "trial-002"
    assert "learning_rate=0.003 from" in details(laptop, "trial-002")["facts"]["Hyperparameters"]


def test_a_player_that_quits_early_fails_the_job(laptop, command):
    with (laptop.project / "trainer.yaml").open("a") as file:
        file.write("env_settings: {max_lifetime_restarts: 0}\n")
    output = laptop.run(*command, "--env", "PLAYER_QUITS_AT=50", "-p", "NumEnvs=1", expect=1)
    assert "of 6,000, as a player quit or crashed" in output.splitlines()[-3]


def test_a_misspelt_setting_is_refused(laptop, command):
    path = laptop.project / "trainer.yaml"
    path.write_bytes(path.read_bytes().replace(b"batch_size", b"batchsize"))
    error = laptop.run(*command, expect=1).splitlines()[-1]
    assert "batchsize: no such setting. Did you mean batch_size?" in error


def test_a_mistake_that_only_ml_agents_finds_is_the_reason_given(laptop, command):
    sampler = "{sampler_type: uniform, sampler_parameters: {min_value: 2, max_value: 1}}"
    with (laptop.project / "trainer.yaml").open("a") as file:
        print(f"environment_parameters: {{mass: {sampler}}}", file=file)
    error = laptop.run(*command, expect=1).splitlines()[-2]
    assert "ML-Agents refuses the trainer file: Minimum value is greater" in error


@pytest.mark.skipif(not shutil.which("Xvfb"), reason="Xvfb isn't installed")
def test_cameras_get_a_display(laptop, command):
    laptop.run(*command, "--env", "PLAYER_CAMERA=1", "-p", "MaxSteps=400", "-p", "NumEnvs=1")
    [player] = players(laptop)
    assert player["graphics"]
    assert player["DISPLAY"].startswith(":")


ASK_ML_AGENTS = """
import json, sys
from mlagents.trainers import learn, settings
for text in json.load(sys.stdin):
    open("t.yaml", "w").write(text)
    settings.TrainerSettings.default_override = None
    try:
        learn.parse_command_line(["t.yaml"]); print("verdict", True)
    except Exception:
        print("verdict", False)
"""


def test_our_check_of_a_trainer_file_agrees_with_ml_agents(offline, tmp_path):
    [python] = Path(CACHE["XDG_CACHE_HOME"]).glob("cuda-farm/mlagents/*/bin/python")
    command, files = [*offline, python, "-s", "-c", ASK_ML_AGENTS], json.dumps(list(FILES))
    output = subprocess.check_output(command, input=files, text=True, cwd=tmp_path)
    verdicts = [line.endswith("True") for line in output.splitlines() if line.startswith("verdict")]
    assert dict(zip(FILES, verdicts, strict=True)) == {text: not why for text, why in FILES.items()}
