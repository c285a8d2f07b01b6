"""What the trials of one task share."""

import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cuda_farm.core.console import say
from cuda_farm.core.layout import TALLY_MARK
from cuda_farm.core.limits import Limits
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.sweep_design import Passing
from cuda_farm.worker.environments.named_places import NamedPlaces
from cuda_farm.worker.environments.preparation import PreparedEnvironment
from cuda_farm.worker.execution.gpus import Gpus
from cuda_farm.worker.execution.halt import Halt
from cuda_farm.worker.execution.processes import Spawn, spawn
from cuda_farm.worker.execution.usage import Sampler
from cuda_farm.worker.scheduling.early_stopping import Pruner
from cuda_farm.worker.watching.client_requests import Desk
from cuda_farm.worker.watching.idle_profile import IdleProfile
from cuda_farm.worker.watching.trial_watch import WatchSettings

TRIALS_PER_LINE = 500


class Tally:
    """Tells a client, through the log, how trials end: the service counts only tasks.

    `steps` are the step that runs the trials, and then those that close the job.
    """

    def __init__(self, steps: Sequence[str] = ()) -> None:
        self._steps, self.total = steps, 1

    def tell(self, **facts: object) -> None:
        say(
            TALLY_MARK
            + json.dumps({"steps": self._steps, "total": self.total, "ended": {}} | facts)
        )

    def report(self, statuses: Mapping[str, str], *, is_failure: bool = False) -> None:
        """`is_failure` is for a task that couldn't run its trials."""
        items = list(statuses.items())
        for start in range(0, len(items) or 1, TRIALS_PER_LINE) if self._steps else ():
            ended = dict(items[start : start + TRIALS_PER_LINE])
            self.tell(ended=ended, **{"failed": True} if is_failure else {})


@dataclass(frozen=True, kw_only=True)
class TaskContext:
    spec: RunSpec
    environment: PreparedEnvironment
    named: NamedPlaces
    left_out: frozenset[str]  # what of the project stayed at home
    # The files that a step wasn't given, each with what to say if it fails for want of that.
    withheld: Mapping[str, str] = field(default_factory=dict)
    is_step: bool = False
    limits: Limits
    gpus: Gpus
    sampler: Sampler
    idle: IdleProfile
    halt: Halt
    desk: Desk
    watching: WatchSettings
    scratch: Path
    is_on_farm: bool
    run_id: str
    spawn: Spawn = spawn
    metric_patterns: Mapping[str, str] = field(default_factory=dict)
    objective: str = ""
    said_once: set[str] = field(default_factory=set)  # of any trial
    hold: threading.Lock = field(default_factory=threading.Lock)  # taken by the trial that is held
    tally: Tally = field(default_factory=Tally)
    passing: Passing = field(default_factory=Passing)
    pruner: Pruner | None = None
    is_adaptive: bool = False
    job_id: str | None = None
