"""Names in a run's output folder, and in the farm's bucket. Stored runs depend on them."""

from pathlib import Path

FORMAT = 1
SUMMARY = "summary.json"
REPORT = "report.html"
TRIALS = "trials"
LOG = "output.log"
METRICS = "metrics.json"
DETAILS = "details.json"
CHECKPOINT = "checkpoint"
# Each task's account of its work. It isn't hidden, as the worker agent uploads no hidden file.
ACCOUNTS = "workers"
# A local run's store and scratch space.
STATE = ".cuda-farm"
RESULT_NAMES = (SUMMARY, REPORT, TRIALS, ACCOUNTS)
# The folder under a queue's attachments where its role may also delete.
STORE_FOLDER = "Checkpoints"
CHANNELS_PREFIX = "Conda"
CHANNEL_PREFIX = f"{CHANNELS_PREFIX}/Default"
RUN_KEY = "run.json"
# Marks a folder as wanted, since job attachments carry no empty ones.
EMPTY_FOLDER_MARK = ".cuda-farm-empty"


def local_store(output_dir: Path) -> Path:
    return output_dir / STATE / "store"


def account_file(output_dir: Path, worker: int) -> Path:
    return output_dir / ACCOUNTS / f"{worker}.json"


def holds_run(folder: Path) -> bool:
    return (folder / STATE).is_dir() or all((folder / name).is_file() for name in (SUMMARY, REPORT))
