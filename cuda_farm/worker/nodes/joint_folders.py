"""A trial's folders on the leader, with the files of the other nodes laid over them.

Their files in CHECKPOINT_DIR keep their names, and the newest of one name wins, as on a shared
disk. Their other files go under `nodes/N/`. Content is fetched only when it is taken.
"""

import os
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cuda_farm.core.file_kinds import is_log, is_watched, may_be_saved
from cuda_farm.core.files import Version
from cuda_farm.core.layout import (
    CHECKPOINT,
    CODE,
    LOG,
    NODES,
    OF_OTHER_NODES,
    OUTPUT,
    WORK,
    area_of,
    delivered_name,
)
from cuda_farm.worker.checkpoints.slots import step_folder
from cuda_farm.worker.environments.changes import Changes
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.nodes.member import Member, NodeLost

# A file's time lags by a tick. Erring early, no shard seems newer than the mark that follows it.
CLOCK_TICK_NS = 5_000_000


class Remote(NamedTuple):
    member: Member
    name: str  # on that node
    version: Version  # likewise
    seen_as: Version  # on the leader's clock, and with an inode that no other node's file has


class JointFolders(TrialFolders):
    def __init__(self, root: Path, members: Sequence[Member]) -> None:
        super().__init__(root)
        self._members, self._lock = members, threading.RLock()
        self._remote: dict[int, dict[str, Remote]] = {}  # by node, and by the name here
        self._handed_out: dict[str, Version] = {}
        self._fetched: dict[str, tuple[Version, Version]] = {}  # as it is here, and as it was seen
        self._own_steps: set[str] = set()  # the leader's folders of numbered saves

    def hand_out(self) -> None:
        """Gives every node the leader's saves, wherever they lie, and its own files of before."""
        with self._lock:
            files = self._handed_out = super().changes().files
            self._own_steps = set()
            shared = {
                name: name
                for name in files
                if area_of(name) == CHECKPOINT
                or (may_be_saved(name) and not name.startswith(OF_OTHER_NODES))
            }
            shared |= {name: name for name in self.hook_files()}
            for member in self._members:
                member.ask("clear")
                own = {there: name for name in files if (there := _name_there(member, name))}
                for there, name in (shared | own).items():
                    member.give(there, self.locate(name))

    def attach(self) -> None:
        """From now on, a scan asks every node."""
        self._remote = {member.node: {} for member in self._members}

    def collect(self) -> None:
        """Once the program has ended everywhere, brings all its files here."""
        with self._lock:
            try:
                for name in self.changes().files:
                    if remote := self._winner(name):
                        self._bring(name, remote)
            finally:
                self._remote = {}

    def detach(self) -> None:
        with self._lock:
            self._remote = {}

    def watched(self, open_paths: Collection[Path] = ()) -> dict[str, Version]:
        with self._lock:
            own = super().watched(open_paths)
            if self._remote:
                self._follow_deletions(own)
                self._list(only_watched=True)
            return self._with_remote(own, is_watched)

    def changes(self, *, is_quick: bool = False) -> Changes:
        with self._lock:
            found = super().changes(is_quick=is_quick)
            if self._remote:
                self._list(only_watched=is_quick)
            found.files = self._with_remote(found.files, lambda _: True)
            return found

    def path_here(self, member: Member, name: str) -> Path:
        return self.locate(_name_here(member, name))

    @contextmanager
    def readable(self, name: str, version: Version) -> Iterator[tuple[Path, Version]]:
        with self._lock:
            remote, (here, seen_as) = (
                self._winner(name),
                self._fetched.get(name, (version, version)),
            )
        if not remote or version.link:
            yield self.locate(name), here if seen_as == version else version
            return
        copy = self.staging / uuid.uuid4().hex
        try:
            after = Version(*remote.member.fetch(remote.name, remote.version.size, copy))
            if not (is_log(name) or (remote.seen_as == version and after == remote.version)):
                raise FileNotFoundError(name)  # that version of it
            os.utime(copy, ns=(version.mtime_ns, version.mtime_ns))
            yield copy, Version.of(copy.stat())
        finally:
            copy.unlink(missing_ok=True)

    def _with_remote(
        self, own: dict[str, Version], wanted: Callable[[str], bool]
    ) -> dict[str, Version]:
        files = dict(own)
        for name, (here, seen_as) in self._fetched.items():
            if files.get(name) == here:
                files[name] = seen_as
        for name in {name for each in self._remote.values() for name in each if wanted(name)}:
            if remote := self._winner(name):
                files[name] = remote.seen_as
        return files

    def _winner(self, name: str) -> Remote | None:
        found = [each[name] for each in self._remote.values() if name in each]
        newest = max(found, key=lambda remote: remote.seen_as.mtime_ns, default=None)
        if newest and area_of(name) == CHECKPOINT:
            with suppress(FileNotFoundError):
                own = self.locate(name).lstat()
                is_ours = Version.of(own) != self._handed_out.get(name)
                return None if is_ours and own.st_mtime_ns >= newest.seen_as.mtime_ns else newest
        return newest

    def _list(self, *, only_watched: bool) -> None:
        """A node that has gone keeps the files that it was last seen with."""
        for member in self._members:
            with suppress(NodeLost):
                asked_at = time.time_ns()
                reply, _ = member.ask("scan", only_watched=only_watched)
                # It read its clock after it was asked, so this errs early.
                offset = asked_at - reply["now_ns"] - CLOCK_TICK_NS
                before = self._remote[member.node]
                files = {
                    n: r for n, r in before.items() if only_watched and not may_be_saved(r.name)
                }
                for name, fields in reply["files"].items():
                    version, here = Version(*fields), _name_here(member, name)
                    known = before.get(here)
                    seen_as = version._replace(
                        mtime_ns=version.mtime_ns and version.mtime_ns + offset,
                        inode=version.inode and version.inode + (member.node << 64),
                    )
                    is_same = known and known.version == version
                    files[here] = (
                        known if known and is_same else Remote(member, name, version, seen_as)
                    )
                self._remote[member.node] = files
                for name in reply["deleted"]:
                    self._drop_if_unchanged(_name_here(member, name))

    def _drop_if_unchanged(self, name: str) -> None:
        """A rank has deleted its part of the restored save, of which this node has a copy."""
        with suppress(FileNotFoundError):
            if Version.of(self.locate(name).lstat()) == self._handed_out.get(name):
                self.remove(name)

    def _follow_deletions(self, own: dict[str, Version]) -> None:
        """Rank 0 deletes an old save's folder, and means every rank's shard in it."""
        steps = {step_folder(name) for name in own if not name.startswith(OF_OTHER_NODES)} - {""}
        for folder in self._own_steps - steps:
            if not self.locate(folder).exists():
                for member in self._members:
                    member.tell("remove", name=folder)
        self._own_steps = steps

    def _bring(self, name: str, remote: Remote) -> None:
        path = self.locate(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if remote.version.link:
            path.symlink_to(remote.version.link)
            return
        remote.member.fetch(remote.name, remote.version.size, path)
        path.chmod(remote.version.mode)
        os.utime(path, ns=(remote.seen_as.mtime_ns, remote.seen_as.mtime_ns))
        self._fetched[name] = Version.of(path.stat()), remote.seen_as


def _name_here(member: Member, name: str) -> str:
    if area_of(name) == CHECKPOINT:
        return name
    area = f"{WORK}/{CODE}" if name.startswith(f"{WORK}/{CODE}/") else OUTPUT
    return f"{area}/{NODES}/{member.node}/{delivered_name(name)}"


def _name_there(member: Member, name: str) -> str | None:
    """None unless it is one of that node's own files."""
    area, found, rest = name.partition(f"/{NODES}/{member.node}/")
    if not (found and name.startswith(OF_OTHER_NODES) and area in (OUTPUT, f"{WORK}/{CODE}")):
        return None
    return LOG if (area, rest) == (OUTPUT, LOG) else f"{area}/{rest}"
