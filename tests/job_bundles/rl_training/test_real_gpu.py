"""The CUDA path. `make test-gpu` runs these."""

import importlib.util
import json

import pytest
import torch

from tests.cuda_farm.worker.jobs import ARCHIVE, Job
from tests.job_bundles.rl_training.defaults import PARAMETERS

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU"),
]

TRAIN = ARCHIVE.parents[1] / "rl_training/scripts/train_rl.py"


def run(job, **parameters):
    job.program = ["python", TRAIN, *(f"{k}={v}" for k, v in (PARAMETERS | parameters).items())]
    print(job.run().log)
    assert job.summary["status"] == "succeeded"
    return json.loads(next(job.output.glob("trials/*/details.json")).read_text())["facts"]


def test_a_small_network_stays_on_the_cpu_and_the_verdict_says_so(tmp_path):
    job = Job(tmp_path, "")
    assert run(job, Timesteps=20_000)["Device"].startswith("CPU")
    assert "doesn't need one" in job.verdicts["gpu_never_used"]["headline"]


@pytest.mark.skipif(not importlib.util.find_spec("cv2"), reason="OpenCV isn't installed")
def test_atari_goes_to_the_gpu(tmp_path):
    job = Job(tmp_path, "", sweep="grid: {n_envs: [8], n_steps: [128], batch_size: [256]}")
    facts = run(job, Env="SpaceInvadersNoFrameskip-v4", Timesteps=10_000)
    assert facts["Device"].startswith("GPU")
    assert facts["Trainer"] == "the fast path with CUDA graphs"


@pytest.mark.parametrize("algorithm", ["ppo", "a2c", "dqn", "sac", "td3"])
def test_the_graphs_pass_their_check(tmp_path, algorithm):
    env = "CartPole-v1" if algorithm == "dqn" else "Pendulum-v1"
    facts = run(Job(tmp_path, ""), Algorithm=algorithm, Env=env, Timesteps=500, Device="cuda")
    assert facts["Trainer"] == "the fast path with CUDA graphs"


def test_a_checkpoint_moves_between_the_gpu_and_the_cpu(tmp_path):
    job = Job(tmp_path, "")
    for steps, device in ((300, "cuda"), (400, "cpu"), (500, "cuda")):
        run(job, Algorithm="sac", Env="Pendulum-v1", Timesteps=steps, Device=device)
        assert job.summary["metrics"]["timesteps"] == steps
        job.resumed()
