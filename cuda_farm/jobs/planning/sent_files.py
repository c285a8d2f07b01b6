"""Lists the files that a plan would send, without copying any."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.planning.parameters import frames_of
from cuda_farm.jobs.planning.plan import Plan


class SentFile(NamedTuple):
    path: str  # from the project's root, or from the current folder, or else absolute
    size: int
    # `named` by the command, or an `input` of the bundle's parameters.
    kind: Literal["code", "named", "data", "input"]
    part: str  # its top folder in the project, or the path that was named


def sent_files(plans: Iterable[Plan], *, is_local: bool) -> list[SentFile]:
    """Refuses one that can't be read. Our own runtime and the small .git aren't listed."""
    files: dict[str, SentFile] = {}
    for source, file in (each for plan in plans for each in _found(plan, is_local=is_local)):
        if not os.access(source, os.R_OK):
            raise FarmError(f"{source}: Permission denied.")
        files.setdefault(source, file)  # the bucket keeps each content once
    return list(files.values())


def _found(plan: Plan, *, is_local: bool) -> Iterator[tuple[str, SentFile]]:
    if upload := plan.upload:
        root = upload.code.root
        for path, size in upload.code.sizes.items():
            top, slash, _ = (name := path.as_posix()).partition("/")
            yield f"{root}/{name}", SentFile(name, size, "code", top + slash)
        for route in plan.inputs.routes:
            parent = route.named.path.parent
            start, part = _start_of(parent, root), _shown(route.named.path, root)
            for path, size in route.added_to(upload.code).items():
                yield f"{parent}/{path}", SentFile(start + path.as_posix(), size, "named", part)
    for path in plan.inputs.data.values():
        yield from _whole(path, "data") if path.is_file() or not is_local else ()
    if is_local:  # which uses the others in place
        return
    for item in plan.bundle.parameters:
        name = item["name"]
        is_copied = upload and name in upload.paths
        if "IN" in item.get("dataFlow", "") and plan.values[name] and not is_copied:
            path = Path(plan.values[name])
            for each in frames_of(path) or [path]:
                yield from _whole(each, "data" if name == "DataDir" else "input")
    assets = plan.bundle.assets
    for text in sorted(assets.input_filenames | assets.input_directories):
        yield from _whole(Path(text).absolute(), "input")


def _whole(path: Path, kind: Literal["data", "input"]) -> Iterator[tuple[str, SentFile]]:
    """As the deadline client walks a folder: all of it, but not through links to folders."""
    path, here = Path(os.path.normpath(path)), Path.cwd()
    part = _shown(path, here)
    folders = os.walk(path) if path.is_dir() else [(str(path.parent), [], [path.name])]
    for folder, _, names in folders:
        start = _start_of(Path(folder), here)
        for name in sorted(names):
            if os.path.isfile(source := f"{folder}/{name}"):  # noqa: PTH113
                yield source, SentFile(start + name, os.path.getsize(source), kind, part)  # noqa: PTH202


def _shown(path: Path, base: Path) -> str:
    if path.is_dir():
        return _start_of(path, base) or "./"
    return _start_of(path.parent, base) + path.name


def _start_of(folder: Path, base: Path) -> str:
    shown = folder.relative_to(base) if folder.is_relative_to(base) else folder
    return f"{shown.as_posix().removesuffix('/')}/" if shown.parts else ""
