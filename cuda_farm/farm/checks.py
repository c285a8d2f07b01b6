"""The outcome of one of `doctor`'s checks."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal["ok", "warning", "unknown", "failed"]


@dataclass(frozen=True)
class Check:
    verdict: Verdict
    text: str
