"""The settings of a run that stored no spec of its client's.

A release before specs kept them in a receipt, on the machine that submitted the run. Failing that,
the service has the job's parameters, and the run's plan has some.
"""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.history.resume import EarlierRun
from cuda_farm.jobs.planning.merging import Lost
from cuda_farm.jobs.planning.parameters import IN_A_FILE, frames_of
from cuda_farm.spec.fields import Trait
from cuda_farm.spec.kinds import Folder
from cuda_farm.spec.run_spec import MORE_PARAMETERS, PARAMETERS
from cuda_farm.spec.stored import OWN

_GIVE_ALL = "Give all its arguments and variables, and add --replace-args."
# Each job gets these anew.
_OF_ONE_JOB = {"Runtime", "ScriptDir", MORE_PARAMETERS} | {
    name for name, field in PARAMETERS.items() if Trait.NOT_RESUMED in field.traits
}


class Places(NamedTuple):
    """Where one of the run's inputs may be on this machine."""

    name: str
    paths: list[Path]

    def first_that_exists(self) -> Path | None:
        return next((p for p in self.paths if os.path.exists(p) or frames_of(p)), None)  # noqa: PTH110


def lost_variable(name: str) -> Lost:
    return Lost(
        f"its variable {name} looks like a secret, so it wasn't stored. Add --env {name}=VALUE."
    )


def settings_of_older_run(earlier: EarlierRun, emit: Emit) -> tuple[str, dict[str, Any]]:
    """Its bundle's name, if that is known, and its fields and parameters."""
    if earlier.receipt:
        return earlier.receipt["bundle"], _from_receipt(earlier.receipt)
    if earlier.submitted:
        return "", _from_service(earlier)
    emit(
        Notice(
            "That run's settings stayed on the machine that started it. Its store doesn't record "
            "--secret, --metric, CondaPackages or what a trial needs: give those again, if it had "
            "any.",
            is_warning=True,
        )
    )
    return "", _from_plan(earlier.plan)


def _from_receipt(receipt: Mapping[str, Any]) -> dict[str, Any]:
    parameters, request = dict(receipt["parameters"]), receipt.get("request", {})
    what = request.get("what", receipt["bundle"])
    if not request:  # the first release kept only the parameters
        for name in shlex.split(parameters.get("Command", ""))[1:2]:
            script = Path(parameters.get("CodeDir", ""), name)
            what = str(script) if script.suffix in (".py", ".sh") else what
    if receipt.get("gpus") == 0:
        parameters.pop("Device", None)  # --gpus 0 implied it
    if parameters.get("JobName") == Path(what).name:
        del parameters["JobName"]
    if Path(parameters.get("DataFrom", "")).is_absolute():
        request = request | {"data_file": parameters.pop("DataFrom")}
    names = {"command": "typed_command", "workdir": "working_folder"}
    fields = {names.get(name, name): value for name, value in request.items() if value}
    fields |= {"what": what} if what else {}
    for name in ("gpus", "gpu_memory_gib", "retries"):
        fields |= {} if receipt.get(name) is None else {name: receipt[name]}
    fields |= {OWN + name: text for name, text in parameters.items() if name not in _OF_ONE_JOB}
    return {
        name: Places(value, [Path(value)]) if _is_path(name, value) else value
        for name, value in fields.items()
    }


def _is_path(name: str, value: object) -> bool:
    shared = PARAMETERS.get(name.removeprefix(OWN))
    may_be = shared is None or isinstance(shared.kind, Folder)
    return may_be and isinstance(value, str) and Path(value).is_absolute()


def _from_service(earlier: EarlierRun) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name in earlier.submitted.keys() - _OF_ONE_JOB:
        ((kind, value),) = earlier.submitted[name].items()
        fields[OWN + name] = str(value)
        if kind == "path" and value:
            # The job may be someone else's, and mustn't send for just any file of ours.
            is_ours = Path(os.path.normpath(value)).is_relative_to(Path.cwd())
            fields[OWN + name] = Places(value, [Path(value)] if is_ours else [])
        elif value == IN_A_FILE and name == "Variables":
            fields |= {"variables": _unknown_variables()}
            del fields[OWN + name]
        elif value == IN_A_FILE:
            fix = _GIVE_ALL if name == "Command" else f"Give it again, with -p {name}=VALUE."
            why = Lost(f"its {name} was too long for the service to keep. {fix}")
            fields[OWN + name] = (name == "Command" and earlier.plan.get("command")) or why
    return fields


def _from_plan(plan: Mapping[str, Any]) -> dict[str, Any]:
    shown = dict(plan.get("origin", {}).get("settings", {}))
    variables = {n[4:]: shown.pop(n) for n in list(shown) if n.startswith("env ")}
    variables = {n: lost_variable(n) if v == "[hidden]" else v for n, v in variables.items()}
    if "origin" not in plan:
        variables = _unknown_variables()
        if [trial["name"] for trial in plan.get("sweep", {}).get("trials", [])][1:]:
            shown["SweepFile"] = ""
    shown |= {"Image": image} if (image := plan.get("origin", {}).get("image")) else {}
    if command := plan.get("command"):
        shown |= {"Command": command, "CodeDir": ""}
    # It has only the last part of each path.
    paths = {n for n, field in PARAMETERS.items() if isinstance(field.kind, Folder)}
    fields = {OWN + n: Places(v, []) if n in paths else v for n, v in shown.items()}
    return fields | ({"variables": variables} if variables else {})


def _unknown_variables() -> dict[str, str]:
    return {"": Lost(f"its variables were kept only by the machine that started it. {_GIVE_ALL}")}
