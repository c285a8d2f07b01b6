"""Gives a step only the part of the project that its `deps` name.

It then can't depend on any other file, so an edit to one can't make its result stale.
"""

import glob
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cuda_farm.core.errors import BadSetting
from cuda_farm.core.shell import user_path
from cuda_farm.jobs.planning.shared_lookups import remembered
from cuda_farm.jobs.planning.shell_variables import MAX_SOURCE_BYTES
from cuda_farm.jobs.planning.uploads.code_folder import CodeFolder, Upload
from cuda_farm.jobs.planning.uploads.named_routes import Route
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.sweep import Sweep

MAX_WITHHELD_NAMED = 10_000
_TESTS_FOR_A_FILE = re.compile(r"(?m)^[^#\n]*(?:exists\(|is_?file\(|(?:\[|test) (?:! )?-[efrs] ).*")
_IN_QUOTES = r"""(?<=["'/])[\w.-]++(?=\\?["'/])"""
_OF_A_PACKAGE = re.compile(
    r"(?i)(pyproject|setup|uv|poetry|pdm|manifest|readme|licen[cs]e|version)\b.*|src"
)


def find_deps(typed: Sequence[str], folder: Path) -> dict[str, list[Path]]:
    """What each matches."""
    found: dict[str, list[Path]] = {}
    for text in typed:
        pattern = str(user_path(text))
        matches = glob.glob(pattern, root_dir=folder, recursive=True, include_hidden=True)  # noqa: PTH207
        names = [pattern] if os.path.lexists(folder / pattern) else matches
        found[text] = [Path(os.path.normpath(folder / name)) for name in names]
    return found


def must_travel(deps: Sequence[Path], cwd: Path) -> dict[Path, bool]:
    """Even if git ignores them, as it does raw data."""
    return {path: False for path in deps if not cwd.is_relative_to(path)}


def within_deps(
    upload: Upload,
    routes: Sequence[Route],
    deps: Sequence[Path],
    *,
    spec: RunSpec,
    sweep: Sweep,
    needed: Mapping[Path, bool],
) -> tuple[Upload, list[Route], list[str]]:
    """Also returns what is withheld. `needed` is what its environment is built from."""
    code, root = upload.code, upload.code.root
    cwd = root / upload.work_dir
    paths = {*deps, *_implied(spec, sweep, cwd), *_of_environment(needed, cwd)}
    kept = {path.relative_to(root) for path in paths if path.is_relative_to(root)}

    def is_kept(path: Path) -> bool:
        return path in kept or not kept.isdisjoint(path.parents)

    sizes = {path: size for path, size in code.sizes.items() if is_kept(path)}
    withheld = code.sizes.keys() - sizes.keys()
    # The folders stay, since a program may write into one. An empty package would still import.
    folders = {path.parent for path in withheld} - {Path()}
    packages = {path.parent for path in withheld if path.name == "__init__.py"}
    folders = {each for each in folders if packages.isdisjoint([each, *each.parents])}
    narrowed: list[Route] = []
    for route in routes:
        if route.files and not route.named.outside:
            parent = route.named.path.relative_to(root).parent
            own = {n: size for n, size in route.files.sizes.items() if is_kept(parent / n)}
            withheld |= {parent / name for name in route.files.sizes.keys() - own}
            route = replace(route, files=replace(route.files, sizes=own))
        narrowed.append(route)
    code = replace(code, sizes=sizes, empty_folders=sorted({*code.empty_folders, *folders}))
    names = sorted((path.as_posix() for path in withheld), key=len)[:MAX_WITHHELD_NAMED]
    _refuse_tests_for(set(names), code, upload.work_dir)
    return replace(upload, code=code), narrowed, sorted({*names, *_outermost(withheld, kept)})


def may_be_read(upload: Upload, deps: Sequence[Path] | None, command: Sequence[str]) -> list[Path]:
    """The files whose edits count, whatever their kind: its `deps`, and what its code names."""
    code = upload.code
    listed = {path for path in deps or () if path.is_relative_to(code.root) and path != code.root}
    words = set(re.findall(r"[\w.-]+", " ".join(command)))
    for path, text in _sources(code, (".py", ".sh", ".ipynb")):
        words.update(re.findall(r"[\w.-]+" if path.suffix == ".sh" else _IN_QUOTES, text))
    return [
        path
        for path in code.sizes
        if path.name in words
        or path.parts[0] in words
        or not listed.isdisjoint([code.root / path, *(code.root / path).parents])
    ]


def _sources(code: CodeFolder, suffixes: Collection[str]) -> Iterator[tuple[Path, str]]:
    for path, size in code.sizes.items():
        if path.suffix in suffixes and size <= MAX_SOURCE_BYTES:
            yield path, _text_of(code.root / path)


@remembered
def _text_of(path: Path) -> str:
    return path.read_text("utf-8", errors="replace")


def _refuse_tests_for(withheld: Collection[str], code: CodeFolder, work_dir: Path) -> None:
    """A program that only asks whether a file is there would go on without it, and not fail."""
    for path, text in _sources(code, (".py", ".sh")):
        for found in _TESTS_FOR_A_FILE.finditer(text):
            for word in re.findall(r"[\w./-]+", found[0]):
                if (name := posixpath.normpath(f"{work_dir.as_posix()}/{word}")) in withheld:
                    line = text.count("\n", 0, found.start()) + 1
                    raise BadSetting(
                        f"{path}, line {line}, looks for {name}, which isn't among the step's "
                        "`deps`. Add it there or, if a step writes it, under `exclude`.",
                        "deps",
                    )


def _implied(spec: RunSpec, sweep: Sweep, cwd: Path) -> Iterator[Path]:
    """Its script, its environment's file, and the files that it has a trial for."""
    words = [word for word in spec.command[:2] if not word.startswith("-")]
    words += (v for trial in sweep.trials for v in trial.values.values() if spec.each)
    paths = (Path(os.path.normpath(cwd / word)) for word in words)
    yield from (path for path in paths if not cwd.is_relative_to(path))
    if spec.requirements:
        yield spec.requirements.parent.resolve() / spec.requirements.name


def _of_environment(needed: Collection[Path], cwd: Path) -> Iterator[Path]:
    """Of a project that installs itself, that is its packages, and not the scripts beside them."""
    for path in needed:
        if not cwd.is_relative_to(path):
            yield path
            continue
        for each in path.iterdir():
            is_module = each.name == f"{path.name.replace('-', '_')}.py"
            if is_module or _OF_A_PACKAGE.fullmatch(each.name) or (each / "__init__.py").exists():
                yield each


def _outermost(files: Collection[Path], kept: Collection[Path]) -> list[str]:
    """A folder stands for its files, if the step gets none of them."""
    partly = {parent for path in kept for parent in path.parents} | {Path()}
    tops = (next(p for p in (*file.parents[::-1], file) if p not in partly) for file in files)
    return sorted({top.as_posix() for top in tops})
