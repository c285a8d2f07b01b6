"""A pytest plugin: the programs that tests start can be interrupted, however pytest was started.

A shell starts a background job with SIGINT and SIGQUIT ignored, and programs inherit that.
SIGHUP is left alone, so that a run under nohup outlives its terminal.
"""

import signal

import pytest

SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


@pytest.fixture(scope="session", autouse=True)
def _programs_get_default_signals():
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    for number in SIGNALS:
        if signal.getsignal(number) is signal.SIG_IGN:
            # pytest still ignores it, but a new program gets the default in place of a handler.
            signal.signal(number, lambda *_: None)
