"""`run --local` uses the Python that the command would use without it."""

import os
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from uv import find_uv_bin

from cuda_farm.core.errors import FarmError
from tests.cuda_farm.worker.test_environments import notebook
from tests.hooks.trainings import SCRIPTS as HOOKED
from tests.plans import plan
from tests.projects import OFFLINE, PYPROJECT, write_files, write_wheel
from tests.rehearsal.worker.host import WHEELS

TELL = "import sys, mine\nprint('in', mine.NAME, sys.argv[1:])"


def make_environment(folder):
    """It has none of cuda-farm's libraries."""
    venv.create(folder, symlinks=True)
    [libraries] = folder.glob("lib/*/site-packages")
    (libraries / "mine.py").write_text(f"NAME = {folder.name!r}")
    (folder / "bin/train").write_text(f"#!{folder / 'bin/python'}\n{TELL}")
    (folder / "bin/train").chmod(0o755)
    return libraries


@pytest.fixture
def code(laptop):
    write_files(code := laptop.home / "code", {"t.py": TELL, "study.ipynb": notebook(TELL)})
    for folder in (code / ".venv", laptop.home / "active"):
        make_environment(folder)
    path = f"{laptop.home / 'active/bin'}{os.pathsep}{laptop.environment['PATH']}"
    laptop.environment |= OFFLINE | {"PATH": path}
    return code


@pytest.fixture
def run(laptop, code):
    def local(line, **options):
        return laptop.cuda_farm("run", "--local", *shlex.split(line), cwd=code, **options)

    return local


@pytest.mark.long
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("t.py", "active"),
        ("-m t", "active"),
        ("study.ipynb", "active"),
        ("-- python3 t.py", "active"),
        ("-- train", "active"),
        ("-- .venv/bin/python t.py", ".venv"),
        ("-- .venv/bin/train", ".venv"),
        ("-- uv run --no-index t.py", ".venv"),
        ("-- 'source .venv/bin/activate && python t.py'", ".venv"),
        ("-- bash -c '. .venv/bin/activate; python t.py'", ".venv"),
    ],
)
def test_each_form_of_command(run, line, expected):
    assert f"\nin {expected} [" in run(line)


@pytest.mark.long
def test_a_path_with_no_python_gets_cuda_farms(laptop, run, code):
    (commands := laptop.home / "bin").mkdir()
    (commands / "cuda-farm").symlink_to(Path(sys.executable).with_name("cuda-farm"))
    (commands / "sh").symlink_to(shutil.which("sh"))
    (code / "t.py").write_text("import os, sys; print('in', os.path.realpath(sys.prefix))")
    assert f"\nin {Path(sys.prefix).resolve()}\n" in run("t.py", env={"PATH": str(commands)})


@pytest.mark.long
def test_a_resume_enters_the_same_environment_unless_it_names_another(run):
    run("--output ../out -- .venv/bin/python t.py")
    assert "\nin .venv ['--n', '2']" in run("--resume ../out -- --n 2")
    assert "\nin active ['--n', '3']" in run("--resume ../out -- python t.py --n 3")


def test_a_pip_file_is_installed_over_it_and_the_hooks_work_in_it(run, code):
    write_wheel(code / "wheels", "1")
    shutil.copy(HOOKED / "toy.py", code)
    write_files(code, {"r.txt": "-f wheels\ntiny", "t.py": f"import tiny, toy; toy.fit(2)\n{TELL}"})
    output = run("-p Requirements=r.txt -- .venv/bin/python t.py")
    assert "\nin .venv [" in output
    assert "Toy will continue after an interruption." in output
    assert not list(code.glob(".venv/**/tiny*"))


@pytest.mark.long
def test_uv_run_has_the_projects_environment_and_the_copy_of_its_package(laptop, run, code):
    package = "import pathlib; (pathlib.Path(__file__).parents[2] / 'model.txt').touch()"
    train = f"{TELL}\ndef main(): pass"
    files = {"pyproject.toml": PYPROJECT, "src/lab/__init__.py": package, "src/lab/train.py": train}
    for name in ("tiny", "other"):
        write_wheel(write_files(code, files) / "wheels", "1", name=name)
    laptop.environment |= {"UV_FIND_LINKS": str(WHEELS)}
    sync = [find_uv_bin(), "sync", "--quiet", "--no-index"]
    subprocess.run(sync, cwd=code, env=laptop.environment, check=True)
    assert "\nin .venv [" in run("--output ../out -- uv run --no-index lab-train")
    assert (laptop.home / "out/trials/main/model.txt").exists()
    assert not (code / "model.txt").exists()


@pytest.mark.long
def test_a_tool_is_asked_for_its_environment_in_the_users_folder(laptop, run, code):
    """As Poetry does, this one keeps environments elsewhere, by their projects' paths."""
    make_environment(laptop.home / "of-code")
    tool = laptop.home / "active/bin/poetry"
    tool.write_text('#!/bin/sh\nshift; PATH=$HOME/of-${PWD#$HOME/}/bin:/bin exec "$@"')
    tool.chmod(0o755)
    assert "\nin of-code [" in run("-- poetry run train")
    tool.write_text("#!/bin/sh\necho 'No project here.' >&2; exit 1")
    assert f"doesn't start in {code}: No project here." in run("-- poetry run train", expect=1)


def test_a_line_with_two_environments_is_refused_only_here(tmp_path, monkeypatch):
    monkeypatch.chdir(here := tmp_path)
    write_files(here, {"a/pyvenv.cfg": "", "a/bin/x": "", "b/pyvenv.cfg": "", "b/bin/y": ""})
    assert plan(command=["a/bin/x && b/bin/y"])["Command"].endswith("'x && y' bash")
    with pytest.raises(FarmError, match="several environments: a/bin, b/bin"):
        plan(command=["a/bin/x && b/bin/y"], is_local=True)
