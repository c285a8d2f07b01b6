"""Decides how each file or folder that a job names reaches its program: sent, or used in place."""

import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.core.console import size_text
from cuda_farm.core.contents import files_under, hash_of_listing, listing_of
from cuda_farm.core.files import Version, place
from cuda_farm.core.layout import EMPTY_FOLDER_MARK, STATE
from cuda_farm.core.named_paths import InPlace, NamedPath
from cuda_farm.jobs.planning.uploads import code_folder
from cuda_farm.jobs.planning.uploads.code_folder import (
    NAMES_SHOWN,
    CodeFolder,
    Selection,
    listed_paths,
)
from cuda_farm.jobs.planning.uploads.include_exclude import Patterns
from cuda_farm.jobs.planning.uploads.named_paths import Named

# A local run links to a larger input of the project, and doesn't copy it.
LOCAL_COPY_BYTES, LOCAL_COPY_FILES = 2**26, 10_000
MIN_LINKED_BYTES = 2**20


@dataclass(frozen=True, kw_only=True)
class Hosts:
    """Where the job will run."""

    is_local: bool
    are_own: bool = False
    has_image: bool = False
    agrees: Callable[[str], bool] = lambda _: True  # asks the user
    # For a step: the paths outside the project where those before it may have written.
    written_by_steps: Collection[Path] | None = None

    def needs_a_copy(self, named: Named) -> bool:
        """In place, a step would miss what earlier ones wrote, and write in the user's project."""
        if self.written_by_steps is None:
            return False
        path, others = named.path, self.written_by_steps
        return not named.outside or any(
            p.is_relative_to(path) or path.is_relative_to(p) for p in others
        )


@dataclass(frozen=True, kw_only=True)
class Route:
    named: Named
    in_place: InPlace = "never"
    has_place: bool = True  # in each trial's own folders
    files: CodeFolder | None = None  # those that are sent, from the path's parent
    was_agreed: bool = False

    def for_worker(self, root: Path) -> NamedPath:
        named = self.named
        return NamedPath(
            texts=named.texts,
            at_home=str(named.path),
            place=named.place_in(root).as_posix() if self.has_place else "",
            in_place=self.in_place,
            listing=hash_of_listing(listing_of(named.path)) if self.in_place == "if same" else "",
            role=named.role,
        )

    def added_to(self, code: CodeFolder) -> dict[Path, int]:
        """The sizes of its files that don't travel with the code anyway."""
        sizes = self.files.sizes if self.files else {}
        if self.named.outside:
            return sizes
        parent = self.named.path.relative_to(code.root).parent
        return {name: size for name, size in sizes.items() if parent / name not in code.sizes}

    def copy_into(self, code: Path, root: Path) -> None:
        """Adds what is sent of it to the copy of `root`, or else only its folders."""
        if not self.has_place:
            return
        path, target = self.named.path, code / self.named.place_in(root)
        folders = [target if path.is_dir() and self.in_place != "always" else target.parent]
        folders += [target.parent / each for each in self.files.empty_folders] if self.files else []
        is_there = self.named.outside or path.exists() or path.parent.is_dir()
        for folder in folders if is_there else ():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / EMPTY_FOLDER_MARK).touch()
        for name, size in self.files.sizes.items() if self.files else ():
            if not (copy := target.parent / name).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                link_or_copy((path.parent / name).resolve(), copy, size)


def link_or_copy(source: Path, copy: Path, size: int) -> None:
    """A small file is copied, so that an edit made after `run` started doesn't reach the job."""
    if size > MIN_LINKED_BYTES:
        place(source, Version.of(source.stat()), copy)
    else:
        shutil.copy2(source, copy)


def routes_for(
    all_named: Iterable[Named], hosts: Hosts, *, cwd: Path, excluded: Patterns, included: Patterns
) -> list[Route]:
    """`all_named` has a folder before what is in it."""
    routes: list[Route] = []
    linked: set[Path] = set()
    for named in all_named:
        path = named.path
        if not (named.outside or linked.isdisjoint(path.parents)):
            routes.append(Route(named=named, has_place=False))  # the link to that folder serves it
        elif any(map(excluded.matches, (path, *path.parents))):
            routes += [Route(named=named, in_place="if there", has_place=False)] * bool(named.texts)
        elif named.outside and named.role == "cache":
            routes += [Route(named=named, has_place=False)] * (not hosts.is_local)
        elif cwd.is_relative_to(path):
            routes.append(Route(named=named))
        elif next(files_under(path), None) is None:
            routes.append(_for_new(named, hosts))
        else:
            routes.append(_for_existing(named, hosts, excluded, included))
            linked |= {path} if routes[-1].in_place == "always" else set()
    return routes


def unasked_bytes(routes: Iterable[Route], code: CodeFolder) -> dict[Path, int]:
    """What each adds to the code, unless the user has already agreed to it."""
    return {r.named.path: sum(r.added_to(code).values()) for r in routes if not r.was_agreed}


def describe_routes(routes: Sequence[Route], code: CodeFolder, *, is_local: bool) -> Iterator[str]:
    added = {route.named.path: route.added_to(code) for route in routes}
    if sent := {path: sizes for path, sizes in added.items() if sizes}:
        size = size_text(sum(sum(sizes.values()) for sizes in sent.values()))
        yield f"The command also names {_listed(sent, code)}: {size} more."
    if left := [name for route in routes if route.files for name in route.files.credentials]:
        names = listed_paths(left, NAMES_SHOWN)
        yield f"In those, these look like credentials, and stay here: {names}."
    if in_place := [route.named.path for route in routes if route.in_place == "always"]:
        yield f"Used in place{'' if is_local else ' on your machines'}: {_listed(in_place, code)}."
    moved = (r.named for r in routes if r.named.outside and r.has_place and r.in_place != "always")
    if outputs := [
        named.path for named in moved if named.role == "output" or not named.path.exists()
    ]:
        yield f"What it writes in {_listed(outputs, code)} comes back in the run's folder instead."


def _listed(paths: Iterable[Path], code: CodeFolder) -> str:
    shown = [p.relative_to(code.root) if p.is_relative_to(code.root) else p for p in paths]
    return listed_paths(shown, NAMES_SHOWN)


def _for_new(named: Named, hosts: Hosts) -> Route:
    """It may be a path of the worker's or of an image, or no path at all, such as /api/v1."""
    if not named.outside or named.path.exists() or hosts.needs_a_copy(named):
        return Route(named=named)
    may_be_new = Path(*named.path.parts[:2]).exists() and not hosts.has_image
    in_place: InPlace = "never" if hosts.is_local else "if there"
    return Route(named=named, in_place=in_place, has_place=named.role == "output" or may_be_new)


def _for_existing(named: Named, hosts: Hosts, excluded: Patterns, included: Patterns) -> Route:
    path, was_agreed = named.path, False
    must_send = included.matches(path) or hosts.needs_a_copy(named)
    size, count = _measured(path)
    has_too_many = count > code_folder.MAX_FILES
    is_large = has_too_many or size > code_folder.ASK_ABOVE_BYTES
    if hosts.is_local and not must_send:
        # In place, an input keeps its neighbours. Of an output, each trial needs its own copy.
        is_worth_a_link = named.outside or size > LOCAL_COPY_BYTES or count > LOCAL_COPY_FILES
        if is_large or (is_worth_a_link and named.role != "output"):
            return Route(named=named, in_place="always")
    if hosts.are_own and is_large and not must_send:
        was_agreed = not has_too_many and hosts.agrees(
            f"{path} holds {size_text(size)}, and needn't be sent if your machines have it at that "
            "path. Send it?"
        )
        if not was_agreed:
            return Route(named=named, in_place="always")
    is_input = named.role != "output" and not hosts.needs_a_copy(named)
    is_shared = hosts.are_own and named.outside and is_input
    without_stores = Patterns("", [STATE, *excluded.typed] * path.is_dir(), excluded.starts)
    by_name = [each for each, typed in included.paths.items() if Path(typed).name == each.name]
    parts = {each: False for each in (path, *by_name) if each.is_relative_to(path)}
    files = Selection(path.parent, excluded=without_stores).of(parts)
    in_place: InPlace = "if same" if is_shared else "never"
    return Route(named=named, in_place=in_place, files=files, was_agreed=was_agreed)


def _measured(path: Path) -> tuple[int, int]:
    """Its bytes and its files, as far as the most that can be sent."""
    total = count = 0
    for count, (_, size, _) in enumerate(files_under(path), 1):
        total += size
        if count > code_folder.MAX_FILES:
            break
    return total, count
