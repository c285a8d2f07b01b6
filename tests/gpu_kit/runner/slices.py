"""Chooses the cases of one slice, and runs them in order until its time is up."""

import time
from dataclasses import replace

from .case import BLOCKED, CRASHED, NOT_RUN, PASSED, SKIPPED, TIMED_OUT, Result

LEAST_SECONDS = 1


def choose(cases, words):
    """Those whose ID holds one of the words, and what they need."""
    chosen = [case for case in cases if not words or any(word in case.id for word in words)]
    needed = {case.needs for case in chosen}
    return [case for case in cases if case in chosen or case.id in needed]


def run_slice(cases, results, *, deadline, run):
    """`run(case, seconds=)` returns a Result. `deadline` is of time.monotonic()."""
    is_first = True
    for case in cases:
        before = results[case.id]
        if before.status != NOT_RUN:
            continue
        if case.needs and results[case.needs].status not in (PASSED, SKIPPED):
            results[case.id] = Result(status=BLOCKED, note=f"needs {case.needs.split('::')[-1]}")
            continue
        left = deadline - time.monotonic()
        if left < max(LEAST_SECONDS, 0 if is_first else case.usual_seconds):
            return
        allowed = case.limit_seconds - before.seconds
        # This stands if the case takes the runner with it, so that the next slice moves on.
        results[case.id] = Result(status=CRASHED, note="the runner was killed during this case")
        try:
            result = run(case, seconds=min(left, allowed))
        except KeyboardInterrupt:
            results[case.id] = before
            raise
        result = replace(result, seconds=before.seconds + result.seconds)
        is_cut = result.status == TIMED_OUT and left < allowed
        if is_cut and case.is_setup:
            results[case.id] = replace(result, status=NOT_RUN, note="continues in the next slice")
            return
        if is_cut and not is_first:  # the first had all the time that a slice can give
            results[case.id] = Result(status=NOT_RUN, note="starts again in the next slice")
            return
        results[case.id], is_first = result, False
