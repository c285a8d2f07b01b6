"""Shows a job's progress in trials. To the service, a task whose program crashed has succeeded."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from cuda_farm.core.layout import TALLY_MARK
from cuda_farm.core.records import ENDED
from cuda_farm.jobs.events import Emit, Event, Progress, StepProgress


class TrialProgress:
    """Passes events on, and recounts steps' progress in trials from the tallies in the log."""

    def __init__(self, emit: Emit) -> None:
        self._emit, self._total, self._has_failed = emit, 1, False
        self._steps: list[str] = []  # the step that runs trials, then the closing steps
        self._ended: dict[str, str] = {}
        self._latest: Progress | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Progress):
            self._latest = event
            steps = (step for step in event.steps if step.name not in self._steps[1:])
            event = Progress([self._in_trials(s) if s.name in self._steps else s for s in steps])
        self._emit(event)

    def read_tally(self, line: str) -> None:
        with suppress(ValueError, KeyError, TypeError):  # a program may print anything
            facts = json.loads(line.removeprefix(TALLY_MARK))
            self._steps, self._total = list(facts["steps"]), max(self._total, int(facts["total"]))
            # A trial that moved to a bigger GPU may be logged as done before it's logged as moved.
            done = {n: how for n, how in self._ended.items() if how in ("succeeded", "pruned")}
            self._ended |= dict(facts["ended"]) | done
            self._has_failed |= "failed" in facts
        if self._latest:
            self(self._latest)

    def _in_trials(self, step: StepProgress) -> StepProgress:
        counts = Counter(map(str, self._ended.values()))
        status, done = step.status, sum(counts[each] for each in ENDED)
        if status == "SUCCEEDED" and done < self._total:
            status = "STOPPED"
        if (done == self._total or self._has_failed) and not counts["succeeded"]:
            status, done = "FAILED", 0
        # Partial progress is known only for a job of one trial.
        under_way = min(step.under_way, 0.99) if self._total == 1 and not done else 0
        return replace(
            step,
            status=status,
            done=done,
            total=self._total,
            under_way=under_way,
            noun="trials",
            failed=counts["failed"],
        )
