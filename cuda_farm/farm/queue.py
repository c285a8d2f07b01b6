"""A queue of a deployed farm, and the calls that are made about it."""

import re
import time
from collections.abc import Iterator
from configparser import ConfigParser
from functools import cached_property
from typing import Any

import boto3
import yaml
from deadline.client import api

from cuda_farm.core.errors import FarmError
from cuda_farm.farm.account import CLIENT_CONFIG, CLIENT_LOCK, paged
from cuda_farm.farm.client_settings import settings_for, using_library
from cuda_farm.farm.deployment import Deployment
from cuda_farm.farm.fleets import Fleet
from cuda_farm.farm.job_state import State, final_status

Record = dict[str, Any]

# A task in one of these will still run, or is running.
LIVE = ("READY", "ASSIGNED", "SCHEDULED", "STARTING", "RUNNING", "INTERRUPTING")
CONFLICT_PAUSES = (1, 2, 4, 8)


class Queue:
    def __init__(self, deployment: Deployment, name: str = "cuda") -> None:
        self.deployment, self.name = deployment, name
        self.ids = {"farmId": deployment.farm_id, "queueId": deployment.queue_ids[name]}
        self.client = deployment.account.client("deadline")

    @cached_property
    def settings(self) -> ConfigParser:
        """What points the deadline library at this queue."""
        return settings_for(self.deployment, queue=self.name)

    def describe(self) -> Record:
        return dict(self.client.get_queue(**self.ids))

    def parameters(self) -> list[Record]:
        """Those that the queue's environments add to every job."""
        with using_library(self.deployment.account, self.settings):
            found = api.get_queue_parameter_definitions(
                farmId=self.ids["farmId"], queueId=self.ids["queueId"], config=self.settings
            )
        return [dict(item) for item in found]

    def environment_with(self, parameter: str) -> Record | None:
        """The queue's environment that has that parameter, as a step's template would hold it."""
        for each in paged(self.client, "list_queue_environments", **self.ids):
            found = self.client.get_queue_environment(
                **self.ids, queueEnvironmentId=each["queueEnvironmentId"]
            )
            template = yaml.safe_load(found["template"])  # which reads JSON too
            if any(item["name"] == parameter for item in template.get("parameterDefinitions", ())):
                return dict(template["environment"])
        return None

    def fleets(self) -> list[Fleet]:
        links = paged(self.client, "list_queue_fleet_associations", **self.ids)
        return [
            Fleet.of(self.client.get_fleet(farmId=self.ids["farmId"], fleetId=link["fleetId"]))
            for link in links
            if link["status"] == "ACTIVE"
        ]

    def jobs(self) -> Iterator[Record]:
        return (job | {"queue": self.name} for job in paged(self.client, "list_jobs", **self.ids))

    def job(self, job_id: str) -> Record:
        return dict(self.client.get_job(**self.ids, jobId=job_id))

    def cancel(self, job_id: str) -> None:
        """The service refuses while the job is being created or changed."""
        for pause in (*CONFLICT_PAUSES, None):
            try:
                self.client.update_job(**self.ids, jobId=job_id, targetTaskRunStatus="CANCELED")
                return
            except self.client.exceptions.ConflictException:
                if pause is None:
                    raise
                time.sleep(pause)

    @cached_property
    def role_session(self) -> boto3.Session:
        """The queue's role, which reads its jobs' files and logs. It renews itself."""
        return api.get_queue_user_boto3_session(
            deadline=self.client,
            config=self.settings,
            farm_id=self.ids["farmId"],
            queue_id=self.ids["queueId"],
        )

    @cached_property
    def logs(self) -> Any:
        return self.role_client("logs")

    def role_client(self, service: str, *, region: str | None = None) -> Any:
        session = self.role_session
        with CLIENT_LOCK:
            return session.client(service, region_name=region, config=CLIENT_CONFIG)


def queues_of(deployment: Deployment) -> list[Queue]:
    return [Queue(deployment, name) for name in deployment.queue_ids]


def workers_of(client: Any, fleet: Record) -> list[Record]:
    return list(paged(client, "list_workers", farmId=fleet["farmId"], fleetId=fleet["fleetId"]))


def find_job(queues: list[Queue], typed: str | None) -> tuple[Queue, Record]:
    """By its ID or the start of it, or else the newest."""
    start = "job-" + (typed or "").strip().lower().removeprefix("job-")
    if re.fullmatch("job-[0-9a-f]{32}", start):  # no need to list a long history
        for queue in queues:
            try:
                return queue, queue.job(start)
            except queue.client.exceptions.ResourceNotFoundException:
                continue
    found = [(q, job) for q in queues for job in q.jobs() if job["jobId"].startswith(start)]
    if not found and not typed:
        raise FarmError("This farm has no jobs yet. Try: cuda-farm run gpu_test")
    if not found:
        raise FarmError(f"This farm has no job {typed}. `cuda-farm status` lists its jobs.")
    if typed and len(found) > 1:
        raise FarmError(f"{len(found)} jobs start with {start}. Type more of the ID.")
    return max(found, key=lambda pair: pair[1]["createdAt"])


def job_status(job: Record) -> str:
    """A job that is being created, or failed to be, has no task status."""
    failed = job["lifecycleStatus"] in ("CREATE_FAILED", "UPLOAD_FAILED")
    return "FAILED" if failed else str(job.get("taskRunStatus", "PENDING"))


def has_ended(job: Record) -> bool:
    counts = job.get("taskRunStatusCounts", {})
    final = job_status(job) in ("SUCCEEDED", "FAILED", "CANCELED", "NOT_COMPATIBLE")
    return final and not any(counts.get(status) for status in LIVE)


def state_of(job: Record) -> State:
    if has_ended(job):
        return final_status(job_status(job))
    return "running" if "startedAt" in job else "pending"
