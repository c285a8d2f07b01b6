"""The forms of sbatch's values. Each ValueError says what to write."""

import math
import re
from typing import NamedTuple

from cuda_farm.spec.sweep_design import MAX_TRIALS

MAX_ARRAY_INDEX = 4_000_000  # as in Slurm
MAX_SIGNAL_SECONDS = 65_535
_MIB = {"K": 2**-10, "M": 1, "G": 2**10, "T": 2**20}
# By their numbers on Linux. The others can't be caught, or say that a program has crashed.
_SIGNALS = {1: "HUP", 2: "INT", 3: "QUIT", 10: "USR1", 12: "USR2", 14: "ALRM", 15: "TERM"}
_SIGNALS |= {18: "CONT", 23: "URG", 24: "XCPU"}


class Array(NamedTuple):
    indexes: list[int]
    step: int
    most_at_once: int  # 0 for any number


class Signal(NamedTuple):
    name: str = ""
    seconds: int = 0
    is_for_the_script: bool = False


def seconds_in(text: str) -> int:
    """Slurm counts whole minutes, and rounds up. 0 is no limit."""
    if text.lower() in ("infinite", "unlimited", "-1"):
        return 0
    if not (found := re.fullmatch(r"(?:(\d{1,6})-)?(\d{1,9}(?::\d{1,9}){0,2})", text, re.ASCII)):
        raise ValueError("Write MINUTES, HOURS:MINUTES:SECONDS or DAYS-HOURS:MINUTES:SECONDS.")
    parts = list(map(int, found[2].split(":")))
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = 86_400 * int(found[1] or 0) + sum(n * u for n, u in zip(parts, units, strict=False))
    return 60 * math.ceil(seconds / 60)


def mib_in(text: str) -> int:
    if not (found := re.fullmatch(r"(\d{1,12})(?:([KMGT])B?)?", text.upper(), re.ASCII)):
        raise ValueError("Give a whole number and one of K, M, G and T, as in 16G.")
    return math.ceil(int(found[1]) * _MIB[found[2] or "M"])


def array_in(text: str) -> Array:
    listed, has_limit, limit = text.partition("%")
    items = listed.removeprefix("[").removesuffix("]").split(",")
    form = r"(\d{1,18})(?:-(\d{1,18})(?::(\d{1,18}))?)?"
    ranges = []
    for found in (re.fullmatch(form, item, re.ASCII) for item in items):
        if not found or (has_limit and not re.fullmatch(r"\d{1,9}", limit, re.ASCII)):
            advice = " No shell reads this line, so write the numbers." * ("$" in text)
            raise ValueError(f"Write it like 0-15, 0,6,16-32, 0-15:4 or 0-15%4.{advice}")
        first, last, step = int(found[1]), int(found[2] or found[1]), int(found[3] or 1)
        if first > last or not step:
            raise ValueError(f"{found[0]} holds no index. Write FIRST-LAST or FIRST-LAST:STEP.")
        ranges.append(range(first, last + 1, step))
    if (count := sum(map(len, ranges))) > MAX_TRIALS:
        raise ValueError(
            f"Has {count:,} elements, and the limit is {MAX_TRIALS:,}. Split it into several jobs."
        )
    indexes = sorted({index for each in ranges for index in each})
    if indexes[-1] > MAX_ARRAY_INDEX:
        raise ValueError(f"The highest index may be {MAX_ARRAY_INDEX:,}. Use smaller numbers.")
    return Array(indexes, ranges[0].step if len(ranges) == 1 else 1, int(limit or 0))


def signal_in(text: str) -> Signal:
    found = re.fullmatch(r"(?:([BR]{1,2}):)?(?:SIG)?(\w{1,9})(?:@(\d{1,9}))?", text.upper(), re.A)
    if not found or int(found[3] or 0) > MAX_SIGNAL_SECONDS:
        raise ValueError(
            f"Write it like USR1@90 or B:USR1@90, with {MAX_SIGNAL_SECONDS:,} seconds at most."
        )
    name = _SIGNALS.get(int(found[2]), "") if found[2].isdigit() else found[2]
    if name not in _SIGNALS.values():
        raise ValueError(f"Use one of these signals: {', '.join(_SIGNALS.values())}.")
    return Signal(f"SIG{name}", int(found[3] or 60), "B" in (found[1] or ""))
