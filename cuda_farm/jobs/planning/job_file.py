"""A job file: the options of `cuda-farm run`, for a team to commit."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, ValidationError, model_validator

from cuda_farm.config.problems import describe_problems
from cuda_farm.config.values import Amount, Count, Listed, Section, SettingError, tidied
from cuda_farm.core.errors import FarmError, nearest
from cuda_farm.core.shell import user_path
from cuda_farm.core.yaml_file import read_yaml
from cuda_farm.jobs.planning.bundle import TEMPLATE_NAMES
from cuda_farm.jobs.planning.merging import merge_arguments
from cuda_farm.jobs.planning.shell_lines import as_a_shell_reads_it, start_of
from cuda_farm.jobs.request import MAX_RETRIES, Request

Words = Annotated[tuple[str, ...], tidied(shlex.split)]
OneOrMore = Annotated[tuple[str, ...], tidied(lambda text: [text])]
_SYNONYMS = {
    **dict.fromkeys(("script", "notebook", "bundle"), "run"),
    **{
        "parameter": "parameters",
        "secret": "secrets",
        "extras": "extra",
        "metric": "metrics",
        "arguments": "args",
    },
}
_OF_ONE_RUN = ("local", "resume", "replace_args", "detach", "yes", "verbose", "json")
_OF_THE_FARM = ("stack", "region", "profile", "config", "farm")
_OTHER_FILES = {
    "dependencies": "a conda environment. Pass it as -p Requirements=",
    "grid": "a sweep. Pass it as -p SweepFile=",
    "random": "a sweep. Pass it as -p SweepFile=",
    "fleets": "a farm. Pass it as --config ",
}


class JobFile(Section):
    """docs/projects.md describes each key."""

    run: str = ""
    module: str = ""
    command: OneOrMore = ()
    args: Words = ()
    parameters: dict[str, str | None] = Field(default={})
    env: dict[str, str | None] = Field(default={})
    secrets: dict[str, str] = Field(default={})
    name: str = ""
    metrics: dict[str, str] = Field(default={})
    image: str = ""
    extra: Annotated[tuple[str, ...], Listed] = ()
    data: str = ""
    include: OneOrMore = ()
    exclude: OneOrMore = ()
    workdir: str = ""
    output: str = ""
    on_resume: Words = ()
    gpus: Annotated[Count, Field(ge=0)] | None = None
    gpu_memory: Annotated[Amount, Field(gt=0)] | None = None
    fleet: str = ""
    nodes: Annotated[Count, Field(ge=1)] | None = None
    workers: Annotated[Count, Field(ge=1)] | None = None
    max_hours: Annotated[Amount, Field(gt=0)] | None = None
    retries: Annotated[Count, Field(ge=0, le=MAX_RETRIES)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = [key for key in ("run", "module", "command") if getattr(self, key)]
        if len(given) != 1:
            problem = "say what to run with one of `run`, `module` and `command`."
            raise SettingError(*given[1:2], problem=problem)
        return self


def is_job_file(typed: str) -> bool:
    path = user_path(typed)
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    return is_yaml and path.name not in TEMPLATE_NAMES and not path.is_dir()


def with_job_file(request: Request) -> Request:
    """What the request says itself wins over the file."""
    path = user_path(request.what).absolute()
    file, folder = _read(path), path.parent.resolve()

    def typed_here(text: str) -> str:
        """A path on the command line starts in the current folder."""
        start = text.partition(":")[0]
        is_path = start and os.path.lexists(user_path(start))
        return str(request.folder / user_path(text)) if is_path else text

    what = file.run
    if what and ((folder / user_path(what)).exists() or Path(what).suffix):
        what = str(folder / user_path(what))
    if is_job_file(what):
        raise FarmError(f"{path}: run = {file.run}: a job file can't run another. Name a script.")
    env = {name: value or "" for name, value in file.env.items()}
    shell = as_a_shell_reads_it(Request(command=file.command, env=env, folder=folder))
    start = start_of(shell.command)
    own = [*shell.command[len(start) :], *file.args]
    return replace(
        request,
        what=what,
        module=file.module,
        command=start,
        args=merge_arguments(own, request.args, of_job_file=True),
        folder=folder,
        file_parameters={name: value or "" for name, value in file.parameters.items()},
        env={**shell.env, **request.env},
        secrets=file.secrets | dict(request.secrets),
        include=[*file.include, *map(typed_here, request.include)],
        exclude=[*file.exclude, *map(typed_here, request.exclude)],
        data=typed_here(request.data) or file.data,
        workdir=typed_here(request.workdir) or file.workdir,
        output=request.output or (folder / user_path(file.output) if file.output else None),
        extras=[*file.extra, *request.extras],
        name=request.name or file.name,
        metrics=file.metrics | dict(request.metrics),
        image=request.image or file.image,
        on_resume=request.on_resume or shlex.join(file.on_resume),
        gpus=file.gpus if request.gpus is None else request.gpus,
        gpu_memory_gib=request.gpu_memory_gib or (None if request.gpus == 0 else file.gpu_memory),
        fleet=request.fleet or file.fleet,
        nodes=request.nodes or file.nodes,
        workers=request.workers or file.workers,
        max_hours=request.max_hours or file.max_hours,
        retries=file.retries if request.retries is None else request.retries,
    )


def _read(path: Path) -> JobFile:
    file = read_yaml(path)
    if isinstance(file.data, dict):
        for key in sorted(file.data.keys() & _OTHER_FILES):
            raise FarmError(
                f"{path} isn't a job file: it describes {_OTHER_FILES[key]}{path.name}."
            )
        # Keys may be typed as the options are, in any letter case.
        for typed in list(file.data):
            key = typed.lower().strip("-").replace("-", "_")
            if (key := _SYNONYMS.get(key, key)) != typed:
                if key in file.data:
                    raise FarmError(f"{file.locate((typed,))}: {typed} repeats {key}. Keep one.")
                file.data[key], file.lines[key,] = file.data.pop(typed), file.lines[typed,]
    try:
        return JobFile.model_validate(file.data)
    except ValidationError as error:
        raise FarmError(describe_problems(file, error, on_unknown=_advise_on_unknown)) from None


def _advise_on_unknown(key: tuple[str | int, ...]) -> str:
    if (typed := str(key[-1])) in (*_OF_ONE_RUN, *_OF_THE_FARM):
        return f"Give --{typed.replace('_', '-')} on the command line."
    if match := nearest(typed, JobFile.keys()):
        return f"Did you mean {match}?"
    return f"A bundle's parameters go under `parameters`. The keys are {', '.join(JobFile.keys())}."
