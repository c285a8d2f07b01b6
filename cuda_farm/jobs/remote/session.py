"""One session of a job on the farm: its actions and its log."""

from datetime import datetime

from cuda_farm.farm.account import paged
from cuda_farm.farm.queue import Queue, Record
from cuda_farm.jobs.remote.log_stream import LogStream
from cuda_farm.jobs.session_log import SessionLog

# A worker sends its last lines after the session has ended, and a lost worker never does. After
# this many seconds with no new line, the log counts as complete.
LATE_LINES_SECONDS = 30
# So that one talkative task doesn't hold up the others.
MAX_PAGES_PER_POLL = 10
# CloudWatch marks the end by repeating its token, but not always. This many empty pages also do.
EMPTY_PAGES_AT_THE_END = 30


class RemoteSession:
    def __init__(self, queue: Queue, job_id: str, session_id: str, log: SessionLog) -> None:
        self._queue, self.log = queue, log
        self.ids = queue.ids | {"jobId": job_id, "sessionId": session_id}
        self.actions: list[Record] = []
        self.finished = False
        self._stream: LogStream | None = None
        self._empty_pages = 0
        self._ended_at: datetime | None = None

    @property
    def has_ended(self) -> bool:
        return self._ended_at is not None

    def refresh(self, summary: Record) -> None:
        client = self._queue.client
        if self.has_ended:
            return
        if self._stream is None:
            options = client.get_session(**self.ids)["log"].get("options", {})
            if "logStreamName" in options:
                self._stream = LogStream(
                    self._queue.logs, group=options["logGroupName"], name=options["logStreamName"]
                )
        actions = paged(client, "list_session_actions", **self.ids)
        # An action's ID ends with its place in the session.
        self.actions = sorted(actions, key=lambda a: int(a["sessionActionId"].rpartition("-")[2]))
        self._ended_at = summary.get("endedAt")

    def read_log(self) -> bool:
        """Shows what is new. Returns whether more is already waiting."""
        for _ in range(MAX_PAGES_PER_POLL):
            lines = self._stream.read_page() if self._stream else None
            if not lines:
                self._empty_pages += 1
                at_end = lines is None or self._empty_pages >= EMPTY_PAGES_AT_THE_END
                self.finished = self._nothing_more_will_come(at_end=at_end)
                return False
            self._empty_pages = 0
            self.log.show(lines)
        return True

    def _nothing_more_will_come(self, *, at_end: bool) -> bool:
        if self._ended_at is None:
            return False
        if self._stream is None or self.log.is_complete:
            return True
        quiet = self._stream.quiet_seconds(since=self._ended_at.timestamp())
        return at_end and quiet > LATE_LINES_SECONDS
