"""What was asked for: the options of `cuda-farm run`, before any of them is looked up."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.planning.code_folder import Upload
from cuda_farm.spec.settings import assignment

MAX_RETRIES = 10_000


@dataclass(frozen=True, kw_only=True)
class Request:
    what: str = ""  # a bundle's name or folder, a script, a notebook or a job file
    module: str = ""
    command: Sequence[str] = ()
    args: Sequence[str] = ()
    parameters: Mapping[str, object] = field(default_factory=dict)
    output: Path | None = None
    resume: str | None = None
    replace_args: bool = False
    on_resume: str = ""
    retries: int | None = None
    workers: int | None = None
    max_hours: float | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)
    gpus: int | None = None
    gpu_memory_gib: float | None = None
    fleet: str = ""
    nodes: int | None = None
    name: str = ""
    metrics: Mapping[str, str] = field(default_factory=dict)  # regular expressions, by name
    image: str = ""
    extras: Sequence[str] = ()
    data: str = ""
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    workdir: str = ""
    # Where it was asked for: the current folder, or that of a job file.
    folder: Path = field(default_factory=lambda: Path.cwd().resolve())
    # A job file's, whose paths start in `folder`. Any of `parameters` wins over these.
    file_parameters: Mapping[str, object] = field(default_factory=dict)
    # A build chooses its own files, and has something to say when it succeeds.
    upload: Upload | None = None
    advice_on_success: str = ""

    def __post_init__(self) -> None:
        if sum(map(bool, (self.what, self.module, self.command))) > 1:
            named = filter(
                None, (self.what, self.module and f"-m {self.module}", *self.command[:1])
            )
            raise FarmError(f"{' and '.join(named)} both say what to run. Keep one.")
        _check_count("--workers", self.workers, least=1)
        _check_count("--nodes", self.nodes, least=1)
        _check_count("--retries", self.retries, least=0)
        if (self.retries or 0) > MAX_RETRIES:
            raise FarmError(f"--retries {self.retries}: give {MAX_RETRIES:,} at most.")
        if self.replace_args and not self.resume:
            raise FarmError("--replace-args replaces those of a resumed run. Add --resume REF.")
        _check_count("--gpus", self.gpus, least=0)
        _check_amount("--max-hours", self.max_hours, example="hours, such as 1.5")
        _check_amount("--gpu-memory", self.gpu_memory_gib, example="GiB, such as 40")
        if self.gpus == 0 and self.gpu_memory_gib:
            raise FarmError("--gpus 0 asks for no GPU, and --gpu-memory for one. Keep one of them.")
        for option, variables in (("--env", self.env), ("--secret", self.secrets)):
            for name in variables:
                if assignment(option, f"{name}=")[1]:
                    raise FarmError(f"{option} {name.partition('=')[0]}=...: a name holds no `=`.")


def _check_count(option: str, value: object, *, least: int) -> None:
    if value is not None and not (type(value) is int and value >= least):
        raise FarmError(f"{option} {value!r}: give a whole number, {least} or more.")


def _check_amount(option: str, value: object, *, example: str) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
        raise FarmError(f"{option} {value!r}: give a number of {example}.")
