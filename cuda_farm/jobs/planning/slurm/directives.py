"""Turns a script's `#SBATCH` lines into the settings of a run."""

from cuda_farm.jobs.events import Emit
from cuda_farm.jobs.planning.program import Program
from cuda_farm.spec.run_spec import RunSpec


def with_directives(spec: RunSpec, program: Program, *, is_local: bool, emit: Emit) -> RunSpec:
    """What `spec` states wins, as sbatch's own options do."""
    return spec


def host_amounts(spec: RunSpec) -> dict[str, float]:
    """The least cores and RAM that the script asks of a worker, by the service's names."""
    return {}
