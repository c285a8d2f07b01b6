"""A trial that is forked after its imports must behave as one that starts in the plain way."""

import signal
import textwrap

import pytest

from cuda_farm.core.limits import Limits
from cuda_farm.worker.execution.leading_imports import modules_to_preload
from tests.cuda_farm.worker.jobs import Job

FOUR = "grid: {n: [1, 2, 3, 4]}"
HELPERS = """
OUT, SHARED = (pathlib.Path(os.environ[name]) for name in ("OUTPUT_DIR", "SHARED"))
def tell(**facts): (OUT / "facts.json").write_text(json.dumps(facts))
"""
# Stands in for a slow library, and notes each time that it is imported.
COUNTED = """
import os
with open(os.environ["SHARED"] + "/imports", "a") as file: file.write("x")
"""


def sweep_of(folder, imports, body="", *, library=None, sweep=FOUR, env=None, **parameters):
    """`library` is the source of a module called `sklearn`."""
    env = {"PYTHONPATH": str(folder / "libraries")} | (env or {})
    job = Job(folder, "", sweep=sweep, env=env, **parameters)
    opening = f"import json, os, pathlib, signal, sys, time\n{imports}\n"
    (job.code / "train.py").write_text(opening + HELPERS + textwrap.dedent(body))
    (folder / "libraries").mkdir()
    if library is not None:
        (folder / "libraries/sklearn.py").write_text(COUNTED + textwrap.dedent(library))
    return job


def times_imported(job):
    return len((job.shared / "imports").read_text())


def statuses(job):
    return [trial["status"] for trial in job.trials.values()]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('"""Doc."""\nimport os, numpy as np\nfrom sklearn.svm import SVC', "numpy sklearn.svm"),
        ("import hydra\nimport torch.nn as nn\nimport torch", "torch.nn torch torch._dynamo"),
        ("import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport numpy", ""),
        ("import numpy\nimport isaacgym\nimport torch", "numpy"),
        ("import comet_ml\nimport torch", ""),
        ("import yaml\nimport numpy", ""),  # yaml.py lies beside the script
        ("from . import numpy", ""),
        ("import torch, os\nos.environ['TORCH_LOGS'] = 'dynamo'", "torch"),
        ("\ufeffimport numpy\r\nprint('é')\r\n", "numpy"),
        ("import numpy\ndef (", ""),
    ],
)
def test_only_the_imports_that_nothing_comes_before_are_preloaded(tmp_path, source, expected):
    (tmp_path / "yaml.py").touch()
    (tmp_path / "train.py").write_bytes(source.encode())
    assert modules_to_preload(tmp_path / "train.py") == expected.split()


@pytest.mark.long
def test_a_forked_trial_sees_what_a_plain_one_sees(tmp_path):
    body = """
        import beside, multiprocessing, subprocess
        class Model: pass
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                came_back = type(pool.apply(Model)) is Model
            child = subprocess.check_output("echo $CUDA_FARM_TRIAL", shell=True, text=True)
            print("a line of stderr", file=sys.stderr)
            here = os.getcwd()
            tell(
                argv=sys.argv, file=os.path.relpath(__file__), came_back=came_back, child=child,
                path=[p.replace(here, ".") for p in sys.path if "libraries" not in p],
                names=sorted(globals()), spec=__spec__, stdin=sys.stdin.read(),
                variables=sorted(set(os.environ) - {"CUDA_FARM_PRELOAD"}),
                is_leader=os.getsid(0) == os.getpid(), pwd=os.environ["PWD"] == here,
                descriptors=len(os.listdir("/proc/self/fd")), original=sys.orig_argv[1:],
            )
            if sys.argv[-1] == "3": raise ValueError("three")
            sys.exit(7 * (sys.argv[-1] == "4"))
    """
    library = "import multiprocessing; print('an old driver'); os.environ['SET_ON_IMPORT'] = '1'"
    jobs = [
        sweep_of(tmp_path / name, "import sklearn", body, library=library, env=env)
        for name, env in (("forked", {}), ("plain", {"CUDA_FARM_PRELOAD": "0"}))
    ]
    for job in jobs:
        (job.code / "beside.py").touch()
        job.run()
    forked, plain = jobs
    # Each trial's spawned worker imports the script again.
    assert (times_imported(forked), times_imported(plain)) == (1 + 4, 4 + 4)
    assert "Importing sklearn once" in forked.log
    assert "Importing" not in plain.log
    for name, trial in plain.trials.items():
        assert forked.facts(name) == plain.facts(name)
        assert forked.trials[name]["exit_code"] == trial["exit_code"]
        logs = [job.file("output.log", name).read_text().splitlines() for job in jobs]
        assert len({tuple(line.rpartition("/")[2] for line in log) for log in logs}) == 1
    assert [trial["exit_code"] for trial in forked.trials.values()] == [0, 0, 1, 7]


@pytest.mark.long
def test_forked_pytorch_trials_draw_their_own_numbers_and_seeded_ones_repeat(tmp_path):
    imports = "import random\nimport numpy as np\nimport torch\nimport torch.backends.cudnn"
    body = """
        was_ready = "torch._dynamo" in sys.modules
        own = [random.random(), np.random.rand(), torch.rand(1).item()]
        torch.manual_seed(0)
        model = torch.nn.Linear(256, 256)
        optimizer = torch.optim.Adam(model.parameters())
        for batch in torch.utils.data.DataLoader(torch.rand(512, 256), 256, num_workers=1):
            (loss := model(batch).square().mean()).backward()
            optimizer.step()
        tell(own=own, loss=loss.item(), was_ready=was_ready, threads=torch.get_num_threads())
    """
    env = {"OMP_NUM_THREADS": "2"}
    job = sweep_of(tmp_path / "four", imports, body, env=env).run()
    alone = sweep_of(tmp_path / "one", imports, body, env=env, sweep=None).run().facts()
    facts = [job.facts(name) for name in job.trials]
    assert len({number for each in facts for number in each["own"]}) == 12
    assert {(each["loss"], each["threads"]) for each in facts} == {
        (alone["loss"], alone["threads"])
    }
    assert all(each["was_ready"] for each in facts)
    assert not alone["was_ready"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("library", "reason"),
    [
        (
            "import threading, time\n"
            "threading.Thread(target=time.sleep, args=[99], daemon=True).start()",
            "they start a thread",
        ),
        ("device = open('/dev/zero')", "they keep a file or a device open"),
        ("os.environ['OUTPUT_DIR']", "KeyError: 'OUTPUT_DIR'"),
    ],
)
def test_a_library_that_cant_be_shared_is_imported_by_each_trial(tmp_path, library, reason):
    job = sweep_of(tmp_path, "import sklearn", library=library).run()
    assert statuses(job) == ["succeeded"] * 4
    assert times_imported(job) == 1 + 4
    assert job.log.count(f"as sharing them failed: {reason}") == 1


# Refuses forks as the kernel would: in the server, or in its child, which forks the trial.
REFUSES_FORKS = """
import errno, itertools, pathlib
real_fork, server, forks = os.fork, os.getpid(), itertools.count()
def fork():
    global number
    if os.getpid() == server: number = next(forks)
    if number == {number} and (os.getpid() == server) == {in_server}:
        pathlib.Path(os.environ["SHARED"], "refused").touch()
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
    return real_fork()
os.fork = fork
"""


@pytest.mark.long
@pytest.mark.parametrize("in_server", [True, False])
def test_a_trial_that_finds_no_memory_to_fork_runs_again_alone(tmp_path, in_server):
    library = REFUSES_FORKS.format(number=2, in_server=in_server)
    body = "while not (SHARED / 'refused').exists(): time.sleep(0.02)\ntime.sleep(0.5)"
    job = sweep_of(tmp_path, "import sklearn", body, library=library, CoresPerTrial=0.1).run()
    assert statuses(job) == ["succeeded"] * 4
    assert job.log.count("It failed for want of RAM, and will run again alone.") == 1
    assert "sharing them failed" not in job.log


@pytest.mark.long
def test_with_no_memory_to_fork_even_one_trial_each_starts_plainly(tmp_path):
    library = REFUSES_FORKS.format(number=1, in_server=True)
    job = sweep_of(tmp_path, "import sklearn", library=library).run()
    assert statuses(job) == ["succeeded"] * 4
    assert "sharing them failed: [Errno 12] Cannot allocate memory" in job.log


def test_the_thread_of_pyarrows_allocator_is_no_obstacle(tmp_path):
    library = """
import pathlib, threading, time
(thread := threading.Thread(target=time.sleep, args=[99], daemon=True)).start()
pathlib.Path(f"/proc/self/task/{thread.native_id}/comm").write_text("jemalloc_bg_thd")
"""
    job = sweep_of(tmp_path, "import sklearn", library=library, Command="python -u train.py").run()
    assert statuses(job) == ["succeeded"] * 4
    assert times_imported(job) == 1


@pytest.mark.long
def test_a_file_beside_the_script_still_hides_a_module_that_a_library_imports(tmp_path):
    body = "tell(is_own=hasattr(sklearn.colorsys, 'OWN'))"
    job = sweep_of(tmp_path, "import sklearn", body, library="import colorsys")
    (job.code / "colorsys.py").write_text("OWN = 1")
    job.run()
    assert [job.facts(name)["is_own"] for name in job.trials] == [True] * 4


@pytest.mark.long
def test_the_sweep_goes_on_when_the_server_is_killed(tmp_path):
    body = "if sys.argv[-1] == '1': os.kill(sklearn.PID, signal.SIGKILL)"
    library = "PID = os.getpid()"
    job = sweep_of(tmp_path, "import sklearn", body, library=library)
    job.parameters["CoresPerTrial"] = Limits.here().cores  # one trial at a time
    job.run()
    assert statuses(job) == ["succeeded"] * 4
    assert times_imported(job) == 1 + 3


@pytest.mark.long
def test_a_forked_trial_saves_on_sigterm_and_resumes(tmp_path):
    body = """
        state = pathlib.Path(os.environ["CHECKPOINT_DIR"], "state.json")
        def save(*_):
            state.write_text("5")
            sys.exit(0)
        if sys.argv[-1] == "1" and not state.exists():
            signal.signal(signal.SIGTERM, save)
            (SHARED / "started").touch()
            time.sleep(99)
        tell(step=state.exists() and json.loads(state.read_text()))
    """
    job = sweep_of(tmp_path, "import sklearn", body, library="")
    task = job.start()
    job.await_file("started")
    task.send_signal(signal.SIGTERM)
    job.wait(task, expect=143)
    assert times_imported(job) == 1
    assert not job.processes()
    job.resumed().run()
    assert job.facts(next(iter(job.trials))) == {"step": 5}


def test_a_stop_doesnt_wait_for_imports_that_hang(tmp_path):
    job = sweep_of(tmp_path, "import sklearn", library="import time; time.sleep(999)")
    task = job.start()
    job.await_file("imports")
    task.send_signal(signal.SIGTERM)
    job.wait(task, expect=143)
    assert "failed" not in job.log
    assert not job.processes()
