"""Where a task gets its next trial from."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import Protocol

from cuda_farm.core.records import TrialRecord
from cuda_farm.spec.sweep import Trial


class TrialSource(Protocol):
    most_at_once: float  # of this task's trials

    @property
    def remaining(self) -> int:
        """The most trials that this task may still be given."""

    def take(self) -> Trial | None:
        """A trial that is now this task's, or None if none is left. It may raise Unreachable."""

    def record_result(self, key: str, record: TrialRecord) -> None:
        """How one of its trials ended."""


class ListedTrials:
    """A grid or a random sample, which every task knows in full from the start.

    `claim` says whether a trial is this task's.
    """

    def __init__(
        self,
        trials: Iterable[Trial],
        claim: Callable[[Trial], bool],
        *,
        most_at_once: float = math.inf,
    ) -> None:
        self._waiting, self._claim = deque(trials if most_at_once else ()), claim
        self.most_at_once = most_at_once

    @property
    def remaining(self) -> int:
        return len(self._waiting)

    def take(self) -> Trial | None:
        while self._waiting:
            is_ours = self._claim(self._waiting[0])  # if this raises, the trial keeps its place
            trial = self._waiting.popleft()
            if is_ours:
                return trial
        return None

    def record_result(self, key: str, record: TrialRecord) -> None:
        """No result changes the list."""
