"""Checks, before a program starts beside a GPU, that its PyTorch can use one."""

from cuda_farm.worker.execution.gpus import Gpus
from cuda_farm.worker.execution.inspection import Facts

# A program that has one of these may keep PyTorch only to load its data.
OTHER_GPU_LIBRARIES = ("jax", "tensorflow", "cupy")
WAY_OUT = "To run on the CPU all the same, pass -p Device=cpu."


def pytorch_fault(facts: Facts, gpus: Gpus) -> str:
    """Empty if there is none, as far as its files tell."""
    if facts.torch_build == "cpu":
        return "This PyTorch is a CPU build, and can't use the GPU. Install a CUDA build."
    major, newest = facts.torch_build.partition(".")[0], gpus.newest_cuda()
    if major.isdigit() and newest and int(major) > newest:
        return (
            f"This PyTorch is built for CUDA {facts.torch_build}, and the GPU's driver runs only "
            f"CUDA {newest}. Install a build for that."
        )
    return ""
