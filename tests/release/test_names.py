"""Every module, name and call signature of d348f9a still works."""

import importlib
import inspect
import json
import subprocess
import sys
from functools import reduce

import click
import pytest

from cuda_farm.compat.imports import MODULES, NAMES
from tests.farms import step, write_bundle
from tests.rehearsal.workstation import REPOSITORY
from tests.release.stored import RELEASE, summary_of, unpack
from tests.templates import synthesize

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
LINES = (RELEASE / "names.txt").read_text().splitlines()


def accepts(function, recorded):
    """Every way to call it then: all by position, all by keyword, and with no defaults."""
    words = [word for word in recorded.split(", ") if word]
    first_keyword = next((n for n, word in enumerate(words) if word[0] == "*"), len(words))
    names = [word.rstrip("=") for word in words if word[0] != "*"]
    required = [word for word in words if word[0] != "*" and word[-1] != "="]
    signature = inspect.signature(function)
    by_position = signature.bind(*names[:first_keyword], **{n: n for n in names[first_keyword:]})
    assert all(by_position.arguments.get(name, name) == name for name in names)
    for given in (names, required):
        own = ["self"] if given[:1] == ["self"] else []
        signature.bind(*own, **dict.fromkeys(given[len(own) :]))


def test_every_name_is_there_and_takes_the_same_arguments():
    broken = []
    for line in LINES:
        module, _, rest = line.partition(":")
        name, _, parameters = rest.removesuffix(")").partition("(")
        try:
            value = reduce(getattr, filter(None, name.split(".")), importlib.import_module(module))
            if parameters:
                accepts(value, parameters)
        except (ImportError, AttributeError, TypeError, AssertionError) as error:
            broken.append(f"{line}: {error!r}")
    assert len(LINES) > 1000
    assert broken == []


def test_the_table_lists_only_released_names_that_have_really_gone():
    released = {line.partition("(")[0] for line in LINES}
    assert {*MODULES, *(f"{m}:{name}" for m in NAMES for name in NAMES[m])} <= released
    for module in MODULES:
        assert not (REPOSITORY / f"{module.replace('.', '/')}.py").exists()
    for module in NAMES.keys() - MODULES.keys():
        assert not NAMES[module].keys() & vars(importlib.import_module(module)).keys()


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("from cuda_farm.errors import FarmError", "Import cuda_farm.core.errors."),
        ("import cuda_farm.worker.host.packer", "Import cuda_farm.worker.scheduling.packer."),
        ("from cuda_farm import shell", "Import cuda_farm.core.shell."),
        ("from cuda_farm.hardware import *; CHIPS", "Import cuda_farm.config.hardware."),
        ("from cuda_farm.project import PACKAGE", "Use cuda_farm.project.locations.PACKAGE."),
    ],
)
def test_the_warning_points_at_the_users_line_and_names_the_new_place(line, advice):
    result = subprocess.run([sys.executable, "-c", line], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.splitlines()[-1].startswith("<string>:1: DeprecationWarning: ")
    assert advice in result.stderr


def test_the_stacks_imports_and_our_own_draw_no_warning():
    modules = [line for line in LINES if line.startswith("stacks") and ":" not in line]
    line = f"import {', '.join(modules)}, cuda_farm.cli.watch, cuda_farm.worker.task"
    command = [sys.executable, "-W", "error::DeprecationWarning:__main__", "-c", line]
    subprocess.run(command, cwd=REPOSITORY, check=True)


def test_an_old_name_is_the_same_object_and_can_be_patched(monkeypatch):
    import cuda_farm
    from cuda_farm.jobs import code_folder as old
    from cuda_farm.jobs.planning import code_folder as new

    assert old.FarmError is cuda_farm.FarmError
    monkeypatch.setattr(old, "MAX_FILES", 2)
    assert new.MAX_FILES == 2
    monkeypatch.undo()
    assert new.MAX_FILES > 2


def test_a_users_script_finds_the_old_names_in_a_new_archive():
    archive = REPOSITORY / "job_bundles/run_script/worker.pyz"
    line = (
        f"import sys; sys.path.insert(0, {str(archive)!r})\n"
        "from cuda_farm.worker.console import counted\n"
        "from cuda_farm.worker.storage.store import Unreachable\n"
        "print(counted(2, 'trial'), counted.__code__.co_filename)"
    )
    output = subprocess.check_output([sys.executable, "-I", "-S", "-W", "ignore", "-c", line])
    assert output.decode().startswith(f"2 trials {archive}")


def test_a_module_that_was_run_with_dash_m_still_runs(laptop):
    archive = laptop.project / "job_bundles/run_script/worker.pyz"
    archive.unlink()
    laptop.run(sys.executable, "-m", "cuda_farm.worker_archive")
    assert archive.read_bytes() == (REPOSITORY / "job_bundles/run_script/worker.pyz").read_bytes()


def test_the_reshaped_calls_run_a_job(tmp_path, monkeypatch, capfd):
    from cuda_farm.cli.run_job import here
    from cuda_farm.cli.run_request import Request

    from cuda_farm.cli.run import RunOptions
    from cuda_farm.cli.watch import finish
    from cuda_farm.jobs.display import open_display
    from cuda_farm.jobs.local import LocalRun

    monkeypatch.chdir(tmp_path)
    word = {"name": "Word", "type": "STRING"}
    write_bundle(
        tmp_path / "b", step("Say", "echo $1; exit 3", "{{Param.Word}}"), parameters=[word]
    )
    with pytest.raises(click.exceptions.Exit, match="1"):
        here("b", RunOptions(assignments=("word=first",)))
    request = Request("b", RunOptions(assignments=("word=second",), local=True), open_display())
    request.resolve([], None)
    with request.with_code_chosen(print) as values:
        result = LocalRun(request.bundle, values, display=open_display(), verbose=False).run()
    assert (result.status, result.last_lines) == ("FAILED", ["second"])
    with pytest.raises(click.exceptions.Exit, match="1"):
        finish(open_display(), result, [])
    lines = capfd.readouterr().out.splitlines()
    assert [line for line in lines if line in ("first", "second")] == ["first", "second"]
    assert lines.count("A task of Say failed with exit code 3.") == 2


def test_the_reshaped_report_calls_read_a_stored_run(tmp_path):
    from cuda_farm.worker.results.gathering import gather

    from cuda_farm.worker.results.summary import summarize

    run = unpack(tmp_path) / "sweep"
    gathered = gather(run)
    assert list(gathered.accounts) == [1]
    assert summarize(gathered=gathered, details={}) == summary_of(run)


def test_the_default_stack_keeps_its_logical_ids_and_outputs():
    recorded, template = json.loads((RELEASE / "default_stack.json").read_text()), synthesize()
    assert {key: item["Type"] for key, item in template["Resources"].items()} == recorded[
        "resources"
    ]
    assert list(template["Outputs"]) == recorded["outputs"]
