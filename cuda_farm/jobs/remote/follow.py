"""Follows a job on the farm until it ends."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from botocore.exceptions import ClientError

from cuda_farm.core.layout import OUTCOME_STEP, QUEUE_PACKAGES, REPORT_STEP, TRIALS_STEP
from cuda_farm.farm.account import AWS_ERRORS, is_denied, paged
from cuda_farm.farm.queue import LIVE, Queue, Record, has_ended, job_status
from cuda_farm.farm.waiting import why_blocked, why_waiting
from cuda_farm.jobs.ending import Ending, Interval, Phases, failure_reason
from cuda_farm.jobs.events import (
    Activity,
    Emit,
    Notice,
    Progress,
    StepProgress,
)
from cuda_farm.jobs.remote.session import RemoteSession
from cuda_farm.jobs.session_log import SessionLog
from cuda_farm.jobs.trial_progress import TrialProgress

STATE_SECONDS = 2
WAITING_REASON_SECONDS = 8
# A large job is asked about less often, to stay well within the API's rate limits.
SECONDS_PER_CALL = 0.2
# How long after the last task to wait for environments to exit.
WIND_UP_SECONDS = 60
ENVIRONMENT_TRIES = 3


class Follower:
    """Call `poll` until it is done. A `poll` that raises may simply be called again."""

    def __init__(
        self, queue: Queue, job_id: str, emit: Emit, *, verbose: bool, is_brief: bool = False
    ) -> None:
        self.job: Record = {}
        self._queue, self._emit, self._verbose = queue, TrialProgress(emit), verbose
        self._is_brief = is_brief
        self._ids = queue.ids | {"jobId": job_id}
        self._steps: dict[str, Record] = {}
        self._sessions: dict[str, RemoteSession] = {}
        self._examined: set[str] = set()
        self._announced: set[str] = set()
        self._refresh_at = self._explain_at = 0.0
        self._ended_at: float | None = None
        self._waiting_reason: str | None = None

    @property
    def is_done(self) -> bool:
        if self._ended_at is None:
            return False
        overdue = time.monotonic() > self._ended_at + WIND_UP_SECONDS
        return all(s.finished or (overdue and not s.has_ended) for s in self._sessions.values())

    def poll(self) -> bool:
        """Shows what is new. Returns whether more of the log is already waiting."""
        if time.monotonic() >= self._refresh_at:
            self._refresh()
        behind = False
        for session in self._sessions.values():
            if session.finished:
                continue
            if session.read_log():
                behind = True
                if session.has_ended:  # finish an earlier attempt before showing its retry
                    break
            else:
                self._announce_setbacks(session)
        if not behind:
            self._emit(Progress(self._progress()))
        self._emit(Activity(self._activity()))
        return behind

    def poll_without_log(self) -> bool:
        """Returns whether the job has ended."""
        if self._ended_at is None and time.monotonic() >= self._refresh_at:
            self._refresh()
        return self._ended_at is not None

    def cancel(self) -> None:
        self._queue.cancel(self._ids["jobId"])

    def stop_pointless_retries(self) -> None:
        self._stop_repeating_the_outcome()
        self._give_up_on_the_environment()

    def _give_up_on_the_environment(self) -> None:
        """Packages that don't solve would use up each of the retries meant for interruptions.

        No task has started, so stopping loses nothing.
        """
        actions = [action for _, action in self._actions() if "startedAt" in action]
        if self._ended_at or any("taskRun" in action["definition"] for action in actions):
            return
        failed = [a for a in actions if "envEnter" in a["definition"] and a["status"] == "FAILED"]
        # Workers that fail together may have met one outage, and count once.
        tries, last_end = 0, None
        for action in sorted(failed, key=lambda each: each["startedAt"]):
            if last_end is None or action["startedAt"] >= last_end:
                tries, last_end = tries + 1, action.get("endedAt", action["startedAt"])
        if tries >= ENVIRONMENT_TRIES:
            with suppress(*AWS_ERRORS):
                self._queue.client.update_job(**self._ids, targetTaskRunStatus="FAILED")

    def _stop_repeating_the_outcome(self) -> None:
        """A runtime job's last step only repeats its summary, so it would fail every time."""
        last = next((s for s in self._steps.values() if s["name"] == OUTCOME_STEP), None)
        if (
            not last
            or last["taskRunStatus"] not in LIVE
            or "Runtime" not in self.job.get("parameters", {})
        ):
            return
        for _, action in self._actions():
            step_id = action["definition"].get("taskRun", {}).get("stepId")
            is_failure = step_id == last["stepId"] and action["status"] == "FAILED"
            if is_failure and action["sessionActionId"] not in self._examined:
                self._examined.add(action["sessionActionId"])
                client, ids = self._queue.client, self._ids
                with suppress(*AWS_ERRORS):  # then the retries take their few seconds each
                    found = client.get_session_action(
                        **ids, sessionActionId=action["sessionActionId"]
                    )
                    if found.get("processExitCode") == 1:
                        client.update_step(**ids, stepId=step_id, targetTaskRunStatus="FAILED")

    def _refresh(self) -> None:
        client = self._queue.client
        job = client.get_job(**self._ids)
        if "taskRunStatus" in job:  # else it is still being created, or that failed
            self._steps = {s["stepId"]: s for s in paged(client, "list_steps", **self._ids)}
            for summary in sorted(
                paged(client, "list_sessions", **self._ids), key=lambda s: s["startedAt"]
            ):
                self._session(summary).refresh(summary)
        # Last, so that a job never counts as ended while its final session is unknown.
        self.job = job
        self._ended_at = (self._ended_at or time.monotonic()) if has_ended(job) else None
        calls = sum(2 + len(s.actions) // 100 for s in self._sessions.values() if not s.has_ended)
        calls += len(self._sessions) // 100
        self._refresh_at = time.monotonic() + max(STATE_SECONDS, calls * SECONDS_PER_CALL)

    def _session(self, summary: Record) -> RemoteSession:
        session_id = summary["sessionId"]
        if session_id not in self._sessions:
            source = summary["workerId"][:15]
            log = SessionLog(
                self._emit, source=source, verbose=self._verbose, is_brief=self._is_brief
            )
            self._sessions[session_id] = RemoteSession(
                self._queue, self._ids["jobId"], session_id, log
            )
        return self._sessions[session_id]

    def _actions(self) -> list[tuple[RemoteSession, Record]]:
        return [(session, a) for session in self._sessions.values() for a in session.actions]

    def _progress(self) -> list[StepProgress]:
        percent: Counter[str] = Counter()
        for _, action in self._actions():
            if action["status"] == "RUNNING" and (run := action["definition"].get("taskRun")):
                percent[run["stepId"]] += action.get("progressPercent", 0)
        steps = [
            StepProgress(
                name=step["name"],
                status=step["taskRunStatus"],
                done=step["taskRunStatusCounts"].get("SUCCEEDED", 0),
                total=sum(step["taskRunStatusCounts"].values()),
                under_way=percent[step_id] / 100,
            )
            for step_id, step in self._steps.items()
        ]
        if self.is_done or all(step.name != OUTCOME_STEP for step in steps):
            return steps
        # Only its log, which lags, says how the trials of a step that has ended went.
        unread = {
            self._steps[run["stepId"]]["name"]
            for session, action in self._actions()
            if not session.finished and (run := action["definition"].get("taskRun"))
        }
        return [
            replace(step, status="RUNNING", done=0)
            if step.status == "SUCCEEDED" and step.name in unread
            else step
            for step in steps
        ]

    def _activity(self) -> str | None:
        status = job_status(self.job)
        if status == "SUSPENDED":
            return "Waiting: the job is suspended. `deadline job requeue-tasks` resumes it."
        if status in ("ASSIGNED", "SCHEDULED", "STARTING"):
            # The steps after the program only write its report, and would look like a restart.
            left = {s["name"] for s in self._steps.values() if s["taskRunStatus"] != "SUCCEEDED"}
            if OUTCOME_STEP in left and left <= {REPORT_STEP, OUTCOME_STEP}:
                return None
            return "A worker has the job, and is fetching its inputs and packages."
        ready = next((s for s in self._steps.values() if s["taskRunStatus"] == "READY"), None)
        if status != "READY" or ready is None:
            self._explain_at = 0
            return None
        if any(not session.has_ended for session in self._sessions.values()):
            return None  # the job's own worker is finishing one session before the next
        if time.monotonic() >= self._explain_at:
            reason = self._explain(ready)
            # The worker that makes a fleet look full may have taken this very job since.
            still_waits = job_status(self._queue.client.get_job(**self._ids)) == "READY"
            self._waiting_reason = reason if still_waits else None
            self._explain_at = time.monotonic() + WAITING_REASON_SECONDS
        return self._waiting_reason

    def _explain(self, step: Record) -> str:
        try:
            return why_waiting(
                self._queue, self._ids["jobId"], step, minutes=self._minutes_waited()
            )
        except ClientError as error:
            if not is_denied(error):
                raise
            return (
                f"The step {step['name']} has no worker. To see why needs {error.operation_name}."
            )

    def _minutes_waited(self) -> float:
        """Since the job was submitted, or last had a worker."""
        ends = [action["endedAt"] for _, action in self._actions() if "endedAt" in action]
        since: datetime = max([self.job["createdAt"], *ends])
        return (datetime.now(UTC) - since).total_seconds() / 60

    def _announce_setbacks(self, session: RemoteSession) -> None:
        for action in session.actions:
            outcome = {"FAILED": "failed", "INTERRUPTED": "was interrupted"}.get(action["status"])
            if outcome and action["sessionActionId"] not in self._announced:
                self._announced.add(action["sessionActionId"])
                name = self._name(action)
                name = "The program" if name == f"A task of {TRIALS_STEP}" else name
                # The last step fails only to give the job its trials' outcome.
                if name != f"A task of {OUTCOME_STEP}":
                    self._emit(Notice(f"{name} {outcome}.", is_warning=True))

    def _name(self, action: Record) -> str:
        [(kind, details)] = action["definition"].items()
        if kind == "taskRun":
            return f"A task of {self._steps[details['stepId']]['name']}"
        if "environmentId" in details:
            return f"The environment {details['environmentId'].rpartition(':')[2]}"
        return "Fetching the inputs"

    def result(self) -> Ending:
        status = job_status(self.job)
        intervals: dict[bool, list[Interval]] = {True: [], False: []}
        for _, action in self._actions():
            if "startedAt" in action and "endedAt" in action:
                is_work = "taskRun" in action["definition"]
                intervals[is_work].append((action["startedAt"], action["endedAt"]))
        ends = [end for spans in intervals.values() for _, end in spans]
        end = max([self.job.get("endedAt") or datetime.now(UTC), *ends])
        phases = Phases.of(
            (self.job["createdAt"], end), environment=intervals[False], work=intervals[True]
        )
        reason, last_lines = ("", []) if status == "SUCCEEDED" else self._failure(status)
        return Ending(status=status, phases=phases, reason=reason, last_lines=last_lines)

    def _failure(self, status: str) -> tuple[str, list[str]]:
        if status == "NOT_COMPATIBLE":
            unfit = (s for s in self._steps.values() if s["taskRunStatus"] == status)
            return "\n".join(map(self._explain, unfit)), []
        if status == "CANCELED":
            blocked = why_blocked(self._queue.describe())
            return f"Cancelled, since {blocked}" if blocked else "", []
        failed_steps = {k for k, s in self._steps.items() if s["taskRunStatusCounts"].get("FAILED")}
        setbacks = [
            (session, action)
            for session, action in self._actions()
            if action["status"] in ("FAILED", "INTERRUPTED")
            and "envExit" not in action["definition"]
            # A task of another step may have failed once and then succeeded.
            and action["definition"].get("taskRun", {}).get("stepId") in (None, *failed_steps)
        ]
        if not setbacks:
            return f"The job failed. The service says: {self.job['lifecycleStatusMessage']}", []
        session, action = setbacks[-1]
        details = self._queue.client.get_session_action(
            **self._ids, sessionActionId=action["sessionActionId"]
        )
        message = details.get("progressMessage")
        if message == session.log.last_status:  # the agent's stand-in for a missing openjd_fail
            message = None
        if action["status"] == "INTERRUPTED":
            message = "its worker was interrupted, and it had no retries left."
        exit_code = details.get("processExitCode")
        reason = failure_reason(name := self._name(action), exit_code=exit_code, message=message)
        if name == f"The environment {QUEUE_PACKAGES}":
            reason += "\nCheck the names and versions in -p CondaPackages."
        return reason, list(session.log.tail)
