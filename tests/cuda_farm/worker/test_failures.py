"""Which trials a report groups, and what it shows of their logs."""

import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from cuda_farm.report.failures import MAX_ERROR_LINES, MAX_LOGS, failures_of, whole_error

EXITED = "it exited with code 1"
FULL = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate"
LINK = "\nThe above exception was the direct cause of the following exception:\n\n"


@contextmanager
def log_of(trial):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "output.log")).write_text(f"log of {trial}")
        yield path


def failures(reasons):
    rows = [
        {"name": f"trial-{n:03}", "status": "failed", "exit_code": 1, "reason": EXITED + reason}
        for n, reason in enumerate(reasons, 1)
    ]
    return failures_of(rows, SimpleNamespace(log=log_of))


def traceback_of(error, frames=1):
    frame = '  File "a.py", line 1, in f\n    g()\n'
    return f"Traceback (most recent call last):\n{frame * frames}{error}\n"


@pytest.mark.parametrize(
    "reason",
    [
        ": ValueError: batch of {n} is too large",
        ": KeyError: 'layer{n}'",
        ": FileNotFoundError: 'data/fold-{n}.csv'",
        ": FileNotFoundError: '/s/scratch-abcdefgh/trial-00{n}/{n}.pt'",
        ": OSError: status 0x8000000{n}",
        ": OSError: a (then RuntimeError: stage {n})",
        ". Its last line was: stage {n}",
        f": {FULL} {{n}}.00 GiB. GPU 0 has a total capacity of 22 GiB",
        f": {FULL} 2 GiB. GPU 0 has a total capacity of 22 GiB (then OSError: stage {{n}})",
    ],
)
def test_no_trial_is_listed_under_anothers_reason(reason):
    found = failures(reason.format(n=n) for n in (1, 2, 3))
    assert [[row["reason"] for row in each.trials] for each in found] == [
        [EXITED + reason.format(n=n)] for n in (1, 2, 3)
    ]


@pytest.mark.parametrize(
    "reason",
    [
        ": FileNotFoundError: '/sessions/s{n}/scratch-abcdefg{n}/trial-00{n}/output/a.pt'",
        ": FileNotFoundError: '/s/scratch-abcdefgh/work-{n}/a.pt'",
        ": OSError: /tmp/tmpabcdef_{n}/a is empty",
        ": RuntimeError: DataLoader worker (pid 41{n}) is killed by signal: Bus error.",
        ": TypeError: <Net object at 0x7f3a5c0012{n}0> is no tensor",
        ": 2026-01-0{n} 10:00:0{n},12{n} ERROR no data",
        ": FileNotFoundError: 'outputs/2026-01-01/10-00-0{n}/a.pt'",
        f": {FULL} 2 GiB. GPU {{n}} has a total capacity of 22 GiB of which {{n}} MiB is free.",
        f": {FULL} 2 GiB (GPU 0; 22 GiB total capacity; {{n}} GiB already allocated)",
    ],
)
def test_what_says_nothing_of_the_cause_may_differ(reason):
    found = failures([*(reason.format(n=n) for n in (1, 2, 3)), ": KeyError: 'a'"])
    assert [len(each.trials) for each in found] == [3, 1]


def test_only_the_commonest_causes_have_their_logs_read():
    found = failures([*(f": KeyError: {n}" for n in range(1000)), ": KeyError: 999"])
    assert (len(found), found[0].error) == (1000, "log of trial-1000")
    assert sum(bool(each.error) for each in found) == MAX_LOGS


def test_the_error_is_the_traceback_that_the_reason_names():
    named = traceback_of("KeyError: 12") + LINK + traceback_of("OSError: b") + "Cleaning up"
    log = f"step 1\n{named}\n{traceback_of('KeyError: 1')}{traceback_of('KeyError: 12')}"
    assert whole_error(log, f"{EXITED}: KeyError: 12 (then OSError: b)") == named


def test_a_long_chain_keeps_its_root_and_its_end():
    errors = ["OSError: root", *(f"ValueError: {letter}" for letter in "abc")]
    log = LINK.join(traceback_of(error, frames=90) for error in errors)
    lines = whole_error(log, f"{EXITED}: OSError: root (then ValueError: c)").splitlines()
    assert lines[0].startswith("Traceback")
    assert [line for line in lines if "Error" in line] == ["OSError: root", "ValueError: c"]
    assert len(lines) <= MAX_ERROR_LINES + 2


def test_a_handled_traceback_is_not_shown_for_another_reason():
    steps = [f"step {n}" for n in range(40)]
    log = traceback_of("KeyError: 1") + "\n".join(steps)
    assert whole_error(log, f"{EXITED}. Its last line was: step 39").splitlines() == steps[-15:]
