"""The kit's only conftest.py. The repository's own need the rehearsal cloud."""

from pathlib import Path

import pytest


@pytest.fixture
def prepared():
    """Made when the kit is packed, since COLMAP and PyAV are too large to travel."""
    return Path(__file__).with_name("prepared")


def pytest_collection_finish(session):
    """Finds a missing fixture while packing, where a skip would hide it."""
    for item in session.items:
        known = {*item._fixtureinfo.name2fixturedefs, "request"}
        if missing := set(item.fixturenames) - known:
            raise pytest.UsageError(
                f"{item.nodeid} needs the fixture {min(missing)}, which doesn't travel. Define it "
                "in the test's own file, or in tests/gpu_kit/kit_conftest.py."
            )
