"""Metrics that a program only prints, found by the user's regular expressions."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

from cuda_farm.core.layout import LOG
from cuda_farm.report.sources.source import COUNTED, GrowingFile, Place, Reports
from cuda_farm.spec.metric_patterns import compiled

MAX_LINE = 4000
SEARCH_SECONDS = 0.25
# A pattern is given up once it has cost this much, and this share of the time since the start.
MAX_SECONDS, MAX_SHARE = 2, 0.25
_SEGMENT = re.compile(r"([^\r\n]+)(\r(?!\n))?")
_EXPONENT = re.compile(r"[eE][-+]?\d+")
_RANK_LABEL = re.compile(r"(?<![^\r\n])\[rank\d+\]: ")
_NOT_FINITE = re.compile(r"\b(nan|inf)\b", re.IGNORECASE)
# "batches with loss nan: 0" is a count.
_LOSS = re.compile(
    r"""(?i)loss['"]? *(?:[:=] *)?['"]?(?:tensor\()?-?(?:(nan)\b(?! ?[:=] ?\d| count)|\.?\d)"""
)


class PrintedMetrics(GrowingFile):
    """Unless a pattern has a group named `step`, its steps count its reports."""

    title = "printed"

    def __init__(self, patterns: Mapping[str, str]) -> None:
        super().__init__(LOG)
        self._patterns = {name: compiled(text) for name, text in patterns.items()}
        self._counts, self._costs = dict.fromkeys(patterns, 0), dict.fromkeys(patterns, 0.0)
        self._redrawn: dict[str, tuple[str, str]] = {}
        self._started = time.monotonic()
        self.given_up: list[str] = []

    @staticmethod
    def may_hold_metrics(name: str) -> bool:
        return name == LOG

    def _read_on(self, file: IO[bytes], reports: Reports, *, end: int, is_whole: bool) -> None:
        while self.offset < end and (
            lines := file.readlines(min(end - self.offset, 2**20) - 1 or 1)
        ):
            self.search(b"".join(lines).decode(errors="replace"), reports)
            self.offset = file.tell()

    def search(self, text: str, reports: Reports, now: float = 0) -> None:
        """`text` ends where a line, or one drawing of a progress bar, does."""
        segments = _SEGMENT.findall(_RANK_LABEL.sub("", text))
        for name, pattern in list(self._patterns.items()):
            allowed = max(MAX_SECONDS, MAX_SHARE * (time.monotonic() - self._started))
            give_up_at = time.thread_time() + allowed - self._costs[name]
            for number, (line, is_redrawn) in enumerate(segments):
                is_slow = False
                try:
                    found = _search(pattern, line)
                except TimeoutError:
                    found, is_slow = None, True
                if found:
                    self._take(name, found, line, bool(is_redrawn), reports, now)
                if (is_slow or not number % 16) and time.thread_time() > give_up_at:
                    self.given_up.append(name)
                    del self._patterns[name]
                    break
            self._costs[name] = time.thread_time() + allowed - give_up_at

    def _take(
        self, name: str, found: Any, line: str, is_redrawn: bool, reports: Reports, now: float
    ) -> None:
        names = found.re.groupindex
        groups = [n for n in range(1, found.re.groups + 1) if n != names.get("step") and found[n]]
        group = names.get("value") or next(iter(groups), 0)
        # `[0-9.]+` would take 3e-05 for 3, and a sentence's full stop for part of its number.
        exponent = _EXPONENT.match(found.string, found.end(group))
        text = line[slice(*found.span(group))].strip().rstrip(".,") + (
            exponent[0] if exponent else ""
        )
        drawn = (text, found["step"] if "step" in names else "")
        is_repeat = self._redrawn.pop(name, None) == drawn
        self._redrawn |= {name: drawn} if is_redrawn else {}
        with suppress(ValueError, AttributeError):
            value = float(text)
            if is_repeat:
                return
            self._counts[name] += 1
            step = (
                float(line[slice(*found.span("step"))].replace(",", ""))
                if "step" in names
                else self._counts[name]
            )
            if math.isfinite(step):
                reports(Place("step" if "step" in names else COUNTED))(name, step, value, now)


def last_loss_is_nan(text: str) -> bool:
    """Infinity doesn't count, since limits and best losses are printed as that."""
    return any(_LOSS.findall(text)[-1:])


def _search(pattern: Any, line: str) -> Any:
    """A pattern that takes only digits would miss the `nan` of a run that has diverged."""
    found = pattern.search(line, endpos=MAX_LINE, timeout=SEARCH_SECONDS)
    if not found and (as_digits := _NOT_FINITE.sub("0.0", line[:MAX_LINE])) != line[:MAX_LINE]:
        return pattern.search(as_digits, timeout=SEARCH_SECONDS)
    return found
