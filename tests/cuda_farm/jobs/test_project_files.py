"""What travels with a job."""

import pytest

from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.planning.uploads import code_folder
from tests.plans import plan
from tests.projects import commit, write_files

LAYOUT = dict.fromkeys(("src/train.py", "configs/a.yaml", "src/pkg/data/x.py", "data/big.bin"), "x")


def test_the_repository_travels_and_a_script_runs_where_it_was_typed(here, monkeypatch):
    head = commit(here, LAYOUT | {".gitignore": "/data"})
    planned = plan("src/train.py")
    assert planned.files == [".gitignore", "configs/a.yaml", "src/pkg/data/x.py", "src/train.py"]
    assert (planned["WorkDir"], planned["Command"]) == (".", "python src/train.py")
    assert planned["Commit"] == head
    assert plan("src/train.py", workdir="src")["Command"] == "python train.py"
    monkeypatch.chdir("configs")
    planned = plan("../src/train.py")
    assert (planned["WorkDir"], planned["Command"]) == ("configs", "python ../src/train.py")


@pytest.mark.parametrize("typed_in", [".", "other"])
def test_a_script_of_another_project_runs_in_its_own_folder(here, monkeypatch, typed_in):
    commit(here / "lab", LAYOUT)
    commit(here / "other", {"a.py": ""})
    monkeypatch.chdir(typed_in)
    planned = plan(str(here / "lab/src/train.py"))
    assert (planned["WorkDir"], planned["Command"]) == ("src", "python train.py")
    assert f"It runs in {here / 'lab/src'}" in planned.said


def test_with_no_repository_the_project_file_marks_the_project(here, monkeypatch):
    write_files(here, LAYOUT)
    assert plan("src/train.py").files == sorted(LAYOUT)
    write_files(here, {"pyproject.toml": ""})
    monkeypatch.chdir("configs")
    planned = plan(command=["cat", "a.yaml"])
    assert (len(planned.files), planned["WorkDir"]) == (5, "configs")


def test_a_home_folder_is_no_project(here, monkeypatch):
    commit(here, LAYOUT | {"requirements.txt": ""})
    monkeypatch.setenv("HOME", str(here))
    planned = plan("src/train.py")
    assert (planned.files, planned["Commit"]) == (["pkg/data/x.py", "train.py"], "")


@pytest.mark.parametrize("limit", [("MAX_FILES", 3), ("ASK_ABOVE_BYTES", 3)])
def test_a_large_repository_doesnt_stop_a_script(here, monkeypatch, limit):
    commit(here, LAYOUT)
    monkeypatch.setattr(code_folder, *limit)
    monkeypatch.chdir("src")
    planned = plan("train.py", include=["configs"])
    assert planned.files == ["configs/a.yaml", "src/pkg/data/x.py", "src/train.py"]
    assert f"Not all of {here} travels" in planned.said


def test_include_and_exclude(here):
    commit(here, LAYOUT | {".gitignore": "/data\n*.pt\n.venv", "a/b/w.pt": "", "a/n.md": ""})
    write_files(here, {".venv/pyvenv.cfg": "", ".venv/x.pt": ""})
    options = {
        "include": ["*.pt", "data/**"],
        "exclude": ["*.md", ".gitignore", "configs/", "typo"],
    }
    planned = plan("src/train.py", **options)
    assert planned.files == ["a/b/w.pt", "data/big.bin", "src/pkg/data/x.py", "src/train.py"]
    assert "--exclude typo matches nothing" in planned.said
    assert plan("src/train.py", after=planned).files == planned.files
    assert "a/b/w.pt" not in plan("src/train.py", include=["*.pt"], exclude=["a"]).files
    assert "src/pkg/data/x.py" in plan("src/train.py", exclude=["data"]).files
    with pytest.raises(FarmError, match=r"--include \*\.ckpt: matches nothing"):
        plan("src/train.py", include=["*.ckpt"])


def test_credentials_stay_behind_by_name_unless_they_are_named(here):
    secret = (".env", ".env.prod", "id_rsa", ".aws/credentials", "keys/a.pem", "kaggle.json")
    harmless = (".env.example", "id_rsa.pub", "keys/ca.pem", "maze.env/x.py", "train.py")
    write_files(here, dict.fromkeys(secret, "BEGIN PRIVATE KEY") | dict.fromkeys(harmless, "x"))
    planned = plan("train.py")
    assert planned.files == sorted(harmless)
    assert "stay behind: .aws, .env, .env.prod, id_rsa, kaggle.json, keys/a.pem." in planned.said
    assert plan("train.py", include=["*", "keys"]).files == sorted(harmless)
    named = [".env", ".aws/credentials", "keys/a.pem"]
    assert plan("train.py", include=[*named[:2], "*.pem"]).files == sorted([*harmless, *named])


def test_what_a_pip_file_names_travels_from_outside_the_project(here):
    files = {"code/t.py": "", "code/requirements.txt": "-r ../base.txt", "unrelated.txt": ""}
    write_files(here, files | {"base.txt": "-f wheels\n../lib", "wheels/a.whl": ""})
    write_files(here, {"lib/setup.py": ""})
    planned = plan("code/t.py")
    others = ["code/requirements.txt", "code/t.py"]
    assert planned.files == ["base.txt", *others, "lib/setup.py", "wheels/a.whl"]
    assert planned.plan.upload.paths["Requirements"].as_posix() == "code/requirements.txt"
