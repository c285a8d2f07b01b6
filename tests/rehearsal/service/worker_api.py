"""What the worker agent calls."""

from tests.rehearsal.processes import ACCOUNT, REGION
from tests.rehearsal.service import fleets
from tests.rehearsal.service.farm_api import log_group
from tests.rehearsal.service.state import arn, conflict, now
from tests.rehearsal.shapes import ServiceError

SCHEMA = "jobtemplate-2023-09"
_MUST_STOP_FIRST = ("STOPPING", "NOT_COMPATIBLE")


class WorkerApi:
    def __init__(self, state, scheduler, aws):
        self.state, self.scheduler, self.aws = state, scheduler, aws

    def create_worker(self, request):
        fleet = self.state.get("fleet", request)
        # Stopped workers count too, until they are deleted.
        count = len(self.state.find("worker", fleetId=fleet["fleetId"]))
        if not fleets.ec2(fleet) and count >= fleet["maxWorkerCount"]:
            message = "The fleet has reached its maximum worker count."
            raise conflict("fleet", fleet["fleetId"], message, reason="CONFLICT_EXCEPTION")
        return self.state.add("worker", request | {"status": "CREATED"})

    def delete_worker(self, request):
        worker = self.state.get("worker", request)
        if worker["status"] not in ("CREATED", "STOPPED"):
            raise _status_conflict(worker, "Only a stopped worker can be deleted.")
        self.state.remove("worker", worker)

    def list_sessions_for_worker(self, request):
        worker = self.state.get("worker", request)
        sessions = (
            s for job in self.state.jobs.values() for s in job.sessions if s.worker is worker
        )
        return {
            "sessions": [
                {
                    "sessionId": each.id,
                    "queueId": each.job.queue["queueId"],
                    "jobId": each.job.id,
                    "startedAt": each.started_at,
                    "endedAt": each.ended_at,
                    "lifecycleStatus": "ENDED" if each.ended_at else "STARTED",
                }
                for each in sessions
            ]
        }

    def get_worker(self, request):
        worker = self.state.get("worker", request)
        if worker["status"] != "STARTED":
            return worker
        return worker | {"status": "RUNNING" if self.scheduler.session_of(worker) else "IDLE"}

    def list_workers(self, request):
        workers = self.state.find("worker", fleetId=self.state.get("fleet", request)["fleetId"])
        return {"workers": [self.get_worker(worker) for worker in workers]}

    def update_worker(self, request):
        """Hands out no host script: it would change this machine's kernel settings, as root."""
        worker = self.state.get("worker", request)
        if request.get("status") == "STARTED" and worker["status"] in _MUST_STOP_FIRST:
            raise _status_conflict(worker, "The worker must be stopped first.")
        worker.update(request, updatedAt=now())
        if "capabilities" in request and not fleets.is_met_by(
            self.state.get("fleet", request), worker
        ):
            worker["status"] = "NOT_COMPATIBLE"
        if worker["status"] == "STOPPED":
            self.scheduler.take_back(worker)
        elif "log" not in worker:
            worker["log"] = self._open_log(worker, log_group(worker, "fleetId"), worker["workerId"])
        return worker

    def assume_fleet_role_for_worker(self, request):
        self.state.get("worker", request)
        return {"credentials": self._assume(self.state.get("fleet", request))}

    def assume_queue_role_for_worker(self, request):
        session = self.scheduler.session_of(self.state.get("worker", request))
        if session is None or session.job.queue["queueId"] != request["queueId"]:
            raise conflict("queue", request["queueId"], "The worker has no session of this queue.")
        return {"credentials": self._assume(session.job.queue)}

    def update_worker_schedule(self, request):
        worker = self.state.get("worker", request)
        if worker["status"] not in ("STARTED", "STOPPING"):
            raise _status_conflict(worker, f"The worker is {worker['status']}.")
        if session := self.scheduler.session_of(worker):
            self.scheduler.record(session, request.get("updatedSessionActions", {}))
        reply = {"assignedSessions": {}, "cancelSessionActions": {}, "updateIntervalSeconds": 1}
        if session := self.scheduler.advance(worker, self.state.get("fleet", request)):
            queue = session.job.queue
            session.log = session.log or self._open_log(
                worker, log_group(queue, "queueId"), session.id
            )
            reply["assignedSessions"][session.id] = {
                "queueId": queue["queueId"],
                "jobId": session.job.id,
                "sessionActions": session.unfinished,
                "logConfiguration": session.log,
            }
            canceled = [a["sessionActionId"] for a in session.actions if a["status"] == "CANCELING"]
            if canceled:
                reply["cancelSessionActions"][session.id] = canceled
        return reply

    def batch_get_job_entity(self, request):
        session = self.scheduler.session_of(self.state.get("worker", request))
        reply = {"entities": [], "errors": []}
        for identifier in request["identifiers"]:
            [(kind, ids)] = identifier.items()
            if session and session.job.id == ids["jobId"]:
                reply["entities"].append({kind: ids | _entity(session.job, kind, ids)})
            else:
                error = {"code": "AccessDeniedException", "message": "Not this worker's job."}
                reply["errors"].append({kind: ids | error})
        return reply

    def _assume(self, owner):
        return self.aws.assume(owner["roleArn"], source_arn=arn({"farmId": owner["farmId"]}))

    def _open_log(self, worker, group, stream):
        """The service makes the stream on the fleet role's behalf, so that role must allow it."""
        log = {
            "logDriver": "awslogs",
            "options": {"logGroupName": group, "logStreamName": stream},
            "parameters": {"interval": "1"},
        }
        try:
            self.aws.authorize(
                self._assume(self.state.get("fleet", worker))["accessKeyId"],
                "logs:CreateLogStream",
                f"arn:aws:logs:{REGION}:{ACCOUNT}:log-group:{group}:log-stream:{stream}",
                {"aws:CalledVia": ["deadline.amazonaws.com"]},
            )
        except ServiceError as error:
            return log | {"error": str(error)[:512]}
        self.aws.logs.create_log_stream(**log["options"])
        return log


def _status_conflict(worker, message):
    """The agent reads the status from the error."""
    error = conflict("worker", worker["workerId"], message)
    error.fields["context"] = {"status": worker["status"]}
    return error


def _entity(job, kind, ids):
    common = {"schemaVersion": SCHEMA, "extensions": job.extensions}
    if kind == "jobDetails":
        return common | {
            "jobAttachmentSettings": job.queue.get("jobAttachmentSettings"),
            "logGroupName": log_group(job.queue, "queueId"),
            "queueRoleArn": job.queue.get("roleArn"),
            "parameters": job.fields["parameters"],
            "jobRunAsUser": job.queue.get("jobRunAsUser"),
        }
    if kind == "jobAttachmentDetails":
        return {"attachments": job.fields["attachments"]}
    if kind == "stepDetails":
        step = next(step for step in job.steps if step.id == ids["stepId"])
        return common | {"template": step.template, "dependencies": [s.id for s in step.needs]}
    environments = job.environments | {k: v for s in job.steps for k, v in s.environments.items()}
    return common | {"template": environments[ids["environmentId"]]}
