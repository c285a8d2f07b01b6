"""Finds the run that `--resume` names, and the settings that it had."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from cuda_farm.core import layout
from cuda_farm.core.aws import error_code, split_address
from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import user_path
from cuda_farm.farm.queue import Queue, find_job, has_ended
from cuda_farm.jobs.history import receipts
from cuda_farm.jobs.history.local_jobs import find_local_job, is_alive, local_jobs
from cuda_farm.jobs.history.references import (
    LOCAL_PREFIX,
    is_local,
    is_stored_in,
    job_in,
    job_named,
)
from cuda_farm.spec.stored import StoredSpec


@dataclass(frozen=True, kw_only=True)
class EarlierRun:
    typed: str
    reference: str  # as the parameter Resume takes it
    folder: Path | None = None  # a local run continues there
    stored: StoredSpec | None = None
    # What there is of a run that stored no spec of its client's.
    receipt: Mapping[str, Any] = field(default_factory=dict)
    submitted: Mapping[str, Any] = field(default_factory=dict)  # the service's job parameters
    plan: Mapping[str, Any] = field(default_factory=dict)


def local_run(typed: str) -> EarlierRun:
    folder, job = Path(os.path.realpath(user_path(typed))), job_named(typed) or ""
    if job.startswith(LOCAL_PREFIX) and not folder.is_dir():
        folder = Path(find_local_job(job)[1].output or folder).resolve()
    if not is_stored_in(folder):
        if job.startswith("job-"):
            raise FarmError(f"--resume {typed}: {job} ran on the farm. Leave out --local.")
        raise FarmError(f"--resume {typed}: holds no run to continue. Give a run's output folder.")
    owners = local_jobs(owner) if (owner := job_in(folder)) else []
    if any(is_alive(record.pid, record.started) for _, record in owners):
        raise FarmError(
            f"--resume {typed}: that run hasn't ended; it is under way. Wait for it, or stop it "
            f"with: cuda-farm cancel {owner}"
        )
    receipt = receipts.details(folder)
    return EarlierRun(
        typed=typed,
        reference=str(folder),
        folder=folder,
        stored=receipts.details(owner).get("spec") if owner else None,
        receipt=receipt if "bundle" in receipt else {},
    )


def farm_run(typed: str, queue: Queue) -> EarlierRun:
    named = job_named(typed)
    if is_local(typed) or (named is None and user_path(typed).is_dir()):
        raise FarmError(
            f"--resume {typed}: isn't a job of the farm. Give the job's ID or, to continue a local "
            "run, add --local."
        )
    job_id = find_job([queue], named or typed)[1]["jobId"]
    job = queue.job(job_id)
    if not has_ended(job):
        raise FarmError(f"--resume {typed}: that job hasn't ended. Wait for it, or cancel it.")
    if not is_stored(queue, job_id):
        raise FarmError(
            f"--resume {typed}: that job stored nothing to continue from, or it has expired."
        )
    receipt = receipts.details(job_id)
    return EarlierRun(
        typed=typed,
        reference=job_id,
        stored=receipt.get("spec"),
        receipt=receipt if "bundle" in receipt else {},
        submitted=job.get("parameters", {}),
    )


def store_address(queue: Queue, job_id: str) -> str:
    place = queue.describe()["jobAttachmentSettings"]
    root = f"s3://{place['s3BucketName']}/{place['rootPrefix'].strip('/')}"
    return f"{root}/{layout.STORE_FOLDER}/{job_id}"


def is_stored(queue: Queue, job_id: str) -> bool:
    bucket, prefix = split_address(store_address(queue, job_id))
    try:
        queue.role_client("s3").head_object(Bucket=bucket, Key=f"{prefix}/{layout.RUN_KEY}")
    except ClientError as error:
        if error_code(error) != "404":
            raise
        return False
    return True
