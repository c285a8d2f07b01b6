"""Judges from its files whether a PyTorch can use a card, and whether a program depends on that."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from cuda_farm.core.code_files import is_environment
from cuda_farm.worker.execution.gpus import Gpus, Version
from cuda_farm.worker.execution.inspection import PythonInfo

# A program that uses one of these may keep PyTorch only to load its data.
OTHER_GPU_LIBRARIES = {"jax", "tensorflow", "cupy"}
_SIGNS_OF_ANOTHER = {*OTHER_GPU_LIBRARIES, "flax", "keras", "sbx", "tf_keras"}
_SIGNS_OF_PYTORCH = {
    *("accelerate", "diffusers", "fastai", "lightning", "pytorch_lightning", "stable_baselines3"),
    *("sentence_transformers", "timm", "torch", "torchvision", "transformers", "ultralytics"),
}
_OTHER_BUILDS = {"cpu": "a CPU build", "hip": "a ROCm build", "xpu": "a build for Intel's GPUs"}
# In a script, or in a line of a notebook's JSON.
_IMPORT = re.compile(rb'(?m)(?:^|;|\\n)[ \t]*"?[ \t]*(?:from +(\w+)|import +([\w., ]+))')
_MAX_SOURCE_BYTES = 2**22


def pytorch_fault(info: PythonInfo, gpus: Gpus) -> str:
    """Why this PyTorch can't use one of the cards, and the fix. Empty if it can, or may."""
    build, driver = info.torch_build, gpus.newest_cuda()
    if not (build and gpus.cards):
        return ""
    if build in _OTHER_BUILDS:
        return (
            f"This PyTorch is {_OTHER_BUILDS[build]}, and can't use the GPU. Install a CUDA build."
        )
    cuda = tuple(map(int, re.findall(r"\d+", build)[:2]))
    if driver and cuda[:1] > driver[:1]:
        return (
            f"This PyTorch is built for CUDA {build}, and the GPU's driver runs only CUDA "
            f"{driver[0]}. Install a build for that."
        )
    # A driver runs the machine code of a later minor release of CUDA, but can't compile its PTX.
    listed = info.torch_architectures
    usable = [name for name in listed if name.startswith("sm_") or not driver or cuda <= driver]
    for card in gpus.cards if listed else ():
        capability = gpus.capability(card)
        if capability and not any(runs_on(name, capability) for name in usable):
            major, minor = capability
            return (
                f"This PyTorch has no code for GPU {card.index} ({card.name}), of compute "
                f"capability {major}.{minor}: it is built for {' '.join(listed)}. Install a build "
                f"that has sm_{major}{minor}."
            )
    return ""


def runs_on(architecture: str, capability: Version) -> bool:
    """`sm_80` is machine code, for its own major version, and `compute_80` is PTX, for any later.

    The suffix `a` keeps either to that one capability, and `f` to its major version.
    """
    found = re.fullmatch(r"(sm|compute)_(\d+)(\d)([a-z]?)", architecture)
    assert found
    kind, built_for, suffix = found[1], (int(found[2]), int(found[3])), found[4]
    if suffix == "a":
        return capability == built_for
    is_portable = kind == "compute" and not suffix
    return capability >= built_for and (is_portable or capability[0] == built_for[0])


def trains_with_pytorch(code: Path | None, info: PythonInfo, *, has_chosen_it: bool) -> bool:
    """Where the code's imports don't tell, it does if the job's own packages name PyTorch."""
    imported = set(_imports_under(code)) if code else set()
    has_another = bool(OTHER_GPU_LIBRARIES & info.modules.keys())
    if has_another and (imported & _SIGNS_OF_ANOTHER or not imported & _SIGNS_OF_PYTORCH):
        return False
    return has_chosen_it or bool(imported & _SIGNS_OF_PYTORCH)


def _imports_under(code: Path) -> Iterator[str]:
    for folder, folders, names in os.walk(code):
        folders[:] = [name for name in folders if not is_environment(Path(folder, name))]
        for path in (Path(folder, name) for name in names if name.endswith((".py", ".ipynb"))):
            if path.is_file():
                with path.open("rb") as file:
                    statements = _IMPORT.findall(file.read(_MAX_SOURCE_BYTES))
                for one, several in statements:
                    yield from re.findall(r"(?:^|,) *(\w+)", (one or several).decode())
