"""Submits a bundle through the deadline client."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml
from deadline.client import api
from deadline.client.config import set_setting

from cuda_farm.farm.account import is_transient
from cuda_farm.farm.client_settings import using_library
from cuda_farm.farm.queue import Queue, Record
from cuda_farm.jobs.events import (
    Emit,
    Notice,
    transfer_callback,
)
from cuda_farm.jobs.planning.bundle import Bundle
from cuda_farm.jobs.planning.parameters import frames_of
from cuda_farm.jobs.planning.placement import Placement
from cuda_farm.jobs.remote.deferred_inputs import defer_inputs

FRAME = "CudaFarmFrame"


def submit(
    queue: Queue,
    bundle: Bundle,
    *,
    values: dict[str, Any],
    queue_parameters: list[Record],
    placements: dict[str, Placement],
    emit: Emit,
    confirm: Callable[[str], None],
    files_expire: bool = False,
    retries: int | None = None,
) -> str:
    """`confirm` comes before hooks, and uploads that the user didn't name. It raises to refuse."""

    # The client uploads only what a parameter names, so each frame gets one until it has done so.
    frames = {f"{FRAME}{n}": str(path) for n, path in enumerate(_frames(bundle, values))}
    as_input = {"type": "PATH", "objectType": "FILE", "dataFlow": "IN"}
    queue_parameters = [*queue_parameters, *(as_input | {"name": name} for name in frames)]

    def edit_request(params: dict[str, Any], **_: object) -> None:
        is_json = params["templateType"] == "JSON"
        template = (json.loads if is_json else yaml.safe_load)(params["template"])
        for step in template["steps"]:
            if placement := placements.get(step["name"]):
                placement.apply(step)
        params.update(template=json.dumps(template, default=str), templateType="JSON")
        for name in frames:
            del params["parameters"][name]
        defer_inputs(params, bundle, queue)

    def ask(question: str, looks_safe: bool) -> bool:
        if not looks_safe or question.endswith("hooks?"):
            confirm(question)
        return True

    def relay(message: str) -> None:
        """Of all that the client prints, only its notes tell the user something new."""
        if message.startswith("Note:"):
            emit(Notice(message))

    created: list[str] = []

    def note_job(parsed: dict[str, Any], **_: object) -> None:
        if "jobId" in parsed:
            created.append(parsed["jobId"])

    with using_library(queue.deployment.account, queue.settings), ExitStack() as listening:
        # With this on, the client would refuse instead of asking. These settings are never saved.
        set_setting("settings.auto_accept", "false", config=queue.settings)
        # The client submits only what is on disk. Editing its request leaves the bundle untouched.
        events = api.get_boto3_client("deadline", config=queue.settings).meta.events
        listeners: dict[str, Any] = {"provide-client-params": edit_request, "after-call": note_job}
        for event, listener in listeners.items():
            events.register(f"{event}.deadline.CreateJob", listener)
            listening.callback(events.unregister, f"{event}.deadline.CreateJob", listener)
        try:
            api.create_job_from_job_bundle(
                str(bundle.folder),
                [{"name": name, "value": value} for name, value in (values | frames).items()],
                queue_parameter_definitions=queue_parameters,  # type: ignore[arg-type]
                config=queue.settings,
                max_retries_per_task=retries,
                require_paths_exist=not frames,
                # The client otherwise trusts its memory of an upload for 30 days.
                force_s3_check=files_expire or None,
                submitter_name="cuda-farm",
                print_function_callback=relay,
                interactive_confirmation_callback=ask,
                hashing_progress_callback=transfer_callback(emit, "Reading inputs"),
                upload_progress_callback=transfer_callback(emit, "Uploading"),
            )
        except (KeyboardInterrupt, Exception) as error:
            # The client goes on to wait for the job, which by then exists and may cost money.
            if created and not is_transient(error):
                emit(Notice(f"The job {created[0]} had already been submitted."))
            if not (created and is_transient(error)):
                raise
    return created[0]


def _frames(bundle: Bundle, values: dict[str, Any]) -> list[Path]:
    inputs = (each["name"] for each in bundle.parameters if "IN" in each.get("dataFlow", ""))
    return [path for name in inputs for path in frames_of(Path(values.get(name, "")))]
