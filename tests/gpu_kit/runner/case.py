"""Runs one pytest case in a process of its own, and reads what came of it."""

import sys
import time
from dataclasses import dataclass
from xml.etree import ElementTree

from .process import run_limited

PASSED, SKIPPED, FAILED, CRASHED = "passed", "skipped", "FAILED", "CRASHED"
TIMED_OUT, BLOCKED, NOT_RUN = "TIMED OUT", "BLOCKED", "not run"
MOST_LOG_CHARACTERS = 60_000


@dataclass(frozen=True, kw_only=True)
class Case:
    id: str  # pytest's
    kind: str
    limit_seconds: float
    # It doesn't start in a slice that has less than this left.
    usual_seconds: float = 0
    # It prepares this machine for other cases, and continues where it was stopped.
    is_setup: bool = False
    needs: str = ""  # the ID of such a case


@dataclass(frozen=True, kw_only=True)
class Result:
    status: str
    note: str = ""
    seconds: float = 0
    machine: str = ""
    log: str = ""


def run_case(case, *, seconds, project, env, scratch, machine):
    report, log = scratch / "case.xml", scratch / "case.log"
    report.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pytest", "-q", "-s", "--tb=short", f"--junitxml={report}"]
    command += [f"--basetemp={scratch / 'tmp'}", case.id]
    if not case.is_setup:  # a case that hangs then says where
        command += ["-o", f"faulthandler_timeout={seconds * 0.9}"]
    started = time.monotonic()
    code = run_limited(command, seconds=seconds, cwd=project, env=env, log=log)
    if code is None:
        status, note = TIMED_OUT, f"stopped after {seconds:.0f} s"
    else:
        status, note = _outcome(report, code)
    return Result(
        status=status,
        note=note,
        seconds=time.monotonic() - started,
        machine=machine,
        log=log.read_text("utf-8", errors="replace")[-MOST_LOG_CHARACTERS:],
    )


def _outcome(report, code):
    """Pytest exits with 0 after a skip too, so only its report can tell that a case passed."""
    crash = CRASHED, f"killed by signal {-code}" if code < 0 else f"pytest exited with {code}"
    try:
        test = ElementTree.parse(report).find(".//testcase")
    except (OSError, ElementTree.ParseError):
        return crash
    if test is None or not test.get("name"):
        return crash
    for tag, status in (("failure", FAILED), ("error", FAILED), ("skipped", SKIPPED)):
        if (element := test.find(tag)) is not None:
            message = element.get("message", "")
            if message.startswith("collection "):  # the cause is then in the text alone
                message = element.text.splitlines()[-1]
            return status, message.partition("\n")[0]
    notes = [each.get("value") for each in test.iter("property")]
    return crash if code else (PASSED, "; ".join(notes))
