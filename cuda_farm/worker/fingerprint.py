"""Sums up a run's work, so that a later run can tell whether a finished trial still stands."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.files import scan
from cuda_farm.spec.run_spec import RunSpec

SMALL_FILE_BYTES = 2**20
# Of larger inputs, each file's name and size count, and the two ends of this many files.
SAMPLED_FILES, SAMPLE_BYTES = 2000, 2**15


def of_work(spec: RunSpec) -> str:
    if spec.is_own_program:
        spec = spec.updated(command=list(map(_portable, spec.command)))
    return spec.work_key()


def of_inputs(spec: RunSpec, output_dir: Path) -> str:
    """Empty if it has no input folder, and no input file that is too large for `of_work`."""
    named = [Path(word.partition("=")[2]) for word in spec.command if spec.is_own_program]
    paths = [
        path
        for path in [*named, *filter(None, [spec.data_dir])]
        if path.is_absolute() and path.exists() and not _is_small_file(path)
        # What an earlier step of the job made differs from run to run.
        if not path.resolve().is_relative_to(output_dir)
    ]
    digest = hashlib.sha256(spec.data_from.encode())
    for path in paths:
        names = [""]
        if path.is_dir():
            names = _files_in(path, output_dir)
        for number, name in enumerate(names):
            digest.update(os.fsencode(f"{name}\0{(path / name).stat().st_size}\0"))
            if number % (len(names) // SAMPLED_FILES + 1) == 0:
                digest.update(_ends_of(path / name))
    return digest.hexdigest()[:16] if paths or spec.data_from else ""


def _files_in(folder: Path, output_dir: Path) -> list[str]:
    found = scan(folder, skip=lambda name: (folder / name).resolve() == output_dir)
    return [name for name in sorted(found) if (folder / name).is_file()]


def _ends_of(path: Path) -> bytes:
    with suppress(PermissionError), path.open("rb") as file:
        start = file.read(SAMPLE_BYTES)
        file.seek(max(len(start), path.stat().st_size - SAMPLE_BYTES))
        return start + file.read()
    return b""


def _is_small_file(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < SMALL_FILE_BYTES


def _portable(argument: str) -> str:
    """A path differs from worker to worker. What matters is what a parameter's file holds."""
    name, equals, value = argument.partition("=")
    if not Path(value or name).is_absolute():
        return argument
    is_small_file = equals and _is_small_file(Path(value))
    return hashlib.sha256(Path(value).read_bytes()).hexdigest() if is_small_file else ""
