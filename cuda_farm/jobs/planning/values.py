"""Works out the parameters that a request gives: its own, its program's and the resumed run's."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import user_path
from cuda_farm.jobs.history.resume import IN_A_FILE, EarlierRun
from cuda_farm.jobs.planning.bundle import Bundle
from cuda_farm.jobs.planning.data_source import data_parameter
from cuda_farm.jobs.planning.merging import merge_arguments
from cuda_farm.jobs.planning.packages import find_environment_file
from cuda_farm.jobs.planning.parameters import Definition, by_declared_name
from cuda_farm.jobs.planning.program import Program
from cuda_farm.jobs.request import Request
from cuda_farm.spec.metric_patterns import patterns_in
from cuda_farm.spec.settings import DATA_SOURCES, variables_in

_MERGED = ("Variables", "Secrets")


@dataclass(frozen=True, kw_only=True)
class Given:
    parameters: dict[str, str]
    kept: dict[str, str]  # those of them that come from the resumed run
    gpus: int | None
    gpu_memory_gib: float | None
    fleet: str = ""
    environment_file: Path | None = None  # the project's own, where the user named none


def given_values(
    request: Request,
    bundle: Bundle,
    definitions: Mapping[str, Definition],
    *,
    program: Program | None,
    earlier: EarlierRun | None,
    is_local: bool,
) -> Given:
    """From weakest to strongest: the program, the resumed run, a job file, then the request."""
    typed = by_declared_name(request.parameters, definitions)
    typed |= _from_options(
        request, bundle, definitions, typed=typed, earlier=earlier, is_local=is_local
    )
    typed = _laid_over(_from_job_file(request, definitions), typed)
    gpus, gpu_memory_gib = request.gpus, request.gpu_memory_gib
    inherited: dict[str, str] = {}
    if earlier:
        inherited = {k: v for k, v in earlier.parameters(bundle.name).items() if k in definitions}
        if gpus is None and gpu_memory_gib is None:
            gpus, gpu_memory_gib = map(earlier.settings.get, ("gpus", "gpu_memory_gib"))
        elif gpus != 0 and earlier.settings.get("gpus") == 0:
            inherited.pop("Device", None)
    if request.replace_args:
        inherited = {name: value for name, value in inherited.items() if name not in _MERGED}
    elif too_long := [name for name, value in inherited.items() if value == IN_A_FILE]:
        raise FarmError(
            f"--resume {request.resume}: its {too_long[0]} was too long for the service to keep. "
            "Resume it where it was submitted, or give all its arguments and add --replace-args."
        )
    given = _laid_over(inherited, typed)
    inherited = {name: value for name, value in inherited.items() if name in given}
    found = None
    if program:
        typed = {name: given[name] for name in typed}
        given = _with_program(program, request, typed=typed, inherited=inherited, is_local=is_local)
        is_settled = given.get("Image") or "Requirements" in (*typed, *inherited)
        found = None if is_settled else _find_environment(program, given)
        if found and not (program.is_script or is_local) and "Extras" in definitions:
            given["Requirements"] = str(found)
        if given.get("Image") and "Requirements" not in (*typed, *inherited):
            given.pop("Requirements", None)
    return Given(
        parameters=given,
        kept={k: v for k, v in inherited.items() if v and k not in typed and given.get(k) == v},
        environment_file=found,
        fleet=request.fleet,
        gpus=gpus,
        gpu_memory_gib=gpu_memory_gib,
    )


def _laid_over(weaker: dict[str, str], stronger: dict[str, str]) -> dict[str, str]:
    """Variables merge, and one source of data replaces another."""
    if any(stronger.get(name) for name in DATA_SOURCES):
        weaker = {name: value for name, value in weaker.items() if name not in DATA_SOURCES}
    merged = {
        name: assignments(variables_in(name, weaker[name]) | variables_in(name, stronger[name]))
        for name in weaker.keys() & stronger.keys() & set(_MERGED)
    }
    if weaker.get("Metrics") and stronger.get("Metrics"):
        merged["Metrics"] = assignments(
            patterns_in(weaker["Metrics"]) | patterns_in(stronger["Metrics"])
        )
    return weaker | stronger | merged


def _from_job_file(request: Request, definitions: Mapping[str, Definition]) -> dict[str, str]:
    values = by_declared_name(request.file_parameters, definitions)
    return {
        name: str(request.folder / user_path(value))
        if value and definitions[name]["type"] == "PATH" and "://" not in value
        else value
        for name, value in values.items()
    }


def _find_environment(program: Program, given: dict[str, str]) -> Path | None:
    try:
        return find_environment_file(program.home if program.file else Path(given["CodeDir"]))
    except FarmError:
        if program.is_script:  # which doesn't use the file
            return None
        raise


def _from_options(
    request: Request,
    bundle: Bundle,
    definitions: Mapping[str, Definition],
    *,
    typed: dict[str, str],
    earlier: EarlierRun | None,
    is_local: bool,
) -> dict[str, str]:
    stated = {
        ("--workers", "Workers"): request.workers,
        ("--nodes", "Nodes"): request.nodes,
        ("--max-hours", "MaxHours"): request.max_hours,
        ("--env", "Variables"): assignments(request.env),
        ("--secret", "Secrets"): assignments(request.secrets),
        ("--on-resume", "OnResume"): request.on_resume,
        ("--resume", "Resume"): earlier and earlier.reference,
        ("--name", "JobName"): request.name,
        ("--metric", "Metrics"): assignments(request.metrics),
        ("--image", "Image"): request.image,
        ("--extra", "Extras"): " ".join(request.extras),
    }
    if request.data:
        name, source = data_parameter(request.data, folder=request.folder, is_local_run=is_local)
        stated["--data", name] = source
    values: dict[str, str] = {}
    for (option, name), value in stated.items():
        if value and name not in definitions:
            raise FarmError(f"{option}: {bundle.name} has no parameter {name}. Remove it.")
        if value and name in typed:
            raise FarmError(f"{option} and -p {name} set the same thing. Keep one.")
        values |= {name: str(value)} if value else {}
    if request.gpus == 0 and bundle.uses_runtime and "Device" in definitions:
        if typed.get("Device", "").lower() == "cuda":
            raise FarmError("--gpus 0 asks for no GPU, and Device=cuda for one. Keep one.")
        values["Device"] = "cpu"
    return values


def assignments(values: Mapping[str, str]) -> str:
    return shlex.join(f"{name}={value}" for name, value in values.items())


def _with_program(
    program: Program,
    request: Request,
    *,
    typed: dict[str, str],
    inherited: dict[str, str],
    is_local: bool,
) -> dict[str, str]:
    if "Command" in typed:
        what = "script" if program.is_script else "program"
        raise FarmError(f"The {what} and -p Command both say what to run. Keep one.")
    if program.workdir and "CodeDir" in typed:
        raise FarmError("--workdir and -p CodeDir both say where it runs. Keep one.")
    # The project may have moved since the earlier run.
    before = Path(inherited.get("CodeDir") or program.home)
    if program.workdir or not (
        program.home.is_relative_to(before) if program.file else before.is_dir()
    ):
        inherited = {name: value for name, value in inherited.items() if name != "CodeDir"}
    implied = program.parameters(inherited | typed, is_local=is_local)
    given = implied | inherited | typed
    old, new = shlex.split(given["Command"]), shlex.split(implied["Command"])
    start = program.words_before_arguments()
    if request.replace_args or old[:start] != new[:start]:
        given["Command"] = implied["Command"]
    else:
        given["Command"] = shlex.join([*new[:start], *merge_arguments(old[start:], new[start:])])
    return given
