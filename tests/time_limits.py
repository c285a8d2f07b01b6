"""A pytest plugin: a test that runs out of time fails by name, and its processes are ended.

PYTEST_DONT_REWRITE, as conftest.py imports it before pytest does.
"""

import faulthandler
import os
import signal
import sys
import uuid
from contextlib import suppress

import psutil
import pytest

from tests.rehearsal.processes import TEST_MARKER

# For what follows a timeout: a `finally` block or a fixture's teardown may hang too.
CLEAN_UP_SECONDS = 60
_SETTINGS = pytest.StashKey()
_STDERR = pytest.StashKey()


def set_limits(config, items, *, seconds, by_marker):
    """A test's own `timeout` marker wins, and so does --timeout."""
    if config.getoption("timeout") is not None:
        return
    for item in items:
        longer = [limit for name, limit in by_marker.items() if item.get_closest_marker(name)]
        if not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(max([seconds, *longer])))


def pytest_configure(config):
    config.stash[_STDERR] = os.dup(sys.__stderr__.fileno())  # before tests' output is captured


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(item, settings):
    result = yield
    if _SETTINGS not in item.stash:
        item.stash[_SETTINGS] = settings, set(psutil.pids())
        os.environ[TEST_MARKER] = uuid.uuid4().hex
    earlier, fail = item.stash[_SETTINGS][1], signal.getsignal(signal.SIGALRM)

    def on_alarm(*arguments):
        __tracebackhide__ = True
        try:
            fail(*arguments)  # which returns under a debugger
        except BaseException:
            _end_processes(earlier)  # now, as leaving `with Popen(...)` waits for the process
            raise

    if callable(fail):
        signal.signal(signal.SIGALRM, on_alarm)
        signal.setitimer(signal.ITIMER_REAL, settings.timeout, CLEAN_UP_SECONDS)
        # Native code can hang where no handler runs. This prints the test's stack, and exits.
        faulthandler.dump_traceback_later(
            settings.timeout + 3 * CLEAN_UP_SECONDS, exit=True, file=item.config.stash[_STDERR]
        )
    return result


@pytest.hookimpl(wrapper=True)
def pytest_timeout_cancel_timer():
    faulthandler.cancel_dump_traceback_later()
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    """pytest-timeout stops its clock at any failure, which would leave the teardown unlimited."""
    settings, _ = item.stash.get(_SETTINGS, (None, None))
    if settings and not settings.func_only and not signal.getitimer(signal.ITIMER_REAL)[0]:
        item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)
    return (yield)


def _end_processes(earlier_pids):
    """Those below this process that are new, and orphans that have this test's marker."""
    roots = [child for child in psutil.Process().children() if child.pid not in earlier_pids]
    roots += [
        process
        for process in psutil.process_iter(["environ"])
        if process.pid not in earlier_pids
        and (process.info["environ"] or {}).get(TEST_MARKER) == os.environ[TEST_MARKER]
    ]
    shared = {each for root in roots if _serves_later_tests(root) for each in _family(root)}
    for process in {each for root in roots for each in _family(root)} - shared:
        with suppress(psutil.Error):
            process.kill()


def _family(process):
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def _serves_later_tests(process):
    """A module's emulated AWS, and the Node process behind this process's CDK."""
    with suppress(psutil.Error):
        is_cdk = any("jsii-runtime" in word for word in process.cmdline())
        return process.ppid() == os.getpid() and (is_cdk or "REHEARSAL_AWS" in process.environ())
    return False
