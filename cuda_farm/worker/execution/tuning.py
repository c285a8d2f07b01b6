"""The variables that fit a program to its share of the host. The user's own always win."""

import ctypes
import functools
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from cuda_farm.core.cache import cache_root
from cuda_farm.worker.execution.gpus import Card

_LEADING_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
THREAD_VARIABLES = (
    *_LEADING_THREAD_VARIABLES,
    "LOKY_MAX_CPU_COUNT",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# JAX and TensorFlow otherwise take most of a card at their first call.
_SHARING_A_CARD = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
_NVIDIA_EGL = "libEGL_nvidia.so.0"
# multiprocessing puts sockets in the temporary folder, and a socket's path has 107 bytes.
_MAX_TEMPORARY_ROOT_BYTES = 44


def thread_variables(threads: int, own: Mapping[str, str]) -> dict[str, str]:
    # PyTorch prefers MKL's count to OpenMP's, so one that the user set must lead the others.
    chosen = [own[name] for name in _LEADING_THREAD_VARIABLES if own.get(name, "").isdigit()]
    count = next((text for text in chosen if int(text)), str(threads))
    return dict.fromkeys(THREAD_VARIABLES, count) | {"CUDA_FARM_CORES": str(threads)}


def gpu_variables(cards: Sequence[Card], *, shared: bool, own: Mapping[str, str]) -> dict[str, str]:
    variables = dict(_SHARING_A_CARD) if shared else {}
    if not own.get("DISPLAY") and not own.get("WAYLAND_DISPLAY"):
        variables |= {"MPLBACKEND": "Agg", "QT_QPA_PLATFORM": "offscreen"}
        variables |= {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
        # MuJoCo refuses a PYOPENGL_PLATFORM that differs from its own choice.
        wants_egl = own.get("MUJOCO_GL", "egl") == own.get("PYOPENGL_PLATFORM", "egl") == "egl"
        if cards and wants_egl:
            variables |= _egl_variables() | egl_device(cards[0])
    return variables


def egl_device(card: Card) -> dict[str, str]:
    """EGL numbers the cards itself, whatever CUDA_VISIBLE_DEVICES says."""
    return dict.fromkeys(("MUJOCO_EGL_DEVICE_ID", "EGL_DEVICE_ID"), str(card.index))


@functools.cache
def _egl_variables() -> dict[str, str]:
    try:
        ctypes.CDLL("libEGL.so.1")  # without it, asking for EGL would make `import mujoco` fail
        ctypes.CDLL(_NVIDIA_EGL)
    except OSError:
        return {}
    # conda's EGL loader doesn't look in the system's folder, and would render in software.
    vendor = Path(tempfile.mkdtemp(), "nvidia.json")
    driver = {"file_format_version": "1.0.0", "ICD": {"library_path": _NVIDIA_EGL}}
    vendor.write_text(json.dumps(driver))
    return {
        "MUJOCO_GL": "egl",
        "PYOPENGL_PLATFORM": "egl",
        "__EGL_VENDOR_LIBRARY_FILENAMES": str(vendor),
    }


def cache_variables() -> dict[str, str]:
    """For the caches that default to the temporary folder. The others are under the home folder."""
    return {"TORCHINDUCTOR_CACHE_DIR": str(cache_root() / "torchinductor")}


def temporary_root() -> Path:
    """A place on disk: a worker's /tmp is RAM."""
    for folder in map(Path, (tempfile.gettempdir(), "/var/tmp")):
        is_short = len(os.fsencode(folder)) <= _MAX_TEMPORARY_ROOT_BYTES
        if is_short and os.access(folder, os.W_OK) and not _is_in_ram(folder):
            return folder
    cache_root().mkdir(parents=True, exist_ok=True)
    return cache_root()


def _is_in_ram(folder: Path) -> bool:
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    path = folder.resolve()
    kind = next((kinds[part] for part in (path, *path.parents) if part in kinds), "")
    return kind in ("tmpfs", "ramfs")
