"""Which environment a job gets, and which files are refused before anything is uploaded."""

import pytest

from cuda_farm.core.errors import FarmError
from tests.plans import plan
from tests.projects import SCRIPTS, commit, lock, write_files, write_wheel

DEFAULT = "python=3.12 pip numpy pytorch[build=cuda*] mpi4py mpich"
PROJECT = SCRIPTS.format("tiny")


@pytest.mark.long
def test_every_form_finds_the_projects_file(here):
    commit(here, {"src/t.py": "", "pyproject.toml": "[tool.ruff]"})
    for name, text, conda in (
        ("setup.py", "setup(install_requires=['tiny'])", ""),
        ("requirements.txt", "tiny", DEFAULT),
        ("pyproject.toml", PROJECT, ""),
        ("environment.yml", "dependencies: [python]", ""),
    ):
        planned = plan(module="t", folder=write_files(here, {name: text}) / "src")
        assert (planned["Requirements"], planned["CondaPackages"]) == (str(here / name), conda)
        assert f"Packages: from {name}." in planned.said
    write_files(here, {"src/requirements.txt": "other"})
    for planned in (plan("src/t.py"), plan(command=["python", "src/t.py"])):
        assert planned["Requirements"] == str(here / "environment.yml")
    assert plan(module="t", parameters={"Requirements": ""})["Requirements"] == ""
    planned = plan(module="t", image="docker://team/trainer:1")
    assert (planned["Requirements"], planned["CondaPackages"]) == ("", "")


def test_an_ignored_lock_travels_and_a_stale_one_is_refused(here):
    commit(here, {"pyproject.toml": PROJECT, ".gitignore": "uv.lock\nwheels\n.python-version"})
    write_wheel(here / "wheels", "1")
    lock(here)
    write_files(here, {".python-version": "3.12"})
    planned = plan(module="t")
    assert planned["Requirements"] == str(here / "uv.lock")
    assert {"uv.lock", ".python-version", "wheels/tiny-1-py3-none-any.whl"} < set(planned.files)
    write_files(here, {"pyproject.toml": SCRIPTS.format("tiny>=2; os_name == 'posix'")})
    with pytest.raises(FarmError, match=r"is out of date: it lacks tiny>=2.*\. Run `uv lock`"):
        plan(module="t")


def test_a_pip_file_in_a_folder_of_its_own_installs_the_project_above(here):
    write_files(here, {"t.py": "", "setup.py": "", "requirements/dev.txt": "-e .[dev]\n"})
    assert "setup.py" in plan("t.py", parameters={"Requirements": "requirements/dev.txt"}).files


def test_a_member_of_a_workspace_takes_its_lock(here):
    root = '[tool.uv]\nfind-links = ["wheels"]\n[tool.uv.workspace]\nmembers = ["a"]'
    commit(here, {"pyproject.toml": root, "a/pyproject.toml": PROJECT.partition("[tool")[0]})
    write_wheel(here / "wheels", "1")
    lock(here)
    assert plan(module="t", folder=here / "a")["Requirements"] == str(here / "uv.lock")


@pytest.mark.parametrize(
    ("line", "options", "conda"),
    [
        ("torch>=2\nlightning", {}, DEFAULT),
        ("Torch == 2.4.0  # ours", {}, "python=3.12 pip numpy mpi4py mpich"),
        ("torchvision", {}, "python=3.12 pip numpy mpi4py mpich"),
        ("", {"gpus": 0}, "python=3.12 pip numpy pytorch mpi4py mpich"),
        ("torch==2.4", {"parameters": {"CondaPackages": "python pytorch"}}, "python pytorch"),
    ],
)
def test_our_pytorch_is_a_cuda_build_and_isnt_added_to_the_projects_own(here, line, options, conda):
    write_files(here, {"t.py": "", "requirements.txt": line})
    assert plan("t.py", **options)["CondaPackages"] == conda


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("r.txt", "-r absent.txt", "absent.txt doesn't exist"),
        ("r.txt", "numpy=1.26=py311_0", "pip needs `==`"),
        ("r.txt", "pip install numpy", "not a requirement"),
        ("r.txt", "-e .", "has no pyproject.toml or setup.py"),
        ("r.txt", "six @ file:///croot/six_1/work", "pip list --format=freeze"),
        ("poetry.lock", "", "is read with the pyproject.toml"),
        ("Dockerfile", "", "pass --image"),
        ("uv.lock", "version = 1", "has no pyproject.toml beside it"),
        ("pyproject.toml", "[project", "not valid TOML"),
        ("pyproject.toml", "[tool.ruff]", r"has no \[project\] table"),
        ("pyproject.toml", SCRIPTS.format("numpy=2"), "`numpy=2`"),
        ("pyproject.toml", '[project]\nrequires-python = "3.11"', 'write it like ">=3.10"'),
        ("pyproject.toml", '[project]\nname = "x"\n[tool.uv.sources]\na = {path = "../a"}', "../a"),
        ("environment.yml", "name: x", "dependencies: must list packages"),
        ("environment.yml", "Dependencies: [python]", "line 1: .* Did you mean dependencies"),
        ("environment.yml", "dependencies: [python]\npip: [six]", "Put it under `dependencies:`"),
        ("environment.yml", "dependencies: ['numpy >>= 2']", "Write it like numpy=2.1"),
        ("environment.yml", "dependencies: [libcxx=14.0=h1_0]", "--from-history"),
        ("environment.yml", "dependencies: [{pip: [-r absent.txt]}]", "absent.txt doesn't exist"),
    ],
)
def test_a_file_that_cant_work_is_refused(here, name, text, message):
    write_files(here, {"t.py": "", name: text})
    with pytest.raises(FarmError, match=message):
        plan("t.py", parameters={"Requirements": name})


@pytest.mark.parametrize(
    ("what", "options", "message"),
    [
        ("", {"module": "t", "extra": ["plot"]}, "no such extra. Did you mean plots"),
        (
            "t.py",
            {"extra": ["plots"], "parameters": {"Requirements": ""}},
            "Add --requirements pyproject.toml",
        ),
        ("rl_training", {"parameters": {"Requirements": "pyproject.toml"}}, "only a pip file"),
        ("t.py", {"image": "Team/Trainer"}, "NAME in lower case"),
        ("t.py", {"image": "a", "parameters": {"Requirements": "pyproject.toml"}}, "both say"),
    ],
)
def test_options_that_dont_fit_the_project_are_refused(here, what, options, message):
    extras = "[project.optional-dependencies]\nplots = []"
    write_files(here, {"t.py": "", "pyproject.toml": f"{PROJECT}{extras}"})
    with pytest.raises(FarmError, match=message):
        plan(what, **options)


def test_a_python_version_that_the_project_forbids_is_refused(here):
    text = PROJECT.replace("version =", 'requires-python = ">=3.11"\nversion =')
    write_files(here, {"pyproject.toml": text, ".python-version": "3.10"})
    with pytest.raises(FarmError, match=r">=3\.11, and \.python-version ==3\.10"):
        plan(module="t")
