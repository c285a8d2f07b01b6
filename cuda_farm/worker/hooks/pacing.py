"""When a save is due, so that saving takes under 2% of a run."""

from __future__ import annotations

import time

from . import trial
from .start_up import STARTED_AT

# The difference leaves room for the save at a training's end.
PERIODIC_SHARE, FINAL_SHARE = 0.015, 0.019
# However short the run, its finished trainings may take this long to save, all together.
FINAL_ALLOWANCE_SECONDS = 0.5
# Until a save has been timed. A worker's default disk writes 125 MiB/s.
ASSUMED_BYTES_A_SECOND, ASSUMED_LEAST_SECONDS = 125 * 2**20, 0.01


class Pacing:
    # By all of this process's trainings.
    _spent = _spent_on_final_saves = 0.0

    def __init__(self, size: int) -> None:
        self.size = size
        self._cost = ASSUMED_LEAST_SECONDS + size / ASSUMED_BYTES_A_SECOND
        self._least_interval = float(trial.settings()["seconds"])
        # A sweep's trial may be forked from a process that is much older.
        self._started_at = max(STARTED_AT, trial.settings()["started_at"])
        self._saved_at = time.time()

    @property
    def is_due(self) -> bool:
        """A save that is made faster than it is uploaded would never be stored."""
        waited = time.time() - self._saved_at
        return (
            waited >= self._least_interval
            and self._is_affordable(PERIODIC_SHARE)
            and waited >= trial.upload_seconds(self.size)
        )

    @property
    def can_afford_a_final_save(self) -> bool:
        return self._is_affordable(FINAL_SHARE) or (
            Pacing._spent_on_final_saves + self._cost <= FINAL_ALLOWANCE_SECONDS
        )

    def note_save(self, seconds: float, size: int, *, is_final: bool) -> None:
        Pacing._spent += seconds
        Pacing._spent_on_final_saves += seconds * is_final
        self._cost, self.size, self._saved_at = seconds, size or self.size, time.time()

    def _is_affordable(self, share: float) -> bool:
        return Pacing._spent + self._cost <= share * (time.time() - self._started_at)
