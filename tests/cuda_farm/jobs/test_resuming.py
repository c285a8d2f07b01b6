"""What a resume recovers of the earlier run's settings, and what it refuses to go without."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.events import ignore
from cuda_farm.jobs.history import receipts
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.stored import stored_spec_of_task
from tests.plans import plan
from tests.projects import write_files

PROJECT = {"pyproject.toml": "", "src/t.py": "", "s.yaml": "grid: {a: [1, 2]}", "scans/a": ""}


@pytest.fixture
def project(here):
    return write_files(here, PROJECT)


def move_to(folder, monkeypatch):
    """The project, as another computer has it."""
    Path.cwd().rename(folder)
    monkeypatch.chdir(folder)
    return folder.resolve()


def test_the_options_that_are_no_parameters_carry_over(project):
    first = plan("src/t.py", gpus=2, gpu_memory=40, fleet="big", retries=3, max_hours=1)
    second = plan(after=first, gpu_memory=60)
    spec = plan(after=second).plan.spec
    assert (spec.gpus, spec.gpu_memory_gib, spec.fleet, spec.retries) == (2, 60, "big", 3)
    assert second["MaxHours"] == 0
    assert "--gpus 2 --fleet big --retries 3" in second.said
    assert plan(after=first, fleet="").plan.spec.fleet == ""


def test_a_run_moves_between_gpus_and_none(project):
    on_cpu = plan(after=plan("src/t.py", gpu_memory=40), gpus=0)
    assert (on_cpu["Device"], on_cpu.plan.spec.gpu_memory_gib) == ("cpu", None)
    assert plan(after=on_cpu)["Device"] == "cpu"
    back = plan(after=on_cpu, gpu_memory=20)
    assert (back["Device"], back.plan.spec.gpus) == ("auto", None)


@pytest.mark.parametrize("program", [{"what": "src/t.py"}, {"command": "python src/t.py"}])
@pytest.mark.parametrize("typed_in", [".", "src", ".."])
def test_another_clone_gives_the_paths(project, monkeypatch, program, typed_in):
    options = {"data": "scans", "parameters": {"SweepFile": "s.yaml"}, "args": ["--lr", "1"]}
    first = plan(**program, **options, exclude=[project / "scans"])
    assert str(project) not in json.dumps(first.plan.stored, ensure_ascii=False)
    clone = move_to(project.with_name("clone"), monkeypatch)
    monkeypatch.chdir(typed_in)
    second = plan(after=first)
    assert (second["SweepFile"], second["DataDir"]) == (str(clone / "s.yaml"), str(clone / "scans"))
    assert (second["Command"], second["WorkDir"]) == (first["Command"], first["WorkDir"])
    assert (second.files, second.plan.upload.code.root) == (first.files, clone)


def test_a_small_input_file_comes_from_the_run_and_a_folder_is_asked_for(project, monkeypatch):
    first = plan("src/t.py", data="scans", parameters={"SweepFile": "s.yaml"})
    (project / "s.yaml").unlink()
    (project / "scans").rename(project / "moved")
    with pytest.raises(FarmError, match=r"its --data, scans, isn't here\. .* --data PATH"):
        plan(after=first)
    second = plan(after=first, data="moved")
    assert Path(second["SweepFile"]).read_text() == PROJECT["s.yaml"]
    assert "s.yaml isn't here, so the run's own copy is used" in second.said
    assert "own copy" not in plan(after=first, data="moved", parameters={"SweepFile": ""}).said
    assert Path(plan(after=second)["SweepFile"]).read_text() == PROJECT["s.yaml"]


def test_a_bundles_own_input_file_comes_from_the_run_too(project):
    (project / "h.yml").write_text("default: {n_steps: 64}")
    first = plan("rl_training", parameters={"Hyperparameters": "h.yml", "Seed": 3})
    (project / "h.yml").unlink()
    second = plan(after=first)
    assert (Path(second["Hyperparameters"]).read_text(), second["Seed"]) == (
        "default: {n_steps: 64}",
        3,
    )
    with pytest.raises(FarmError, match="that run was of rl_training"):
        plan("src/t.py", after=first)


@pytest.mark.parametrize("program", [{"what": "src/t.py"}, {"module": "src.t"}])
def test_without_the_project_it_is_refused(project, monkeypatch, program):
    first = plan(**program)
    shutil.rmtree(project / "src")
    with pytest.raises(FarmError, match="Run this in your copy of the project"):
        plan(after=first)


def test_the_machine_that_submitted_it_takes_its_own_project_or_a_clone(project, monkeypatch):
    identity = ("-c", "user.name=a", "-c", "user.email=a@example.com")
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "a"], ["clone", ".", "../b"]):
        subprocess.run(["git", *words], check=True, capture_output=True)
    first = plan("src/t.py")
    first.plan.remember("job-1", ignore)
    monkeypatch.chdir(write_files(project.with_name("unrelated"), PROJECT))
    assert plan(after=first).plan.upload.code.root == project
    monkeypatch.chdir("../b")
    assert plan(after=first).plan.upload.code.root == project.with_name("b")


def test_a_spec_from_elsewhere_reaches_no_file_outside_the_project(project):
    private = write_files(project.with_name("private"), {"key": ""})
    first = plan("src/t.py", data=private)
    with pytest.raises(FarmError, match=r"its --data, \.\./private, isn't here"):
        plan(after=first)
    first.plan.remember("job-1", ignore)
    assert plan(after=first)["DataDir"] == str(private)


def test_a_secret_variable_that_an_earlier_release_withheld(project, monkeypatch):
    monkeypatch.delenv("HF_TOKEN", raising=False)
    known = {"stored": (stored := plan("src/t.py").plan.stored)}
    stored["settings"]["variables"] = {"HF_TOKEN": None}
    with pytest.raises(FarmError, match=r"^[^\n]* Add --env HF_TOKEN=VALUE\.$"):
        plan(after=known, is_local=True)
    receipt = {"project": str(Path.cwd()), "variables": {"HF_TOKEN": "hf_abcdefgh"}}
    receipts.remember(stored["id"], receipt)
    here = plan(after=known, is_local=True)
    assert here.plan.typed_secrets == {"HF_TOKEN": "hf_abcdefgh"}
    assert "hf_abcdefgh" not in json.dumps([here.plan.stored, here["Variables"], here.said])
    with pytest.raises(FarmError, match="pass --secret HF_TOKEN="):
        plan(after=known)
    assert plan(after=known, secrets={"HF_TOKEN": "hub"})["Variables"] == here["Variables"]


def test_nor_does_the_store_get_a_file_that_holds_a_login(project):
    (project / "pins.txt").write_text("--index-url https://me:abcdefgh@example.com/simple")
    stored = plan("src/t.py", parameters={"Requirements": "pins.txt"}).plan.stored
    assert (stored["paths"]["requirements"], stored["files"]) == ("pins.txt", {})


def test_what_a_place_implied_doesnt_follow_the_run_to_another(project):
    (project / "src/requirements.txt").write_text("tqdm")
    on_farm = plan(after=plan("src/t.py", is_local=True))
    assert on_farm["Requirements"] == str(project / "src/requirements.txt")
    assert plan(after=on_farm, is_local=True)["Requirements"] == ""


def test_another_program_doesnt_drop_the_arguments_unasked(project):
    first = plan("src/t.py", args=["--lr", "1"])
    (project / "src/u.py").touch()
    with pytest.raises(FarmError, match=r"(?s)wouldn't get its --lr.*--replace-args"):
        plan("src/u.py", after=first)
    assert plan("src/u.py", after=first, args=["--lr", "2"])["Command"] == "python src/u.py --lr 2"
    assert plan("src/u.py", after=first, replace_args=True)["Command"] == "python src/u.py"


def test_a_job_file_lies_between_the_resumed_run_and_the_command_line(project):
    first = plan("src/t.py", args=["--a", "1", "--b", "1"], env={"A": 1, "B": 1, "C": 1}, gpus=1)
    (project / "job.yaml").write_text("run: src/t.py\nargs: --b 2\nenv: {B: 2, C: 2}\ngpus: 2")
    second = plan("job.yaml", after=first, parameters={"Variables": "C=3"})
    assert second["Command"] == "python src/t.py --a 1 --b 2"
    assert second["Variables"] == "A=1 B=2 C=3"
    assert second.plan.spec.gpus == 2


def test_a_job_of_the_plain_client_is_resumed_from_what_its_task_stored(project):
    on_worker = write_files(project.with_name("session"), PROJECT)
    arguments = {
        "Bundle": "run_script",
        "CodeDir": str(on_worker / "src"),
        "Command": "python t.py --lr 1",
        "SweepFile": str(on_worker / "s.yaml"),
        "CondaPackages": "python=3.11",
        "OutputDir": str(on_worker),
        "MaxHours": "1",
    }
    stored = json.loads(
        json.dumps(stored_spec_of_task(RunSpec.from_parameters(arguments), arguments))
    )
    with pytest.raises(FarmError, match="Say where it is, with -p CodeDir=PATH"):
        plan(after={"stored": stored})
    submitted = {name: {"string": value} for name, value in arguments.items()}
    submitted |= {
        "CodeDir": {"path": str(project / "src")},
        "SweepFile": {"path": "/absent/s.yaml"},
    }
    for second in (
        plan("src/t.py", after={"stored": stored}),
        plan(after={"stored": stored, "submitted": submitted}),
    ):
        assert (second["Command"], second["CondaPackages"]) == ("python t.py --lr 1", "python=3.11")
        assert (second["CodeDir"], second["MaxHours"]) == (str(project / "src"), 0)
        assert Path(second["SweepFile"]).read_text() == PROJECT["s.yaml"]


def test_a_released_jobs_long_values_are_recovered_or_asked_for(project):
    in_a_file = {"string": "(in MoreParameters)"}
    known = {"submitted": {"Command": in_a_file}, "plan": {"command": "python t.py --lr 1"}}
    assert plan("src/t.py", after=known)["Command"] == "python t.py --lr 1"
    known["submitted"]["Variables"] = in_a_file
    with pytest.raises(FarmError, match="add --replace-args"):
        plan("src/t.py", after=known, env={"A": 1})
    assert plan("src/t.py", after=known, env={"A": 1}, replace_args=True)["Variables"] == "A=1"


def test_a_released_run_with_no_receipt_keeps_what_its_plan_has(project):
    settings = {"SweepFile": "s.yaml", "env A": "1", "Ranks": "2"}
    known = {"plan": {"command": "python t.py --lr 1", "origin": {"settings": settings}}}
    with pytest.raises(FarmError, match=r"its --sweep, s\.yaml, isn't here"):
        plan("src/t.py", after=known)
    second = plan("src/t.py", after=known, parameters={"SweepFile": "s.yaml"})
    assert (second["Command"], second["Variables"]) == ("python t.py --lr 1", "A=1")
    assert second["Ranks"] == 2
    assert "doesn't record --secret" in second.said


def test_a_later_releases_spec_is_refused(project):
    stored = plan("src/t.py").plan.stored
    stored["settings"]["max_carbon_kg"] = 5
    with pytest.raises(FarmError, match="a later cuda-farm made that run"):
        plan(after={"stored": stored})


def test_a_folder_that_was_once_an_output_travels_with_the_users_own_files(project):
    plan("src/t.py", output="extra").plan.remember("job-1", ignore)
    write_files(project, {"extra/trials/main/checkpoint/a.pt": ""})
    assert plan("src/t.py").plan.upload.code.left_out == [Path("extra")]
    shutil.rmtree(project / "extra")
    write_files(project, {"extra/labels.csv": ""})
    assert "extra/labels.csv" in plan("src/t.py").files
