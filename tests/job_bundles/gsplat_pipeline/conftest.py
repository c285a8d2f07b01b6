import sys
from pathlib import Path

import pytest

from farm_splat.results.libraries import MIRROR_VARIABLE
from tests.job_bundles.gsplat_pipeline.captures import write_solved
from tests.job_bundles.gsplat_pipeline.steps import prepare
from tests.rehearsal.processes import QUIET


@pytest.fixture(scope="package", autouse=True)
def _libraries_from_disk():
    """For this process and for each machine of the rehearsal, so that none asks the CDN."""
    address = Path(sys.prefix, "node", "node_modules").as_uri()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(MIRROR_VARIABLE, address)
        patch.setitem(QUIET, MIRROR_VARIABLE, address)
        yield


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """The output folder after Cameras, for the true cameras at 64 by 48 pixels."""
    folder = tmp_path_factory.mktemp("prepared")
    solved = write_solved(folder / "solved")
    assert prepare(folder / "out", InputImageDir=solved, ImageDownscaleFactor=5) is None
    return folder / "out"
