"""What a bundle may ask for depends on where it is, and not on its name."""

import shutil

import pytest

from cuda_farm.core.errors import FarmError
from cuda_farm.farm.target import Target
from cuda_farm.jobs.planning.build import build_request, find_recipe
from cuda_farm.jobs.planning.bundle import load_bundle
from cuda_farm.jobs.remote.destination import OnFarm
from cuda_farm.project.scaffold import write_project
from tests.plans import plan


@pytest.fixture
def project(tmp_path, monkeypatch):
    write_project(project := tmp_path / "project", ["conda_build", "rl_training"])
    monkeypatch.chdir(project)
    return project


def test_a_downloaded_bundles_checks_are_not_run_on_this_machine(project, tmp_path):
    mine = (project / "job_bundles/rl_training").rename(project / "job_bundles/mine")
    (mine / "scripts/preflight_rl.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    plan(str(shutil.copytree(mine, tmp_path / "downloads/job_bundles/mine")))
    assert not (tmp_path / "ran").exists()
    plan("mine")
    assert (tmp_path / "ran").exists()


def test_only_a_bundle_in_the_project_may_ask_for_the_build_queue(project, tmp_path):
    mine = (project / "job_bundles/conda_build").rename(project / "job_bundles/mine")
    assert (load_bundle(mine).builds_packages, load_bundle(mine).is_trusted) == (True, True)
    downloaded = load_bundle(shutil.copytree(mine, tmp_path / "conda_build"))
    with pytest.raises(FarmError, match="asks for the build queue"):
        OnFarm(Target()).added_parameters(downloaded)


def test_a_build_bundle_that_names_no_queue_is_refused(project):
    (project / "job_bundles/conda_build/parameter_values.yaml").unlink()
    recipe = find_recipe("cuda-hello")
    with pytest.raises(FarmError, match="set cuda-farm:queue to build"):
        build_request(Target(), recipe, channel=None, architectures=None, parameters={})
