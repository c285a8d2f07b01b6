"""Passes a trial that a worker's largest card can't hold to a worker with a bigger one.

The first worker stores the trial as failed, and offers it. Whoever takes the offer replaces that
result, so the trial has exactly one whether or not anyone does.
"""

import json
from dataclasses import asdict

from cuda_farm.spec.sweep import Trial
from cuda_farm.store.ledger import Ledger

# Two cards of one model differ a little in what is free.
BIGGER = 1.1


class Handover:
    def __init__(self, ledger: Ledger, *, worker: int) -> None:
        self._ledger, self._worker = ledger, b"%d" % worker
        self._offers = f"offers/{ledger.stamp()['run']}"
        self._settled: set[str] = set()

    def offer(self, trial: Trial, *, outgrown_mib: int) -> None:
        content = json.dumps(asdict(trial)).encode()
        self._ledger.store.write(f"{self._offers}/{trial.key}_{outgrown_mib}", content)

    def has_offers(self) -> bool:
        return bool(self._ledger.store.names(self._offers))

    def take(self, *, largest_mib: int) -> tuple[Trial, int] | None:
        """A trial that is now this task's, and the memory that was too little for it."""
        ledger, store = self._ledger, self._ledger.store
        for name in (name for name in store.names(self._offers) if name not in self._settled):
            key, mib = name.split("_")
            is_ours = largest_mib > BIGGER * int(mib) and self._claim(name)
            # An earlier attempt of this task may have finished it.
            result = ledger.finished({key}).get(key) if is_ours else None
            if result and result.record.get("outgrew_mib") == int(mib):
                trial = Trial(**json.loads(store.read(f"{self._offers}/{name}") or ""))
                ledger.find_checkpoints()
                self._settled.add(name)
                return trial, int(mib)
            self._settled.add(name)
        return None

    def _claim(self, name: str) -> bool:
        return (
            self._ledger.store.create(f"taken-{self._offers}/{name}", self._worker) == self._worker
        )
