"""Refuses scripts that import from cuda_farm what this version lacks, without running them."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.project.locations import PACKAGE, shipped_project

MAX_LISTED = 8


def check_bundle(folder: Path) -> None:
    has_shipped = (shipped_project() / "job_bundles" / folder.name).is_dir()
    advice = " Or rename this folder, to use the shipped bundle." if has_shipped else ""
    _check(folder, "scripts/**/*.py", advice=advice)


def check_app(project: Path) -> None:
    advice = " To refresh the files that you haven't changed: cuda-farm init . --upgrade"
    _check(project, "app.py", "stacks/**/*.py", advice=advice)


def _check(folder: Path, *patterns: str, advice: str) -> None:
    """`patterns` choose the files in `folder`."""
    missing = [
        f"  {path.relative_to(folder).as_posix()}:{line}: {name}"
        for pattern in patterns
        for path in sorted(folder.glob(pattern))
        for line, name in _missing_in(path)
    ]
    if len(missing) > MAX_LISTED:
        missing[MAX_LISTED - 1 :] = [f"  and {len(missing) - MAX_LISTED + 1} more"]
    if missing:
        problem = f"{folder} imports what this version of cuda-farm doesn't have:"
        where = "cuda-farm's CHANGELOG.md says what to import instead."
        raise FarmError("\n".join([problem, *missing, where + advice]))


def _missing_in(path: Path) -> Iterator[tuple[int, str]]:
    with suppress(OSError, SyntaxError, ValueError):  # such a file may never be imported
        yield from _missing_under(ast.parse(path.read_bytes()))


def _missing_under(node: ast.AST) -> Iterator[tuple[int, str]]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        prefix = ""
        if isinstance(node, ast.ImportFrom):
            prefix = f"{'.' * node.level}{node.module}."
        for name in (prefix + alias.name for alias in node.names if alias.name != "*"):
            if name.startswith("cuda_farm.") and not _exists(name):
                yield node.lineno, name
    elif not (isinstance(node, ast.Try) and node.handlers):  # there the script may do without it
        for child in ast.iter_child_nodes(node):
            yield from _missing_under(child)


def _exists(dotted_name: str) -> bool:
    """Whether it is a module, or a name that appears in the module before its last dot."""
    path = PACKAGE.parent.joinpath(*dotted_name.split("."))
    if path.with_suffix(".py").is_file() or (path / "__init__.py").is_file():
        return True
    if path.parent.with_suffix(".py").is_file():
        return path.name in re.findall(r"\w+", path.parent.with_suffix(".py").read_text("utf-8"))
    package = path.parent / "__init__.py"
    offered = rf'"{path.name}"|(def|class) {path.name}\b'  # the first is in its __all__
    return package.is_file() and bool(re.search(offered, package.read_text("utf-8")))
