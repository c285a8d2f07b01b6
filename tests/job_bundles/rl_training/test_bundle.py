"""The whole bundle, on a farm and here."""

import json
import sys

import pytest

from tests.farms import deploy
from tests.rehearsal.processes import wait_for
from tests.rehearsal.workstation import REPOSITORY

LOADS_WITHOUT_US = """\
import pickle, sys
sys.modules["farm_rl"] = sys.modules["cuda_farm"] = None
from stable_baselines3 import PPO
model = PPO.load("out/final_model.zip")
normalizer = pickle.load(open("out/final_vecnormalize.pkl", "rb"))
print(model.num_timesteps, model.lr_schedule(0.5), round(normalizer.obs_rms.count))
"""


@pytest.mark.slow
def test_an_interrupted_run_finishes_on_another_worker(cloud, user):
    farm = deploy(cloud)
    (user.project / "ppo.yml").write_text(
        "CartPole-v1: {n_steps: 500, batch_size: 100, n_epochs: 2, normalize: true, "
        "learning_rate: lin_1e-3}"
    )
    options = ("-p", "Hyperparameters=ppo.yml", "-p", "Timesteps=6e4", "--output", "out")
    with user.start("cuda-farm", "run", "rl_training", *options) as process:
        wait_for(lambda: cloud.state.jobs, what="the job")
        job = farm.latest_job()
        # The log is slower than the run, so its first TensorBoard file is the cue.
        wait_for(
            lambda: (
                job.sessions and any(job.host.folder.glob("sessions/*/scratch*/*/*/tensorboard"))
            ),
            what="training",
        )
        job.host.give_spot_notice()
        output, _ = process.communicate(timeout=240)
    assert process.returncode == 0, output
    assert job.attempts[:2] == ["INTERRUPTED", "SUCCEEDED"]
    assert "Continuing from step " in output
    assert user.run(sys.executable, "-c", LOADS_WITHOUT_US) == "60000 0.0005 60002\n"
    page = (user.project / "out/report.html").read_text()
    for part in ("Return while training", "inference", "steps_per_second", "data:image/gif"):
        assert part in page


@pytest.mark.long
def test_a_sweep_compares_returns_at_a_rung_and_delivers_the_best_model(laptop):
    sweep = "grid: {learning_rate: [1e-3, 1e-9]}\nearly_stop: {grace: 12, reduction: 2}"
    (laptop.project / "sweep.yaml").write_text(sweep)
    options = ("-p", "SweepFile=sweep.yaml", "-p", "Timesteps=4e4", "-p", "EvaluationEpisodes=3")
    options += ("-p", "CoresPerTrial=999")
    laptop.cuda_farm("run", "rl_training", "--local", *options, "--output", "out")
    out = laptop.project / "out"
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["best"], summary["objective"]["metric"]) == ("trial-001", "mean_reward")
    assert [reports for reports, _ in summary["trials"][1]["rungs"]] == [12]
    assert (out / "model.zip").read_bytes() == (out / "trials/trial-001/model.zip").read_bytes()


@pytest.mark.parametrize(
    ("option", "message"),
    [("Env=Pendulum-v0", "Did you mean Pendulum-v1?"), ("SweepFile=s.yaml", "Did you mean gamma?")],
)
def test_the_command_refuses_before_anything_starts(laptop, option, message):
    (laptop.project / "s.yaml").write_text("grid: {gama: [0.9]}")
    assert message in laptop.cuda_farm("run", "rl_training", "--local", "-p", option, expect=1)
    assert not (laptop.project / "runs").exists()


def test_a_workers_libraries_are_the_tested_ones():
    pins = (REPOSITORY / "job_bundles/rl_training/scripts/requirements.txt").read_text()
    assert set(pins.splitlines()[1:]) <= set((REPOSITORY / "constraints.txt").read_text().split())
