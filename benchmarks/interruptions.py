"""Interrupts real runs at seeded moments, and counts what their resumes find.

Usage: python -m benchmarks.interruptions [COUNT]
"""

import math
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.interruptions.chain import BLOWS, Outcome, interrupt
from tests.interruptions.saver import STYLES

BLOWS_A_RUN = 19
RUNS_AT_ONCE = 8


def run(seed: int, *, in_first_save: bool = False) -> list[Outcome]:
    style = list(STYLES)[seed % len(STYLES)]
    own = "out" if seed // len(STYLES) % 2 else ""  # every other round of the styles
    count = 1 if in_first_save else BLOWS_A_RUN
    blows = [BLOWS[(seed + number) % len(BLOWS)] for number in range(count)]
    with tempfile.TemporaryDirectory() as folder:
        outcomes: list[Outcome] = interrupt(
            Path(folder), style, blows, seed=seed, own_folder=own, in_first_save=in_first_save
        )
    for outcome in outcomes:
        if outcome.fault:
            print(f"{outcome.fault}: {outcome}, seed {seed}", flush=True)
    return outcomes


def run_into_a_first_save(seed: int) -> list[Outcome]:
    """A blow that comes too late for the save counts as any other, and another is tried."""
    outcomes = run(seed, in_first_save=True)
    while not outcomes[-1].is_in_first_save:
        seed += 2 * len(STYLES) * len(BLOWS) * 1000  # the same style, folder and blow
        outcomes += run(seed, in_first_save=True)
    return outcomes


def main(count: int) -> int:
    # Whole rounds, so that half of the runs save in their own folders.
    def rounded(runs: float) -> range:
        return range(2 * len(STYLES) * math.ceil(runs / (2 * len(STYLES))))

    with ThreadPoolExecutor(RUNS_AT_ONCE) as pool:
        chains = [*pool.map(run_into_a_first_save, rounded(count / 10))]
        chains += pool.map(run, rounded(0.9 * count / BLOWS_A_RUN))
    outcomes = [outcome for chain in chains for outcome in chain]
    first = sum(outcome.is_in_first_save for outcome in outcomes)
    unknown = sum(bool(each.restart) and each.restart["continued"] is None for each in outcomes)
    print(f"{len(outcomes)} blows, {first} in a first save. {unknown} restarts of unknown outcome.")
    for blow in BLOWS:
        own = [outcome for outcome in outcomes if outcome.blow == blow]
        faults = Counter(outcome.fault for outcome in own if outcome.fault)
        lost = max(outcome.seconds_lost for outcome in own)
        print(
            f"{blow}: {len(own)} times, faults: {dict(faults) or 'none'}, lost up to {lost:.1f} s"
        )
    return int(any(outcome.fault for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 2000))
