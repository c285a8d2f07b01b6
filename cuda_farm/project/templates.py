"""Makes a bundle's template.yaml from its bundle.yaml and the parameters of `RunSpec`.

bundle.yaml is an OpenJD template with two additions. A parameter may be `shared: NAME`, with any
keys that differ from the usual ones, `shared: [NAME, ...]`, or `shared: all`. A step may have
`trials:`, which makes it the worker runtime's three steps.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from cuda_farm.core.errors import FarmError, suggestion
from cuda_farm.core.layout import OUTCOME_STEP, REPORT_STEP, TRIALS_STEP
from cuda_farm.project.locations import ARCHIVE
from cuda_farm.spec import named_data
from cuda_farm.spec.run_spec import MORE_PARAMETERS, PARAMETERS
from cuda_farm.spec.stored import OWN

SOURCE, TEMPLATE = "bundle.yaml", "template.yaml"
HEADER = f"# Generated from {SOURCE}. `python -m cuda_farm.project.generate` replaces any edit.\n"
TRIALS_KEYS = ("program", "arguments", "reportStep", "reportNeedsGpu")
NOTICE_SECONDS = 120
MAX_PARAMETERS = 50  # OpenJD's limit, without an extension
# `shared: all` leaves out those that only a bundle's own program can have a use for.
_ALL = [name for name in PARAMETERS if name not in ("DefaultObjective", "InterimMetric")]

Node = dict[str, Any]

_LINUX = {"attributes": [{"name": "attr.worker.os.family", "anyOf": ["linux"]}]}
_GPU = {"amounts": [{"name": "amount.worker.gpu", "min": 1}]} | _LINUX
_TASK_FOR_EACH_WORKER = {
    "taskParameterDefinitions": [{"name": "Worker", "type": "INT", "range": "1-{{Param.Workers}}"}]
}


def hidden_input(name: str, kind: str, default: str) -> Node:
    path = {"name": name, "type": "PATH", "objectType": kind, "dataFlow": "IN"}
    return path | {"default": default, "userInterface": {"control": "HIDDEN"}}


_FILES = [
    hidden_input("Runtime", "FILE", ARCHIVE),
    hidden_input("ScriptDir", "DIRECTORY", "scripts"),
    hidden_input(MORE_PARAMETERS, "FILE", ""),
    *(hidden_input(name, "DIRECTORY", "") for name in named_data.PARAMETERS),
]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True  # whether the service accepts them is unverified


def template_text(source: Path) -> str:
    shared = {name: field.definition() for name, field in PARAMETERS.items()}
    shared |= {item["name"]: item for item in _FILES}
    try:
        bundle = yaml.safe_load(source.read_bytes())
        definitions = list(_parameters(bundle["parameterDefinitions"], shared))
        has_trials = any("trials" in step for step in bundle["steps"])
        if has_trials and all(item["name"] != MORE_PARAMETERS for item in definitions):
            definitions.append(shared[MORE_PARAMETERS])  # which brings the spec to store
        if definitions[MAX_PARAMETERS:] and "FEATURE_BUNDLE_1" not in bundle.get("extensions", ()):
            raise FarmError(
                f"it has {len(definitions)} parameters, and a template holds {MAX_PARAMETERS}. "
                "Leave some out."
            )
        passed = [f"Bundle={source.parent.name}", *_for_the_runtime(definitions)]
        steps = [each for step in bundle["steps"] for each in _steps(step, passed)]
    except (FarmError, yaml.YAMLError) as error:
        raise FarmError(f"{source}: {error}") from None
    except (KeyError, TypeError) as error:
        raise FarmError(f"{source}: not laid out as a job template must be ({error!r}).") from None
    template = bundle | {"parameterDefinitions": definitions, "steps": steps}
    return HEADER + yaml.dump(template, Dumper=_Dumper, sort_keys=False, width=100)


def _parameters(listed: list[Node], shared: dict[str, Node]) -> Iterator[Node]:
    for item in listed:
        own = {key: value for key, value in item.items() if key != "shared"}
        if "shared" not in item:
            yield own
            continue
        names = _ALL if item["shared"] == "all" else item["shared"]
        for name in names if isinstance(names, list) else [names]:
            if name not in shared:
                raise FarmError(f"shared: {name} isn't one. {suggestion(name, shared)}")
            form = shared[name]["userInterface"] | own.get("userInterface", {})
            yield shared[name] | own | {"userInterface": form}


def _for_the_runtime(definitions: list[Node]) -> Iterator[str]:
    """It needs the bundle's own only to store them, when the plain client submits the job."""
    for item in definitions:
        name, is_one_value = item["name"], item["type"] in ("STRING", "INT", "FLOAT", "PATH")
        if name in (*PARAMETERS, MORE_PARAMETERS, *named_data.PARAMETERS):
            yield from _assignments([name])
        elif (
            is_one_value and item.get("dataFlow") != "OUT" and name not in ("Runtime", "ScriptDir")
        ):
            yield OWN + _assignments([name])[0]


def _steps(step: Node, for_runtime: list[str]) -> list[Node]:
    if "trials" not in step:
        return [step]
    own = dict(step)
    trials = own.pop("trials") or {}
    for key in trials.keys() - set(TRIALS_KEYS):
        raise FarmError(f"trials.{key}: no such key. {suggestion(key, TRIALS_KEYS)}")
    arguments = ["run", "Session={{Session.WorkingDirectory}}", *for_runtime]
    run: Node = {"name": TRIALS_STEP, "hostRequirements": _GPU}
    names = ((run | own)["name"], trials.get("reportStep", REPORT_STEP), OUTCOME_STEP)
    arguments.append(f"Steps={','.join(names)}")
    if _assignments(["Workers"])[0] in for_runtime:
        run["parameterSpace"] = _TASK_FOR_EACH_WORKER
        arguments.append("Worker={{Task.Param.Worker}}")
    if program := trials.get("program"):
        arguments += ["OwnRequirements={{Param.ScriptDir}}/requirements.txt", "--", "python"]
        arguments += [
            f"{{{{Param.ScriptDir}}}}/{program}",
            *_assignments(trials.get("arguments", [])),
        ]
    notice = {"mode": "NOTIFY_THEN_TERMINATE", "notifyPeriodInSeconds": NOTICE_SECONDS}
    run |= own | runtime_script(arguments, cancelation=notice)
    # CondaPackages applies to every step, and CUDA packages don't solve on a worker with no driver.
    # On the same kind of host, the last two steps also find the worker warm.
    host = run["hostRequirements"] if trials.get("reportNeedsGpu", True) else _LINUX
    report = _closing_step(names[1], "report", after=run, host=host)
    # A failed task uploads nothing, so the job may fail only after the report has gone up.
    return [run, report, _closing_step(OUTCOME_STEP, "check", after=report, host=host)]


def _closing_step(name: str, verb: str, *, after: Node, host: Node) -> Node:
    step = {"name": name, "dependencies": [{"dependsOn": after["name"]}], "hostRequirements": host}
    return step | runtime_script([verb, "{{Param.OutputDir}}"])


def runtime_script(arguments: list[str], **more: Node) -> Node:
    action = {"command": "python3", "args": ["{{Param.Runtime}}", *arguments], **more}
    return {"script": {"actions": {"onRun": action}}}


def _assignments(names: Sequence[str]) -> list[str]:
    return [f"{name}={{{{Param.{name}}}}}" for name in names]


def generated_templates(project: Path) -> dict[Path, str]:
    sources = sorted(project.glob(f"job_bundles/*/{SOURCE}"))
    return {source.with_name(TEMPLATE): template_text(source) for source in sources}
