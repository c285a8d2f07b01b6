"""The runner, from a kit of small cases that uses this Python's own pytest."""

import json
import subprocess
import sys
import time

import psutil
import pytest

from tests.gpu_kit import build
from tests.gpu_kit.order import BENCHMARKS, KERNELS, ordered_cases
from tests.gpu_kit.project import find_cases
from tests.gpu_kit.runner.case import PASSED, TIMED_OUT, Case, Result
from tests.gpu_kit.runner.results import Results
from tests.gpu_kit.runner.slices import run_slice

PYTHON = "{}.{}".format(*sys.version_info)
CASES = """\
import atexit, os, subprocess, time, pytest
def test_passes(record_property): record_property("figures", "2x | 3x")
def test_skips(): pytest.skip("no card")
def test_fails(): assert 1 + 1 == 3
def test_exits(): os._exit(0)
def test_aborts_afterwards(): atexit.register(os.kill, os.getpid(), 9)
def test_hangs():
    print("child", subprocess.Popen(["sleep", "99"], start_new_session=True).pid)
    time.sleep(99)
"""
# Only the runner's description of the machine reads it, and the real one takes seconds to import.
TORCH = "__version__ = '0'\nclass cuda:\n    is_available = bool\n"


def pack(folder, *names, python=PYTHON):
    (folder / "project/a").mkdir(parents=True)
    (folder / "project/a/cases.py").write_text(CASES)
    (folder / "project/torch.py").write_text(TORCH)
    cases = [
        Case(id=f"a/cases.py::test_{n}", kind="GPU test", limit_seconds=3 if n == "hangs" else 60)
        for n in names
    ]
    kit = folder / "my kit.pyz"
    build.pack(kit, project=folder / "project", cases=cases, libraries={}, python=python)
    return kit


def run(kit, *options):
    command = [sys.executable, kit, "--work", "my work", "--out", "out", *options]
    return subprocess.run(command, cwd=kit.parent, capture_output=True, text=True)


def statuses(kit):
    results = json.loads((kit.parent / "out/results.json").read_text())
    return [result["status"] for result in results.values()]


@pytest.mark.long
def test_a_hang_or_a_crash_costs_only_its_own_row(tmp_path):
    kit = pack(tmp_path, "hangs", "exits", "aborts_afterwards", "fails", "passes")
    assert run(kit).returncode == 1
    assert statuses(kit) == ["TIMED OUT", "CRASHED", "CRASHED", "FAILED", "passed"]
    table = (tmp_path / "out/results.md").read_text()
    assert "| assert (1 + 1) == 3 |" in table
    assert r"| 2x \| 3x |" in table
    assert "GPU test: 1 of 5 passed, 1 TIMED OUT, 2 CRASHED, 1 FAILED" in table
    child = int((tmp_path / "out/log.txt").read_text().split("child ")[1].split()[0])
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


@pytest.mark.long
def test_a_skip_is_no_pass_and_a_rerun_takes_only_what_is_left(tmp_path):
    kit = pack(tmp_path, "passes", "skips")
    assert run(kit, "--seconds", "0").returncode == 3
    assert run(kit, "--only", "passes").returncode == 0
    rest = run(kit)
    assert (rest.returncode, statuses(kit)) == (4, ["passed", "skipped"])
    assert rest.stdout.startswith("a: skips ... skipped\n\n")
    assert "| no card |" in rest.stdout
    assert "GPU test: 1 of 2 passed, 1 skipped" in rest.stdout


def test_another_python_is_refused(tmp_path):
    assert "This kit is for Python 3.0" in run(pack(tmp_path, "passes", python="3.0")).stderr


def test_a_kit_over_the_limit_is_not_left_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "MOST_BYTES", 1000)
    with pytest.raises(SystemExit, match="the limit is"):
        pack(tmp_path, "passes")
    assert not list(tmp_path.glob("*.pyz"))


class Machine:
    """Runs slices on a clock of its own. `work` is the seconds that each case takes."""

    def __init__(self, folder, monkeypatch, cases, **work):
        self.folder, self.cases, self.work, self.now = folder, cases, work, 0
        monkeypatch.setattr(time, "monotonic", lambda: self.now)

    @property
    def results(self):
        return Results(self.cases, state=self.folder / "state.json", out=self.folder)

    def slice(self):
        deadline = self.now + 100
        run_slice(self.cases, self.results, deadline=deadline, run=self._run)
        assert self.now <= deadline
        return [self.results[each.id].status for each in self.cases]

    def _run(self, case, *, seconds):
        needed = self.work[case.id]
        self.now += (spent := min(seconds, needed))
        self.work[case.id] -= spent * case.is_setup
        return Result(status=PASSED if needed <= seconds else TIMED_OUT, seconds=spent)


def case(name, **options):
    return Case(id=name, **{"kind": "GPU test", "limit_seconds": 500} | options)


def test_a_case_that_a_slice_cuts_short_gets_the_whole_of_the_next(tmp_path, monkeypatch):
    cases = [case("a"), case("b"), case("endless"), case("c", usual_seconds=900)]
    machine = Machine(tmp_path, monkeypatch, cases, a=60, b=60, endless=999, c=1)
    assert machine.slice() == ["passed", "not run", "not run", "not run"]
    assert machine.slice() == ["passed", "passed", "not run", "not run"]
    assert machine.slice() == ["passed", "passed", "TIMED OUT", "not run"]
    assert machine.slice() == ["passed", "passed", "TIMED OUT", "passed"]


@pytest.mark.parametrize(
    ("limit", "outcome"), [(500, ["passed", "passed"]), (120, ["TIMED OUT", "BLOCKED"])]
)
def test_a_setup_continues_until_its_own_limit(tmp_path, monkeypatch, limit, outcome):
    cases = [case("build", is_setup=True, limit_seconds=limit), case("use", needs="build")]
    machine = Machine(tmp_path, monkeypatch, cases, build=150, use=1)
    assert machine.slice() == ["not run", "not run"]
    assert machine.slice() == outcome


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt, "not run"), (MemoryError, "CRASHED")]
)
def test_a_case_is_repeated_after_ctrl_c_but_not_after_ending_the_runner(tmp_path, error, status):
    def end(case, seconds):
        raise error

    cases, places = [case("a")], {"state": tmp_path / "state.json", "out": tmp_path}
    with pytest.raises(error):
        run_slice(cases, Results(cases, **places), deadline=time.monotonic() + 99, run=end)
    assert Results(cases, **places)["a"].status == status


def test_a_new_machine_keeps_the_results_and_is_set_up_again(tmp_path, monkeypatch):
    cases = [case("a"), case("build", is_setup=True), case("use", needs="build")]
    first = Machine(tmp_path / "first", monkeypatch, cases, a=1, build=90, use=50)
    assert first.slice() == ["passed", "passed", "not run"]
    second = Results(cases, state=tmp_path / "state.json", out=tmp_path)
    second.adopt(tmp_path / "first/results.json")
    assert [second[each.id].status for each in cases] == ["passed", "not run", "not run"]


def test_a_new_gpu_test_is_found_and_runs_before_the_benchmarks(tmp_path):
    (tmp_path / "tests/gpu_kit/cases").mkdir(parents=True)
    (tmp_path / "tests/gpu_kit/cases/benchmarks.py").write_text("def test_speed(): pass")
    new = "import pytest\ndef test_cpu(): pass\n@pytest.mark.gpu\ndef test_new(): pass"
    (tmp_path / "tests/test_new.py").write_text(new)
    ids = [each.id for each in ordered_cases([*reversed(find_cases(tmp_path)), KERNELS])]
    assert ids == [KERNELS, "tests/test_new.py::test_new", f"{BENCHMARKS}::test_speed"]
