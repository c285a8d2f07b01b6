"""The CUDA path. `make test-gpu` runs these."""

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
    assert run(job, Timesteps=20_000)["Device"].startswith("the CPU")
    assert "doesn't need one" in job.verdicts["gpu_never_used"]["headline"]


def test_atari_goes_to_the_gpu(tmp_path):
    job = Job(tmp_path, "", sweep="grid: {n_envs: [8], n_steps: [128], batch_size: [256]}")
    facts = run(job, Env="SpaceInvadersNoFrameskip-v4", Timesteps=10_000)
    assert facts["Device"].startswith("the GPU")


def test_a_checkpoint_moves_between_the_gpu_and_the_cpu(tmp_path):
    job = Job(tmp_path, "")
    for steps, device in ((300, "cuda"), (400, "cpu"), (500, "cuda")):
        run(job, Algorithm="sac", Env="Pendulum-v1", Timesteps=steps, Device=device)
        assert job.summary["metrics"]["timesteps"] == steps
        job.resumed()
