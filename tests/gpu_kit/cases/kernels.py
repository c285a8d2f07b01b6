"""Compiles gsplat's kernels before the cases that use them, over as many slices as it takes."""

import importlib
import os
import shutil

import pytest
import torch


# With the variable, a machine that has nvcc but no GPU can try the compilation too.
@pytest.mark.skipif(
    not (torch.version.cuda and os.environ.get("TORCH_CUDA_ARCH_LIST")),
    reason="PyTorch finds no GPU",
)
def test_gsplats_kernels_compile(monkeypatch):
    importlib.import_module("gsplat")
    monkeypatch.setenv("VERBOSE", "1")
    # gsplat empties the folder of an unfinished build, which ninja can continue.
    monkeypatch.setattr(shutil, "rmtree", lambda *_, **__: None)
    assert importlib.import_module("gsplat.cuda._backend")._C, "gsplat finds no CUDA toolkit"
