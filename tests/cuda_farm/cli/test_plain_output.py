"""What a newcomer types and reads: few options, few lines, and the next command after a failure."""

import json
import re
import shlex

import pytest

from cuda_farm.core.console import detail
from cuda_farm.jobs.brief_log import BriefLog
from cuda_farm.spec.run_spec import OPTIONS
from tests.farms import deploy
from tests.plans import plan
from tests.projects import write_files


@pytest.fixture
def in_lab(laptop):
    def run(files, *words, **options):
        return laptop.cuda_farm(*words, cwd=write_files(laptop.home / "lab", files), **options)

    return run


def test_the_help_of_run_fits_a_screen_and_names_every_option(laptop):
    short, whole = (laptop.cuda_farm("run", flag) for flag in ("--help", "--help-all"))
    assert len(short.splitlines()) <= 24
    assert max(map(len, short.splitlines())) <= 80
    flags = {field.flags[-1].partition("/")[0] for field in OPTIONS.values() if field.flags}
    assert flags <= set(short.split()) & set(whole.split())


def test_a_success_prints_four_lines_besides_the_programs(in_lab):
    in_lab({"train.py": "import sys; print(*sys.argv[2:])"}, "run", "--local", "train.py")
    output = in_lab({}, "run", "--local", "python", "-m", "train", "--word", "mine")
    starts = [line.split()[0] for line in output.splitlines() if line]
    assert starts == ["Code:", "mine", "Outputs:", "Report:", "Succeeded."]
    assert "Left out" not in output


def test_a_failure_ends_with_its_cause_and_a_command_that_works(in_lab):
    output = in_lab({"a/train.py": "1 / 0"}, "run", "--local", "a/train.py", expect=1)
    *_, cause, advice = output.splitlines()
    assert cause == "The run failed: it exited with code 1: ZeroDivisionError: division by zero"
    assert output.count("ZeroDivisionError") == 2
    assert 'File "a/train.py", line 1' in output
    log = in_lab({}, *shlex.split(advice.partition(": cuda-farm ")[2]))
    assert re.search(r"(?m)^Host: (?s:.*)^Failed after", log)


def test_a_traceback_is_shown_once_for_all_the_trials_that_have_it():
    def traceback(trial, error):
        lines = ["Traceback (most recent call last):", '  File "t.py", line 1', error]
        return [f"[trial-00{trial}] {line}" for line in lines]

    first, second, other = (
        traceback(1, "OSError"),
        traceback(2, "OSError"),
        traceback(3, "KeyError"),
    )
    mixed = [line for lines in zip(first, second, other, strict=True) for line in lines]
    repeat = "[trial-002] OSError (the same traceback as trial-001)"
    assert list(BriefLog()([*mixed, detail("Host"), "end"])) == [*first, repeat, *other, "end"]


def test_the_plain_options_set_their_parameters_also_from_a_job_file(tmp_path, monkeypatch):
    job = "run: python t.py --lr 1\nsweep: ../s.yaml\nrequirements: r.txt\ntrial-gpu-memory: 4.5"
    files = {"a/t.py": "", "s.yaml": "grid: {a: [1, 2]}", "a/r.txt": "", "a/job.yaml": job}
    monkeypatch.chdir(write_files(tmp_path, files | {"pyproject.toml": ""}))
    values = plan("a/job.yaml", ranks=2)
    assert (values["Command"], values["Ranks"]) == ("python t.py --lr 1", 2)
    assert values["GpuMemoryPerTrialGiB"] == 4.5
    assert values["SweepFile"].endswith("s.yaml")
    assert values["Requirements"] == str(tmp_path / "a/r.txt")
    assert plan("a/job.yaml", requirements="")["Requirements"] == ""


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("t.py --sweep s.yaml --each a=1,2", "--each and --sweep both list the trials"),
        ("t.py --sweep s.yaml -p SweepFile=s.yaml", "--sweep and -p SweepFile set the same"),
        ("python t.py --output a", "--output could be for cuda-farm or for python. Write: "),
        ("t.py --ranks 0", "--ranks 0: give a whole number, 1 or more."),
        ("list.yaml", "list.yaml, line 1: steps have names, and aren't a list. Write:"),
    ],
)
def test_a_slip_is_named(in_lab, words, message):
    files = {"t.py": "", "s.yaml": "grid: {a: [1]}", "list.yaml": "steps: [{run: t.py}]"}
    status = 2 if "--ranks" in words or "python" in words else 1
    assert message in in_lab(files, "run", "--local", *words.split(), expect=status)


@pytest.mark.long
def test_packages_that_never_solve_are_given_up_after_three_tries(cloud, user):
    farm = deploy(cloud)
    write_files(user.project, {"t.py": ""})
    words = ("run", "t.py", "--name", "lost", "-p", "CondaPackages=no-such-package")
    output = user.cuda_farm(*words, expect=1)
    assert 3 <= len(farm.latest_job().sessions) < 10
    assert output.splitlines()[-2] == "Check the names and versions in -p CondaPackages."
    assert "no-such-package" in json.dumps(user.json_of("show", "lost")["reason"])
