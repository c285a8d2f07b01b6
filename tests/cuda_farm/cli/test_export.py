import pytest
import yaml

from tests.rehearsal.workstation import REPOSITORY


@pytest.mark.long
def test_the_committed_template_is_current(laptop):
    laptop.run("cuda-farm", "export", "-o", "new folder/template.yaml")
    fresh = (laptop.project / "new folder/template.yaml").read_text()
    assert fresh == (REPOSITORY / "console/cuda-farm.yaml").read_text(), "run `make generate`"


@pytest.mark.long
def test_the_configuration_gives_the_defaults_and_warnings(laptop):
    (laptop.home / "été.yaml").write_text(
        "name: Été\nfleets: {cpu: {gpus: []}, x: {min_workers: 1}}"
    )
    output = laptop.run(
        "cuda-farm", "export", "-o", "t.yaml", "--config", "été.yaml", cwd=laptop.home
    )
    assert "Warning: fleets.x.min_workers = 1" in output
    parameters = yaml.safe_load((laptop.home / "t.yaml").read_text())["Parameters"]
    assert parameters["FarmName"]["Default"] == "Été"
    assert parameters["MaxCUDALinuxWorkerCount"]["MinValue"] == 1


def test_a_bad_file_writes_nothing(laptop):
    laptop.configure("nme: x")
    output = laptop.run("cuda-farm", "export", "-o", "t.yaml", expect=1)
    assert output == "Error: farm.yaml, line 1: nme = x: unknown key. Did you mean name?\n"
    assert not (laptop.project / "t.yaml").exists()


def test_the_configuration_is_never_overwritten(laptop):
    laptop.configure("name: Mine")
    assert "another name" in laptop.run("cuda-farm", "export", "-o", "./farm.yaml", expect=1)
    assert (laptop.project / "farm.yaml").read_text() == "name: Mine"
