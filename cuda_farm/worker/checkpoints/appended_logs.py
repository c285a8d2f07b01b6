"""Finds the logs that a program appends to with each save, and their lengths at a given save.

Such a log is cut back with a restored save, or the steps after it would be in it twice. A log that
also grows between saves is left as it is: it may be buffered, or be the program's own state.
"""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import NamedTuple

from cuda_farm.core.file_kinds import is_named_as_save
from cuda_farm.core.files import Version
from cuda_farm.worker.checkpoints.slots import without_steps

# A line belongs to a save if it is written within this share of the time between two saves.
NEAR = 1 / 3
COMPARED_SAVES, REMEMBERED_SAVES, REMEMBERED_APPENDS = 4, 256, 1024
COMPARED_FILES = 8


class Append(NamedTuple):
    at: float
    size: int  # afterwards


class AppendedLogs:
    """It starts from a restored save, if any. `known` are the logs that were cut back with that."""

    def __init__(
        self,
        save: Mapping[str, Version],
        logs: Mapping[str, Version],
        known: Mapping[str, int],
        now: float,
    ) -> None:
        self._known, self._started_at = known, now
        self._seen = {**save, **logs}
        self._appends: dict[str, deque[Append]] = defaultdict(_no_appends)
        for name, version in logs.items():
            self._appends[name][0] = Append(-math.inf, version.size)
        self._saved_at: dict[str, deque[float]] = defaultdict(
            lambda: deque(maxlen=REMEMBERED_SAVES)
        )

    def observe(self, closed: Mapping[str, Version], logs: Mapping[str, Version]) -> None:
        """`closed` are the files of its saves that aren't being written."""
        for name, version in sorted(
            closed.items() - self._seen.items(), key=lambda i: i[1].mtime_ns
        ):
            if version.size:
                self._saved_at[without_steps(name)].append(version.mtime_ns / 1e9)
        for name, version in logs.items() - self._seen.items():
            if version.size > self._appends[name][-1].size and not _is_binary(name):
                self._appends[name].append(Append(version.mtime_ns / 1e9, version.size))
        self._seen = {**closed, **logs}

    def was_rewritten(self, name: str) -> bool:
        return len(self._saved_at.get(without_steps(name), ())) > 1

    def sizes_before(self, when: float) -> dict[str, int]:
        """Of the logs that have grown since. The oldest size that is remembered stands in."""
        return {
            name: max((each.size for each in appends if each.at < when), default=appends[0].size)
            for name, appends in self._appends.items()
            if appends[-1].at >= when
        }

    def sizes_at(self, save: Mapping[str, Version]) -> dict[str, int]:
        sizes: dict[str, int] = {}
        newest = sorted(save, key=lambda name: save[name].mtime_ns)
        slots = {without_steps(name): save[name] for name in newest}
        repeated = [slot for slot in slots if slot in self._saved_at and is_named_as_save(slot)]
        for slot in sorted(repeated, key=lambda slot: -slots[slot].size)[:COMPARED_FILES]:
            for name in self._appends.keys() - sizes.keys():
                size = self._size_at(name, list(self._saved_at[slot]), slots[slot].mtime_ns / 1e9)
                sizes |= {} if size is None else {name: size}
        return sizes

    def _size_at(self, name: str, saves: list[float], saved_at: float) -> int | None:
        """None unless the log keeps step with a file that was written at the times `saves`."""
        before, *appends = self._appends[name]
        later = [at for at in saves if at > saved_at]
        times = [*([self._started_at] if name in self._known else []), *saves]
        times = [*[at for at in times if at <= saved_at][-COMPARED_SAVES:], *later[:1]]
        places = [
            [(append.at - start) / (end - start) for append in appends if start < append.at <= end]
            for start, end in itertools.pairwise(times)
        ]
        # The first save's line may have been written at the very same time as it.
        has_each = all(places[1:]) and (any(places) or any(a.at == saved_at for a in appends))
        if not (places and has_each) or any(
            NEAR < at < 1 - NEAR for at in itertools.chain(*places)
        ):
            return None
        has_led = appends[0].at <= saves[0] and any(at > NEAR for at in itertools.chain(*places))
        until = (
            saved_at + NEAR * (times[-1] - times[-2]) if has_led else min(later, default=math.inf)
        )
        kept = [before, *(append for append in appends if append.at < until)]
        # More lines than the later saves explain are work of another kind.
        usual = max(map(len, places), default=0) or 1
        is_explained = len(appends) + 1 - len(kept) <= usual * (len(later) + 1)
        return kept[-1].size if is_explained else None


def _no_appends() -> deque[Append]:
    return deque([Append(-math.inf, 0)], REMEMBERED_APPENDS)


def _is_binary(name: str) -> bool:
    """Their writers buffer, and their readers cope with steps that are repeated."""
    return "tfevents" in name or name.endswith(".wandb")
