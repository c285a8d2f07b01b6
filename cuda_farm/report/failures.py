"""Groups failed trials by their cause, and finds the whole error in a log."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from cuda_farm.core.records import TrialSummary
from cuda_farm.report.tracebacks import MAX_LINE, THEN, Chain, chains_in, split_rank
from cuda_farm.report.trial_files import TrialFiles, end_of_log

MAX_LOGS = 30
MAX_ERROR_LINES = 120
LAST_LINES = 15
# Of a reason's root and its wrapper, which may both have been cut short.
QUOTED = 200
# What differs from one run of a program to the next, and says nothing of why it failed.
_INCIDENTAL = re.compile(
    r"(?<![^\s'\"(=])/[^\s'\"]*/(scratch-\w{8}|work-\d+)|/tmp\w{8}\b|\b0x[0-9a-f]{9,}"
    r"|\b(pid(\(s\))?|process)[ :=]{1,3}\d+"
    r"|\d{4}-\d\d-\d\d[ T_/]\d\d[:-]\d\d[:-]\d\d([.,]\d+)?|(?<![\d:])\d\d:\d\d:\d\d([.,]\d+)?"
    rf"|GPU \d+(;| has a total capac).*?(?={re.escape(THEN)}|$)",
    re.IGNORECASE,
)
_COPY_OF_CODE = re.compile(r'(?<=File ")/[^"]*/work-\d+/(_/)*code/')


@dataclass(frozen=True)
class Failure:
    reason: str  # of its first trial
    trials: list[TrialSummary]
    error: str


def failures_of(rows: Iterable[TrialSummary], files: TrialFiles) -> list[Failure]:
    """The most common first. A group's reason is true of each of its trials."""
    groups: dict[tuple[int | None, str], list[TrialSummary]] = {}
    for row in (row for row in rows if row["status"] == "failed"):
        cause = _INCIDENTAL.sub("\0", row["reason"].replace(row["name"], "\0"))
        groups.setdefault((row.get("exit_code"), cause), []).append(row)
    found = []
    for number, trials in enumerate(sorted(groups.values(), key=len, reverse=True)):
        first = trials[0]
        log = end_of_log(files, first["name"]) if number < MAX_LOGS else ""
        error = with_project_paths(whole_error(log, first["reason"]))
        found.append(Failure(first["reason"], trials, error))
    return found


def with_project_paths(traceback: str) -> str:
    """Names the user's files as their project does, and not as the trial's copy of it."""
    return _COPY_OF_CODE.sub("", traceback)


def whole_error(log: str, reason: str) -> str:
    """The traceback that the reason is from, with its chain. Without one, the last lines."""
    lines = [line[:MAX_LINE] for line in log.rstrip().splitlines()]
    root = reason.partition(THEN)[0]
    chains = chains_in(lines)
    named = [chain for chain in chains if _quoted(chain.causes[0].words) in root]
    if not named:
        return "\n".join(_around_last_words(lines, root))
    chain = max(named, key=lambda chain: (_length_quoted(chain, reason), chain.start))
    if chain.start == chain.raised[-1].line:
        return "\n".join(_around_last_words(lines, root))
    end = min(chain.start_of_next(chains, otherwise=len(lines)), chain.end + 2 * LAST_LINES)
    own = [n for n in range(chain.start, end) if split_rank(lines[n])[0] == chain.rank]
    return "\n".join(_shortened(lines, own, chain)).rstrip()


def _quoted(words: str) -> str:
    return words[:QUOTED].rstrip(".")


def _length_quoted(chain: Chain, reason: str) -> int:
    texts = {_quoted(raised.words) for raised in chain.causes}
    return sum(len(text) for text in texts if text in reason)


def _around_last_words(lines: list[str], root: str) -> list[str]:
    """A launcher's summary may have pushed them out of the last lines."""
    texts = [_quoted(split_rank(line)[1].strip()) for line in lines]
    place = max(range(len(lines)), key=lambda n: (len(texts[n]) * (texts[n] in root), n), default=0)
    start = max(0, min(place - LAST_LINES // 3, len(lines) - LAST_LINES))
    return lines[start : start + LAST_LINES]


def _shortened(lines: list[str], own: list[int], chain: Chain) -> Iterable[str]:
    """It keeps the start, the frames nearest to the root, and those nearest to the end."""
    root, last = (own.index(chain.causes[place].line) for place in (0, -1))
    kept = {*range(10), *range(root - 45, root + 10), *range(last - 35, last + 20)}
    is_short = len(own) <= MAX_ERROR_LINES
    for is_kept, run in groupby(range(len(own)), lambda place: is_short or place in kept):
        part = [lines[own[place]] for place in run]
        yield from part if is_kept else [f"... {len(part):,} more lines are in the log ..."]
