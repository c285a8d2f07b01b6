"""Passes a trial that a worker's largest card can't hold to a worker with a bigger one.

The first worker stores the trial as failed, and offers it. Whoever takes the offer replaces that
result, so the trial has exactly one whether or not anyone does.
"""

import json
from dataclasses import asdict

from cuda_farm.spec.sweep import Trial
from cuda_farm.store.run import Run

# Two cards of one model differ a little in what is free.
BIGGER = 1.1


class Handover:
    def __init__(self, run: Run, *, worker: int) -> None:
        self._run, self._worker = run, str(worker)
        self._settled: set[str] = set()

    def offer(self, trial: Trial, *, outgrown_mib: int) -> None:
        self._run.write(f"offers/{trial.key}_{outgrown_mib}", json.dumps(asdict(trial)))

    def has_offers(self) -> bool:
        return bool(self._run.names("offers"))

    def take(self, *, largest_mib: int) -> tuple[Trial, int] | None:
        """A trial that is now this task's, and the memory that was too little for it."""
        run = self._run
        for name in (name for name in run.names("offers") if name not in self._settled):
            key, mib = name.split("_")
            is_ours = largest_mib > BIGGER * int(mib) and self._claim(name)
            # An earlier attempt of this task may have finished it.
            result = run.finished({key}).get(key) if is_ours else None
            if result and result.get("outgrew_mib") == int(mib):
                trial = Trial(**json.loads(run.read(f"offers/{name}") or ""))
                self._settled.add(name)
                return trial, int(mib)
            self._settled.add(name)
        return None

    def _claim(self, name: str) -> bool:
        return self._run.write_once(f"taken-offers/{name}", self._worker) == self._worker
