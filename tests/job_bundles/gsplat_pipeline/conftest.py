import pytest

from tests.job_bundles.gsplat_pipeline.captures import write_solved
from tests.job_bundles.gsplat_pipeline.steps import prepare


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """The output folder after Cameras, for the true cameras at 64 by 48 pixels."""
    folder = tmp_path_factory.mktemp("prepared")
    solved = write_solved(folder / "solved")
    assert prepare(folder / "out", InputImageDir=solved, ImageDownscaleFactor=5) is None
    return folder / "out"
