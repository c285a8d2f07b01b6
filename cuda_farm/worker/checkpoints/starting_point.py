"""The saves that one start of a program was given, and whether it has gone on from them."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress

from cuda_farm.core.files import Version, empty
from cuda_farm.worker.checkpoints.hook_link import HookLink
from cuda_farm.worker.checkpoints.save_files import checkpoint_among
from cuda_farm.worker.environments.trial_folders import TrialFolders

MAX_WATCHED_FILES = 1000


class StartingPoint:
    """`own_at` and `hooked_at` are the times of its own checkpoint and of a hook's, if any."""

    def __init__(
        self,
        folders: TrialFolders,
        save: dict[str, Version],
        *,
        own_at: float | None = None,
        hooked_at: float | None = None,
        label: str = "",
    ) -> None:
        self.save, self._own_at, self.hooked_at = save, own_at, hooked_at
        self.hooks = HookLink(folders, label=label)
        self._check: ReadCheck | None = ReadCheck(folders, save)
        self._was_read: bool | None = None  # before the program replaced its checkpoint
        self.has_ended = self.has_ended_well = False

    @property
    def was_read(self) -> bool | None:
        check = self._check
        return check.was_read() if check else self._was_read

    def continuation(self) -> tuple[bool | None, float | None]:
        """Whether the program has gone on from a save, if that shows, and that save's time."""
        own, hooked, was_read = self._own_at, self.hooked_at, self.was_read
        if (by_hook := self.hooks.has_continued) is not None:
            return by_hook, hooked
        if not (own or hooked) or (self.has_ended and self.hooks.has_failed_to_load):
            return False, hooked
        if own and was_read:
            return True, own
        if partly := self.hooks.continued_from:  # it hasn't yet come to its last training
            return True, partly
        # It may not yet have looked, or may only ask which files exist, until it saves anew.
        has_replaced_own = not self._check and was_read is False
        is_ignored = has_replaced_own if own else self.has_ended_well
        return False if is_ignored and (self.has_ended_well or not hooked) else None, own or hooked

    def is_outdated_by(self, save: Mapping[str, Version]) -> bool:
        return not self._check or self._check.is_outdated_by(save)

    def is_ignored_for(self, save: Mapping[str, Version]) -> bool:
        """True once, if that save replaces a checkpoint that the program hasn't gone on from."""
        if not ((check := self._check) and check.is_outdated_by(save)):
            return False
        self._was_read, self._check = check.was_read(), None
        check.close()
        self.hooks.read_events()
        return self._was_read is False and not self.hooks.continued_from


class ReadCheck:
    """Tells by their access times whether a program read its restored files.

    Each gets a second name, since the program may replace it.
    """

    def __init__(self, folders: TrialFolders, save: Mapping[str, Version]) -> None:
        self._folder, self._can_tell = folders.root / "restored", False
        state = checkpoint_among(save)
        self._least_bytes = max([1, *(version.size / 10 for version in state.values())])
        large = self._large = self._large_in(state)
        if not large:
            return
        with suppress(OSError):
            empty(self._folder)
            (probe := self._folder / "probe").write_bytes(b".")
            os.utime(probe, ns=(0, 1))
            probe.read_bytes()
            keeps_times = probe.stat().st_atime_ns > 0
            probe.unlink()
            for number, name in enumerate(list(large)[:MAX_WATCHED_FILES]):
                (self._folder / str(number)).hardlink_to(folders.locate(name))
                os.utime(folders.locate(name), ns=(0, state[name].mtime_ns))
            self._can_tell = keeps_times and len(large) <= MAX_WATCHED_FILES

    def is_outdated_by(self, save: Mapping[str, Version]) -> bool:
        """Settings that the program writes before it loads its checkpoint are no new save."""
        return self._large_in(checkpoint_among(save)) != self._large

    def was_read(self) -> bool | None:
        """None where that doesn't show. Ask before reading those files yourself."""
        if not self._can_tell:
            return None
        with suppress(FileNotFoundError):  # it has just been closed
            return any(path.stat().st_atime_ns for path in self._folder.iterdir())
        return None

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _large_in(self, files: Mapping[str, Version]) -> dict[str, Version]:
        return {name: v for name, v in files.items() if v.size >= self._least_bytes}
