"""Groups failed trials by their cause, and finds the whole error in a log."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from cuda_farm.core.records import TrialSummary
from cuda_farm.report.trial_files import TrialFiles

MAX_LOGS = 30
MAX_ERROR_LINES = 120
LINES_WITHOUT_TRACEBACK = 15
_TRACEBACK = "Traceback (most recent call last)"
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")


@dataclass(frozen=True)
class Failure:
    reason: str  # of its first trial
    trials: list[TrialSummary]
    error: str


def failures_of(rows: Iterable[TrialSummary], files: TrialFiles) -> list[Failure]:
    """The most common first. Reasons that differ only in numbers or a guess are one cause."""
    groups: dict[str, list[TrialSummary]] = {}
    for row in (row for row in rows if row["status"] == "failed"):
        said = row["reason"].partition(". Its last line was")[0]
        cause = f"{row.get('exit_code')} {re.sub(r'[-+]?[0-9][0-9.e+-]*', '', said)}"
        groups.setdefault(cause, []).append(row)
    found = []
    for number, trials in enumerate(sorted(groups.values(), key=len, reverse=True)):
        first = trials[0]
        log = files.end_of_log(first["name"]) if number < MAX_LOGS else ""
        found.append(Failure(first["reason"], trials, whole_error(log, first["reason"])))
    return found


def whole_error(log: str, reason: str) -> str:
    """The traceback that the reason is from, with its causes. Without one, the last lines."""
    lines = log.rstrip().splitlines()
    quoted = reason.partition(": ")[2][:40]
    named = [n for n, line in enumerate(lines) if line.strip() and quoted and _says(line, quoted)]
    starts = [n for n, line in enumerate(lines) if _TRACEBACK in line]
    earlier = [start for start in starts if named and start < named[-1]]
    if not earlier or not _is_one_traceback(lines[earlier[-1] + 1 : named[-1]]):
        return "\n".join(lines[-LINES_WITHOUT_TRACEBACK:])
    start = earlier.pop()
    while earlier and any(text in line for line in lines[start - 2 : start] for text in _CHAINED):
        start = earlier.pop()
    end = next((each for each in starts if each > named[-1]), len(lines))
    error, half = lines[start:end], MAX_ERROR_LINES // 2
    if len(error) > MAX_ERROR_LINES:
        error[half:-half] = [f"... {len(error) - MAX_ERROR_LINES:,} more lines are in the log ..."]
    return "\n".join(error)


def _says(line: str, quoted: str) -> bool:
    text = re.sub(r"^\[rank\d+\]: ", "", line).strip()
    return text.startswith(quoted) or (text.endswith(":") and quoted.startswith(text))


def _is_one_traceback(frames: list[str]) -> bool:
    """Or the program handled that error, and went on."""
    return all(not line or line[0] in " [" for line in frames)
