"""What is read from a real CUDA build of PyTorch, on a real card. `make test-gpu` runs this."""

import os
import sys
from dataclasses import replace

import pytest

from cuda_farm.worker.environments.pytorch_build import pytorch_fault
from cuda_farm.worker.execution.gpus import Gpus
from cuda_farm.worker.execution.inspection import inspect_python

pytestmark = pytest.mark.gpu


def test_its_architectures_are_read_and_accepted():
    if not (gpus := Gpus(None)).cards:
        pytest.skip("this machine has no NVIDIA GPU")
    if not (torch := pytest.importorskip("torch")).version.cuda:
        pytest.skip("this PyTorch is a CPU build")
    info = inspect_python(sys.executable, os.environ)
    print(info.torch_build, info.torch_architectures, gpus.newest_cuda())
    assert info.torch_build == torch.version.cuda
    assert sorted(info.torch_architectures) == sorted(torch.cuda.get_arch_list())
    assert torch.cuda.get_device_capability() in map(gpus.capability, gpus.cards)
    assert torch.ones(1, device="cuda").add(1).item() == 2
    assert pytorch_fault(info, gpus) == ""
    assert "has no code for GPU" in pytorch_fault(
        replace(info, torch_architectures=["sm_20"]), gpus
    )
