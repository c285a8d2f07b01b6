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
from cuda_farm.jobs.planning.uploads.code_folder import Upload
from cuda_farm.jobs.planning.uploads.named_routes import Route
from cuda_farm.spec.named_data import label_of
from cuda_farm.spec.notebooks import is_notebook
from cuda_farm.spec.run_spec import RunSpec


def contents_of(
    spec: RunSpec,
    upload: Upload | None,
    routes: Sequence[Route],
    *,
    settings_files: Collection[Path],
    before: Contents,
    also_read: Collection[Path] = (),
    is_local: bool,
    emit: Emit,
) -> Contents:
    """What `settings_files` hold is in the spec or its trials, so those files don't count.

    The project's files in `also_read` count, even if they are those, or documents or logs.
    """
    hasher, contents = Hasher(writable_folder("hashes")), Contents()
    if upload:
        cwd = upload.code.root / upload.work_dir
        code, named = _of_code(spec, upload), set(_sent(routes, cwd))
        named |= {_label(upload.code.root / path, cwd) for path in also_read}
        contents |= hasher.of_files(cwd, [*code, *sorted(named.difference(code))])
        settings = {_label(path.resolve(), cwd) for path in settings_files}
        settings |= {label for label in before if not before[label]}
        contents |= {each: before.get(each, "") for each in settings & contents.keys() - named}
        # Of the farm's hosts, a worker adds what it uses in place.
        for route in (each for each in routes if is_local and each.in_place != "never"):
            if route.named.role != "output":
                digest = hasher.of_path(route.named.path, without=spec.output_dir)
                contents[_label_of(route, cwd)] = digest
    if data := spec.data_dir or spec.data_file:
        contents[DATA] = hasher.of_path(data, without=spec.output_dir)
    for name, source in spec.named_data.items():
        if isinstance(source, Path):
            contents[label_of(name)] = hasher.of_path(source, without=spec.output_dir)
    if before and (changes := differences(before, contents)):
        emit(Notice(about_changes(changes)))
    return contents


def _of_code(spec: RunSpec, upload: Upload) -> list[str]:
    runs_notebooks = any(".ipynb" in word for word in spec.command)
    code = upload.code
    repository = code.history.root.relative_to(code.root) if code.history else Path()
    tops = {f"{top.as_posix()}/" for top in (repository, upload.work_dir)}
    names = [
        name
        for name in map(Path.as_posix, code.sizes)
        if all(can_change_a_result(name.removeprefix(top)) for top in tops)
        if runs_notebooks or not is_notebook(name)
    ]
    if not upload.work_dir.parts:
        return names
    return [_label(Path("/", name), "/" / upload.work_dir) for name in names]


def _sent(routes: Sequence[Route], cwd: Path) -> Iterator[str]:
    for route in routes:
        label = _label_of(route, cwd)
        for name in route.files.sizes if route.files else ():
            yield "/".join([label, *name.parts[1:]])


def _label_of(route: Route, cwd: Path) -> str:
    return route.named.path.as_posix() if route.named.outside else _label(route.named.path, cwd)


def _label(path: Path, cwd: Path) -> str:
    return os.path.relpath(path, cwd).replace(os.sep, "/")
