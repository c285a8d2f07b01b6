"""A project as each release's `init` wrote it: under today's package, and upgraded."""

import json
import shutil

import pytest

from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.planning.build import find_recipe
from cuda_farm.jobs.planning.bundle import find_bundle, load_bundle
from cuda_farm.project import scaffold
from cuda_farm.project.provenance import RECORD, Record, fingerprint_in
from cuda_farm.project.scaffold import is_outdated, upgrade_project, write_project
from cuda_farm.project.worker_archive import build_archive
from tests.farms import apply_template
from tests.rehearsal.workstation import REPOSITORY
from tests.release.stored import RELEASES, summary_of, unpack
from tests.templates import synthesize

NOTICE = "is from another version of cuda-farm. To refresh it: cuda-farm init . --upgrade"
PART_OF_A_GPU = "may start a worker with as little as an eighth of an L4"
BUNDLES = sorted(path.name for path in (REPOSITORY / "job_bundles").iterdir())
SCRIPT = "job_bundles/rl_training/scripts/farm_rl/request.py"


def project_of(release, tmp_path):
    return unpack(tmp_path / "stored", release) / "project"


@pytest.fixture(params=RELEASES)
def project(request, tmp_path):
    return project_of(request.param, tmp_path)


def files_in(folder):
    paths = (p for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def contents_of(folder):
    """Its folders too, and its files whatever their line ends."""
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*"))
    return {name: fingerprint_in(folder, name) for name in names}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def append(path, text):
    path.write_text(path.read_text() + text)


def test_its_record_lists_all_of_its_files(project):
    names = [n for n in files_in(project) if n != RECORD and not n.endswith(".pyz")]
    assert Record.read(project).files == {name: fingerprint_in(project, name) for name in names}


@pytest.mark.long
def test_it_deploys_and_runs_as_it_is_and_says_that_it_is_outdated(cloud, user, tmp_path):
    project = project_of("d348f9a", tmp_path)
    template = synthesize()  # and, as that release deployed it, with no instance type excluded
    for resource in (r for r in template["Resources"].values() if r["Type"].endswith(":Fleet")):
        host = resource["Properties"]["Configuration"]["ServiceManagedEc2"]["InstanceCapabilities"]
        del host["ExcludedInstanceTypes"]
    apply_template(cloud, "CudaFarm", json.dumps(template))
    submit = ("run", "gpu_test", "--gpu-memory", "20", "--detach")
    assert PART_OF_A_GPU in user.cuda_farm(*submit, cwd=project)

    assert user.cuda_farm("up", cwd=project).startswith(f"This project {NOTICE}\n")
    (project / "code").mkdir()
    (project / "code/train.py").write_text("print('trained')")
    options = ("-p", "CondaPackages=", "--gpu-memory", "20", "--output", "out")
    output = user.cuda_farm("run", "code/train.py", *options, cwd=project)
    assert "\ntrained\n" in output
    assert PART_OF_A_GPU not in output
    assert summary_of(project / "out")["status"] == "succeeded"


@pytest.mark.slow
def test_once_upgraded_it_works_with_the_unmodified_clients(cloud, user, project):
    user.cuda_farm("init", ".", "--upgrade", "--copy", "run_script", cwd=project)
    user.run("cdk", "deploy", "--require-approval", "never", "--no-notices", cwd=project)
    user.cuda_farm("use", cwd=project)
    (project / "code").mkdir()
    script = ("-p", "CodeDir=code", "-p", "Command=python -c pass", "-p", "CondaPackages=")
    for bundle, options in (("gpu_test", ()), ("run_script", script)):
        submit = ("deadline", "bundle", "submit", f"job_bundles/{bundle}", "--yes", *options)
        user.run(*submit, cwd=project)
        assert "SUCCEEDED" in user.run("deadline", "job", "wait", cwd=project, timeout=300)


def test_its_unchanged_bundles_and_recipes_give_way_to_the_shipped_ones(project, monkeypatch):
    monkeypatch.chdir(project)
    for left_behind in ("scripts/__pycache__/a.pyc", "output/model.zip", ".DS_Store"):
        (project / "job_bundles/rl_training" / left_behind).parent.mkdir(exist_ok=True)
        (project / "job_bundles/rl_training" / left_behind).touch()
    for name in BUNDLES:
        shipped = REPOSITORY / "job_bundles" / name
        assert find_bundle(name) == find_bundle(f"job_bundles/{name}") == shipped
    assert find_recipe("gsplat") == REPOSITORY / "conda_recipes/gsplat/recipe.yaml"

    append(project / SCRIPT, "# mine\n")
    (project / "job_bundles/run_script/parameter_values.yaml").write_text("parameterValues: []")
    (project / "conda_recipes/gsplat/variants.yaml").unlink()
    for name in ("rl_training", "run_script"):
        assert find_bundle(name) == project / "job_bundles" / name
    assert find_recipe("gsplat") == project / "conda_recipes/gsplat/recipe.yaml"


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_an_untouched_one_becomes_a_new_one(project, tmp_path, line_end):
    for name, content in files_in(project).items():
        (project / name).write_bytes(content.replace(b"\n", line_end))
    assert is_outdated(project)
    done = upgrade_project(project)
    assert (done.changed, done.deleted, done.kept_folders) == ([], [], {})
    assert not is_outdated(project)
    write_project(tmp_path / "new")
    assert contents_of(project) == contents_of(tmp_path / "new")


def test_an_upgrade_keeps_a_jobs_outputs_and_refreshes_the_copies_asked_for(project, tmp_path):
    (model := project / "job_bundles/rl_training/output/model.zip").parent.mkdir()
    model.write_text("trained")
    upgrade_project(project, ["run_script"])
    upgrade_project(project)
    assert files_in(model.parents[1]) == {"output/model.zip": b"trained"}
    template = "job_bundles/run_script/template.yaml"
    assert (project / template).read_text() == (REPOSITORY / template).read_text()


def test_what_the_user_changed_or_deleted_stays_so_and_is_named(laptop, project):
    append(project / SCRIPT, "# mine\n")
    edit(project / "farm.yaml", "max_workers: 1", "max_workers: 3")
    (project / "conda_recipes/cuda-hello/variants.yaml").unlink()
    (project / "cdk.json").unlink()
    folders = [project / "job_bundles/rl_training", project / "conda_recipes/cuda-hello"]
    before = [*map(files_in, folders), (project / "farm.yaml").read_text()]

    output = laptop.cuda_farm("init", ".", "--upgrade", cwd=project)
    assert "Kept all of job_bundles/rl_training, where you changed scripts/farm_rl/req" in output
    assert "Kept all of conda_recipes/cuda-hello, where you changed variants.yaml.\n" in output
    assert "Kept farm.yaml, which you changed.\n" in output
    assert "Left out cdk.json, which you deleted.\n" in output
    assert "job_bundles/rl_training imports what this version of cuda-farm doesn't have" in output
    assert [*map(files_in, folders), (project / "farm.yaml").read_text()] == before
    assert not (project / "cdk.json").exists()
    done = upgrade_project(project)
    assert (done.written, done.removed, len(done.kept_folders)) == ([], [], 2)


@pytest.mark.long
def test_a_bundle_of_the_users_own_is_refused_until_its_imports_are_mended(laptop, tmp_path):
    project = project_of("76af267", tmp_path)
    mine = shutil.copytree(project / "job_bundles/rl_training", project / "job_bundles/mine")
    with pytest.raises(FarmError, match=r"preflight_rl.py:7: cuda_farm.core.sweep.read_sweep\n"):
        load_bundle(mine)

    # The steps in the changelog.
    edit(mine / "scripts/farm_rl/request.py", "core.sweep", "worker.program")
    preflight = mine / "scripts/preflight_rl.py"
    edit(preflight, "core.sweep import read_sweep, typed", "worker.program import sweep_values")
    edit(preflight, "sweep = read_sweep(", "# ")
    edit(preflight, "typed(trial.values)) for trial in", "values) for values in")
    edit(preflight, "sweep.trials", "sweep_values(parameters)")
    assert "imports what" not in laptop.cuda_farm("init", project, "--upgrade")
    assert (mine / "worker.pyz").read_bytes() == build_archive()
    (project / "bad.yml").write_text("default: {n_step: 5}")
    run = ("run", "mine", "--local", "-p")
    refusal = laptop.cuda_farm(*run, "Hyperparameters=bad.yml", cwd=project, expect=1)
    assert "Did you mean n_steps?" in refusal
    laptop.cuda_farm(*run, "Timesteps=64", "-p", "EvaluationEpisodes=1", cwd=project)


@pytest.mark.long
def test_a_changed_stack_reaches_the_template_after_an_upgrade(laptop, tmp_path):
    project = project_of("76af267", tmp_path)
    edit(project / "stacks/farm_stack.py", "a GPU farm on", "my own farm on")
    refusal = laptop.cuda_farm("export", "-o", "t.yaml", cwd=project, expect=1)
    assert "stacks/__init__.py:" in refusal
    assert "Traceback" not in refusal
    assert upgrade_project(project).changed == ["stacks/farm_stack.py"]
    laptop.cuda_farm("export", "-o", "t.yaml", cwd=project)
    assert "my own farm on" in (project / "t.yaml").read_text()


def test_a_changed_construct_is_never_dropped_from_a_deployment(laptop, tmp_path):
    project = project_of("d348f9a", tmp_path)
    edit(project / "stacks/fleet.py", '"WorkerLogs"', '"MyOwnLogs"')
    before = files_in(project / "stacks")
    output = laptop.cuda_farm("init", project, "--upgrade")
    assert "Kept all of stacks, where you changed fleet.py.\n" in output
    assert files_in(project / "stacks") == before
    assert ": cuda_farm.names." in laptop.cuda_farm("export", "-o", "t.yaml", cwd=project, expect=1)

    (project / "stacks/fleet.py").unlink()
    upgrade_project(project)
    assert files_in(project / "stacks") == files_in(REPOSITORY / "stacks")


def test_a_later_release_refreshes_what_this_one_wrote(tmp_path, monkeypatch):
    write_project(mine := tmp_path / "mine", ["cuda-hello"])
    write_project(later := tmp_path / "later", ["cuda-hello"])
    monkeypatch.setattr(scaffold, "shipped_project", lambda: later)
    for name in ("app.py", "conda_recipes/cuda-hello/recipe.yaml", "stacks/new.py"):
        (later / name).write_text("# later")
    (later / "job_bundles/gpu_test/parameter_values.yaml").unlink()
    (mine / "app.py").write_text("# mine")
    assert is_outdated(mine)
    done = upgrade_project(mine)
    assert done.written == ["conda_recipes/cuda-hello/recipe.yaml", "stacks/new.py"]
    assert done.removed == ["job_bundles/gpu_test/parameter_values.yaml"]
    assert done.changed == ["app.py"]


def test_an_upgrade_removes_nothing_outside_its_project(project, tmp_path):
    (tmp_path / "stored/notes").write_text("keep")
    Record.read(project).write()
    record = json.loads((project / RECORD).read_text())
    record["files"]["../notes"] = fingerprint_in(project.parent, "notes")
    (project / RECORD).write_text(json.dumps(record))
    shared = (project / "conda_recipes/gsplat").rename(tmp_path / "shared")
    (project / "conda_recipes/gsplat").symlink_to(shared)
    upgrade_project(project)
    assert (tmp_path / "stored/notes").exists()
    assert (shared / "recipe.yaml").exists()


def test_a_folder_that_is_no_project_is_left_alone(tmp_path):
    with pytest.raises(FarmError, match="holds no project to upgrade"):
        upgrade_project(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_so_is_a_clone_whose_files_are_those_of_the_first_release(tmp_path):
    (clone := project_of("d348f9a", tmp_path)).joinpath("cuda_farm").mkdir()
    with pytest.raises(FarmError, match="holds no project to upgrade"):
        upgrade_project(clone)
