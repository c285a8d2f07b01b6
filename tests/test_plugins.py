"""The suite's own plugins, each in a small project with a pytest of its own."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from tests.rehearsal.processes import wait_for

HERE = Path(__file__).parent


def run_pytest(project, plugin, files, *arguments, prefix=()):
    files = {"tests/conftest.py": f"pytest_plugins = ['tests.{plugin}']", "pytest.ini": ""} | files
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(textwrap.dedent(text))
    (project / "tests/rehearsal").mkdir(exist_ok=True)
    for name in (f"{plugin}.py", "rehearsal/processes.py"):
        shutil.copy(HERE / name, project / "tests" / name)
    shutil.copytree(HERE / "rehearsal/forks", project / "tests/rehearsal/forks", dirs_exist_ok=True)
    for folder in (project / "tests").glob("**/"):
        (folder / "__init__.py").touch()
    command = [*prefix, sys.executable, "-m", "pytest", "-p", "pytest_timeout", "-rA", *arguments]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
    return subprocess.run(command, cwd=project, env=env, capture_output=True, text=True).stdout


def test_every_test_of_this_run_has_a_limit(request):
    if request.config.getoption("timeout") is not None:
        pytest.skip("--timeout replaces the suite's limits")
    assert all(item.get_closest_marker("timeout") for item in request.session.items)


LIMITS = """
import pytest

def limit(request):
    return request.node.get_closest_marker("timeout").args[0]

def test_plain(request):
    assert limit(request) == 100

@pytest.mark.slow
def test_slow(request):
    assert limit(request) == 200

@pytest.mark.timeout(50)
def test_own(request):
    assert limit(request) == 50
"""


def test_a_marker_chooses_the_limit(tmp_path):
    conftest = """
    from tests.time_limits import set_limits

    def pytest_collection_modifyitems(config, items):
        set_limits(config, items, seconds=100, by_marker={"slow": 200})
    """
    files = {"tests/conftest.py": conftest, "tests/test_it.py": LIMITS}
    assert " 3 passed" in run_pytest(tmp_path, "time_limits", files, "tests")


HANGS = """
import subprocess, time
import pytest

pytestmark = pytest.mark.timeout(2)

def test_hangs():
    with subprocess.Popen(["sh", "-c", "echo $$ > child; exec sleep 600"], env={}) as child:
        subprocess.run("setsid sleep 600 & echo $! > orphan", shell=True)
        child.wait()

@pytest.fixture
def never_torn_down():
    yield
    time.sleep(600)

def test_fails_and_then_hangs(never_torn_down):
    assert False

def test_comes_after():
    pass
"""


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.long
def test_a_test_that_hangs_is_named_and_its_processes_are_ended(tmp_path):
    output = run_pytest(tmp_path, "time_limits", {"tests/test_it.py": HANGS}, "tests")
    assert "FAILED tests/test_it.py::test_hangs - Failed: Timeout" in output
    assert "ERROR tests/test_it.py::test_fails_and_then_hangs - Failed: Timeout" in output
    assert "PASSED tests/test_it.py::test_comes_after" in output
    pids = [int((tmp_path / name).read_text()) for name in ("child", "orphan")]
    wait_for(lambda: not any(map(is_running, pids)), what="its processes to end")


INTERRUPTS = """
import signal, subprocess

def test_ctrl_c():
    assert subprocess.run(["sh", "-c", "kill -INT $$"]).returncode == -signal.SIGINT
"""


@pytest.mark.parametrize(
    ("options", "result"), [((), "PASSED"), (("-p", "no:tests.default_signals"), "FAILED")]
)
def test_in_the_background_ctrl_c_still_reaches_a_tests_programs(tmp_path, options, result):
    in_background = ("sh", "-c", 'nohup "$@" & wait', "sh")
    files = {"tests/test_it.py": INTERRUPTS}
    output = run_pytest(tmp_path, "default_signals", files, "tests", *options, prefix=in_background)
    assert f"{result} tests/test_it.py::test_ctrl_c" in output


def bundle(name):
    """Its files are named as every other such bundle's are."""
    return {
        f"job_bundles/{name}/scripts/train.py": "from trainer.model import BUNDLE",
        f"job_bundles/{name}/scripts/only_in_{name}.py": "",
        f"job_bundles/{name}/scripts/trainer/__init__.py": "",
        f"job_bundles/{name}/scripts/trainer/model.py": f"BUNDLE = {name!r}",
        f"job_bundles/{name}/scripts/trainer/late.py": f"BUNDLE = {name!r}",
        f"tests/job_bundles/{name}/conftest.py": "from trainer import model",
        f"tests/job_bundles/{name}/test_it.py": f"""
            import sys, train, only_in_copy, only_in_original
            from .conftest import model

            def test_it():
                from trainer import late
                assert train.BUNDLE == model.BUNDLE == late.BUNDLE == {name!r}
                assert sys.modules["trainer.model"] is model
            """,
    }


@pytest.mark.parametrize(
    "paths", [["tests"], ["tests/job_bundles/original", "tests/job_bundles/copy/test_it.py"]]
)
def test_a_copied_bundles_tests_import_its_own_scripts(tmp_path, paths):
    output = run_pytest(tmp_path, "bundle_scripts", bundle("original") | bundle("copy"), *paths)
    assert " 2 passed in " in output, output
