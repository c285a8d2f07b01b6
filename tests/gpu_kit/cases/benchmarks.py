"""The GPU benchmarks as cases. One passes if it measured, and the table's note has its figures."""

import pytest
import torch

from benchmarks import rl_gpu


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
@pytest.mark.parametrize("name", rl_gpu.CASES)
def test_rl_against_stock(name, record_property):
    if reason := rl_gpu.why_skipped(name):
        pytest.skip(reason)
    record_property("figures", rl_gpu.compare(rl_gpu.CASES[name]))
