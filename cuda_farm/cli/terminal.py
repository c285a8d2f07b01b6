"""Shows a running job on a terminal, with bars under its log."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from cuda_farm.jobs.display import Display, printable
from cuda_farm.jobs.events import StepProgress

MAX_BARS = 8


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
        was_live = self._live.is_started
        self._live.stop()
        try:
            yield
        finally:
            if was_live:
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

    def _show_transfer(self, label: str, percent: float, message: str, interval: float) -> None:
        self._transfer = (label, percent, message) if percent < 100 else None
        if percent >= 100:
            super()._show_transfer(label, percent, message, interval)

    def _print(self, lines: Iterable[str], style: str) -> None:
        if batch := list(lines):
            self._console.print(Text("\n".join(batch), style=style), soft_wrap=True)

    def _render(self) -> Group:
        unfinished = [step for step in self._steps if not step.is_done]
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
