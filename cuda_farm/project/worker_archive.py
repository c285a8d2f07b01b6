"""Packs the worker runtime as one file.

`cuda-farm run` packs it anew for each job. Plain `deadline bundle submit` takes a parameter's
default only from inside the bundle, so for that each bundle needs a copy.
"""

import io
import marshal
import zipfile
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER, source_hash
from pathlib import Path
from types import CodeType

from cuda_farm.project.locations import ARCHIVE, PACKAGE, find_project

NOTICE = b"The worker runtime of cuda-farm. Generated: don't edit."
_FOLDERS = ("core", "spec", "store", "report", "worker")
_PARTS = ("__init__.py", *(f"{folder}/**/*" for folder in _FOLDERS))
_ENTRY = b"from cuda_farm.worker.bootstrap import main\n\nmain()\n"
_UNCHECKED_HASH = (1).to_bytes(4, "little")  # the flags of a .pyc that needs no date (PEP 552)
_MARSHAL_VERSION = 2  # later ones write equal code differently from one process to the next


@cache
def build_archive() -> bytes:
    """One Python always gives the same bytes: there are no dates, and no compression."""
    members = {"__main__.py": _ENTRY}
    for path in (path for pattern in _PARTS for path in PACKAGE.glob(pattern)):
        if path.suffix in (".py", ".txt", ".jinja"):
            name = path.relative_to(PACKAGE.parent).as_posix()
            members[name] = path.read_text("utf-8").encode()
            if path.suffix == ".py":
                members[f"{name}c"] = _bytecode(path, name, members[name])
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.comment = NOTICE
        for name in sorted(members):
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3  # Unix, whichever system packs it
            archive.writestr(entry, members[name])
    return content.getvalue()


def _bytecode(path: Path, name: str, source: bytes) -> bytes:
    """Python caches nothing for a zip, so compiling would take most of each step's start.

    Another version of Python ignores this, and compiles the source beside it.
    """
    code = SourceFileLoader(name, str(path)).get_code(name)  # from __pycache__, if it is there
    assert code
    body = marshal.dumps(_with_filename(code, f"{ARCHIVE}/{name}"), _MARSHAL_VERSION)
    return MAGIC_NUMBER + _UNCHECKED_HASH + source_hash(source) + body


def _with_filename(code: CodeType, filename: str) -> CodeType:
    constants = tuple(
        _with_filename(each, filename) if isinstance(each, CodeType) else each
        for each in code.co_consts
    )
    return code.replace(co_filename=filename, co_consts=constants)


def archive_paths(project: Path) -> list[Path]:
    templates = sorted(project.glob("job_bundles/*/template.yaml"))
    return [path.with_name(ARCHIVE) for path in templates if ARCHIVE.encode() in path.read_bytes()]


def write_archive(path: Path) -> None:
    content = build_archive()
    # A job may be running from the file, so it is rewritten only if it differs.
    if not (path.is_file() and path.read_bytes() == content):
        path.write_bytes(content)


def write_archives(project: Path) -> None:
    for path in archive_paths(project):
        write_archive(path)


if __name__ == "__main__":
    write_archives(find_project())
