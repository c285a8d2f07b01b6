"""What the stand-in remembers. Resources are dictionaries in the API's own vocabulary."""

import threading
import uuid
from collections import defaultdict
from datetime import UTC, datetime

from tests.rehearsal.processes import ACCOUNT, REGION
from tests.rehearsal.shapes import ServiceError

# The defaults of a new account, except that GPUs have been granted.
QUOTAS = {"farms": 2, "fleets": 5, "monitors": 1, "on-demand GPUs": 64, "spot GPUs": 64}


def now():
    return datetime.now(UTC)


def new_id(kind):
    return f"{kind}-{uuid.uuid4().hex}"


def created():
    return {"createdAt": now(), "createdBy": f"arn:aws:iam::{ACCOUNT}:root"}


def arn(ids):
    """The ARN of the innermost resource that `ids` names."""
    kinds = ("monitor", "farm", "fleet", "worker")
    if "workerId" not in ids:
        kinds = ("monitor", "farm", "queue", "job", "fleet", "budget")
    path = "/".join(f"{kind}/{ids[f'{kind}Id']}" for kind in kinds if f"{kind}Id" in ids)
    return f"arn:aws:deadline:{REGION}:{ACCOUNT}:{path or '*'}"


def not_found(kind, resource_id):
    return ServiceError(
        "ResourceNotFoundException",
        f"Resource of type {kind} with id {resource_id} does not exist.",
        resourceId=resource_id,
        resourceType=kind,
    )


def conflict(kind, resource_id, message, *, reason="STATUS_CONFLICT"):
    return ServiceError(
        "ConflictException", message, reason=reason, resourceId=resource_id, resourceType=kind
    )


class State:
    def __init__(self):
        self.lock = threading.RLock()
        self.quotas = dict(QUOTAS)
        self.records = defaultdict(dict)
        self.jobs = {}

    def add(self, kind, fields, *, prefix=None):
        resource_id = new_id(prefix or kind)
        record = created() | fields | {f"{kind}Id": resource_id}
        self.records[kind][resource_id] = record
        return record

    def get(self, kind, request):
        """The resource that `request` names, if it is under the parents that it names."""
        record = self.records[kind].get(request[f"{kind}Id"])
        parents = [key for key in ("farmId", "queueId", "fleetId") if key in request]
        if record is None or any(record.get(key, request[key]) != request[key] for key in parents):
            raise not_found(kind, request[f"{kind}Id"])
        return record

    def remove(self, kind, record):
        del self.records[kind][record[f"{kind}Id"]]

    def find(self, kind, **fields):
        return [
            record
            for record in self.records[kind].values()
            if all(record.get(name) == value for name, value in fields.items())
        ]

    def job(self, request):
        queue = self.get("queue", request)
        job = self.jobs.get(request["jobId"])
        if job is None or job.queue is not queue:
            raise not_found("job", request["jobId"])
        return job

    def forget_job(self, job_id):
        """As the service does after 120 days. The job's files stay in the bucket."""
        with self.lock:
            del self.jobs[job_id]

    def fleets_of(self, queue):
        links = self.find("association", queueId=queue["queueId"], status="ACTIVE")
        return [self.records["fleet"][link["fleetId"]] for link in links]
