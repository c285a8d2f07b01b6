"""Tells a client, through the task's log, how trials end. The service counts only tasks."""

import json
from collections.abc import Mapping, Sequence

from cuda_farm.core.console import say
from cuda_farm.core.layout import TALLY_MARK

TRIALS_PER_LINE = 500


class Tally:
    """`steps` are the step that runs the trials, and those that only close the job."""

    def __init__(self, steps: Sequence[str] = ()) -> None:
        self._steps, self.total = steps, 1

    def report(self, statuses: Mapping[str, str], *, is_failure: bool = False) -> None:
        """`is_failure` is for a task that couldn't run its trials."""
        items = list(statuses.items())
        for start in range(0, len(items) or 1, TRIALS_PER_LINE) if self._steps else ():
            ended = dict(items[start : start + TRIALS_PER_LINE])
            facts = {"steps": self._steps, "total": self.total, "ended": ended}
            say(TALLY_MARK + json.dumps(facts | ({"failed": True} if is_failure else {})))
