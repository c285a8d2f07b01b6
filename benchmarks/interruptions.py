"""Interrupts real runs at seeded moments, and counts what their resumes find.

Usage: python -m benchmarks.interruptions [COUNT]
"""

import itertools
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.interruptions.chain import BLOWS, Outcome, interrupt
from tests.interruptions.saver import STYLES

BLOWS_A_RUN = 25
RUNS_AT_ONCE = 8


def run(seed: int, style: str) -> list[Outcome]:
    blows = itertools.islice(itertools.cycle(BLOWS), seed, seed + BLOWS_A_RUN)
    with tempfile.TemporaryDirectory() as folder:
        own = "out" if seed // len(STYLES) % 2 else ""  # every other round of the styles
        outcomes = list(interrupt(Path(folder), style, list(blows), seed=seed, own_folder=own))
    for outcome in outcomes:
        if outcome.fault:
            print(f"{outcome.fault}: {outcome}, seed {seed}", flush=True)
    return outcomes


def main(count: int) -> int:
    styles = list(itertools.islice(itertools.cycle(STYLES), -(-count // BLOWS_A_RUN)))
    with ThreadPoolExecutor(RUNS_AT_ONCE) as pool:
        outcomes = [each for chain in pool.map(run, itertools.count(), styles) for each in chain]
    for blow in BLOWS:
        own = [outcome for outcome in outcomes if outcome.blow == blow]
        faults = Counter(outcome.fault for outcome in own if outcome.fault)
        lost = max(outcome.seconds_lost for outcome in own)
        print(
            f"{blow}: {len(own)} times, faults: {dict(faults) or 'none'}, lost up to {lost:.1f} s"
        )
    return int(any(outcome.fault for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1000))
