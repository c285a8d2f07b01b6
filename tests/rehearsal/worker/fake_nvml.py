"""Builds fake_nvml.c, and sets up the cards that it shows."""

import functools
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).with_suffix(".c")
HAS_COMPILER = bool(shutil.which("cc"))


@functools.cache
def library_folder():
    version = hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]
    folder = Path(sys.prefix, "rehearsal", f"nvml-{version}")
    library = folder / "libnvidia-ml.so.1"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f"draft-{os.getpid()}"  # two test processes may get here at once
        subprocess.run(["cc", "-shared", "-fPIC", "-o", draft, SOURCE], check=True)
        draft.replace(library)
    return folder


def fake_gpus(folder, *cards):
    """The variables under which NVML shows `cards`, each a line of the C file's format."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cards").write_text("".join(f"{card}\n" for card in cards))
    return {"LD_LIBRARY_PATH": str(library_folder()), "FAKE_NVML": str(folder)}
