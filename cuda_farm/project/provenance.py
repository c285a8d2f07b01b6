"""Tells the files that `init` wrote from those that the user has changed since."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

RECORD = ".cuda-farm-project.json"
FORMAT = 1
# The first release left no record in its projects, so its files are listed here.
_FIRST_RELEASE = Path(__file__).with_name("d348f9a_files.json")

Hashes = dict[str, str]  # by the path in the project


def fingerprint(name: str, content: bytes) -> str:
    """The same whatever an editor or git has done to line ends, a BOM or cdk.json's layout."""
    if name == "cdk.json":
        with suppress(ValueError, TypeError):
            settings = dict(json.loads(content))
            app = str(settings.get("app")).replace("python3 ", "python ")  # as on Windows
            content = json.dumps(settings | {"app": app}, sort_keys=True).encode()
    if not name.endswith(".pyz"):
        content = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    return hashlib.sha256(content).hexdigest()[:16]


def fingerprint_in(project: Path, name: str) -> str | None:
    """None if the file is absent. A link or a folder in its place matches nothing."""
    path = project / name
    if path.is_file() and not path.is_symlink():
        return fingerprint(name, path.read_bytes())
    return "" if path.is_symlink() or path.exists() else None


def first_release() -> Hashes:
    return dict(json.loads(_FIRST_RELEASE.read_bytes()))


def as_written(project: Path) -> Hashes:
    """Each file as `init` last wrote it."""
    # A record that a merge has spoiled costs only files that are then taken for the user's.
    with suppress(OSError, ValueError, LookupError, TypeError):
        recorded = dict(json.loads((project / RECORD).read_bytes())["files"])
        return {name: text for name, text in recorded.items() if _stays_inside(name)}
    return first_release()


def write_record(project: Path, hashes: Hashes) -> None:
    note = "What `cuda-farm init` wrote, for `init --upgrade`. Commit it, and don't edit it."
    record = {"format": FORMAT, "note": note, "files": dict(sorted(hashes.items()))}
    (project / RECORD).write_text(json.dumps(record, indent=1) + "\n", "utf-8", newline="\n")


def _stays_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts
