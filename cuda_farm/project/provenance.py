"""Tells the files that `init` wrote from those that the user has changed since."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cuda_farm.core.files import write_atomically
from cuda_farm.project.locations import ARCHIVE, COLLECTIONS, shipped_project, source_files

RECORD = ".cuda-farm-project.json"
FORMAT = 1
# The first release left no record in its projects, so its files are listed here.
_FIRST_RELEASE = Path(__file__).with_name("d348f9a_files.json")


@dataclass
class Record:
    """What `init` wrote in a project, by paths in it."""

    project: Path
    files: dict[str, str] = field(default_factory=dict)  # each one's fingerprint
    copies: list[str] = field(default_factory=list)  # the bundles and recipes of `--copy`

    @classmethod
    def read(cls, project: Path) -> "Record":
        # If a merge has spoiled the record, the files only come to count as the user's own.
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads((project / RECORD).read_bytes())
            files = {name: text for name, text in dict(stored["files"]).items() if _is_ours(name)}
            return cls(project, files, list(filter(_is_ours, stored.get("copies", []))))
        files = json.loads(_FIRST_RELEASE.read_bytes())
        is_clone = (project / "cuda_farm").is_dir()
        if not is_clone and any(fingerprint_in(project, name) == files[name] for name in files):
            return cls(project, files)
        return cls(project)

    def write(self) -> None:
        stored = {
            "format": FORMAT,
            "note": "What `cuda-farm init` wrote, for `init --upgrade`. Commit it; don't edit it.",
            "copies": sorted(set(self.copies)),
            "files": dict(sorted(self.files.items())),
        }
        text = json.dumps(stored, indent=1) + "\n"
        write_atomically(self.project / RECORD, text.encode())

    def changes_in(self, *parts: str) -> list[str]:
        """The files there that the user has edited, added or deleted."""
        recorded = [name for name in self.files if is_within(name, *parts)]
        names = sorted({*recorded, *source_files(self.project, *parts)})
        return [n for n in names if fingerprint_in(self.project, n) != self.files.get(n)]


def shipped_unless_changed(folder: Path) -> Path:
    """An unchanged copy of a bundle or recipe gives way to the shipped one, which may be newer."""
    part = f"{folder.parent.name}/{folder.name}"
    shipped = shipped_project() / part
    if folder.parent.name not in COLLECTIONS or not shipped.is_dir():
        return folder
    return folder if Record.read(folder.parents[1]).changes_in(part) else shipped.resolve()


def fingerprint(name: str, content: bytes) -> str:
    """The same whatever an editor or git has done to line ends, a BOM or cdk.json's layout."""
    if name == "cdk.json":
        with suppress(ValueError, TypeError):
            settings = dict(json.loads(content))
            app = str(settings.get("app")).replace("python3 ", "python ")  # as on Windows
            content = json.dumps(settings | {"app": app}, sort_keys=True).encode()
    content = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    return hashlib.sha256(content).hexdigest()[:16]


def fingerprint_in(project: Path, name: str) -> str | None:
    """None if the file is absent. A link or a folder in its place matches nothing."""
    path = project / name
    if path.is_file() and not path.is_symlink():
        return fingerprint(name, path.read_bytes())
    return "" if path.is_symlink() or path.exists() else None


def is_within(name: str, *parts: str) -> bool:
    return any(f"{name}/".startswith(f"{part}/") for part in parts)


def _is_ours(name: str) -> bool:
    """A path that leaves the project can't be. Earlier records also list the generated archives."""
    path = Path(name)
    return not path.is_absolute() and ".." not in path.parts and path.name != ARCHIVE
