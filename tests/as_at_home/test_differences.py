import json
import shlex
import subprocess
import sys

import pytest

from tests.as_at_home.cases import CASES
from tests.farms import deploy
from tests.projects import commit

ON_THE_FARM = ["absolute paths", "ignored inputs and folders", "a variable of the shell"]


def set_up(case, top):
    commit(top / "project", case.files)
    if ".venv" in case.command:
        subprocess.check_call(
            [sys.executable, "-m", "venv", "--without-pip", top / "project/.venv"]
        )
    return top / "project" / case.cwd


def words(text, top):
    return [word.replace("TOP", str(top)) for word in shlex.split(text)]


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {p: p.read_bytes() for p in paths if {".git", "__pycache__"}.isdisjoint(p.parts)}


def at_home(user, case, top):
    """Its output, what it wrote by the name that a run gives that, and its exit status."""
    cwd = set_up(case, top)
    before = files_in(top)
    # The pipe stays open until every child has ended.
    with user.start(*words(case.command, top), cwd=cwd, env=case.variables) as process:
        output = process.communicate()[0]
    written = {
        str(path.relative_to(cwd if path.is_relative_to(cwd) else top)): content
        for path, content in files_in(top).items()
        if before.get(path) != content
    }
    return output, written, process.returncode


def under_cuda_farm(user, case, top, *options, expect):
    cwd, output = set_up(case, top), top.with_name("run")
    before, typed = files_in(top), words(case.typed or f"-- {case.command}", top)
    command = ("run", "--output", output, *options, *typed)
    user.cuda_farm(*command, cwd=cwd, env=case.variables, expect=expect)
    assert files_in(top) == before
    trial = output / "trials/main"
    written = {str(path.relative_to(trial)): content for path, content in files_in(trial).items()}
    [record] = json.loads((output / "summary.json").read_text())["trials"]
    return written.pop("output.log").decode(), written, record["exit_code"]


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
def test_a_local_run_does_what_the_command_does(laptop, tmp_path, name):
    output, written, code = at_home(laptop, CASES[name], tmp_path / "bare")
    assert output or written
    if name == "trainers in the background":  # one of which keeps no pipe open
        written |= {"model2.txt": b"done"}

    ours = under_cuda_farm(laptop, CASES[name], tmp_path / "ours", "--local", expect=min(code, 1))
    assert ours == (output, written, code)


@pytest.fixture(scope="module")
def farm(cloud):
    return deploy(cloud)


@pytest.mark.long
@pytest.mark.parametrize("name", ON_THE_FARM)
def test_so_does_a_job_of_the_farm(farm, user, tmp_path, name):
    expected = at_home(user, CASES[name], tmp_path / "bare")
    options = ("--yes", "-p", "CondaPackages=")
    assert under_cuda_farm(user, CASES[name], tmp_path / "ours", *options, expect=0) == expected
