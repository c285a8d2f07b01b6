"""All that can be asked of a run.

The options of `cuda-farm run`, the keywords of `run`, the keys of job files, the parameters that
bundles share, what a resume keeps and the reference are all made from these fields. To add an
option, add a field, use it, and run `make generate`.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, Self

from cuda_farm.core.contents import combined
from cuda_farm.core.errors import FarmError
from cuda_farm.core.image_names import image_reference
from cuda_farm.spec import kinds
from cuda_farm.spec.fields import Field, OneOf, Option, Parameter, Trait

MAX_WORKERS, MAX_NODES = 1000, 64
# Names a JSON file with what no parameter can hold: long values, and those below.
MORE_PARAMETERS = "MoreParameters"
# Where the bucket has the files of DataFrom, as JSON.
DATA_FILES = "DataFiles"
# The inputs that have names, as JSON.
NAMED_DATA = "NamedData"
# The spec to store with the run, as JSON.
STORED_SPEC = "StoredSpec"
# A spec's `contents`, as JSON.
CONTENTS = "Contents"
# Its uncommitted changes and the source of its data, as JSON.
MADE_FROM = "MadeFrom"
# The files and folders that the job names, as JSON.
NAMED_PATHS = "NamedPaths"
# What of the project stayed at home, as JSON.
LEFT_OUT = "LeftOut"
# The public key that requests to the running job must be signed for.
REQUEST_KEY = "RequestKey"
_NEVER_BLANK = (kinds.Count, kinds.Amount, kinds.Choice)
_NONE: Mapping[str, Any] = MappingProxyType({})


def _data_uri(typed: str) -> str:
    if (text := typed.strip()) and not re.fullmatch(r"(?i:s3)://[\w.-]+(/.*)?", text):
        raise FarmError(
            f"DataUri = {text}: not an S3 address. Write s3://BUCKET/FOLDER, or give a folder on "
            "this machine as DataDir."
        )
    return text and f"s3://{text[5:].rstrip('/')}"


def _objective(text: str) -> str:
    if text and not re.fullmatch(r"(max|min)imize \S.*", text):
        raise FarmError(f"DefaultObjective = {text}: write `maximize METRIC` or `minimize METRIC`.")
    return text


class RunSpec:
    """A spec knows which fields were stated. The others read as their defaults, and leave the
    value to a job file, a resumed run or the bundle.
    """

    # What to run, as it was typed. Planning turns these into `command` and `code_dir`.
    what: Annotated[
        str,
        kinds.Text(),
        Option("WHAT", "A script, a notebook, or a bundle's name or folder.", flags=()),
        OneOf("program"),
    ] = ""
    args: Annotated[
        Sequence[str],
        kinds.Words(),
        Option("ARGS", "The program's arguments.", flags=()),
        Trait.NOT_RESUMED,  # `command` holds them
    ] = ()
    module: Annotated[
        str,
        kinds.Text(),
        Option("MODULE", "Run a module, as `python -m` does.", flags=("-m", "--module")),
        OneOf("program"),
    ] = ""
    typed_command: Annotated[
        Sequence[str],
        kinds.Items(),
        Option("COMMAND", "Any command, as words or one line.", keyword="command", flags=()),
        OneOf("program"),
    ] = ()
    # What was taken out of that to enter an environment, such as `poetry run`.
    ways_in: Annotated[Sequence[str], kinds.Items(), OneOf("program")] = ()
    # Where it was typed: the current folder, or that of a job file.
    folder: Annotated[Path, kinds.Folder()] = Path()
    working_folder: Annotated[
        Path | None,
        kinds.Folder(),
        Option("DIR", "The folder to run in.", keyword="workdir"),
        OneOf("working folder"),
    ] = None
    include: Annotated[
        Sequence[str], kinds.Items(), Option("GLOB", "Also upload these files.")
    ] = ()
    exclude: Annotated[Sequence[str], kinds.Items(), Option("GLOB", "Don't upload these.")] = ()
    # The bundle's own. Planning moves each shared one to its field.
    parameters: Annotated[
        Mapping[str, Any],
        kinds.Assignments(),
        Option("K=V", "A parameter of the job's template.", flags=("-p", "--parameter")),
    ] = _NONE

    code_dir: Annotated[
        Path | None,
        kinds.Folder(),
        Parameter("CodeDir", "The folder that the command runs in.", "Program: Code folder"),
        OneOf("working folder"),
    ] = None
    command: Annotated[
        Sequence[str],
        kinds.Command(),
        Parameter(
            "Command",
            "Such as `python train.py --lr 3e-4`. No shell reads it. {output}, {checkpoint} and "
            "{data} stand for those folders.",
            "Program: Command",
            default=Parameter.REQUIRED,
        ),
        Trait.CHANGES_RESULT,
    ] = ()
    job_name: Annotated[
        str,
        kinds.Text(length=range(1, 129)),
        Option("TEXT", "A name for it, which the other commands take as REF.", keyword="name"),
        Parameter(
            "JobName",
            "The job's name in the monitor and the report.",
            "Program: Job name",
            default="Run script",
        ),
        Trait.EVERYDAY,
    ] = ""
    variables: Annotated[
        Mapping[str, str],
        kinds.Variables(),
        Option("K=V", "Set an environment variable.", keyword="env"),
        Parameter(
            "Variables",
            "Environment variables, as NAME=VALUE separated by spaces.",
            "Program: Variables",
        ),
        Trait.CHANGES_RESULT,
        Trait.DROPPED_BY_REPLACE_ARGS,
        Trait.EVERYDAY,
    ] = _NONE
    # Those of `variables` that weren't typed. The code reads them, and the shell had them.
    from_shell: Annotated[Sequence[str], kinds.Items(), Trait.DROPPED_BY_REPLACE_ARGS] = ()
    secrets: Annotated[
        Mapping[str, str],
        kinds.Variables(),
        Option("K=NAME", "Set a variable from AWS Secrets Manager.", flags=("--secret",)),
        Parameter(
            "Secrets",
            "Variables to fetch from Secrets Manager, as NAME=SECRET separated by spaces.",
            "Program: Secrets",
        ),
        Trait.DROPPED_BY_REPLACE_ARGS,
    ] = _NONE
    metrics: Annotated[
        Mapping[str, str],
        kinds.Patterns(),
        Option("NAME=REGEX", "Read a metric from what the program prints.", flags=("--metric",)),
        Parameter(
            "Metrics",
            "Metrics that the program only prints, as quoted NAME=REGEX separated by spaces.",
            "Program: Printed metrics",
        ),
    ] = _NONE

    conda_packages: Annotated[
        str,
        kinds.Text(),
        Parameter(
            "CondaPackages",
            "The conda packages that the program needs, separated by spaces.",
            "Packages: Conda packages",
            default="python=3.12 pip numpy pytorch[build=cuda*] mpi4py mpich",
        ),
        Trait.CHANGES_RESULT,
    ] = ""
    requirements: Annotated[
        Path | None,
        kinds.File("Requirements", "*.txt", "*.toml", "*.lock", "*.yml", "*.yaml"),
        Option("FILE", "The pip, uv or conda file to install; '' for none."),
        Parameter(
            "Requirements",
            "A pip file, installed over the conda packages, or a pyproject.toml, uv.lock or "
            "environment.yml.",
            "Packages: Requirements",
        ),
        Trait.SHOWN,
        Trait.EVERYDAY,
    ] = None
    extras: Annotated[
        Sequence[str],
        kinds.Names(),
        Option("NAME", "Optional dependencies to install.", keyword="extra"),
        Parameter(
            "Extras",
            "The project's optional dependencies to install, separated by spaces.",
            "Packages: Extras",
        ),
        Trait.CHANGES_RESULT,
        Trait.SHOWN,
    ] = ()
    image: Annotated[
        str,
        kinds.Text(image_reference),
        Option("REF", "A container image to run in."),
        Parameter(
            "Image",
            "A container image to run the command in, named as for `docker pull`.",
            "Packages: Container image",
        ),
    ] = ""

    # Planning turns `data` into `named_data`, and a source with no name into one of the next four.
    data: Annotated[
        Mapping[str, str],
        kinds.Sources(),
        Option("[NAME=]SOURCE", "A folder, an S3 address, or a run's REF:PATH."),
        Trait.EVERYDAY,
    ] = _NONE
    # Each is a path on this machine, an S3 address or JOB:PATH.
    named_data: Annotated[Mapping[str, Path | str], kinds.Assignments()] = _NONE
    data_file: Annotated[Path | None, kinds.File(), OneOf("data")] = None
    data_dir: Annotated[
        Path | None,
        kinds.Folder(),
        Parameter(
            "DataDir",
            "A folder to upload, which the program finds in DATA_DIR.",
            "Data and outputs: Data folder",
        ),
        OneOf("data"),
        Trait.SHOWN,
    ] = None
    data_uri: Annotated[
        str,
        kinds.Text(_data_uri),
        Parameter(
            "DataUri",
            "An s3:// prefix to fetch into DATA_DIR instead.",
            "Data and outputs: Data in S3",
        ),
        OneOf("data"),
        Trait.SHOWN,
    ] = ""
    data_from: Annotated[
        str,
        kinds.Text(),
        Parameter("DataFrom", "The output of an earlier job that DATA_DIR holds, as JOB:PATH."),
        OneOf("data"),
        Trait.SHOWN,
    ] = ""
    # Any bundle takes `output`, which also places those of its outputs that aren't `output_dir`.
    output: Annotated[
        Path | None,
        kinds.Folder("OUT"),
        Option("DIR", "Where the outputs go.  [default: a new folder under runs/]"),
        OneOf("output"),
        Trait.NOT_RESUMED,
    ] = None
    output_dir: Annotated[
        Path | None,
        kinds.Folder("OUT"),
        Parameter(
            "OutputDir",
            "Where the summary, the report and each trial's files go.",
            "Data and outputs: Output folder",
            default="output",
        ),
        OneOf("output"),
        Trait.NOT_RESUMED,
    ] = None

    # As typed, but for @FILE, which becomes a path. Planning writes a sweep file from the values.
    each: Annotated[
        Mapping[str, str | Path | Sequence[str]],
        kinds.ValueLists(),
        Option("NAME=VALUES", "Run once for each of 1..20, a,b,c, a glob or @FILE."),
        OneOf("trials"),
        Trait.EVERYDAY,
    ] = _NONE
    sweep_file: Annotated[
        Path | None,
        kinds.File("YAML", "*.yaml", "*.yml"),
        Option("FILE", "Tune with a sweep file, ours or W&B's.", keyword="sweep"),
        Parameter(
            "SweepFile",
            "The values to try, in our format or that of Weights & Biases.",
            "Sweep: Sweep file",
        ),
        OneOf("trials"),
        Trait.SHOWN,
        Trait.EVERYDAY,
    ] = None
    workers: Annotated[
        int,
        kinds.Count(1, MAX_WORKERS),
        Option("N", "Share the trials among N machines."),
        Parameter("Workers", "How many workers share the sweep's trials.", "Sweep: Workers"),
        Trait.EVERYDAY,
    ] = 1
    gpu_memory_per_trial_gib: Annotated[
        float,
        kinds.Amount("GiB, such as 4"),
        Option(
            "GIB", "What one trial needs, so that several share a GPU.", keyword="trial_gpu_memory"
        ),
        Parameter(
            "GpuMemoryPerTrialGiB",
            "What one trial needs, so that several can share a card. 0 gives each a whole card.",
            "Sweep: GPU memory a trial (GiB)",
        ),
    ] = 0
    cores_per_trial: Annotated[
        float,
        kinds.Amount("cores, such as 0.5", least=0.01),
        Parameter(
            "CoresPerTrial",
            "The least share of the cores for one trial, or for each of its ranks.",
            "Sweep: Cores a trial",
        ),
    ] = 1
    ram_per_trial_gib: Annotated[
        float,
        kinds.Amount("GiB, such as 8"),
        Parameter(
            "RamPerTrialGiB",
            "The RAM that one trial needs. 0 goes by the trials so far.",
            "Sweep: RAM a trial (GiB)",
        ),
    ] = 0

    gpus: Annotated[
        int | None, kinds.Count(0), Option("N", "GPUs on the machine; 0 for none."), Trait.EVERYDAY
    ] = None
    gpu_memory_gib: Annotated[
        float | None,
        kinds.Amount("GiB, such as 40"),
        Option("GIB", "The least memory of each GPU.", keyword="gpu_memory"),
    ] = None
    fleet: Annotated[str, kinds.Text(), Option("KEY", "Use only this fleet of farm.yaml.")] = ""
    device: Annotated[
        str,
        kinds.Choice("auto", "cpu"),
        Parameter("Device", "cpu hides the worker's GPUs from the program.", "GPUs: Device"),
        Trait.SHOWN,
    ] = "auto"
    ranks: Annotated[
        int,
        kinds.Count(1, 512),
        Option("N", "Start N processes with a GPU each, by torchrun or MPI."),
        Parameter(
            "Ranks", "How many processes to start, each with a GPU of its own.", "GPUs: Ranks"
        ),
        Trait.CHANGES_RESULT,
        Trait.SHOWN,
    ] = 1
    launcher: Annotated[
        str,
        kinds.Choice("auto", "torchrun", "mpi"),
        Parameter(
            "Launcher",
            "auto is torchrun, unless the script imports mpi4py or there is no PyTorch.",
            "GPUs: Launcher",
        ),
        Trait.SHOWN,
    ] = "auto"
    nodes: Annotated[
        int,
        kinds.Count(1, MAX_NODES),
        Option("N", "Run one program across N of your own machines."),
        Parameter(
            "Nodes",
            "How many of your own machines run the program, each with Ranks. Set Workers to match.",
            "GPUs: Nodes",
        ),
        Trait.SHOWN,
    ] = 1
    node_wait_minutes: Annotated[
        float,
        kinds.Amount("minutes, such as 10", least=0.001),
        Parameter(
            "NodeWaitMinutes",
            "How long a node waits for the others before it frees its machine. It tries three "
            "times.",
            "GPUs: Wait for nodes (minutes)",
        ),
    ] = 10

    max_hours: Annotated[
        float,
        kinds.Amount("hours, such as 1.5"),
        Option("H", "Save and stop after this long."),
        Parameter(
            "MaxHours",
            "Stops the run after this long, ready to resume. 0 sets no limit.",
            "Checkpoints: Most hours",
        ),
        Trait.NOT_RESUMED,
    ] = 0
    max_cost: Annotated[
        float,
        kinds.Amount("dollars above 0, such as 20"),
        Option("USD", "Save and stop before it has cost more."),
        Parameter(
            "MaxCost",
            "Stops the run before its workers have cost more dollars, ready to resume. It needs "
            "UsdPerHour. 0 sets no limit.",
            "Overnight: Most dollars",
        ),
        Trait.NOT_RESUMED,
        Trait.EVERYDAY,
    ] = 0
    # Where it isn't stated, a client that knows the fleets' price sets it.
    usd_per_hour: Annotated[
        float,
        kinds.Amount("dollars, such as 1.10"),
        Option("USD", "A machine's price, for --max-cost.  [default: its fleet's]"),
        Parameter(
            "UsdPerHour",
            "What one worker costs in an hour, for MaxCost. 0 is unknown.",
            "Overnight: Dollars a worker hour",
        ),
        Trait.NOT_RESUMED,
    ] = 0
    stall_minutes: Annotated[
        float,
        kinds.Amount("minutes, such as 10"),
        Option("N", "Restart it after this long with no progress."),
        Parameter(
            "StallMinutes",
            "Restarts a trial that has made no progress for this long, even one that is only "
            "suspected of hanging. With 0, one that does nothing at all is restarted after 30.",
            "Overnight: Restart a stall after (minutes)",
        ),
    ] = 0
    hold_minutes: Annotated[
        float,
        kinds.Amount("minutes, such as 30"),
        Option("N", "After a failure, keep the machine for `cuda-farm exec`."),
        Parameter(
            "HoldMinutes",
            "Keeps the worker of a failed trial for this long, for `cuda-farm exec`.",
            "Overnight: Hold a failure (minutes)",
        ),
        Trait.NOT_RESUMED,
    ] = 0
    retries: Annotated[
        int | None,
        kinds.Count(0, 10_000),
        Option("N", "Interruptions to survive.  [default: 20]"),
    ] = None
    checkpoint_seconds: Annotated[
        float,
        kinds.Amount("seconds, such as 60", least=0.1),
        Parameter(
            "CheckpointSeconds",
            "How often what the program has written is stored.",
            "Checkpoints: Sync every (seconds)",
        ),
    ] = 60
    resume: Annotated[
        str,
        kinds.Text(str.strip),
        Option("REF", "Continue a run, by its name, ID or output folder."),
        Parameter("Resume", "The ID of an earlier job to continue.", "Checkpoints: Job to resume"),
        Trait.EVERYDAY,
        Trait.NOT_RESUMED,
        Trait.COMMAND_LINE_ONLY,
    ] = ""
    replace_args: Annotated[
        bool,
        kinds.Switch(),
        Option("", "Drop the resumed run's arguments and variables."),
        Trait.NOT_RESUMED,
        Trait.COMMAND_LINE_ONLY,
    ] = False
    force: Annotated[
        bool,
        kinds.Switch(),
        Option("", "Run every step of a pipeline, and reuse none."),
        Trait.NOT_RESUMED,
        Trait.COMMAND_LINE_ONLY,
    ] = False
    on_resume: Annotated[
        Sequence[str],
        kinds.Words(),
        Option("ARGS", "Arguments to add only when a checkpoint was restored."),
        Parameter(
            "OnResume",
            "Arguments that are added only when a checkpoint was restored. {latest} stands for its "
            "newest save.",
            "Checkpoints: Arguments on resume",
        ),
        Trait.SHOWN,
    ] = ()

    auto_resume: Annotated[
        bool,
        kinds.Switch(),
        Option(
            "",
            "Make Transformers, Lightning and others save and continue.  [default: on]",
            flags=("--auto-resume/--no-auto-resume",),
        ),
        Parameter(
            "AutoResume",
            "Has Transformers, Lightning, Keras, Stable-Baselines3 and Ultralytics save and "
            "continue, in a script that doesn't ask them to.",
            "Checkpoints: Resume frameworks",
        ),
        Trait.SHOWN,
    ] = True

    speed_up: Annotated[
        bool,
        kinds.Switch(),
        Option(
            "",
            "Make a Stable-Baselines3 script train faster.",
            flags=("--speed-up/--no-speed-up",),
        ),
        Parameter(
            "SpeedUp",
            "Has a Stable-Baselines3 script train small networks and step Atari games faster.",
            "Program: Speed up Stable-Baselines3",
        ),
        Trait.SHOWN,
    ] = False

    # Set by a client that chose the fleets.
    on_spot: Annotated[
        bool,
        kinds.Switch(),
        Parameter("OnSpot", "Whether the job may run on a worker that AWS can take back."),
        Trait.NOT_RESUMED,
    ] = False
    # Set by a client that chose the files.
    work_dir: Annotated[
        str,
        kinds.Text(),
        Parameter("WorkDir", "Where in CodeDir the command runs."),
        Trait.NOT_RESUMED,
    ] = ""
    commit: Annotated[
        str,
        kinds.Text(),
        Parameter(
            "Commit", "The code's git commit, followed by -dirty if a tracked file differs from it."
        ),
        Trait.NOT_RESUMED,
    ] = ""
    # Set by a client that read a batch script. The script itself is among the code.
    batch_job: Annotated[
        str,
        kinds.Text(),
        Parameter("BatchJob", "What the command's #SBATCH lines ask for, as JSON."),
        Trait.NOT_RESUMED,
    ] = ""
    # A hash of each file of the code, and of the data, the packages and the image.
    contents: Annotated[Mapping[str, str], kinds.Assignments(), Trait.NOT_RESUMED] = _NONE
    # Set by the template of a bundle that runs a program of its own.
    is_own_program: Annotated[bool, kinds.Switch(), Trait.NOT_RESUMED] = False
    own_requirements: Annotated[Path | None, kinds.File(), Trait.NOT_RESUMED] = None
    default_objective: Annotated[
        str,
        kinds.Text(_objective),
        Parameter(
            "DefaultObjective",
            "What early stopping and an adaptive search aim at if the sweep file doesn't say, as "
            "`maximize METRIC` or `minimize METRIC`.",
        ),
        Trait.NOT_RESUMED,
    ] = ""
    interim_metric: Annotated[
        str,
        kinds.Text(),
        Parameter(
            "InterimMetric",
            "What early stopping compares in place of DefaultObjective, if the program measures "
            "that only at its end.",
        ),
        Trait.NOT_RESUMED,
    ] = ""

    def __init__(self, **stated: Any) -> None:
        for name in stated.keys() - FIELDS.keys():
            raise TypeError(f"RunSpec has no field {name}")
        vars(self).update(stated)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A RunSpec doesn't change. Use `updated`.")

    def __repr__(self) -> str:
        return f"RunSpec(**{self.stated})"

    @property
    def stated(self) -> dict[str, Any]:
        return dict(vars(self))

    def updated(self, **changes: Any) -> Self:
        return type(self)(**self.stated | changes)

    def without(self, *names: str) -> Self:
        return type(self)(**{name: v for name, v in self.stated.items() if name not in names})

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """As `run` takes them. None, and an empty list or dictionary, state nothing."""
        stated = {}
        for keyword, value in keywords.items():
            if not (field := OPTIONS.get(keyword)):
                raise TypeError(f"run() got an unexpected keyword argument {keyword!r}")
            if not (value is None or (isinstance(value, tuple | list | dict) and not value)):
                if field.kind.keyword_type == kinds.Assignments.keyword_type and not isinstance(
                    value, Mapping
                ):
                    raise FarmError(f"{keyword}: give a dictionary, as in {{'NAME': 'value'}}.")
                stated[field.name] = field.kind.from_keyword(value, field.label)
        spec = cls(**stated, folder=Path.cwd().resolve())
        spec._check_options()
        return spec

    @classmethod
    def from_parameters(cls, values: Mapping[str, object], program: Sequence[str] = ()) -> Self:
        """As a job has them. `program` is a bundle's own, and stands in for `Command`."""
        stated = dict(_parsed({n: v for n, v in values.items() if not program or n != "Command"}))
        if program:
            stated |= {"command": list(program), "is_own_program": True}
        if file := values.get("OwnRequirements"):
            stated["own_requirements"] = Path(str(file)).absolute()
        spec = cls(**stated)
        spec._check_parameters()
        return spec

    def as_parameters(self) -> dict[str, str]:
        """The stated fields that are parameters, and the bundle's own."""
        shared = {
            name: field.kind.to_text(getattr(self, field.name))
            for name, field in PARAMETERS.items()
            if field.name in vars(self)
        }
        return shared | {name: str(value) for name, value in self.parameters.items()}

    def command_key(self) -> str:
        """Stored runs and hooks' saves depend on its form."""
        command = [self.command, dict(self.variables), self.ranks]
        return hashlib.sha256(json.dumps(command).encode()).hexdigest()[:16]

    def work_settings(self) -> dict[str, str]:
        """A hash of each, unless it is at its default, so that a new field changes no key."""
        return {
            field.parameter.name: combined({"": json.dumps(value, sort_keys=True, default=dict)})
            for field in fields_with(Trait.CHANGES_RESULT)
            if field.parameter and (value := getattr(self, field.name)) != field.default
            if value or field.default
        }

    def work_key(self) -> str:
        """Of all that can change a result. Finished work is reused only under an equal key."""
        return combined({**self.contents, **self.work_settings()})

    @property
    def names_program(self) -> bool:
        return bool(self.what or self.module or self.typed_command)

    def _check_options(self) -> None:
        module = self.module and f"-m {self.module}"
        if (named := [word for word in (self.what, module, *self.typed_command[:1]) if word])[1:]:
            raise FarmError(f"{' and '.join(named)} both say what to run. Keep one.")
        if self.replace_args and not self.resume:
            raise FarmError("--replace-args replaces those of a resumed run. Add --resume REF.")
        if self.force and self.resume:
            raise FarmError("--force runs every step afresh, and --resume continues. Keep one.")
        if self.each and self.sweep_file:
            raise FarmError("--each and --sweep both list the trials. Put all under `grid:`.")
        if self.gpus == 0 and self.gpu_memory_gib:
            raise FarmError("--gpus 0 asks for no GPU, and --gpu-memory for one. Keep one of them.")

    def _check_parameters(self) -> None:
        sources = [n for n, f in PARAMETERS.items() if f.group == "data" and getattr(self, f.name)]
        if sources[1:]:
            raise FarmError(f"{' and '.join(sources[:2])} both name the folder DATA_DIR. Keep one.")
        if self.image and self.requirements:
            raise FarmError(
                "--image and --requirements both say what the program runs in. Install the "
                "packages in the image, and pass --requirements '' to leave the file out."
            )
        if self.nodes > 1 and self.sweep_file:
            raise FarmError("--nodes runs one program on several machines, and no sweep. Keep one.")
        if self.nodes > 1 and self.image and self.launcher == "mpi":
            raise FarmError("MPI across --nodes can't run in an image. Use torchrun, or no image.")
        if Path(self.work_dir).is_absolute() or ".." in Path(self.work_dir).parts:
            raise FarmError(f"WorkDir = {self.work_dir}: give a folder inside CodeDir.")


FIELDS = {
    name: Field(name, annotation, getattr(RunSpec, name))
    for name, annotation in RunSpec.__annotations__.items()
}
OPTIONS = {field.keyword: field for field in FIELDS.values() if field.option}
PARAMETERS = {field.parameter.name: field for field in FIELDS.values() if field.parameter}


def fields_with(trait: Trait) -> list[Field]:
    return [field for field in FIELDS.values() if trait in field.traits]


def _parsed(values: Mapping[str, object]) -> Iterator[tuple[str, Any]]:
    for name, field in PARAMETERS.items():
        # A blank number or choice means the default.
        if name in values and (str(values[name]) or not isinstance(field.kind, _NEVER_BLANK)):
            value = field.kind.from_text(str(values[name]), name)
            yield field.name, value.absolute() if isinstance(value, Path) else value
