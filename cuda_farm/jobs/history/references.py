"""Tells what a REF names: a job's ID, the start of one, or a run's output folder."""

import re
from pathlib import Path

from cuda_farm.core import layout
from cuda_farm.core.errors import FarmError
from cuda_farm.core.records import load_summary
from cuda_farm.core.shell import user_path
from cuda_farm.jobs.history import receipts

LOCAL_PREFIX = "local-"


def job_in(folder: Path) -> str | None:
    """The ID of the latest job whose outputs go there."""
    summary = load_summary(folder)
    return receipts.details(folder).get("job_id") or (summary["job_id"] if summary else None)


def job_named(typed: str) -> str | None:
    """None for the bare start of an ID, and for a folder that no known job wrote."""
    if user_path(typed).is_dir():
        return job_in(user_path(typed))
    return typed.lower() if re.fullmatch(f"(job-|{LOCAL_PREFIX})[0-9a-f]+", typed.lower()) else None


def is_stored_in(folder: Path) -> bool:
    return (layout.local_store(folder) / layout.RUN_KEY).is_file()


def is_local(typed: str) -> bool:
    if not (user_path(typed).is_dir() or re.fullmatch(r"(?i)\s*(job-|local-)?[0-9a-f]*\s*", typed)):
        raise FarmError(
            f"{typed}: no such folder, and not a job's ID. `cuda-farm status` lists jobs."
        )
    named = job_named(typed)
    return named.startswith(LOCAL_PREFIX) if named else is_stored_in(user_path(typed))
