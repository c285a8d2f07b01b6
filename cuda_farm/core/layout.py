"""Names in a run's output folder, and in the farm's bucket. Stored runs depend on them."""

from pathlib import Path

FORMAT = 1
# The last step of a job on the worker runtime.
TRIALS_STEP, REPORT_STEP, OUTCOME_STEP = "Run", "Report", "Outcome"
SUMMARY = "summary.json"
REPORT = "report.html"
CHANGES = "changes.diff"
TRIALS = "trials"
# In a pipeline's output folder, this has one for each step, laid out as a run's is.
STEPS = "steps"
LOG = "output.log"
METRICS = "metrics.json"
DETAILS = "details.json"
CHECKPOINT = "checkpoint"
# The log of work that a resume did again.
REWOUND_LOG = "output-repeated.log"
DOUBTFUL_CHECKPOINT = "checkpoint-maybe-half-written"
FAILED_CHECKPOINT = "checkpoint-that-failed"
IGNORED_CHECKPOINT = "checkpoint-before-resume"
# The run's own copies of files that the user has edited since.
BEFORE_EDITS = "before-your-edits"
ASIDE = (DOUBTFUL_CHECKPOINT, FAILED_CHECKPOINT, IGNORED_CHECKPOINT, BEFORE_EDITS)
# While a trial runs: OUTPUT_DIR, the working folder's parent, and the code's copy in that.
OUTPUT, WORK, CODE = "output", "work", "code"
# While a trial runs: the folder of its framework hooks, its TMPDIR and, on a worker, its `~`.
HOOKS, TEMPORARY, HOME = "auto-resume", "temporary", "home"
# These are restored, and never delivered.
UNDELIVERED = (HOOKS, TEMPORARY)
# In a trial's outputs, the folder with those of each node but the first, by its number.
NODES = "nodes"
OF_OTHER_NODES = (f"{OUTPUT}/{NODES}/", f"{WORK}/{CODE}/{NODES}/")
# Starts the name of a file that is neither in the working folder nor in its parent.
FURTHER_UP = "cuda-farm-further-up"
# With a number, starts the name of a file that is so many folders above the project's parent.
ABOVE = "cuda-farm-above-"
# How many folders a trial has above the project's parent.
LEVELS_ABOVE = 7
# In the code of a step, holds what earlier steps wrote above the project.
AROUND = "cuda-farm-around"
# Holds the named paths that lie outside the project, each under a hash of its parent's path.
OUTSIDE = "cuda-farm-outside"
# A bundle's own program has this file in CHECKPOINT_DIR while it saves.
SAVING = "saving"
# Each task's record of its work. It isn't hidden, as the worker agent uploads no hidden file.
TASK_RECORDS = "workers"
# The stores and the scratch space of the local runs in an output folder.
STATE = ".cuda-farm"
# Where the results of a run go when another continues it in its folder.
EARLIER = "earlier"
RESULT_NAMES = (SUMMARY, REPORT, CHANGES, TRIALS, STEPS, TASK_RECORDS)
# The folder under a queue's attachments where its role may also delete.
STORE_FOLDER = "Checkpoints"
CHANNELS_PREFIX = "Conda"
CHANNEL_PREFIX = f"{CHANNELS_PREFIX}/Default"
CURVES = "curves"
RUN_KEY = "run.json"
# Starts a line of the task's log that tells a client which trials have ended.
TALLY_MARK = "cuda_farm_trials: "
# Starts a line of the runtime's that `logs` shows, and `run` leaves out.
DETAIL_MARK = "cuda_farm_detail: "
# The detail before the failure of a job's last step, whose reason `run` gives at its end.
ONLY_REPEATS = "The trials have ended. This step only gives the job their outcome."
# The queue's environment that installs CondaPackages.
QUEUE_PACKAGES = "Conda"
# Starts the line that opens a step's part of the log.
STEP_MARK = "=== Step "
# With a step's name, the environment that installs its conda packages.
STEP_PACKAGES = "of the step "
# Holds the pid of the process that runs a local job.
RUNNER_VARIABLE = "CUDA_FARM_RUNNER"
# Holds a local job's ID, which its run is stored under.
RUN_VARIABLE = "CUDA_FARM_RUN"
# Holds a worker's name, on one of the user's own machines.
MACHINE_VARIABLE = "CUDA_FARM_MACHINE"
# Marks a folder as wanted, since job attachments carry no empty ones.
EMPTY_FOLDER_MARK = ".cuda-farm-empty"


def area_of(name: str) -> str:
    """The folder that a running trial's file is in, such as `checkpoint` or `output`."""
    return name.partition("/")[0]


def delivered_name(name: str) -> str:
    """Where a running trial's file goes in its output folder."""
    area, _, rest = name.partition("/")
    if area == WORK and rest.startswith(ABOVE):
        above = rest.partition("/")[2]
        return above.split("/", 2)[-1] if above.startswith(f"{OUTSIDE}/") else above
    in_work = rest.removeprefix(f"{FURTHER_UP}/").removeprefix(f"{CODE}/")
    return {OUTPUT: rest, WORK: in_work}.get(area, name)


def aside_name(area: str, name: str) -> str:
    """The name of a running trial's file once it is kept in one of the ASIDE areas."""
    if area_of(name) == WORK:
        return f"{area}/project/{delivered_name(name)}"
    return f"{area}/{name.removeprefix(f'{CHECKPOINT}/')}"


def holds_local_store(output_dir: Path) -> bool:
    return any((output_dir / STATE).glob(f"*/{RUN_KEY}"))


def fetched_record(output_dir: Path) -> Path:
    """What `get` has put into a local run's own folder."""
    return output_dir / STATE / "fetched.json"


def task_record_file(output_dir: Path, worker: int) -> Path:
    return output_dir / TASK_RECORDS / f"{worker}.json"


def trial_folder(trial: str) -> str:
    """From the output folder. In a pipeline, a trial's name is STEP/TRIAL."""
    step, _, name = trial.rpartition("/")
    return f"{STEPS}/{step}/{TRIALS}/{name}" if step else f"{TRIALS}/{name}"


def curves_file(output_dir: Path, trial: str) -> Path:
    step, _, name = trial.rpartition("/")
    folder = output_dir / STEPS / step if step else output_dir
    return folder / TASK_RECORDS / CURVES / f"{name}.json"


def holds_run(folder: Path) -> bool:
    return (folder / STATE).is_dir() or all((folder / name).is_file() for name in (SUMMARY, REPORT))
