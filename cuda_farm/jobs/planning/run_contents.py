"""Hashes the code and the data of a run, and says what has changed since the one it continues."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from cuda_farm.config.user_folder import writable_folder
from cuda_farm.core.contents import (
    DATA,
    Contents,
    Hasher,
    about_changes,
    can_change_a_result,
    differences,
)
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.planning.code_folder import Upload
from cuda_farm.jobs.planning.named_routes import Route
from cuda_farm.spec.notebooks import is_notebook
from cuda_farm.spec.run_spec import RunSpec


def contents_of(
    spec: RunSpec,
    upload: Upload | None,
    routes: Sequence[Route],
    *,
    settings_files: Collection[Path],
    before: Contents,
    is_local: bool,
    emit: Emit,
) -> Contents:
    """What `settings_files` hold is in the spec or its trials, so those files don't count."""
    hasher, contents = Hasher(writable_folder("hashes")), Contents()
    if upload:
        cwd = upload.code.root / upload.work_dir
        contents |= _of_code(spec, upload, hasher)
        settings = {_label(path.resolve(), cwd) for path in settings_files}
        for label in contents.keys() & {*settings, *(each for each in before if not before[each])}:
            contents[label] = before.get(label, "")
        for route in routes:
            contents |= _of_named(route, cwd, hasher, spec, is_local=is_local)
    if data := spec.data_dir or spec.data_file:
        contents[DATA] = hasher.of_path(data, without=spec.output_dir)
    if before and (changes := differences(before, contents)):
        emit(Notice(about_changes(changes)))
    return contents


def _of_code(spec: RunSpec, upload: Upload, hasher: Hasher) -> Contents:
    runs_notebooks = any(".ipynb" in word for word in spec.command)
    names = [
        name
        for name in map(Path.as_posix, upload.code.sizes)
        if can_change_a_result(name) and (runs_notebooks or not is_notebook(name))
    ]
    hashes = hasher.of_files(upload.code.root, names)
    if not upload.work_dir.parts:
        return hashes
    return {_label(Path("/", name), "/" / upload.work_dir): hashes[name] for name in hashes}


def _of_named(
    route: Route, cwd: Path, hasher: Hasher, spec: RunSpec, *, is_local: bool
) -> Iterator[tuple[str, str]]:
    """A worker adds what it uses in place."""
    named = route.named
    label = named.path.as_posix() if named.outside else _label(named.path, cwd)
    if route.files:
        inside = [name.as_posix().partition("/")[2] for name in route.files.sizes]
        for name, digest in hasher.of_files(named.path, inside).items():
            yield f"{label}/{name}".rstrip("/"), digest
    elif is_local and route.in_place != "never" and named.role != "output":
        yield label, hasher.of_path(named.path, without=spec.output_dir)


def _label(path: Path, cwd: Path) -> str:
    return os.path.relpath(path, cwd).replace(os.sep, "/")
