"""Shows a job's progress in trials. To the service, a task whose program crashed has succeeded."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace

from cuda_farm.core.layout import TALLY_MARK
from cuda_farm.core.records import ENDED
from cuda_farm.jobs.events import Emit, Event, Progress, StepProgress


@dataclass
class _Tally:
    total: int = 1
    ended: dict[str, str] = field(default_factory=dict)
    has_failed: bool = False
    why_skipped: str = ""


class TrialProgress:
    """Passes events on, and recounts steps' progress in trials from the tallies in the log."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._tallies: dict[str, _Tally] = {}  # by the steps that run trials
        self._closing: set[str] = set()
        self._needs: dict[str, list[str]] = {}  # of all of a pipeline's steps, in their order
        self._reused: set[str] = set()
        self._latest: Progress | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Progress):
            self._latest = event
            steps = {step.name: step for step in event.steps if step.name not in self._closing}
            shown: dict[str, StepProgress] = {}
            for name in (name for name in self._needs or steps if name in (*steps, *self._reused)):
                shown[name] = self._as_shown(name, steps.get(name), shown)
            event = Progress(list(shown.values()))
        self._emit(event)

    def read_tally(self, line: str) -> None:
        with suppress(ValueError, KeyError, TypeError):  # a program may print anything
            facts = json.loads(line.removeprefix(TALLY_MARK))
            step, *closing = facts["steps"]
            tally = self._tallies.setdefault(step, _Tally())
            tally.total = max(tally.total, int(facts["total"]))
            # A trial that moved to a bigger GPU may be logged as done before it's logged as moved.
            done = {n: how for n, how in tally.ended.items() if how in ("succeeded", "pruned")}
            tally.ended |= dict(facts["ended"]) | done
            tally.has_failed |= "failed" in facts
            tally.why_skipped = str(facts.get("skipped", ""))
            self._closing.update(closing)
            self._needs |= {name: list(own) for name, own in dict(facts.get("needs", ())).items()}
            self._reused.update(facts.get("reused", ()))
        if self._latest:
            self(self._latest)

    def _as_shown(
        self, name: str, step: StepProgress | None, before: dict[str, StepProgress]
    ) -> StepProgress:
        if not step or name in self._reused:
            return StepProgress(name=name, status="REUSED", done=1, total=1)
        if (tally := self._tallies.get(name)) and tally.why_skipped:
            return StepProgress(
                name=name, status="SKIPPED", done=0, total=1, note=tally.why_skipped
            )
        if tally:
            return _in_trials(step, tally)
        needs = (before[each] for each in self._needs.get(name, ()) if each in before)
        if step.status == "PENDING" and (unmet := [s.name for s in needs if not s.is_done]):
            return replace(step, status="WAITING", total=1, note=f"It needs {' and '.join(unmet)}.")
        # Until its own tally comes, the service's count is of tasks.
        is_ahead = self._needs and step.status in ("RUNNING", "SUCCEEDED")
        return replace(step, status="STARTING", done=0) if is_ahead else step


def _in_trials(step: StepProgress, tally: _Tally) -> StepProgress:
    counts = Counter(map(str, tally.ended.values()))
    status, done = step.status, sum(counts[each] for each in ENDED)
    if status == "SUCCEEDED" and done < tally.total:
        status = "STOPPED"
    if (done == tally.total or tally.has_failed) and not counts["succeeded"]:
        status, done = "FAILED", 0
    # Partial progress is known only for a job of one trial.
    under_way = min(step.under_way, 0.99) if tally.total == 1 and not done else 0
    return replace(
        step,
        status=status,
        done=done,
        total=tally.total,
        under_way=under_way,
        noun="trials",
        failed=counts["failed"],
    )
