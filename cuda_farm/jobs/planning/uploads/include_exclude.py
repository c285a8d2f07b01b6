"""What --include and --exclude match."""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from cuda_farm.core.code_files import is_clutter, is_environment
from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import holds_run
from cuda_farm.core.secrets.credential_files import may_name_credentials
from cuda_farm.core.shell import user_path


@dataclass
class Patterns:
    """A path, or a glob with a slash, starts in one of `starts`. A bare glob matches anywhere."""

    option: str
    typed: Sequence[str] = ()
    starts: Sequence[Path] = ()  # the nearest first
    paths: dict[Path, str] = field(init=False, default_factory=dict)  # with the pattern of each
    names: dict[str, str] = field(init=False, default_factory=dict)
    _absent: dict[Path, str] = field(init=False, default_factory=dict)
    _used: set[str] = field(init=False, default_factory=set)

    def __post_init__(self) -> None:
        for typed in self.typed:
            text = str(user_path(typed)).replace(os.sep, "/").removesuffix("/**")
            name = text.removeprefix("**/")
            is_bare = "/" not in name and not typed.startswith("./")
            found = [] if is_bare and glob.has_magic(text) else self._found(text)
            self.paths |= dict.fromkeys(found, typed)
            if found:
                self._used.add(typed)
            elif is_bare:
                self.names[name] = typed
            elif Path(text).is_absolute():  # which an argument may name as an output
                self._absent[Path(text)] = typed

    def matches(self, path: Path) -> bool:
        typed = [self.names[name] for name in self.names if fnmatchcase(path.name, name)]
        typed += [self._absent[path]] if self._absent and path in self._absent else []
        self._used.update(typed)
        return bool(typed) or path in self.paths

    def everything_in(self, folder: Path) -> dict[Path, str]:
        """All that it matches. Only a path leads into an environment or an earlier run."""
        by_name = {
            path: typed
            for path in (_all_in(folder) if self.names else ())
            for name, typed in self.names.items()
            if fnmatchcase(path.name, name)
        }
        self._used.update(by_name.values())
        if unused := self.unused():
            raise FarmError(f"{self.option} {unused[0]}: matches nothing in {folder}. Check it.")
        return by_name | self.paths

    def unused(self) -> list[str]:
        return [typed for typed in self.typed if typed not in self._used]

    def _found(self, text: str) -> list[Path]:
        for start in self.starts:
            # The glob module, unlike Path.glob, takes absolute patterns and `..`.
            matching = glob.iglob(text, root_dir=start, recursive=True, include_hidden=True)  # noqa: PTH207
            if names := [text] if os.path.lexists(start / text) else list(matching):
                return [Path(os.path.normpath(start / name)) for name in names]
        return []


def names_itself(pattern: str, path: Path) -> bool:
    """A wide glob doesn't ask for the credentials that it happens to match."""
    return Path(pattern).name == path.name or any(
        part.strip("*?.") and fnmatchcase(name, part)
        for part in Path(pattern).parts
        for name in path.parts
        if may_name_credentials(name)
    )


def _all_in(root: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(root):
        paths = (Path(parent, name) for name in folders)
        folders[:] = [
            p.name for p in paths if not (is_clutter(p) or is_environment(p) or holds_run(p))
        ]
        yield from (Path(parent, name) for name in (*folders, *files))
