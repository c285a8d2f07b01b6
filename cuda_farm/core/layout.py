"""Names in a run's output folder, and in the farm's bucket. Stored runs depend on them."""

import re
from pathlib import Path

FORMAT = 1
# The last step of a job on the worker runtime.
OUTCOME_STEP = "Outcome"
SUMMARY = "summary.json"
REPORT = "report.html"
TRIALS = "trials"
LOG = "output.log"
METRICS = "metrics.json"
DETAILS = "details.json"
CHECKPOINT = "checkpoint"
# The log of work that a resume did again.
REWOUND_LOG = "output-repeated.log"
DOUBTFUL_CHECKPOINT = "checkpoint-maybe-half-written"
FAILED_CHECKPOINT = "checkpoint-that-failed"
IGNORED_CHECKPOINT = "checkpoint-before-resume"
ASIDE = (DOUBTFUL_CHECKPOINT, FAILED_CHECKPOINT, IGNORED_CHECKPOINT)
# While a trial runs: OUTPUT_DIR, the working folder's parent, and the code's copy in that.
OUTPUT, WORK, CODE = "output", "work", "code"
# In a trial's outputs, the folder with those of each node but the first, by its number.
NODES = "nodes"
# Starts the name of a file that is neither in the working folder nor in its parent.
FURTHER_UP = "cuda-farm-further-up"
# A bundle's own program has this file in CHECKPOINT_DIR while it saves.
SAVING = "saving"
# Each task's record of its work. It isn't hidden, as the worker agent uploads no hidden file.
TASK_RECORDS = "workers"
# A local run's store and scratch space.
STATE = ".cuda-farm"
RESULT_NAMES = (SUMMARY, REPORT, TRIALS, TASK_RECORDS)
# The folder under a queue's attachments where its role may also delete.
STORE_FOLDER = "Checkpoints"
CHANNELS_PREFIX = "Conda"
CHANNEL_PREFIX = f"{CHANNELS_PREFIX}/Default"
RUN_KEY = "run.json"
CHECKPOINTS_KEY = "checkpoints"
OUTPUTS_KEY = "outputs"
PLAN_KEY = "plan.json"
CURVES_KEY = "curves"
SUMMARIES_KEY = "summaries"
DRAWS_KEY = "draws"
# Starts a line of the task's log that tells a client which trials have ended.
TALLY_MARK = "cuda_farm_trials: "
# Holds the pid of the process that runs a local job.
RUNNER_VARIABLE = "CUDA_FARM_RUNNER"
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
    return {OUTPUT: rest, WORK: rest.removeprefix(f"{FURTHER_UP}/").removeprefix(f"{CODE}/")}.get(
        area, name
    )


def unhidden(name: str) -> str:
    """The worker agent uploads nothing whose name starts with a dot."""
    return re.sub(r"(^|/)\.", r"\1_", name)


def local_store(output_dir: Path) -> Path:
    return output_dir / STATE / "store"


def fetched_record(output_dir: Path) -> Path:
    """What `get` has put into a local run's own folder."""
    return output_dir / STATE / "fetched.json"


def task_record_file(output_dir: Path, worker: int) -> Path:
    return output_dir / TASK_RECORDS / f"{worker}.json"


def curves_file(output_dir: Path, trial: str) -> Path:
    return output_dir / TASK_RECORDS / CURVES_KEY / f"{trial}.json"


def holds_run(folder: Path) -> bool:
    return (folder / STATE).is_dir() or all((folder / name).is_file() for name in (SUMMARY, REPORT))
