"""Finds the run that `--resume` names, and the settings that it had."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from cuda_farm.aws import error_code
from cuda_farm.errors import FarmError
from cuda_farm.jobs import receipts
from cuda_farm.jobs.output_folders import read_summary
from cuda_farm.jobs.queue import Queue, find_job, has_ended
from cuda_farm.shell import user_path
from cuda_farm.worker import layout

# These belong to one sitting, not to the work.
NOT_INHERITED = ("OutputDir", "Resume", "MaxHours", "Runtime")


@dataclass(frozen=True, kw_only=True)
class EarlierRun:
    reference: str  # as the parameter Resume takes it
    folder: Path | None = None  # a local run continues there
    # Its receipt: the bundle, the parameters that were given, and the GPU options.
    settings: dict[str, Any] = field(default_factory=dict)

    def parameters(self, bundle_name: str) -> dict[str, str]:
        if (earlier := self.settings.get("bundle", bundle_name)) != bundle_name:
            raise FarmError(f"--resume {self.reference}: that run was of {earlier}. Run that.")
        given = self.settings.get("parameters", {})
        return {name: value for name, value in given.items() if name not in NOT_INHERITED}


def local_run(typed: str) -> EarlierRun:
    folder = user_path(typed).resolve()
    if not is_stored_in(folder):
        if job := _job_named(typed):
            raise FarmError(f"--resume {typed}: {job} ran on the farm. Leave out --local.")
        raise FarmError(f"--resume {typed}: holds no run to continue. Give a run's output folder.")
    return EarlierRun(reference=str(folder), folder=folder, settings=receipts.details(folder))


def farm_run(typed: str, queue: Queue) -> EarlierRun:
    if (named := _job_named(typed)) is None and user_path(typed).is_dir():
        raise FarmError(
            f"--resume {typed}: holds no summary of a farm job. Give the job's ID or, to continue "
            "a local run, add --local."
        )
    job_id = find_job([queue], named or typed)[1]["jobId"]
    job = queue.client.get_job(**queue.ids, jobId=job_id)
    if not has_ended(job):
        raise FarmError(f"--resume {typed}: that job hasn't ended. Wait for it, or cancel it.")
    if not is_stored(queue, job_id):
        raise FarmError(
            f"--resume {typed}: that job stored nothing to continue from, or it has expired."
        )
    # Another machine's paths mean nothing here.
    submitted = {
        name: str(value)
        for name, typed_value in job.get("parameters", {}).items()
        for kind, value in typed_value.items()
        if kind != "path"
    }
    settings = receipts.details(job_id) or {"parameters": submitted}
    return EarlierRun(reference=job_id, settings=settings)


def is_stored_in(folder: Path) -> bool:
    return (layout.local_store(folder) / layout.RUN_KEY).is_file()


def is_stored(queue: Queue, job_id: str) -> bool:
    place = queue.describe()["jobAttachmentSettings"]
    key = f"{place['rootPrefix']}/{layout.STORE_FOLDER}/{job_id}/{layout.RUN_KEY}"
    try:
        queue.role_client("s3").head_object(Bucket=place["s3BucketName"], Key=key)
    except ClientError as error:
        if error_code(error) != "404":
            raise
        return False
    return True


def _job_named(typed: str) -> str | None:
    """An ID as typed, or the one in a downloaded output folder."""
    is_id = re.fullmatch("job-[0-9a-f]+", typed.lower())
    return read_summary(user_path(typed)).get("job_id") or (typed if is_id else None)
