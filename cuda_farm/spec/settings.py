"""A job's parameters, as the runtime takes them. `cuda-farm run` checks them with this too."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from cuda_farm.core.errors import FarmError
from cuda_farm.core.image_names import image_reference
from cuda_farm.spec.kinds import Patterns

DATA_SOURCES = ("DataDir", "DataUri", "DataFrom")
# Names a JSON file with the values that are too long for a parameter.
MORE_PARAMETERS = "MoreParameters"
# Only in that file: where the bucket has the files of DataFrom, as JSON.
DATA_FILES = "DataFiles"
NODE_WAIT_MINUTES = 10
_SHELL_SYNTAX = re.compile(r"(?:^|\s)(&&|\|\|?|;|&|\d?>>?\S*|<)(?=\s|$)|^\s*(\w+=)|(;)(?=\s)")
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.DOTALL)
_SET_BY_THE_RUNTIME = ("OUTPUT_DIR", "CHECKPOINT_DIR")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is the bundle parameter of that name. A zero means that none was given."""

    job_name: str
    command: list[str]
    is_own_program: bool
    code_dir: Path | None
    own_requirements: Path | None  # of a bundle's own program
    requirements: Path | None
    data_dir: Path | None
    data_uri: str
    sweep_file: Path | None
    workers: int
    ranks: int
    launcher: str
    device: str
    gpu_memory_per_trial_gib: float
    cores_per_trial: float
    ram_per_trial_gib: float
    max_hours: float
    checkpoint_seconds: float
    resume: str
    variables: dict[str, str]
    secrets: dict[str, str]
    on_resume: Sequence[str] = ()
    # From `code_dir` to where the command runs. Set only by a client that chose the files.
    work_dir: str = ""
    nodes: int = 1
    node_wait_minutes: float = NODE_WAIT_MINUTES
    extras: Sequence[str] = ()
    image: str = ""
    data_from: str = ""
    commit: str = ""
    metrics: Mapping[str, str] = field(default_factory=dict)  # regular expressions, by name

    @classmethod
    def of(cls, parameters: Mapping[str, object], program: Sequence[str] = ()) -> Self:
        """`program` is a bundle's own, and stands in for `Command`."""

        def text(name: str, default: str = "") -> str:
            return str(parameters.get(name, "")) or default

        def path(name: str) -> Path | None:
            return Path(text(name)).absolute() if text(name) else None

        def number(name: str, default: float = 0) -> float:
            value = float(text(name, "0"))
            if not 0 <= value < math.inf:
                raise FarmError(f"{name} = {text(name)}: must be a number, 0 or more.")
            return value or default

        if (sources := [name for name in DATA_SOURCES if text(name)])[1:]:
            raise FarmError(f"{' and '.join(sources[:2])} both name the folder DATA_DIR. Keep one.")
        if text("Image") and text("Requirements"):
            raise FarmError(
                "Image and Requirements both say what the program runs in. Install the packages in "
                "the image, and pass -p Requirements= to leave the file out."
            )
        if number("Nodes") > 1 and text("SweepFile"):
            raise FarmError("Nodes runs one program on several machines, and no sweep. Keep one.")
        if number("Nodes") > 1 and text("Image") and text("Launcher") == "mpi":
            raise FarmError("MPI across Nodes can't run in an Image. Use torchrun, or no image.")
        if Path(text("WorkDir")).is_absolute() or ".." in Path(text("WorkDir")).parts:
            raise FarmError(f"WorkDir = {text('WorkDir')}: give a folder inside CodeDir.")
        return cls(
            job_name=text("JobName", "Job"),
            command=list(program) or (_command(text("Command")) if "Command" in parameters else []),
            is_own_program=bool(program),
            code_dir=path("CodeDir"),
            own_requirements=path("OwnRequirements"),
            requirements=path("Requirements"),
            data_dir=path("DataDir"),
            data_uri=_data_uri(text("DataUri").strip()),
            sweep_file=path("SweepFile"),
            workers=int(number("Workers", 1)),
            ranks=int(number("Ranks", 1)),
            nodes=int(number("Nodes", 1)),
            node_wait_minutes=number("NodeWaitMinutes", NODE_WAIT_MINUTES),
            launcher=text("Launcher", "auto"),
            device=text("Device", "auto"),
            gpu_memory_per_trial_gib=number("GpuMemoryPerTrialGiB"),
            cores_per_trial=number("CoresPerTrial", 1),
            ram_per_trial_gib=number("RamPerTrialGiB"),
            max_hours=number("MaxHours"),
            checkpoint_seconds=number("CheckpointSeconds", 60),
            resume=text("Resume").strip(),
            variables=variables_in("Variables", text("Variables")),
            secrets=variables_in("Secrets", text("Secrets")),
            on_resume=_words("OnResume", text("OnResume")),
            work_dir=text("WorkDir"),
            extras=text("Extras").replace(",", " ").split(),
            image=image_reference(text("Image")),
            data_from=text("DataFrom"),
            commit=text("Commit"),
            metrics=Patterns().from_text(text("Metrics"), "Metrics"),
        )


def variables_in(parameter: str, text: str) -> dict[str, str]:
    return dict(assignment(parameter, word) for word in _words(parameter, text))


def assignment(setting: str, word: str) -> tuple[str, str]:
    name, equals, value = word.partition("=")
    if not (equals and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)):
        # Only the name is repeated: a value typed here by mistake may be a secret.
        raise FarmError(
            f"{setting} {name}: write NAME=VALUE, with letters, digits and _ in the name."
        )
    if name in _SET_BY_THE_RUNTIME:
        raise FarmError(f"{setting} {name}: each trial is given a folder of its own. Remove it.")
    return name, value


def _words(parameter: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise FarmError(f"{parameter}: {str(error).lower()}. Check its quotes.") from None


def _command(text: str) -> list[str]:
    words = _words("Command", text)
    if not words:
        raise FarmError("Command is empty. Give one, such as `python train.py`.")
    if found := _SHELL_SYNTAX.search(_QUOTED.sub("_", text)):
        raise FarmError(
            f"Command = {text}: no shell reads it, so `{found[0].strip()}` would be plain text. "
            f"For a shell, write: {shlex.join(['bash', '-c', text])}"
        )
    return words


def _data_uri(text: str) -> str:
    if text and not re.fullmatch(r"(?i:s3)://[\w.-]+(/.*)?", text):
        raise FarmError(
            f"DataUri = {text}: not an S3 address. Write s3://BUCKET/FOLDER, or give a folder on "
            "this machine as DataDir."
        )
    return text and f"s3://{text[5:].rstrip('/')}"
