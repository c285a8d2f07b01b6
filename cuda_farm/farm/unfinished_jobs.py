"""Finds and cancels a farm's unfinished jobs, as AWS's guide does before it deletes a farm.

Whether deleting the stack cancels them or waits for them, billed, isn't documented.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from botocore.exceptions import ClientError

from cuda_farm.core.aws import error_code
from cuda_farm.farm.account import Account, is_denied
from cuda_farm.farm.deployment import deployment_in, farms_in
from cuda_farm.farm.queue import Queue, Record, has_ended, queues_of

POLL_SECONDS = 1
# A task has at most 10 minutes to save, and ours ask for 2.
STOPPING_SECONDS = 660


@dataclass
class UnfinishedJobs:
    jobs: list[tuple[Queue, Record]] = field(default_factory=list)
    hidden_queues: list[str] = field(default_factory=list)  # whose jobs the user may not list


def unfinished_jobs(account: Account, stack: dict[str, Any]) -> UnfinishedJobs:
    found = UnfinishedJobs()
    for queue in queues_of(deployment_in(account, stack)) if farms_in(stack) else ():
        try:
            found.jobs += [(queue, job) for job in queue.jobs() if not has_ended(job)]
        except ClientError as error:
            if is_denied(error):
                found.hidden_queues.append(queue.name)
            elif error_code(error) != "ResourceNotFoundException":  # an earlier try deleted it
                raise
    return found


def cancel_and_wait(jobs: list[tuple[Queue, Record]], *, on_wait: Callable[[int], None]) -> int:
    """`on_wait` is told how many are still stopping. Returns how many never did."""
    for queue, job in jobs:
        queue.cancel(job["jobId"])
    deadline = time.monotonic() + STOPPING_SECONDS
    while jobs and time.monotonic() < deadline:
        on_wait(len(jobs))
        time.sleep(POLL_SECONDS)
        jobs = [(queue, job) for queue, job in jobs if not has_ended(queue.job(job["jobId"]))]
    return len(jobs)
