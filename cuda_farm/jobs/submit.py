"""Submits a bundle through the deadline client."""

import json
from collections.abc import Callable
from typing import Any

import yaml
from deadline.client import api
from deadline.client.config import set_setting

from cuda_farm.aws import is_transient
from cuda_farm.jobs.bundle import Bundle
from cuda_farm.jobs.display import Display
from cuda_farm.jobs.placement import Placement
from cuda_farm.jobs.queue import Queue, Record


def submit(
    queue: Queue,
    bundle: Bundle,
    *,
    values: dict[str, Any],
    queue_parameters: list[Record],
    placements: dict[str, Placement],
    display: Display,
    confirm: Callable[[str], None],
    files_expire: bool = False,
) -> str:
    """`confirm` comes before hooks, and uploads that the user didn't name. It raises to refuse."""

    def place(params: dict[str, Any], **_: object) -> None:
        is_json = params["templateType"] == "JSON"
        template = (json.loads if is_json else yaml.safe_load)(params["template"])
        for step in template["steps"]:
            if placement := placements.get(step["name"]):
                placement.apply(step)
        params.update(template=json.dumps(template, default=str), templateType="JSON")

    def ask(question: str, looks_safe: bool) -> bool:
        if not looks_safe or question.endswith("hooks?"):
            confirm(question)
        return True

    def relay(message: str) -> None:
        """Of all that the client prints, only its notes tell the user something new."""
        if message.startswith("Note:"):
            display.say(message)

    created: list[str] = []

    def note_job(parsed: dict[str, Any], **_: object) -> None:
        if "jobId" in parsed:
            created.append(parsed["jobId"])

    # With this on, the client would refuse instead of asking. These settings are never saved.
    set_setting("settings.auto_accept", "false", config=queue.settings)
    # The client submits only what is on disk. Editing its request leaves the bundle untouched.
    events = api.get_boto3_client("deadline", config=queue.settings).meta.events
    listeners: dict[str, Any] = {"provide-client-params": place, "after-call": note_job}
    for event, listener in listeners.items():
        events.register(f"{event}.deadline.CreateJob", listener)
    try:
        api.create_job_from_job_bundle(
            str(bundle.folder),
            [{"name": name, "value": value} for name, value in values.items()],
            queue_parameter_definitions=queue_parameters,  # type: ignore[arg-type]
            config=queue.settings,
            require_paths_exist=True,
            # The client otherwise trusts its memory of an upload for 30 days.
            force_s3_check=files_expire or None,
            submitter_name="cuda-farm",
            print_function_callback=relay,
            interactive_confirmation_callback=ask,
            hashing_progress_callback=display.transfer("Reading inputs"),
            upload_progress_callback=display.transfer("Uploading"),
        )
    except (KeyboardInterrupt, Exception) as error:
        # The client goes on to wait for the job, which by then exists and may cost money.
        if created and not is_transient(error):
            display.say(f"The job {created[0]} had already been submitted.")
        if not (created and is_transient(error)):
            raise
    finally:
        for event, listener in listeners.items():
            events.unregister(f"{event}.deadline.CreateJob", listener)
    return created[0]
