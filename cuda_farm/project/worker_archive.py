"""Packs the worker runtime as one file.

`cuda-farm run` packs it anew for each job. Plain `deadline bundle submit` takes a parameter's
default only from inside the bundle, so for that each bundle needs a copy.
"""

import io
import zipfile
from pathlib import Path

from cuda_farm.project.locations import ARCHIVE, PACKAGE, find_project

NOTICE = b"The worker runtime of cuda-farm. Generated: don't edit."
_FOLDERS = ("core", "spec", "store", "report", "worker")
_PARTS = ("__init__.py", *(f"{folder}/**/*" for folder in _FOLDERS))
_ENTRY = b"from cuda_farm.worker.bootstrap import main\n\nmain()\n"


def build_archive() -> bytes:
    """The same bytes everywhere: no dates, and no compression, which differs between libraries."""
    members = {"__main__.py": _ENTRY}
    for path in (path for pattern in _PARTS for path in PACKAGE.glob(pattern)):
        if path.suffix in (".py", ".txt", ".jinja"):
            name = path.relative_to(PACKAGE.parent).as_posix()
            members[name] = path.read_text("utf-8").encode()
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.comment = NOTICE
        for name in sorted(members):
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3  # Unix, whichever system packs it
            archive.writestr(entry, members[name])
    return content.getvalue()


def archive_paths(project: Path) -> list[Path]:
    templates = sorted(project.glob("job_bundles/*/template.yaml"))
    return [path.with_name(ARCHIVE) for path in templates if ARCHIVE.encode() in path.read_bytes()]


def write_archives(project: Path) -> None:
    content = build_archive()
    for destination in archive_paths(project):
        # A job may be running from the copy, so it is rewritten only if it differs.
        if not (destination.is_file() and destination.read_bytes() == content):
            destination.write_bytes(content)


if __name__ == "__main__":
    write_archives(find_project())
