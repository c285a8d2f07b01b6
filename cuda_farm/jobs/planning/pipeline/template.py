"""Makes a pipeline's OpenJD template: a step for each that isn't reused, and a last one."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import OUTCOME_STEP, STEP_PACKAGES
from cuda_farm.jobs.planning.bundle import RUNTIME_PARAMETER, Bundle
from cuda_farm.jobs.planning.packages import PACKAGES
from cuda_farm.jobs.planning.pipeline.steps import StepPlan
from cuda_farm.project.templates import Node, hidden_input, runtime_script
from cuda_farm.spec.step_parameters import PIPELINE, STEP, STEP_INPUTS

# What a template's 50 parameters leave, beside those of 32 steps and the job's own.
MAX_DATA = 10
_OF_THE_JOB = ("JobName", "OutputDir", "Resume", RUNTIME_PARAMETER, PACKAGES)


def inputs_parameter(number: int) -> str:
    return f"{STEP_INPUTS}{number}"


def data_parameters(steps: Sequence[StepPlan]) -> dict[Path, str]:
    """Steps that name the same folder share its parameter."""
    paths = dict.fromkeys(path for step in steps for path in step.data.values())
    if len(paths) > MAX_DATA:
        raise FarmError(
            f"The steps take {len(paths)} files and folders of this machine as `data`, and the "
            f"limit is {MAX_DATA}. Put several in one folder."
        )
    return {path: f"SharedData{number}" for number, path in enumerate(paths, 1)}


def pipeline_template(steps: Sequence[StepPlan], base: Bundle, *, conda: Node | None) -> Node:
    """`base` is the bundle that each step was planned with.

    With `conda`, which is the queue's environment, each step enters that for its own packages.
    """
    data = data_parameters(steps)
    definitions = [d for d in base.document["parameterDefinitions"] if d["name"] in _OF_THE_JOB]
    folders = [*(inputs_parameter(n) for n in range(1, len(steps) + 1)), *data.values()]
    definitions += [hidden_input(PIPELINE, "FILE", "")]
    definitions += [hidden_input(name, "DIRECTORY", "") for name in folders]
    [run, *_] = base.document["steps"]
    names, nodes = [step.name for step in steps], []
    for number, step in enumerate(steps, 1):
        given = {
            PIPELINE: PIPELINE,
            "OutputDir": "OutputDir",
            STEP_INPUTS: inputs_parameter(number),
        }
        given |= {name: data[path] for name, path in step.data.items()}
        arguments = ["run", "Session={{Session.WorkingDirectory}}", "Worker={{Task.Param.Worker}}"]
        arguments += [f"{STEP}={step.name}", *(f"{n}={{{{Param.{p}}}}}" for n, p in given.items())]
        tasks = {"name": "Worker", "type": "INT", "range": f"1-{step.plan.workers}"}
        node = {"name": step.name, "hostRequirements": run["hostRequirements"]}
        node |= {"parameterSpace": {"taskParameterDefinitions": [tasks]}}
        node |= _after([name for name in step.needs if name in names])
        if conda and step.parameters[PACKAGES]:
            node["stepEnvironments"] = [
                _filled(conda, step.parameters) | {"name": STEP_PACKAGES + step.name}
            ]
        notice = run["script"]["actions"]["onRun"]["cancelation"]
        nodes.append(node | runtime_script(arguments, cancelation=notice))
    needed = {name for step in steps for name in step.needs}
    last = {"name": OUTCOME_STEP, "hostRequirements": run["hostRequirements"]}
    last |= _after([name for name in names if name not in needed])
    last |= runtime_script(["close", f"{{{{Param.{PIPELINE}}}}}", "{{Param.OutputDir}}"])
    return {
        "specificationVersion": base.document["specificationVersion"],
        "name": "{{Param.JobName}}",
        "parameterDefinitions": definitions,
        "steps": [*nodes, last],
    }


def _after(names: Sequence[str]) -> Node:
    return {"dependencies": [{"dependsOn": name} for name in names]} if names else {}


def _filled(node: Any, values: Mapping[str, str]) -> Any:
    """With the step's values for the parameters."""
    if isinstance(node, dict):
        return {key: _filled(each, values) for key, each in node.items()}
    if isinstance(node, list):
        return [_filled(each, values) for each in node]
    if not isinstance(node, str):
        return node
    return re.sub(r"\{\{ *Param\.(\w+) *\}\}", lambda found: values[found[1]], node)
