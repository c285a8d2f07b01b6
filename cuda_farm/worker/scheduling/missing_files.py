"""Says how to send a file that a program failed on, and that stayed at home."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from cuda_farm.worker.environments.work_folders import WorkFolder

_IS_MISSING = re.compile(
    r"No such file|not found|NotFound|(not|n't) (exist|find|open)|no valid file|No module named",
    re.IGNORECASE,
)
_PATH = re.compile(r"""'([^']+)'|"([^"]+)"|`([^`]+)`|([^\s'"`:,()\[\]]+)""")
_MODULE = re.compile(r"No module named '([\w.]+)'")


def advice_on_missing_file(
    reason: str, work: WorkFolder, left_out: Collection[str], *, is_on_farm: bool
) -> str:
    """`left_out` has the files and folders of the project that stayed behind, from its top."""
    for typed in _paths_in(reason):
        path = Path(os.path.normpath(work.cwd / typed))
        if _has_files(path):
            continue
        from_here = shlex.quote(os.path.relpath(path, work.cwd))
        if path.is_relative_to(work.code):
            inside = path.relative_to(work.code)
            for each in (each for each in (inside, *inside.parents) if str(each) in left_out):
                return (
                    f" {each} stayed at home. Send it with --include {from_here}, or name it in "
                    "an argument."
                )
        elif _IS_MISSING.search(reason) and path.is_relative_to(work.path):
            return f" That lies outside the project. Send it with --include {from_here}."
        elif _IS_MISSING.search(reason) and is_on_farm and typed.startswith("/"):
            return (
                " If that is on your computer, name it in an argument, and it travels. Or pass it "
                "as --data."
            )
    return ""


def advice_on_withheld_file(reason: str, work: WorkFolder, withheld: Mapping[str, str]) -> str:
    """`withheld` has the advice for each file and folder, by its path from the project's top."""
    for path in (Path(os.path.normpath(work.cwd / typed)) for typed in _paths_in(reason)):
        if path.is_relative_to(work.code) and not _has_files(path):
            inside = path.relative_to(work.code)
            for each in (each for each in (inside, *inside.parents) if str(each) in withheld):
                is_said = withheld[str(each)] in reason
                return (
                    "" if is_said else f" {os.path.relpath(path, work.cwd)} {withheld[str(each)]}"
                )
    return ""


def _paths_in(reason: str) -> Iterator[str]:
    for name in (module.replace(".", "/") for module in _MODULE.findall(reason)):
        yield from (f"{name}.py", name)
    words = (found[found.lastindex or 0].rstrip(".") for found in _PATH.finditer(reason))
    # In an error that doesn't say that something is missing, a bare word is just a word.
    may_be_bare = bool(_IS_MISSING.search(reason))
    yield from (w for w in words if w and "\0" not in w and (may_be_bare or re.search("[./]", w)))


def _has_files(path: Path) -> bool:
    is_folder_with_files = any(files for _, _, files in os.walk(path))
    return is_folder_with_files or os.path.isfile(path)  # noqa: PTH113
