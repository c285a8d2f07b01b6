"""The Lambda function that turns the farm's events into mail. Inlined in the template.

The service's events name a job only by its ID, and know only whether its last step failed. So this
looks up the job's name, and the status in the run's summary. A failed lookup never stops a mail.
"""

import json
import os
import re
import unicodedata
from typing import Any

import boto3
from botocore.config import Config

ENDS = ("SUCCEEDED", "FAILED", "CANCELED", "NOT_COMPATIBLE")
COMMANDS = {"stalled": "stack {} {}", "held": "exec {} {} -- COMMAND"}
# A large sweep's summary wouldn't fit in memory, and these two keys are at its start.
STATUS = rb'"status": "(\w+)", "reason": "((?:[^"\\]|\\u.{4}|\\[^u]){0,1000})'
# Short enough that a lookup which hangs leaves time for the mail.
CONFIG = Config(connect_timeout=5, read_timeout=10, retries={"total_max_attempts": 3})


def handler(event: dict[str, Any], context: object) -> None:
    detail = event["detail"]
    if event["source"] != "aws.deadline":
        # A job wrote this event, and its ID goes into a command that someone will paste.
        if detail["kind"] in COMMANDS and re.fullmatch("job-[0-9a-f]{32}", detail["jobId"]):
            mail_job(detail, detail["kind"], detail["text"])
    elif "budgetId" in detail:
        queue = json.loads(os.environ["BUDGETS"]).get(detail["budgetId"])
        if queue and (percent := detail["thresholdInPercent"]) in (90, 100):
            title = f"{percent:g}% of the {queue} queue's budget is spent"
            advice = "At 100% it starts no task until you raise `budget`."
            mail(title, f"{title}. {advice}", f"status {os.environ['OPTIONS']}")
    elif detail.get("lifecycleStatus") in ("CREATE_FAILED", "UPLOAD_FAILED"):
        mail_job(detail, "failed", get_job(detail).get("lifecycleStatusMessage", ""))
    elif detail.get("lifecycleStatus") == "CREATE_COMPLETE":
        # The status that a job is created with has no event of its own.
        if get_job(detail).get("taskRunStatus") == "NOT_COMPATIBLE":
            mail_end(detail, "NOT_COMPATIBLE")
    elif detail.get("taskRunStatus") in ENDS and detail.get("previousTaskRunStatus") not in ENDS:
        mail_end(detail, detail["taskRunStatus"])


def mail_end(detail: dict[str, Any], service_status: str) -> None:
    status = {"SUCCEEDED": "succeeded", "CANCELED": "cancelled"}.get(service_status, "failed")
    reason = ""
    if service_status == "NOT_COMPATIBLE":
        reason = "No fleet of its queue meets its requirements."
    elif status != "cancelled":
        told, why = read_summary(detail["jobId"])
        # A summary may be of an earlier attempt, so it never makes a failed job a success.
        if told and (status == "succeeded" or told in ("failed", "diverged")):
            status, reason = told, why
    if status == "stopped" and reason.startswith("The cost cap was reached"):
        status = "stopped at its cost cap"
    mail_job(detail, status, reason)


def read_summary(job_id: str) -> tuple[str, str]:
    s3 = boto3.client("s3", config=CONFIG)
    key = f"{os.environ['RUNS']}/{job_id}/summaries/{job_id}"
    try:
        reply = s3.get_object(Bucket=os.environ["BUCKET"], Key=key, Range="bytes=0-65535")
        status, reason = re.findall(STATUS, reply["Body"].read())[0]
        return status.decode(), json.loads(b'"%s"' % reason)
    except s3.exceptions.NoSuchKey:  # only training jobs have one
        return "", ""
    except Exception as error:
        print(repr(error))
        return "ended", "Its summary couldn't be read, so it may not have finished its work."


def get_job(detail: dict[str, Any]) -> dict[str, Any]:
    ids = {key: detail[key] for key in ("farmId", "queueId", "jobId")}
    try:
        return dict(boto3.client("deadline", config=CONFIG).get_job(**ids))
    except Exception as error:
        print(repr(error))
        return {}


def mail_job(detail: dict[str, Any], status: str, reason: str) -> None:
    job_id = detail["jobId"]
    name = one_line(get_job(detail).get("name", job_id))
    text = f"Run:    {name}\nStatus: {status}\nJob:    {job_id}\n\n{one_line(reason)}".strip()
    command = COMMANDS.get(status, "show {} {}").format(job_id, os.environ["OPTIONS"])
    mail(f"{status}: {name}", text, command)


def one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text[:1000]).split())


def mail(title: str, text: str, command: str) -> None:
    # SNS refuses a subject of 100 characters, and its older documentation allows only ASCII.
    letters = [c for c in unicodedata.normalize("NFKD", title) if not unicodedata.combining(c)]
    subject = re.sub("[^ -~]", "?", "[cuda-farm] " + "".join(letters))
    boto3.client("sns", config=CONFIG).publish(
        TopicArn=os.environ["TOPIC"],
        Subject=subject if len(subject) < 100 else f"{subject[:96]}...",
        Message=f"{text}\n\nTo see more:\n  cuda-farm {command}\n",
    )
