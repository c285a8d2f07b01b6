"""Shows a job's events as plain lines of text."""

import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from cuda_farm.jobs.events import (
    Activity,
    Event,
    LogLines,
    Notice,
    Progress,
    StepProgress,
    TaskStatus,
    Transfer,
)

PLAIN_PERCENT_STEP = 10
PLAIN_TRANSFER_SECONDS = 5

# A job's output must not be able to move the cursor or retitle the window.
_CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Of a line that redraws itself with carriage returns, this is its last state."""
    return _CONTROLS.sub("", text.rstrip("\r").rpartition("\r")[2])


class Display:
    """Call it with each event. Each change of state is printed once."""

    def __init__(self) -> None:
        self.is_closed = False
        self._source: str | None = None
        self._last: dict[str, object] = {}
        self._transfers_began: dict[str, float] = {}

    def __call__(self, event: Event) -> None:
        match event:
            case Notice(text, is_warning):
                self.say(text, style="yellow" if is_warning else "")
            case LogLines(source, lines):
                self.log(source, lines)
            case Activity(text):
                self.activity(text)
            case TaskStatus(text):
                self.status(text)
            case Progress(steps):
                self.steps(steps)
            case Transfer(label, percent, message):
                began = self._transfers_began.setdefault(label, time.monotonic())
                interval = (time.monotonic() - began) // PLAIN_TRANSFER_SECONDS
                self._show_transfer(label, percent, message, interval)

    @contextmanager
    def live(self) -> Iterator[None]:
        yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For asking a question."""
        yield

    def say(self, text: str, *, style: str = "") -> None:
        self._write([printable(line) for line in text.split("\n")], style)

    def log(self, source: str, lines: Sequence[str]) -> None:
        """A heading comes first whenever the source changes."""
        if lines:
            if self._source not in (None, source):
                self.say(f"--- {source}", style="dim")
            self._source = source
        self._write(map(printable, lines), "")

    def activity(self, text: str | None) -> None:
        if self._changed("activity", text) and text:
            self.say(text)

    def status(self, text: str) -> None:
        if self._changed("status", text):
            self.say(text)

    def steps(self, steps: Sequence[StepProgress]) -> None:
        for step in steps:
            state = (step.status, step.percent // PLAIN_PERCENT_STEP)
            is_news = self._changed(f"step {step.name}", state)
            is_under_way = step.status == "RUNNING" and 0 < step.percent < 100
            # The log itself says how trials ended, and the closing lines how a lone task did.
            is_one_of_several = step.noun == "tasks" and (step.total > 1 or len(steps) > 1)
            has_ended = step.status in ("SUCCEEDED", "FAILED")
            if is_news and (is_under_way or (has_ended and is_one_of_several)):
                self.say(f"[{step.name}] {step.percent:.0f}%, {step.summary}")

    def _show_transfer(self, label: str, percent: float, message: str, interval: float) -> None:
        """Nothing for a quick one. Otherwise a line for each `interval`, and one at the end."""
        if interval and self._changed(label, "done" if percent >= 100 else interval):
            self.say(f"{label}: {percent:.0f}%. {message}")

    def _changed(self, key: str, value: object) -> bool:
        changed, self._last[key] = self._last.get(key) != value, value
        return changed

    def _write(self, lines: Iterable[str], style: str) -> None:
        """Never raises: a job must still be stopped properly when its terminal or pipe is gone."""
        try:
            self._print(lines, style)
        except OSError:
            self.is_closed = True

    def _print(self, lines: Iterable[str], style: str) -> None:
        sys.stdout.writelines(f"{line}\n" for line in lines)
        sys.stdout.flush()
