"""Shows a running job: bars under the log on a terminal, and plain lines anywhere else."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

MAX_BARS = 8
PLAIN_PERCENT_STEP = 10
PLAIN_TRANSFER_SECONDS = 5

# A job's output must not be able to move the cursor or retitle the window.
_CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Of a line that redraws itself with carriage returns, this is its last state."""
    return _CONTROLS.sub("", text.rstrip("\r").rpartition("\r")[2])


@dataclass(frozen=True, kw_only=True)
class StepProgress:
    name: str
    status: str
    done: int
    total: int
    # The progress that running tasks report, summed, in tasks.
    under_way: float = 0

    @property
    def percent(self) -> float:
        return min(100, 100 * (self.done + self.under_way) / max(self.total, 1))

    @property
    def summary(self) -> str:
        tasks = f", {self.done} of {self.total} tasks" if self.total > 1 else ""
        return self.status.lower().replace("_", " ") + tasks


class Display:
    """Plain lines. Each change of state is printed once."""

    def __init__(self) -> None:
        self.is_closed = False
        self._source: str | None = None
        self._last: dict[str, object] = {}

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
        if lines and source != self._source:
            self._source = source
            self.say(f"--- {source}", style="dim")
        self._write(map(printable, lines), "")

    def activity(self, text: str | None) -> None:
        """What the job is waiting for or doing, if there is something to tell."""
        if self._changed("activity", text) and text:
            self.say(text)

    def status(self, text: str) -> None:
        """The latest `openjd_status` of a task."""
        if self._changed("status", text):
            self.say(text)

    def steps(self, steps: Sequence[StepProgress]) -> None:
        for step in steps:
            state = (step.status, step.percent // PLAIN_PERCENT_STEP)
            is_news = self._changed(f"step {step.name}", state)
            if is_news and step.status in ("RUNNING", "SUCCEEDED", "FAILED"):
                self.say(f"[{step.name}] {step.percent:.0f}%, {step.summary}")

    def transfer(self, label: str) -> Callable[[Any], bool]:
        """A progress callback for the deadline client."""
        started = time.monotonic()

        def report(update: Any) -> bool:
            if update.progressMessage.startswith("No files"):
                return True
            beat = (time.monotonic() - started) // PLAIN_TRANSFER_SECONDS
            self._show_transfer(label, update.progress, update.progressMessage, beat)
            return True

        return report

    def _show_transfer(self, label: str, percent: float, message: str, beat: float) -> None:
        stage = "done" if percent >= 100 else beat
        if stage and self._changed(label, stage):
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
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def _print(self, lines: Iterable[str], style: str) -> None:
        sys.stdout.writelines(f"{line}\n" for line in lines)
        sys.stdout.flush()


class TerminalDisplay(Display):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console
        self._steps: Sequence[StepProgress] = ()
        self._transfer: tuple[str, float, str] | None = None
        self._activity = self._status = ""
        self._spinner = Spinner("dots")
        self._live = Live(console=console)

    @contextmanager
    def live(self) -> Iterator[None]:
        self._start()
        try:
            yield
        finally:
            self._live.stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._live.stop()
        try:
            yield
        finally:
            self._start()

    def _start(self) -> None:
        # A new one each time: a restarted Live erases as many lines as it last drew.
        self._live = Live(get_renderable=self._render, console=self._console, transient=True)
        self._live.start()

    def activity(self, text: str | None) -> None:
        self._activity = text or ""

    def status(self, text: str) -> None:
        self._status = printable(text)

    def steps(self, steps: Sequence[StepProgress]) -> None:
        self._steps = steps

    def _show_transfer(self, label: str, percent: float, message: str, beat: float) -> None:
        self._transfer = (label, percent, message) if percent < 100 else None
        if percent >= 100:
            super()._show_transfer(label, percent, message, beat)

    def _print(self, lines: Iterable[str], style: str) -> None:
        if batch := list(lines):
            self._console.print(Text("\n".join(batch), style=style), soft_wrap=True)

    def _render(self) -> Group:
        unfinished = [step for step in self._steps if step.status != "SUCCEEDED"]
        shown = self._steps if len(self._steps) <= MAX_BARS else unfinished[:MAX_BARS]
        rows = [(printable(step.name), step.percent, step.summary) for step in shown]
        table = Table.grid(padding=(0, 1))
        for label, percent, note in [*rows, *([self._transfer] if self._transfer else [])]:
            bar = ProgressBar(completed=percent, width=24)
            table.add_row(Text(label), bar, Text(f"{percent:3.0f}%"), Text(note, style="dim"))
        self._spinner.update(text=Text(self._activity or self._status or " "))
        return Group(table, self._spinner)


def open_display() -> Display:
    # A job may print characters that this console's encoding lacks.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    console = Console(highlight=False)
    fancy = sys.stdout.isatty() and not console.is_dumb_terminal
    return TerminalDisplay(console) if fancy else Display()
