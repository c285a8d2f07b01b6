"""One call of a framework's training loop: it finds its save, makes new ones, and stops in order.

A hook makes a Training where the script calls the framework, and runs the call inside it. Then:

1. `begin`, once the model and the ranks are set up, returns the save to continue from.
2. `continued`, once that has been loaded.
3. `between_steps`, wherever the framework's state is whole.
4. `finish`, when the call has done its work.
"""

from __future__ import annotations

import os
import pickle
import re
import shutil
import signal
import time
from pathlib import Path
from typing import Any, Callable, Mapping

from . import first_draws, protocol, saves, trial
from .notice import HeldSignal
from .pacing import Pacing
from .place import claim, launched_rank, place_of_call
from .randomness import random_states_kept
from .ranks import Ranks
from .saves import Save
from .start_up import FIRST

# Every rank calls it, and rank 0 writes into the folder. It returns what only its own rank knows.
Write = Callable[[Path], Any]

# Agreeing makes a GPU finish its queue, so ranks do it only this often.
AGREE_SECONDS, MAX_STEPS_TO_AGREEMENT = 0.5, 100
AWAIT_SIGNAL_SECONDS, POLL_SECONDS = 30, 0.02
# In saves: the draft, the runtime's link to the one before, and room for the script's own.
ROOM_NEEDED = 3
MAX_FINISHED_BYTES = 20 * 2**30
RESUMES_BY_ITSELF = "the script resumes by itself"


def is_tested(framework: str, version: str, oldest: str, newest: str) -> bool:
    """Compares major and minor versions, and says so if this one is outside the range."""

    def minor(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text)[:2]]

    if minor(oldest) <= minor(version) <= minor(newest):
        return True
    step_aside(framework, f"its hook is tested with {oldest} to {newest}, and this is {version}")
    return False


def step_aside(framework: str, why: str) -> None:
    trial.report(protocol.STEPPED_ASIDE, framework, why)


def _in_words(position: Mapping[str, int]) -> str:
    return ", ".join(f"{unit} {number:,}" for unit, number in position.items())


class Training:
    def __init__(self, framework: str) -> None:
        self._framework, self._place = framework, place_of_call()
        self._signal = HeldSignal(signal.getsignal(signal.SIGTERM))
        first_draws.own_key(FIRST)  # processes are counted as they come to train, saving or not
        self._ranks, self._key = Ranks(), ""
        self._has_begun = self.is_saving = self.has_stopped = False
        self._steps = self._steps_to_agreement = 0
        self._agreed_at = time.monotonic()

    def __enter__(self) -> Training:
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        self.end()
        if self._signal.has_come and kind is not SystemExit:
            self._signal.deliver()

    def newest_save(self, *, ranks: int) -> Save | None:
        """For what rank 0 must decide before `begin`, which may yet find that it doesn't fit."""
        found = saves.saves_of(self._claim(ranks))
        return Save(found[-1]) if found else None

    def begin(
        self,
        *,
        settings: Mapping[str, Any],
        limits: Mapping[str, float],
        size: int,
        starts_at: int = 0,
        device: Any = None,
    ) -> Save | None:
        """All ranks call it, and get the same answer.

        A save is used only under equal `settings`. `limits` say where the training ends, in the
        units of its positions, and may grow. `size` is about that of a save, in bytes.
        `starts_at` is how far the script says that the model already is. `device` is as for Ranks.
        """
        self.begin_without_saving(device)
        settings = saves.comparable({**settings, "the number of ranks": self._ranks.count})
        self._about = {"settings": settings, "limits": dict(limits), "starts_at": starts_at}
        self._pacing = Pacing(size)
        choice = None if self._ranks.rank else self._choose_save(settings, limits, starts_at)
        self._key, name = self._ranks.gather(choice)[0]
        self.is_saving = bool(self._key)
        return Save(trial.folder() / protocol.SAVES / name, self._ranks.rank) if name else None

    def begin_without_saving(self, device: Any = None) -> None:
        """For a hook that has stepped aside, and still stops its ranks at one step."""
        self._ranks = Ranks(device)
        self.hold_signal()
        if not self._has_begun:  # it has, if `begin` raised
            self._report(protocol.BEGAN)
        self._has_begun = True

    def hold_signal(self) -> None:
        """Call it again if the framework sets a SIGTERM handler after `begin`."""
        self._signal.hold()

    def continued(self, save: Save) -> None:
        where, name = _in_words(save.position), save.folder.name
        self._report(protocol.CONTINUED, where, save=name, is_finished=save.is_finished)

    def between_steps(self, position: Mapping[str, int], write: Write) -> None:
        """All ranks call it equally often. After a notice, it saves and raises SystemExit."""
        self._steps += 1
        if not self._has_begun or self._steps < self._steps_to_agreement:
            return
        is_due: int = self.is_saving and not self._ranks.rank and self._pacing.is_due
        must_stop, is_due, self._steps_to_agreement = self._ranks.highest(
            self._signal.has_come or trial.has_notice(), is_due, self._steps_in_a_while()
        )
        if self.is_saving and (must_stop or is_due):
            self._save(position, write, is_finished=False)
        if must_stop:
            self._stop()

    def finish(self, position: Mapping[str, int], write: Write) -> None:
        """Saves its result, so that a restart during whatever follows needn't train it again."""
        if not self._has_begun:
            return
        must_stop, is_due = self._ranks.highest(
            self._signal.has_come or trial.has_notice(),
            self.is_saving and not self._ranks.rank and self._may_keep_its_result(),
        )
        if self.is_saving and (must_stop or is_due):
            self._save(position, write, is_finished=True)
        if must_stop:
            self._stop()

    def end(self) -> None:
        """From here on it saves nothing, and no longer holds a SIGTERM back."""
        if self._has_begun:
            self._report(protocol.ENDED)
        self._has_begun = self.is_saving = False
        self._signal.release()

    def _choose_save(
        self, settings: Mapping[str, Any], limits: Mapping[str, float], starts_at: int
    ) -> tuple[str, str]:
        """Its key, unless it won't save, and the name of the save that it goes on from."""
        key = self._claim(self._ranks.count)
        if not (found := saves.saves_of(key)):
            self._report(protocol.STARTED_CLEAN)
            return key, ""
        save = Save(found[-1])
        if starts_at > save.about["starts_at"]:
            saves.remove(save.folder)
            step_aside(self._framework, RESUMES_BY_ITSELF)
            return "", ""
        if why := save.misfit(settings, limits):
            save.set_aside()
            self._report(protocol.STARTED_CLEAN, why, save=save.folder.name)
            return key, ""
        trial.put_back_withheld_files()
        self._report(protocol.LOADING, save=save.folder.name)
        return key, save.folder.name

    def _claim(self, ranks: int) -> str:
        # Ranks that each train a model of their own must not take each other's saves.
        alone = (launched_rank(os.environ) or "") if ranks == 1 else ""
        self._key = self._key or claim(self._place + alone)
        return self._key

    def _steps_in_a_while(self) -> int:
        now, steps, self._steps = time.monotonic(), self._steps, 0
        seconds, self._agreed_at = now - self._agreed_at, now
        if self._ranks.count == 1:
            return 0
        return min(int(AGREE_SECONDS * steps / max(seconds, 1e-6)), MAX_STEPS_TO_AGREEMENT)

    def _may_keep_its_result(self) -> bool:
        return self._pacing.can_afford_a_final_save and (
            saves.size_of(trial.folder() / protocol.SAVES) < MAX_FINISHED_BYTES
        )

    def _save(self, position: Mapping[str, int], write: Write, *, is_finished: bool) -> None:
        """A save that fails ends the saving, and never the training."""
        started, size, is_first = time.monotonic(), 0, not self._ranks.rank
        is_full = shutil.disk_usage(trial.folder()).free < ROOM_NEEDED * self._pacing.size
        if self._ranks.highest(is_first and is_full)[0]:
            self._give_up("the disk has no room for its saves")
            return
        draft = trial.folder() / protocol.DRAFTS / self._key
        outcome: bytes | str
        try:
            with random_states_kept() as random:
                state = write(saves.new_draft(self._key))
                outcome = pickle.dumps({"state": state, "random": random})
        except Exception as error:
            outcome = f"a save failed with {error!r}"
        outcomes = self._ranks.gather(outcome)
        draws = self._ranks.gather(first_draws.to_save(FIRST))
        problem = next((each for each in outcomes if isinstance(each, str)), "")
        if is_first and not problem:
            about = {**self._about, "position": dict(position), "is_finished": is_finished}
            about["title"] = f"{self._framework} at {_in_words(position)}"
            try:
                every = {key: states for of_rank in draws for key, states in of_rank.items()}
                (draft / first_draws.FILE).write_bytes(pickle.dumps(every))
                size = saves.commit(draft, about, outcomes)
            except OSError as error:
                problem = f"a save failed with {error!r}"
        if problem := self._ranks.gather(problem)[0]:
            shutil.rmtree(draft, ignore_errors=True)
            self._give_up(problem)
        self._pacing.note_save(time.monotonic() - started, size, is_final=is_finished)

    def _give_up(self, why: str) -> None:
        self.is_saving = False
        self._report(protocol.CANNOT_SAVE, why)

    def _stop(self) -> None:
        """It waits for the SIGTERM, or a shell script would go on to its next command."""
        self._report(protocol.STOPPED)
        give_up_at = time.monotonic() + AWAIT_SIGNAL_SECONDS
        while not self._ranks.highest(self._signal.has_come or time.monotonic() > give_up_at)[0]:
            time.sleep(POLL_SECONDS)
        self.end()
        self.has_stopped = True
        self._signal.deliver()

    def _report(self, kind: str, text: str = "", **facts: Any) -> None:
        if not self._ranks.rank:
            trial.report(kind, self._framework, text, **facts)
