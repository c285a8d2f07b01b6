"""Learns which files a program saves together, and in what order, to tell when a save is whole.

The files that are written between two writes of the same file belong to one save, and form a group.
Each new round of a group's files is a lap. However long the program pauses, a save isn't whole
while it lacks a file that the group's earlier laps went on to write.

It is a pure function of the listings and the times that it is given.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from cuda_farm.core.files import Version
from cuda_farm.store.snapshot import StoredPattern
from cuda_farm.worker.checkpoints.half_written import MIN_COMPARED_BYTES, OPENING_SECONDS, SHRUNK
from cuda_farm.worker.checkpoints.slots import is_part, slots_of

# After this long at rest, a smaller file or another order is taken as meant.
AT_REST_SECONDS = 8
# Between the files of one save, a program usually pauses for less than this.
QUIET_SECONDS = 1.0
# A file that is saved again sooner than this is never at rest.
RESTLESS_SECONDS = 0.25
# A file that is closed and has grown this often is being saved again and again, not in pieces.
MAX_GROWTHS = 20
# A file is seen to be open within about this long.
LOOK_SECONDS = 0.15


@dataclass(eq=False)
class _Group:
    slots: list[str]  # in the order that they are written
    laps_to_learn: int  # until then, it takes in the slots that are new
    has_order: bool
    pause: float = math.inf  # between its last two saves
    growths: int = 0


class Judgement(NamedTuple):
    awaited: list[str]  # the slots that a save under way has yet to finish
    held: frozenset[str]  # files that stay open beside the saves
    # Of the pause that should follow a save, the share that has passed.
    settled: float
    # How long the program has left alone the files that it has saved only once.
    first_save_age: float


class SavePattern:
    """`files` are those of a restored save. Times are on the clock that files are stamped by."""

    def __init__(
        self,
        files: Mapping[str, Version],
        stored: StoredPattern | None,
        *,
        is_sure: bool,
        saved_at: float = -math.inf,
    ) -> None:
        stored = stored or {"groups": [], "in_place": []}
        self._files = dict(files)
        self._in_place = set(stored["in_place"])  # slots whose numbers aren't steps
        self._latest: dict[str, str] = {}  # each slot's newest file
        self._written_at: dict[str, float] = {}
        self._ahead: set[str] = set()  # written since the last whole save
        self._sizes: dict[str, int] = {}  # in the last whole save
        self._accepted: set[str] = set()
        self._laps: dict[str, int] = {}
        self._open_since: dict[str, float] = {}
        self._closed_at: dict[str, float] = {}  # files just closed after being long open
        self._outlasted: set[str] = set()  # files that stayed open through a whole lap
        self._last_slot, self._removed_at = "", -math.inf
        slots = self._slots_of(files)
        for name in sorted(files, key=lambda name: (bool(files[name].link), files[name].mtime_ns)):
            self._latest.pop(slots[name], None)
            self._latest[slots[name]], self._written_at[slots[name]] = name, saved_at
        self._groups: list[_Group] = []
        self._group_of: dict[str, _Group] = {}
        for group in stored["groups"]:
            self._add_group([slot for slot in group if slot in self._latest])
        # A provisional save may lack files, so its group stays open to them for one more lap.
        rest = [slot for slot in self._latest if slot not in self._group_of]
        self._add_group(rest, laps_to_learn=1 if is_sure else 2)
        self.accept()

    @property
    def written_at(self) -> float:
        return max(self._written_at.values(), default=-math.inf)

    def stored(self) -> StoredPattern:
        groups = [list(group.slots) for group in self._groups if not group.laps_to_learn]
        return {"groups": groups, "in_place": sorted(self._in_place)}

    def observe(
        self, files: Mapping[str, Version], open_names: Collection[str], now: float
    ) -> None:
        if files != self._files:
            self._note_changes(files, now)
        self._closed_at = {
            name: at for name, at in self._closed_at.items() if now - at < AT_REST_SECONDS
        }
        for name, since in self._open_since.items():
            if name not in open_names and now - since > QUIET_SECONDS:
                self._closed_at[name] = now
        self._open_since = {n: self._open_since.get(n, now) for n in open_names if n in files}
        self._outlasted &= self._open_since.keys()

    def exclude(self, names: Collection[str]) -> None:
        """Those files are still there, but have turned out to be no part of a save."""
        self._files = {name: v for name, v in self._files.items() if name not in names}
        self._forget([slot for slot, name in self._latest.items() if name in names])

    def judge(self, now: float, *, has_ended: bool = False) -> Judgement:
        held = frozenset(self._held(now, has_ended))
        awaited, settled, first_save_age = [], [1.0], math.inf
        # Old saves are deleted at the pace of the group that is saved most often.
        shortest = min((group.pause for group in self._groups), default=0)
        if shortest >= RESTLESS_SECONDS:
            settled.append((now - self._removed_at) / min(QUIET_SECONDS, 0.3 * shortest))
        for group in self._groups:
            if slots := [slot for slot in group.slots if self._latest[slot] not in held]:
                age = now - max(self._written_at[slot] for slot in slots)
                awaited += self._awaited(group, slots, min(age, now - self._removed_at))
                if group.pause >= RESTLESS_SECONDS:
                    settled.append(age / min(QUIET_SECONDS, 0.3 * group.pause))
                if group.laps_to_learn:
                    first_save_age = min(first_save_age, age)
        return Judgement(awaited, held, min(settled), first_save_age)

    def accept(self, *, is_certain: bool = False) -> None:
        """The files as last observed are a whole save, which the next is compared with."""
        self._forget([slot for slot, name in self._latest.items() if name not in self._files])
        for group in list(self._groups):
            if group.has_order and not self._ahead.isdisjoint(self._sizes.keys() & group.slots):
                self._split(group, [slot for slot in group.slots if slot not in self._ahead])
        for group in self._groups if is_certain else ():
            self._learn(group)
        self._ahead.clear()
        self._accepted = set(self._latest)
        self._sizes = {slot: self._files[name].size for slot, name in self._latest.items()}

    def _awaited(self, group: _Group, slots: list[str], age: float) -> list[str]:
        is_at_rest = age >= AT_REST_SECONDS
        present = [slot for slot in slots if self._latest[slot] in self._files]
        if unfinished := [slot for slot in present if self._is_unfinished(slot, age)]:
            return unfinished
        missing = dict.fromkeys(s for s in slots if self._latest[s] not in self._files)
        is_under_way = group.has_order and not self._ahead.isdisjoint(self._sizes.keys() & slots)
        if not is_under_way:
            may_be_gone = group.laps_to_learn or not present
            return [] if is_at_rest and may_be_gone else list(missing)
        behind = [slot for slot in slots if slot not in self._ahead or slot in missing]
        # Those ahead of the first that it wrote may be settings, which it writes only once.
        if behind and not (is_at_rest and behind == slots[: len(behind)]):
            return behind
        times = [self._written_at[slot] for slot in slots[len(behind) :]]
        # Ranks finish in any order, but then all at once.
        is_burst = bool(times) and age >= max(QUIET_SECONDS, 3 * (max(times) - min(times)))
        late = zip(slots[len(behind) + 1 :], itertools.pairwise(times), strict=True)
        return [] if is_at_rest or is_burst else [s for s, (a, b) in late if b < a]

    def _is_unfinished(self, slot: str, age: float) -> bool:
        name = self._latest[slot]
        size, usual = self._files[name].size, self._sizes.get(slot, 0)
        if name in self._open_since:
            return True
        if not size:
            return bool(usual) and age < OPENING_SECONDS
        # An exception closes a write that has stalled, and the program takes a while to die of it.
        is_recent = name in self._closed_at or (
            usual >= MIN_COMPARED_BYTES and age < AT_REST_SECONDS
        )
        return is_recent and size < SHRUNK * usual

    def _held(self, now: float, has_ended: bool) -> Iterable[str]:
        """A save's own file isn't open before, and long after, another file is written."""
        for group in self._groups if self._open_since else ():
            for slot in group.slots if group.laps_to_learn or len(group.slots) == 1 else ():
                name = self._latest[slot]
                if (since := self._open_since.get(name)) is None or is_part(name):
                    continue
                others = (at for other, at in self._written_at.items() if other != slot)
                is_old = has_ended or now - since >= AT_REST_SECONDS
                if name in self._outlasted or (is_old and max(others, default=0) > since):
                    yield name

    def _note_changes(self, files: Mapping[str, Version], now: float) -> None:
        self._find_files_rewritten_in_place(n for n, v in files.items() if self._files.get(n) != v)
        slots, inodes = self._slots_of(files), self._names_by_inode(files)
        changed = {
            name: version
            for name, version in files.items()
            if self._files.get(name) != version or slots[name] not in self._latest
        }
        # A link has no time of its own here. It is made after what it points to.
        newest = max((v.mtime_ns / 1e9 for v in changed.values() if not v.link), default=now)
        times = {name: newest if v.link else v.mtime_ns / 1e9 for name, v in changed.items()}
        for name in sorted(changed, key=lambda name: (times[name], bool(files[name].link))):
            self._note_write(slots[name], name, files[name], min(times[name], now), inodes)
        if self._files.keys() - files.keys():
            self._removed_at = now
        gone = self._latest.keys() - slots.values()
        drafts = {slot for slot in gone - self._accepted if self._was_renamed(slot, inodes)}
        reslotted = {slot for slot in gone if self._latest[slot] in files}
        self._files = dict(files)
        self._forget(drafts | reslotted | (gone - self._sizes.keys()))

    def _names_by_inode(self, files: Mapping[str, Version]) -> dict[int, str]:
        """To follow renames. A new file often gets a deleted one's inode, but never its time."""
        names = {version.inode: name for name, version in files.items()}
        for earlier, before in self._files.items():
            name = names.get(before.inode, earlier)
            was_finished = before.size and earlier not in self._open_since
            if name != earlier and was_finished and files[name].mtime_ns != before.mtime_ns:
                del names[before.inode]
        return names

    def _note_write(
        self, slot: str, name: str, version: Version, when: float, inodes: Mapping[int, str]
    ) -> None:
        if slot not in self._latest:
            self._join_a_group(slot)
        elif self._starts_again(group := self._group_of[slot], slot, name, version, inodes):
            self._lap(group, slot, when)
        elif name not in self._open_since and version.size >= self._sizes.get(slot, 0):
            group.growths += 1
            group.pause = 0 if group.growths > MAX_GROWTHS else group.pause
        self._latest[slot], self._written_at[slot], self._last_slot = name, when, slot
        self._ahead.add(slot)

    def _join_a_group(self, slot: str) -> None:
        """A best model is saved only now and then, so nothing waits for it."""
        is_best = "best" in slot.lower()
        for group in self._groups:
            if group.laps_to_learn and is_best == ("best" in group.slots[0].lower()):
                group.slots.append(slot)
                self._group_of[slot], group.growths = group, 0
                return
        self._add_group([slot], laps_to_learn=1, has_order=False)

    def _add_group(
        self, slots: list[str], *, laps_to_learn: int = 0, has_order: bool = True
    ) -> None:
        if slots:
            self._groups.append(_Group(slots, laps_to_learn, has_order))
            self._group_of |= dict.fromkeys(slots, self._groups[-1])

    def _starts_again(
        self, group: _Group, slot: str, name: str, version: Version, inodes: Mapping[int, str]
    ) -> bool:
        earlier = self._latest[slot]
        if (before := self._files.get(earlier)) is None or version.link:
            return True
        if before.inode != version.inode or before.inode not in inodes:
            return inodes.get(before.inode, earlier) == earlier  # or it was a draft, since renamed
        if earlier != name:
            return False
        if name in self._open_since or not before.size:
            return version.size < before.size
        is_being_written = slot == self._last_slot and (slot in self._ahead or not group.has_order)
        return not (is_being_written and version.size > before.size)

    def _was_renamed(self, slot: str, inodes: Mapping[int, str]) -> bool:
        before = self._files.get(self._latest[slot])
        return before is not None and before.inode in inodes

    def _lap(self, group: _Group, slot: str, when: float) -> None:
        """The program has gone on to another save, so the last was whole as it stood."""
        previous, group.growths = self._written_at[slot], 0
        if not group.has_order or slot in self._ahead or self._ahead.isdisjoint(group.slots):
            group.pause = when - max(self._written_at[each] for each in group.slots)
        seen_open_by = previous + min(LOOK_SECONDS, (when - previous) / 2)
        if outlasting := {name for name, at in self._open_since.items() if at < seen_open_by}:
            for other in [s for s in group.slots if s != slot and self._latest[s] in outlasting]:
                self._outlasted.add(self._latest[other])
                self._split(group, [other])
        self._laps[slot] = self._laps.get(slot, 0) + 1
        is_first = not group.has_order
        if self._laps[slot] >= group.laps_to_learn:
            self._learn(group)
        if slot in self._ahead and not is_first:
            self._split(group, [each for each in group.slots if each not in self._ahead])
        if is_first or (slot in self._ahead and slot == group.slots[0]):
            self._ahead -= set(group.slots)
            for each in group.slots:
                if version := self._files.get(self._latest[each]):
                    self._sizes[each] = version.size
                self._sizes.setdefault(each, 0)

    def _learn(self, group: _Group) -> None:
        if not group.has_order:
            group.slots.sort(key=self._written_at.__getitem__)
        group.laps_to_learn, group.has_order = 0, True

    def _split(self, group: _Group, slots: list[str]) -> None:
        if slots and len(slots) < len(group.slots):
            self._add_group(slots)
            group.slots[:] = [slot for slot in group.slots if self._group_of[slot] is group]

    def _forget(self, slots: Collection[str]) -> None:
        for slot in slots:
            del self._latest[slot], self._written_at[slot], self._group_of[slot]
            self._sizes.pop(slot, None)
            self._ahead.discard(slot)
        for group in self._groups if slots else ():
            group.slots[:] = [slot for slot in group.slots if slot in self._latest]
        self._groups = [group for group in self._groups if group.slots]

    def _slots_of(self, files: Iterable[str]) -> dict[str, str]:
        return {
            n: n if slot in self._in_place else slot
            for n, slot in slots_of(files, self._latest).items()
        }

    def _find_files_rewritten_in_place(self, changed: Iterable[str]) -> None:
        """`net0.pt` and `net1.pt` pass for two saves of one file, until the first is rewritten."""
        rewritten = [
            name for name in changed if name in self._files and name not in self._open_since
        ]
        slots = self._slots_of(self._files) if rewritten else {}
        for name in rewritten:
            slot = slots[name]
            if self._latest.get(slot, name) == name or slot in self._in_place:
                continue
            names = sorted(
                (n for n in slots if slots[n] == slot), key=lambda n: self._files[n].mtime_ns
            )
            group = self._group_of[slot]
            place = group.slots.index(slot)
            group.slots[place:place], group.pause = names, math.inf
            for each in names:
                self._latest[each], self._sizes[each] = each, self._files[each].size
                self._written_at[each] = self._files[each].mtime_ns / 1e9
            self._group_of |= dict.fromkeys(names, group)
            self._in_place.add(slot)
            self._forget([slot])
