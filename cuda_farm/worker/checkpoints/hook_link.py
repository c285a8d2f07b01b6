"""The runtime's end of a trial's framework hooks: it reads their events, and gives the notice."""

import json
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from cuda_farm.core.console import say
from cuda_farm.core.layout import HOOKS, IGNORED_CHECKPOINT
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.execution.processes import ProcessTree
from cuda_farm.worker.hooks import protocol

POLL_SECONDS = 0.02
# A script may train thousands of times.
MAX_LINES = 20
KEPT = f"That save is kept in {IGNORED_CHECKPOINT}/."


class HookLink:
    """For one start of the program. Make it once the trial's files have been restored."""

    def __init__(self, folders: TrialFolders, *, label: str = "") -> None:
        self._folders, self._label, self._lock = folders, label, threading.Lock()
        self._offset, self._said = 0, set[str]()
        self._training: Counter[int] = Counter()  # by process
        self._restored: dict[str, dict[str, Any]] = {
            about.parent.name: json.loads(about.read_bytes())
            for about in folders.hook_saves.glob(f"*/{protocol.ABOUT}")
        }
        self._fates: dict[str, str] = {}  # the last event about each of those
        self._kept, self._unloadable = folders.root / IGNORED_CHECKPOINT / HOOKS, list[str]()
        self._terminated: list[dict[str, Any]] = []
        self._stepped_aside = self._started_clean = False
        self.has_stopped_a_training = self.is_saving = self.has_met_sb3 = False

    @property
    def continued_from(self) -> float | None:
        """The time of the newest save that a training went on from."""
        names = [name for name, kind in self._fates.items() if kind == protocol.CONTINUED]
        return max((self._restored[name]["saved_at"] for name in names), default=None)

    @property
    def has_continued(self) -> bool | None:
        """From the newest of the restored saves. None if that doesn't show, or not yet."""
        if not self._restored:
            return None
        fate = self._fates.get(max(self._restored, key=lambda n: self._restored[n]["saved_at"]))
        return {protocol.CONTINUED: True, protocol.STARTED_CLEAN: False}.get(fate or "")

    @property
    def has_failed_to_load(self) -> bool:
        """Ask once the program has failed."""
        return protocol.LOADING in self._fates.values()

    def was_terminated(self, tree: ProcessTree) -> bool:
        """Whether the program, and not a server that it started, handled another's SIGTERM."""
        return any(
            event["pid"] == tree.root.pid or not event["is_in_background"]
            for event in self._terminated
            if event["at"] < tree.signalled_at
        )

    def read_events(self) -> None:
        path = self._folders.hooks / protocol.EVENTS
        with self._lock, suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(self._offset)
            for line in (line for line in file if line.endswith(b"\n")):
                self._offset += len(line)
                with suppress(ValueError):  # the disk was full
                    self._note(json.loads(line))

    def tell_upload_rate(self, bytes_a_second: float) -> None:
        with suppress(OSError):
            (self._folders.hooks / protocol.UPLOAD_RATE).write_text(str(bytes_a_second))

    def give_notice(self, tree: ProcessTree, *, seconds: float) -> None:
        """Waits until each training has saved. A signal would find its ranks at other steps."""
        with suppress(OSError):
            (self._folders.hooks / protocol.NOTICE).touch()
        give_up_at = time.monotonic() + seconds
        while time.monotonic() < give_up_at:
            self.read_events()
            if not any(self._training[process.pid] > 0 for process in tree.members()):
                return
            time.sleep(POLL_SECONDS)

    def set_aside_unloadable(self) -> None:
        self._unloadable = [name for name, kind in self._fates.items() if kind == protocol.LOADING]
        self._set_aside(self._unloadable)

    def take_back_unloadable(self) -> bool:
        """After a start without them has failed too. False if that start made saves of its own."""
        saves = self._folders.hook_saves
        if {path.name for path in saves.iterdir()} - self._restored.keys():
            return False
        for name in self._unloadable:
            (self._kept / name).replace(saves / name)
        return True

    def set_aside_unused(self) -> None:
        """After the program has finished: the saves that no training asked for."""
        unused = [n for n, about in self._restored.items() if not about["is_finished"]]
        if self._started_clean and not self._stepped_aside:
            self._set_aside([name for name in unused if name not in self._fates])

    def _set_aside(self, names: list[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self._kept.mkdir(parents=True, exist_ok=True)
                (self._folders.hook_saves / name).replace(self._kept / name)
            self._fates[name] = protocol.STARTED_CLEAN

    def _note(self, event: dict[str, Any]) -> None:
        kind, framework, text = event["kind"], event["framework"], event["text"]
        if event.get("save") in self._restored:
            self._fates[event["save"]] = kind
        self.is_saving |= kind in (protocol.STARTED_CLEAN, protocol.LOADING)
        match kind:
            case protocol.BEGAN:
                self._training[event["pid"]] += 1
            case protocol.ENDED:
                self._training[event["pid"]] = max(0, self._training[event["pid"]] - 1)
            case protocol.STOPPED:
                self._training[event["pid"]], self.has_stopped_a_training = 0, True
            case protocol.TERMINATED:
                self._terminated.append(event)
            case protocol.CONTINUED if event["is_finished"]:
                self._say(
                    f"This {framework} training had finished at {text}, so it isn't repeated."
                )
            case protocol.CONTINUED:
                self._say(f"{framework} continues from {text}.")
            case protocol.STARTED_CLEAN:
                self._started_clean = True
                self._say(self._about_a_clean_start(framework, why=text))
            case protocol.STEPPED_ASIDE:
                self._stepped_aside = True
                self._say(f"Auto-resume leaves {framework} alone, as {text}.")
            case protocol.SPEED_UP:
                self.has_met_sb3 = True
                self._say(f"--speed-up {text}.")
            case protocol.CANNOT_SAVE:
                self.is_saving = False
                self._say(f"Auto-resume stops saving {framework}, as {text}. Training goes on.")

    def _about_a_clean_start(self, framework: str, *, why: str) -> str:
        if why:
            return f"{framework} starts from the beginning, as its save doesn't fit: {why}. {KEPT}"
        if self._restored.keys() - self._fates.keys():
            return (
                f"{framework} starts this training from the beginning, as no save is its own. Each "
                "belongs to the lines that called it, and to the values of the loops around those."
            )
        return "" if self._restored else f"{framework} will continue after an interruption."

    def _say(self, line: str) -> None:
        if line and line not in self._said and len(self._said) < MAX_LINES:
            self._said.add(line)
            say(self._label + line)
