"""The hooks, with the model and the random state on a card. `make test-gpu` runs these."""

import importlib.util
import sys

import pytest
import torch

from tests.hooks import test_lightning, test_stable_baselines3, test_transformers
from tests.hooks.plain_runs import KILL, assert_exact
from tests.hooks.trainings import finish, interrupt

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU"),
]


def with_framework(job, module):
    """The kit has no environments of its own, so there it is the machine's version."""
    if not job.python.exists():
        if not importlib.util.find_spec(module):
            pytest.skip(f"{module} isn't installed")
        job.python = sys.executable
    return job


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_transformers_continues_exactly(tmp_path, precision):
    arguments = {"use_cpu": False, "full_determinism": True, precision: True}
    job = test_transformers.job_of(tmp_path, "--augment", num_train_epochs=9, **arguments)
    assert_exact(with_framework(job, "transformers"), 10, KILL)


def test_lightning_continues_exactly(tmp_path):
    trainer = {"accelerator": "gpu", "devices": 1, "precision": "16-mixed", "deterministic": True}
    job = test_lightning.job_of(tmp_path, "--augment", max_epochs=9, **trainer)
    assert_exact(with_framework(job, "lightning"), 10, KILL)


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_stable_baselines3_continues_exactly(tmp_path, algorithm):
    job = with_framework(test_stable_baselines3.sb3_job(tmp_path, algorithm), "stable_baselines3")
    interrupt(job, "SIGTERM", after_steps=15)
    last = finish(job)

    assert "trains on cuda" in last.log
    assert "Stable-Baselines3 continues from timestep" in last.log
    test_stable_baselines3.assert_same_as_plain(job, last)


def test_speed_up_moves_small_networks_to_the_cpu_and_back(tmp_path):
    job = test_stable_baselines3.sb3_job(tmp_path, "PPO SAC --calls 2", SpeedUp="true")
    log = finish(with_framework(job, "stable_baselines3")).log

    assert "trains on cuda" in log
    for name in ("PPO", "SAC"):
        assert f"trains {name} on the fast path, on the CPU since its network is small" in log
