"""The GPU benchmarks as cases. One passes if it measured, and the table's note has its figures."""

import importlib.util

import pytest
import torch

from benchmarks import atari, rl_gpu
from cuda_farm.core.cache import cache_root
from tests.cuda_farm.worker.jobs import Job
from tests.gpu_kit import splat_speed

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")


@needs_gpu
@pytest.mark.parametrize("name", rl_gpu.CASES)
def test_rl_against_stock(name, record_property):
    if reason := rl_gpu.why_skipped(name):
        pytest.skip(reason)
    record_property("figures", rl_gpu.compare(rl_gpu.CASES[name]))


@pytest.mark.skipif(not importlib.util.find_spec("cv2"), reason="OpenCV isn't installed")
@pytest.mark.parametrize("count", [8, 32])
def test_atari_rollouts_against_stock(count, record_property):
    record_property("figures", atari.compare("Breakout", count))


@needs_gpu
def test_splats_against_drawing_alone(prepared, tmp_path, record_property):
    job = Job(tmp_path, "", env={"XDG_CACHE_HOME": str(cache_root().parent)})
    sizes = {"zoom": 20, "splats": 500_000, "steps": 2000}
    record_property("figures", splat_speed.compare(job, prepared, device="cuda", **sizes))
