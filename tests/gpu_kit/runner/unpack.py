"""Unpacks the kit. Each folder is named for its content, so a rebuilt kit keeps what it can."""

import hashlib
import importlib.util
import io
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePath

PROJECT, LIBRARIES = "project.tar.xz", "libraries/"
# The machine's own JAX, CuPy and OpenCV were chosen to suit its versions of these.
ONLY_IF_MISSING = ("numpy", "scipy")


def unpack(kit, work):
    """`kit` is the open archive. Returns the folders of the project and the libraries."""
    present = {name for name in ONLY_IF_MISSING if importlib.util.find_spec(name)}
    libraries = [
        name
        for name in kit.namelist()
        if name.startswith(LIBRARIES) and PurePath(name).name.split(".")[0] not in present
    ]
    return _unpacked(kit, [PROJECT], work / "project"), _unpacked(kit, libraries, work / "lib")


def _unpacked(kit, names, stem):
    archives = [kit.read(name) for name in names]
    folder = stem.with_name(f"{stem.name}-{hashlib.sha256(b''.join(archives)).hexdigest()[:12]}")
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        (draft / "bin").mkdir(parents=True)  # which several archives write to at once
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda archive: _extract(archive, draft), archives))
        draft.rename(folder)
    return folder


def _extract(archive, folder):
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r|xz") as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        for member in tar:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            tar.extract(member, folder)
