"""The parts of a run's work that both a client and a task can work out."""

import json

from cuda_farm.core.contents import PACKAGE, Contents, Hasher, combined
from cuda_farm.core.records import Work
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.sweep import Sweep

STEP_INPUTS = "what the steps before it left"
PYTHON, IMAGE = "Python", "the image"


def parts_of_spec(spec: RunSpec, sweep: Sweep) -> Contents:
    parts = spec.work_settings()
    if wandb := sweep.passing.wandb:
        text = json.dumps([wandb.arguments, sorted(wandb.variables.items())])
        parts["the sweep file's command"] = combined({"": text})
    if spec.requirements:
        parts["the environment file"] = Hasher().of_path(spec.requirements)
    return parts


def parts_of_step(spec: RunSpec, sweep: Sweep, inputs: str) -> Contents:
    """A reused step is taken with its metrics and its ranking, so more counts than on a resume."""
    passing, stop = sweep.passing, sweep.early_stop
    how = [spec.work_dir, dict(spec.metrics), sweep.metrics, passing.style, passing.flags]
    if stop or sweep.adaptive:
        how += [str(each) for each in (sweep.metric, sweep.goal, sweep.uses_best, stop)]
    return {STEP_INPUTS: inputs, "its folder, metrics or sweep": combined({"": json.dumps(how)})}


def versions_in(work: Work) -> Contents:
    """Those of its environment, which only the host that runs it may know."""
    found = work["found"].items()
    return {
        name: text for name, text in found if name in (PYTHON, IMAGE) or name.startswith(PACKAGE)
    }


def key_without_versions(work: Work) -> str:
    versions = versions_in(work)
    return combined(work["given"] | {n: h for n, h in work["found"].items() if n not in versions})
