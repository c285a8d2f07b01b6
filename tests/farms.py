"""Deploys farms in the rehearsal cloud and runs jobs on them, sooner than the clients would."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from tests.rehearsal.cloud import Cloud
from tests.rehearsal.processes import wait_for
from tests.rehearsal.service.jobs import ENDED
from tests.templates import config_from, synthesize


def settle(cloud, stack_name):
    client = cloud.client("cloudformation")

    def finished():
        stack = client.describe_stacks(StackName=stack_name)["Stacks"][0]
        return None if stack["StackStatus"].endswith("IN_PROGRESS") else stack

    return wait_for(finished, what=f"the stack {stack_name}")


def apply_template(cloud, name, body, parameters=None, *, update=False):
    client = cloud.client("cloudformation")
    (client.update_stack if update else client.create_stack)(
        StackName=name,
        TemplateBody=body,
        Parameters=[
            {"ParameterKey": key, "ParameterValue": str(value)}
            for key, value in (parameters or {}).items()
        ],
        Capabilities=["CAPABILITY_IAM"],
    )
    return settle(cloud, name)


def failures(cloud, stack_name):
    events = cloud.client("cloudformation").describe_stack_events(StackName=stack_name)
    failed = [e for e in events["StackEvents"] if e["ResourceStatus"].endswith("FAILED")]
    return "\n".join(event.get("ResourceStatusReason", "") for event in failed)


def deploy(cloud, text="", *, update=False):
    name = config_from(text).stack_name
    stack = apply_template(cloud, name, json.dumps(synthesize(text)), update=update)
    assert stack["StackStatus"] in ("CREATE_COMPLETE", "UPDATE_COMPLETE"), failures(cloud, name)
    return Farm.of(cloud, name)


GRACEFUL = {"cancelation": {"mode": "NOTIFY_THEN_TERMINATE", "notifyPeriodInSeconds": 20}}
SAVES_ON_SIGTERM = "trap 'echo saved; kill $!; exit 1' TERM; echo started; sleep 600 & wait"


def step(name, script, *arguments, **fields):
    """`arguments` reach the script as $1 and on."""
    action = {"command": "bash", "args": ["-c", script, "bash", *arguments]} | fields.pop(
        "action", {}
    )
    return {"name": name, "script": {"actions": {"onRun": action}}} | fields


def job_template(*steps, **fields):
    return {"specificationVersion": "jobtemplate-2023-09", "name": "Test", "steps": steps} | fields


def write_bundle(folder, *steps, parameters=(), retries=0, **fields):
    folder.mkdir(parents=True, exist_ok=True)
    fields |= {"parameterDefinitions": parameters} if parameters else {}
    (folder / "template.json").write_text(json.dumps(job_template(*steps, **fields)))
    presets = [{"name": "deadline:maxRetriesPerTask", "value": retries}]
    (folder / "parameter_values.json").write_text(json.dumps({"parameterValues": presets}))
    return folder


def path_parameter(name, flow, kind="DIRECTORY", **fields):
    return {"name": name, "type": "PATH", "objectType": kind, "dataFlow": flow} | fields


def tasks(count):
    return {"taskParameterDefinitions": [{"name": "N", "type": "INT", "range": f"1-{count}"}]}


def after(*names):
    return [{"dependsOn": name} for name in names]


@dataclass
class Farm:
    cloud: Cloud
    outputs: dict

    @classmethod
    def of(cls, cloud, stack_name):
        outputs = settle(cloud, stack_name)["Outputs"]
        return cls(cloud, {output["OutputKey"]: output["OutputValue"] for output in outputs})

    @property
    def bucket(self):
        return self.outputs["BucketName"]

    def ids(self, queue="Cuda"):
        return {"farmId": self.outputs["FarmId"], "queueId": self.outputs[f"{queue}QueueId"]}

    def submit_options(self, queue="Cuda"):
        return [f"--{name[:-2]}-id={value}" for name, value in self.ids(queue).items()]

    def fleet(self, key="Cuda"):
        return self.cloud.client("deadline").get_fleet(
            farmId=self.outputs["FarmId"], fleetId=self.outputs[f"FleetId{key}"]
        )

    def as_queue(self, queue, service):
        """A client with the credentials that the queue's jobs get."""
        role = self.cloud.client("deadline").assume_queue_role_for_user(**self.ids(queue))
        return self.cloud.client(service, credentials=role["credentials"])

    def spend(self, usd, queue="Cuda"):
        budget = self.cloud.state.records["budget"][self.outputs[f"{queue}BudgetId"]]
        budget["usages"]["approximateDollarUsage"] = usd

    def submit(self, *steps, queue="Cuda", parameters=None, **options):
        reply = self.cloud.client("deadline").create_job(
            **self.ids(queue),
            template=json.dumps(job_template(*steps)),
            templateType="JSON",
            priority=50,
            parameters=parameters or {},
            **{"maxRetriesPerTask": 0} | options,
        )
        return Job(self.cloud, self.ids(queue) | {"jobId": reply["jobId"]})

    def latest_job(self, queue="Cuda"):
        return Job(self.cloud, self.ids(queue) | {"jobId": list(self.cloud.state.jobs)[-1]})


@dataclass
class Job:
    cloud: Cloud
    ids: dict

    @cached_property
    def _deadline(self):
        return self.cloud.client("deadline")  # making one takes longer than a call

    def listing(self, operation, key, **request):
        pages = self._deadline.get_paginator(operation)
        return pages.paginate(**self.ids, **request).build_full_result()[key]

    @property
    def status(self):
        return self._deadline.get_job(**self.ids)["taskRunStatus"]

    @property
    def sessions(self):
        return self.listing("list_sessions", "sessions")

    @property
    def steps(self):
        return {s["name"]: s["taskRunStatus"] for s in self.listing("list_steps", "steps")}

    @property
    def attempts(self):
        """The status of each run of a task."""
        return [
            action["status"]
            for session in self.sessions
            for action in self.listing(
                "list_session_actions", "sessionActions", sessionId=session["sessionId"]
            )
            if "taskRun" in action["definition"]
        ]

    @property
    def host(self):
        return self.cloud.autoscaler.host_of(self.sessions[-1]["workerId"])

    def log(self):
        return [line for session in self.sessions for line in self._log_of(session)]

    def wait_for_line(self, line):
        wait_for(lambda: line in self.log(), what=f"{line!r} in the log", pause=0.25)

    def wait(self):
        """Returns the job's status once it has ended and its log is whole."""
        wait_for(
            lambda: self.status in ENDED and all("endedAt" in s for s in self.sessions),
            what="the job to end",
            pause=0.4,
        )
        # The agent sends a session's last lines after the service has ended it, unless it was lost.
        with suppress(TimeoutError):
            wait_for(
                lambda: all(map(self._has_whole_log, self.sessions)),
                what="the log",
                seconds=6,
                pause=0.25,
            )
        return self.status

    def _has_whole_log(self, session):
        is_lost = session["workerId"] not in self.cloud.state.records["worker"]
        return is_lost or "--------- Session Cleanup" in self._log_of(session)

    def _log_of(self, session):
        group = f"/aws/deadline/{self.ids['farmId']}/{self.ids['queueId']}"
        reply = self.cloud.aws.logs.get_log_events(
            logGroupName=group, logStreamName=session["sessionId"], startFromHead=True
        )
        return [event["message"] for event in reply["events"]]
