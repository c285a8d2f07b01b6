"""Draws each trial's values when it is about to start, from what all workers have found so far."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from cuda_farm.core.console import say
from cuda_farm.core.layout import FORMAT
from cuda_farm.core.records import StoredDraw, TrialRecord
from cuda_farm.report.objective import final_value
from cuda_farm.spec.sweep import Sweep, Trial
from cuda_farm.store.draws import Draws
from cuda_farm.store.run import READS_AT_ONCE, Run
from cuda_farm.store.rungs import SECONDS_AN_ENTRY
from cuda_farm.worker.scheduling.tpe import Tpe
from cuda_farm.worker.scheduling.trial_source import TrialSource


class AdaptiveTrials:
    """`numbers` hands out the trials' names and keys. `is_shared` says that others draw too."""

    def __init__(
        self, numbers: TrialSource, sweep: Sweep, run: Run, *, worker: int, is_shared: bool
    ) -> None:
        self._numbers, self._sweep, self._run = numbers, sweep, run
        self._worker, self._is_shared = worker, is_shared
        self._draws, self.most_at_once = Draws(run), numbers.most_at_once
        self._known: dict[str, StoredDraw] = {}
        self._unstored: set[str] = set()
        self._open = {trial.key for trial in sweep.trials}  # whose results aren't known
        self._claimed: Trial | None = None
        self._tpe: Tpe | None = None
        self._read_at, self._has_warned = 0.0, False

    @property
    def remaining(self) -> int:
        return self._numbers.remaining + bool(self._claimed)

    def take(self) -> Trial | None:
        if not (trial := self._claimed or self._numbers.take()):
            return None
        self._claimed = trial  # it stays this task's if the store fails from here on
        tpe, key = self._informed_sampler(), trial.key
        if key not in self._known:
            places = tpe.draw(key)
            values = trial.values | tpe.values_at(places)
            self._known[key] = StoredDraw(format=FORMAT, values=values, places=places)
            self._unstored.add(key)
        if key in self._unstored:
            self._known[key] = self._draws.record(key, self._known[key])
            self._unstored.remove(key)
        self._claimed = None
        return replace(trial, values=self._known[key]["values"])

    def record_result(self, key: str, record: TrialRecord) -> None:
        sweep = self._sweep
        if not (self._tpe and key in self._known) or record["status"] == "stopped":
            return
        self._open.discard(key)
        value = final_value(record, sweep.metric or "", sweep.goal, uses_best=sweep.uses_best)
        self._tpe.tell(key, value, record.get("rungs", []))
        is_silent = record["status"] == "succeeded" and not record.get("not_finite")
        if value is None and is_silent and not self._has_warned:
            self._has_warned = True
            say(f"Warning: a trial reported no {sweep.metric}, so the search can't learn from it.")

    def _informed_sampler(self) -> Tpe:
        now, sweep = time.monotonic(), self._sweep
        is_due = self._is_shared and now > self._read_at + SECONDS_AN_ENTRY * len(self._known)
        if self._tpe and self._read_at and not is_due:
            return self._tpe
        new = sorted(self._draws.listed() & self._open - self._known.keys())
        if not self._tpe:
            # Neither another worker nor a resume may repeat these draws.
            seed = random.Random(f"{sweep.seed} {self._worker} {len(new)}").getrandbits(32)
            self._tpe = Tpe(sweep.adaptive, goal=sweep.goal or "", seed=seed)
        with ThreadPoolExecutor(READS_AT_ONCE) as pool:
            for key, draw in zip(new, pool.map(self._draws.read, new), strict=True):
                if draw:
                    self._known[key] = draw
                    self._tpe.add(key, draw["places"])
        for key, result in self._run.finished(self._open & self._known.keys()).items():
            if "outgrew_mib" not in result:  # which a bigger card may yet finish
                self.record_result(key, result)
        self._read_at = now
        return self._tpe
