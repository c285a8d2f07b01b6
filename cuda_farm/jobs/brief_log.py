"""Shortens a job's log for someone who watches it run. `logs` still prints all of it."""

import re
from collections.abc import Iterable, Iterator

from cuda_farm.core.layout import DETAIL_MARK, ONLY_REPEATS
from cuda_farm.jobs.events import TimedLine
from cuda_farm.report.failures import with_project_paths

MAX_TRACEBACK_LINES = 200
_FAILURE = "openjd_fail: "
_OF_A_TRIAL = re.compile(r"(\[trial-\d+\] )(.*)", re.DOTALL)


def unmarked(line: str) -> str:
    if not line.startswith((DETAIL_MARK, _FAILURE)):
        return line
    text = line.partition(": ")[2]
    return TimedLine.of(text, line.at) if isinstance(line, TimedLine) else text


class BriefLog:
    """Leaves out the runtime's details, and a traceback that another trial has already shown."""

    def __init__(self) -> None:
        self._previous = ""
        self._tracebacks_under_way: dict[str, list[str]] = {}  # by the trial's label
        self._first_to_show: dict[tuple[str, ...], str] = {}

    def __call__(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            is_repeat = self._previous == DETAIL_MARK + ONLY_REPEATS and line.startswith(_FAILURE)
            self._previous = line
            if is_repeat or line.startswith(DETAIL_MARK):
                continue
            line = with_project_paths(line) if 'File "' in line else line
            if line.startswith("[trial-") and (found := _OF_A_TRIAL.fullmatch(line)):
                yield from (found[1] + text for text in self._of_trial(found[1], found[2]))
            else:
                yield unmarked(line)

    def _of_trial(self, label: str, text: str) -> list[str]:
        """A traceback is held back until its last line, which is the first without an indent."""
        if (held := self._tracebacks_under_way.get(label)) is None:
            if text != "Traceback (most recent call last):":
                return [text]
            self._tracebacks_under_way[label] = [text]
            return []
        held.append(text)
        if text.startswith(" ") and len(held) < MAX_TRACEBACK_LINES:
            return []
        del self._tracebacks_under_way[label]
        first = self._first_to_show.setdefault(tuple(held), label)
        return held if first == label else [f"{text} (the same traceback as {first.strip('[] ')})"]
