"""A project as d348f9a's `init` wrote it: under today's package, and upgraded."""

import json

import pytest

from cuda_farm.core.errors import FarmError
from cuda_farm.project import scaffold
from cuda_farm.project.provenance import RECORD, fingerprint_in, first_release
from cuda_farm.project.upgrade import outdated_notice, upgrade_project
from tests.release.stored import summary_of, unpack

NOTICE = "is from another version of cuda-farm. To refresh it: cuda-farm init . --upgrade"


@pytest.fixture
def project(tmp_path):
    return unpack(tmp_path / "stored") / "project"


def files_in(folder):
    paths = (p for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_list_of_its_files_is_right(project):
    assert first_release() == {name: fingerprint_in(project, name) for name in files_in(project)}


def test_it_deploys_and_runs_as_it_is_and_says_that_it_is_outdated(user, project):
    output = user.cuda_farm("up", cwd=project)
    assert output.startswith(f"stacks {NOTICE}\n")
    assert "Deprecat" not in output
    (project / "code").mkdir()
    (project / "code/train.py").write_text("print('trained')")
    options = ("-p", "CondaPackages=", "--gpu-memory", "20", "--output", "out")
    output = user.cuda_farm("run", "code/train.py", *options, cwd=project)
    assert output.count(NOTICE) == 1
    assert "may start a worker with as little as an eighth of an L4" in output
    assert "\ntrained\n" in output
    assert summary_of(project / "out")["status"] == "succeeded"


def test_its_own_checks_still_run_before_a_job(laptop, project):
    (project / "bad.yml").write_text("default: {n_step: 5}")
    arguments = ("run", "rl_training", "--local", "-p", "Hyperparameters=bad.yml")
    assert "Did you mean n_steps?" in laptop.cuda_farm(*arguments, cwd=project, expect=1)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_an_untouched_one_becomes_a_new_one(project, tmp_path, line_end):
    for name, content in files_in(project).items():
        if not name.endswith(".pyz"):
            (project / name).write_bytes(content.replace(b"\n", line_end))
    assert upgrade_project(project).changed == []
    scaffold.write_project(tmp_path / "new")
    names = files_in(tmp_path / "new").keys()
    assert files_in(project).keys() == names
    assert [
        n for n in names if fingerprint_in(project, n) != fingerprint_in(tmp_path / "new", n)
    ] == []
    assert outdated_notice(project / "job_bundles/run_script") is None


def test_what_the_user_changed_or_deleted_stays_so_and_still_works(laptop, project):
    script = "job_bundles/rl_training/scripts/farm_rl/request.py"
    (project / script).write_text((project / script).read_text() + "# mine\n")
    edit(project / "farm.yaml", "max_workers: 1", "max_workers: 3")
    (project / "conda_recipes/cuda-hello/variants.yaml").unlink()
    mine = {name: (project / name).read_bytes() for name in (script, "farm.yaml")}

    output = laptop.cuda_farm("init", ".", "--upgrade", cwd=project)
    assert f"Kept {script}, which you changed; ours is newer too.\n" in output
    assert "Kept farm.yaml, which you changed; ours is newer too.\n" in output
    assert "Kept the rest of job_bundles/rl_training/ as it was too" in output
    assert "Left out conda_recipes/cuda-hello/variants.yaml" in output
    assert {name: (project / name).read_bytes() for name in mine} == mine
    assert not (project / "conda_recipes/cuda-hello/variants.yaml").exists()
    assert laptop.cuda_farm("init", project, "--upgrade").startswith("There was nothing to refresh")
    options = ("-p", "Timesteps=64", "-p", "EvaluationEpisodes=1")
    output = laptop.cuda_farm("run", "rl_training", "--local", *options, cwd=project)
    assert "another version" not in output


def test_a_changed_construct_still_reaches_the_template(laptop, project):
    edit(project / "stacks/fleet.py", '"WorkerLogs"', '"MyOwnLogs"')
    before = files_in(project / "stacks")
    assert "Kept all of stacks/ as it was" in laptop.cuda_farm("init", project, "--upgrade")
    assert files_in(project / "stacks") == before
    assert "another version" not in laptop.cuda_farm("export", "-o", "t.yaml", cwd=project)
    assert "MyOwnLogs" in (project / "t.yaml").read_text()


def test_a_later_release_refreshes_what_this_one_wrote(tmp_path, monkeypatch):
    scaffold.write_project(tmp_path / "mine")
    scaffold.write_project(later := tmp_path / "later")
    monkeypatch.setattr(scaffold, "shipped_project", lambda: later)
    for name in ("app.py", "job_bundles/gpu_test/template.yaml"):
        (later / name).write_text("# later")
    (later / "job_bundles/gpu_test/parameter_values.yaml").unlink()
    (tmp_path / "mine/app.py").write_text("# mine")
    assert outdated_notice(tmp_path / "mine/job_bundles/gpu_test")
    done = upgrade_project(tmp_path / "mine")
    assert (done.refreshed, done.behind) == (["job_bundles/gpu_test/template.yaml"], ["app.py"])
    assert done.removed == ["job_bundles/gpu_test/parameter_values.yaml"]


def test_a_record_removes_nothing_outside_its_project(tmp_path):
    scaffold.write_project(tmp_path / "mine")
    (tmp_path / "notes").write_text("keep")
    record = json.loads((tmp_path / "mine" / RECORD).read_text())
    record["files"]["../notes"] = fingerprint_in(tmp_path, "notes")
    (tmp_path / "mine" / RECORD).write_text(json.dumps(record))
    assert upgrade_project(tmp_path / "mine").removed == []


def test_a_folder_that_is_no_project_is_left_alone(tmp_path):
    with pytest.raises(FarmError, match="holds no project to upgrade"):
        upgrade_project(tmp_path)
    assert list(tmp_path.iterdir()) == []
