"""Chooses the lines of a job's log that were asked for, as they arrive."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from typing import Any

from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import LOG, STEP_MARK
from cuda_farm.jobs.display import printable
from cuda_farm.jobs.events import Emit, Event, LogLines, Notice, TimedLine
from cuda_farm.jobs.history.delivery import OpenStore, from_store, trial_log
from cuda_farm.jobs.retry import with_retries

# Emits more of the log at each step, and yields whether still more is waiting.
Polls = Callable[[Emit], Iterator[bool]]
TRIAL_POLL_SECONDS = 5


@dataclass(frozen=True)
class LogLine:
    text: str
    source: str  # a worker, this machine, or a trial
    time: datetime | None  # None in a log that records no times

    def with_time(self) -> str:
        if not self.time:
            raise _no_times("--timestamps")
        return f"{self.time.isoformat(timespec='milliseconds')} {self.text}"

    def as_json(self) -> dict[str, Any]:
        at = self.time and self.time.isoformat(timespec="milliseconds")
        return {"time": at, "source": self.source, "text": self.text}


def chosen_lines(
    polls: Polls, *, tail: int | None, since: float | None, is_live: bool, emit: Emit
) -> Iterator[list[LogLine]]:
    """In batches. If `is_live`, `tail` counts only the lines that were there at the start."""
    held: deque[tuple[str, str]] = deque(maxlen=tail)

    def keep(event: Event) -> None:
        if not isinstance(event, LogLines):
            emit(event)
        elif since is None:
            held.extend((event.source, line) for line in event.lines)
        else:
            held.extend((event.source, line) for line in event.lines if _time_of(line) >= since)

    for is_behind in polls(keep):
        if held.maxlen is None or (is_live and not is_behind):
            yield [_line(*each) for each in held]
            held = deque()
    yield [_line(*each) for each in held]


def of_step(name: str, emit: Emit) -> Emit:
    """Passes on only the lines of that step. One session may run several, one after another."""
    current: dict[str, str] = {}

    def keep(event: Event) -> None:
        if not isinstance(event, LogLines):
            emit(event)
            return
        lines = []
        for line in event.lines:
            if line.startswith(STEP_MARK):
                current[event.source] = line.removeprefix(STEP_MARK)
            elif current.get(event.source) == name:
                lines.append(line)
        emit(LogLines(event.source, lines))

    return keep


def polled_trial_log(
    open_store: OpenStore, name: str, has_ended: Callable[[], bool], emit: Emit
) -> Iterator[bool]:
    """A trial's own log, at each of its syncs."""

    def version() -> str | None:
        if not ((store := open_store()) and store.planned):
            return None
        return "".join(each.files.get(LOG, {}).get("hash", "") for each in store.read(name))

    shown: list[str] = []
    seen: str | None = None
    while True:
        is_last = with_retries(has_ended, emit)  # first, so that its last lines are read
        latest = with_retries(lambda: from_store(version), emit)
        if latest != seen or (is_last and latest is None):
            lines = with_retries(lambda: trial_log(open_store, name, tail=None), emit)
            pairs = zip(shown, lines, strict=False)
            same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
            if same < len(shown) - 1:  # the last line may only have grown
                emit(Notice(f"{name} went back to its last save, and so did its log."))
            emit(LogLines(name, lines[same:]))
            shown, seen = lines, latest
        if is_last:
            return
        yield False
        time.sleep(TRIAL_POLL_SECONDS)


def _line(source: str, text: str) -> LogLine:
    at = datetime.fromtimestamp(text.at).astimezone() if isinstance(text, TimedLine) else None
    return LogLine(printable(text), source, at)


def _time_of(line: str) -> float:
    if not isinstance(line, TimedLine):
        raise _no_times("--since")
    return line.at


def no_times_in_trial(option: str) -> FarmError:
    return FarmError(
        f"{option} and --trial: a trial's own log records no times. Leave --trial out: in the "
        "job's log, each line of a sweep starts with its trial's name."
    )


def _no_times(option: str) -> FarmError:
    return FarmError(
        f"{option}: this log has no times, since an earlier release wrote it or only its trials' "
        "logs are left. Use --tail instead."
    )
