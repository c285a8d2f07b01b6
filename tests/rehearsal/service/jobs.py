"""Jobs, steps and tasks, expanded from a template by the OpenJD library."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from pathlib import Path

import yaml
from openjd import model as openjd

from tests.rehearsal.service.state import created, new_id
from tests.rehearsal.shapes import invalid

MAX_STEPS = 200
MAX_TASKS = 10_000
EXTENSIONS = ("FEATURE_BUNDLE_1", "REDACTED_ENV_VARS")
ENDED = ("SUCCEEDED", "FAILED", "CANCELED", "NOT_COMPATIBLE")
# A job or step shows the first of these that any of its tasks has.
_PRECEDENCE = (
    *("NOT_COMPATIBLE", "RUNNING", "ASSIGNED", "STARTING", "READY"),
    *("FAILED", "CANCELED", "SUSPENDED", "PENDING", "SUCCEEDED"),
)


@dataclass(eq=False)
class Task:
    id: str
    parameters: dict
    status: str = "PENDING"
    target: str | None = None  # what it becomes once its worker has stopped it
    failures: int = 0
    retries: int = 0
    started_at: datetime | None = None
    ended_at: datetime | None = None
    latest_action_id: str | None = None


@dataclass(eq=False)
class Step:
    id: str
    template: dict
    requirements: dict
    tasks: list
    needs: list = field(default_factory=list)

    @property
    def environments(self):
        listed = self.template.get("stepEnvironments", [])
        return {f"STEP:{self.id}:{environment['name']}": environment for environment in listed}


@dataclass(eq=False)
class Job:
    id: str
    queue: dict
    fields: dict
    extensions: list
    environments: dict
    steps: list
    sessions: list = field(default_factory=list)

    @property
    def tasks(self):
        return [task for step in self.steps for task in step.tasks]

    @property
    def ended(self):
        return all(task.status in ENDED for task in self.tasks)


def progress(tasks):
    """The fields that jobs and steps derive from their tasks."""
    counts = Counter(task.status for task in tasks)
    starts = [task.started_at for task in tasks if task.started_at]
    ended = all(task.status in ENDED for task in tasks)
    return {
        "taskRunStatus": next(status for status in _PRECEDENCE if counts[status]),
        "taskRunStatusCounts": {status: counts[status] for status in _PRECEDENCE},
        "taskFailureRetryCount": sum(task.retries for task in tasks),
        "startedAt": min(starts, default=None),
        "endedAt": max(task.ended_at for task in tasks) if ended else None,
    }


def expand(request, queue, queue_environments):
    ordered = sorted(queue_environments, key=lambda environment: environment["priority"])
    try:
        template = yaml.safe_load(request["template"])
        environments = [yaml.safe_load(environment["template"]) for environment in ordered]
        expanded = _instantiate(template, environments, request.get("parameters", {}))
    except (ValueError, yaml.YAMLError, openjd.DecodeValidationError) as error:
        raise invalid(f"The job is not valid: {error}") from None

    steps = {
        step.name: Step(new_id("step"), raw, _requirements(step), _tasks(step))
        for step, raw in zip(expanded.steps, template["steps"], strict=True)
    }
    if len(steps) > MAX_STEPS or sum(len(step.tasks) for step in steps.values()) > MAX_TASKS:
        raise invalid(f"A job holds at most {MAX_STEPS} steps and {MAX_TASKS} tasks.")
    for step in steps.values():
        step.needs = [steps[item["dependsOn"]] for item in step.template.get("dependencies", [])]

    job_id = new_id("job")
    entered = [item["environment"] for item in environments] + template.get("jobEnvironments", [])
    return Job(
        id=job_id,
        queue=queue,
        fields=created()
        | {"maxRetriesPerTask": 5, "maxFailedTasksCount": 20}
        | request
        | {
            "jobId": job_id,
            "name": request.get("nameOverride", str(expanded.name)),
            "parameters": _tagged(expanded.parameters or {}),
            "targetTaskRunStatus": None,
            "lifecycleStatus": "CREATE_COMPLETE",
            "lifecycleStatusMessage": "Job creation completed successfully",
        },
        extensions=template.get("extensions", []),
        environments={f"JOB:{job_id}:{item['name']}": item for item in entered},
        steps=list(steps.values()),
    )


def _instantiate(template, environments, parameters):
    templates = {
        "job_template": openjd.decode_job_template(
            template=template, supported_extensions=EXTENSIONS
        ),
        "environment_templates": [
            openjd.decode_environment_template(template=item) for item in environments
        ],
    }
    values = openjd.preprocess_job_parameters(
        job_parameter_values={
            name: next(iter(value.values())) for name, value in parameters.items()
        },
        job_template_dir=Path(),
        current_working_dir=Path(),
        allow_job_template_dir_walk_up=True,
        **templates,
    )
    for name, value in _tagged(values).items():
        if name in parameters and parameters[name].keys() != value.keys():
            raise ValueError(f"{name} must be given as {next(iter(value))}.")
    job = openjd.create_job(job_parameter_values=values, **templates)
    return job.model_copy(update={"parameters": values})


def _tagged(parameters):
    return {name: {item.type.value.lower(): str(item.value)} for name, item in parameters.items()}


def _tasks(step):
    stem = new_id("task")
    space = islice(openjd.StepParameterSpaceIterator(space=step.parameterSpace), MAX_TASKS + 1)
    return [Task(f"{stem}-{index}", _tagged(values)) for index, values in enumerate(space)]


def _requirements(step):
    needs = step.hostRequirements.model_dump(exclude_none=True) if step.hostRequirements else {}
    amounts = [
        {key: value if key == "name" else float(value) for key, value in amount.items()}
        for amount in needs.get("amounts", [])
    ]
    return {"amounts": amounts, "attributes": needs.get("attributes", [])}
