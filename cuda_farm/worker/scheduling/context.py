"""What the trials of one task share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cuda_farm.core.limits import Limits
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.sweep_design import Passing
from cuda_farm.worker.environments.preparation import PreparedEnvironment
from cuda_farm.worker.execution.gpus import Gpus
from cuda_farm.worker.execution.halt import Halt
from cuda_farm.worker.execution.processes import Spawn, spawn
from cuda_farm.worker.execution.usage import Sampler
from cuda_farm.worker.scheduling.early_stopping import Pruner
from cuda_farm.worker.scheduling.tally import Tally


@dataclass(frozen=True, kw_only=True)
class TaskContext:
    spec: RunSpec
    environment: PreparedEnvironment
    limits: Limits
    gpus: Gpus
    sampler: Sampler
    halt: Halt
    scratch: Path
    is_on_farm: bool
    spawn: Spawn = spawn
    metric_patterns: Mapping[str, str] = field(default_factory=dict)
    objective: str = ""
    tally: Tally = field(default_factory=Tally)
    passing: Passing = field(default_factory=Passing)
    pruner: Pruner | None = None
    is_adaptive: bool = False
    job_id: str | None = None
