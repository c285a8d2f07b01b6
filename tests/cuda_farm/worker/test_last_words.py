"""The headline that says why a program failed."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from cuda_farm.report.failures import whole_error
from cuda_farm.worker.execution.failure_reason import (
    KEPT_LINES,
    MAX_REASON,
    LastWords,
    is_consequence,
    is_out_of_ram,
)
from tests.cuda_farm.worker.jobs import Job

HANDLED = """
import sys, traceback
try:
    import apex
except ImportError:
    traceback.print_exc()
"""
HYDRA = """
import hydra
@hydra.main(config_path=".", config_name="config", version_base=None)
def main(config):
    hydra.utils.instantiate(config.get("net"))
    print("epoch 1"); raise ValueError("lr must be positive")
main()
"""
NO_COLUMN = "val.csv has no column 'label'"
LOAD = """
import logging, sys, traceback
def read(): open("data/a.csv")
def load(*_):
    try: read()
    except OSError as error: raise RuntimeError("no data") from error
def fail(error): raise error
"""
NO_FILE = "FileNotFoundError: [Errno 2] No such file or directory: 'data/a.csv'"
WRAPPED = f"{NO_FILE} (then RuntimeError: no data)"
GPU_FULL = "RuntimeError('CUDA out of memory. ' + 'Advice. ' * 99)"
RICH = "from rich.logging import RichHandler as H; logging.basicConfig(handlers=[H(%s)])\n"
TORCHRUN = "torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"


def reason_in(output):
    words = LastWords()
    words.add(output.splitlines(), 0)
    return words.reason()


def output_of(folder, script, *arguments, launcher=""):
    (folder / "train.py").write_text(textwrap.dedent(script))
    command = [*launcher.split(), sys.executable, "train.py", *arguments]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1", "COLUMNS": "80"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(command, cwd=folder, env=env, **options).stdout


def reason_of(folder, script, *arguments):
    return reason_in(output_of(folder, script, *arguments))


def reason_over_time(*bursts):
    words = LastWords()
    for second, text in bursts:
        words.add(text.splitlines(), second)
    return words.reason()


def traceback_of(error, rank=None):
    lines = ["Traceback (most recent call last):", '  File "a.py", line 1, in f', "    g()", error]
    return "".join(f"{'' if rank is None else f'[rank{rank}]: '}{line}\n" for line in lines)


@pytest.mark.parametrize(
    ("script", "text"),
    [
        (f"{HANDLED}print('epoch 1: loss 0.5'); sys.exit({NO_COLUMN!r})", NO_COLUMN),
        (f"{HANDLED}sys.exit({NO_COLUMN!r})", NO_COLUMN),
        (f"{HANDLED}print('Using AMP'); sys.exit('Dataset is empty')", "Dataset is empty"),
        (
            "raise ValueError('Shapes differ:\\ntrain: 1\\neval: 2')",
            "ValueError: Shapes differ: train: 1",
        ),
        (
            f"{HANDLED}    print('Training failed, cleaning up')",
            "ModuleNotFoundError: No module named 'apex'",
        ),
        (f"{HANDLED}raise KeyError('label')", "KeyError: 'label'"),
        ("class Diverged(Exception): pass\nraise Diverged('at step 3')", "Diverged: at step 3"),
        (
            "import atexit; atexit.register(print, 'Training time 0:03'); 1 / 0",
            "ZeroDivisionError: division by zero",
        ),
        (
            "class A:\n def __del__(self): raise OSError('late')\na = A(); 1 + a",
            "TypeError: unsupported operand type(s) for +: 'int' and 'A'",
        ),
        (
            "raise RuntimeError('Loading failed for Net:\\n\\tMissing key: w')",
            "RuntimeError: Loading failed for Net: Missing key: w",
        ),
        (
            "raise RuntimeError('CUDA error: bad access\\nErrors may be reported later.')",
            "RuntimeError: CUDA error: bad access",
        ),
        (
            "import argparse; argparse.ArgumentParser().parse_args(['-x'])",
            "train.py: error: unrecognized arguments: -x",
        ),
        (
            "import subprocess, sys; subprocess.run([sys.executable, '-c', '[][0]'], check=True)",
            "IndexError: list index out of range",
        ),
    ],
)
def test_the_cause_is_found_in_what_python_prints(tmp_path, script, text):
    assert reason_of(tmp_path, script)[:2] == (text, False)


@pytest.mark.parametrize(
    ("override", "text"),
    [
        ("rate=1", "Could not override 'rate'."),
        ("+model=big", "In 'config': Could not find 'model/big'"),
        ("+net._target_=builtins.len", "Error in call to target 'builtins.len': TypeError('len() "),
        ("lr=1", "ValueError: lr must be positive"),
    ],
)
def test_hydras_own_errors(tmp_path, override, text):
    (tmp_path / "config.yaml").write_text("lr: 0.1")
    (tmp_path / "model").mkdir()
    (tmp_path / "model/small.yaml").write_text("width: 1")
    assert reason_of(tmp_path, HYDRA, override).text.startswith(text)


def test_an_error_expires_as_the_program_goes_on():
    words = LastWords()
    words.add(["RuntimeError: CUDA out of memory.", "Halving the batch"], 0)
    words.add(["the scores file is missing"], 60)
    assert words.reason() == ("the scores file is missing", False, False)


@pytest.mark.parametrize(
    ("line", "is_gpu_memory"),
    [
        ("ClientError: 429 RESOURCE_EXHAUSTED: API quota exceeded", False),
        ("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8GiB", True),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", True),
    ],
)
def test_only_a_gpus_own_words_mean_its_memory(line, is_gpu_memory):
    assert reason_in(f"{line}\nwandb: Find logs at: ./wandb").is_gpu_memory == is_gpu_memory


def test_a_guess_is_worded_as_one(tmp_path):
    job = Job(tmp_path, HANDLED + "print('epoch 3: loss 0.2'); sys.exit(3)").run()
    assert job.summary["reason"].endswith("with code 3. Its last line was: epoch 3: loss 0.2")


@pytest.mark.parametrize(
    "script",
    [
        "load()",
        "try: load()\nexcept Exception: traceback.print_exc(); sys.exit('Cannot go on: bad input')",
        "try: load()\nexcept Exception: logging.exception('Failed at step 3')\n"
        "for line in ('Saving at step 3', 'Closing', 'Run a1', 'Took 3 s', 'Bye'): print(line)",
        "try: load()\nexcept Exception: logging.error('It broke: %s', traceback.format_exc())",
        "logging.basicConfig(format='%(asctime)s [%(levelname)s] %(message)s')\ntry: load()\n"
        "except Exception: [*map(logging.error, traceback.format_exc().splitlines())]",
        "import rich.traceback; rich.traceback.install(); load()",
        RICH % "" + "try: load()\nexcept Exception: logging.exception('x'); logging.error('Bye')",
        RICH % "rich_tracebacks=True" + "try: load()\nexcept Exception: logging.exception('x')",
        "import multiprocessing; multiprocessing.Pool(1).apply(load)",
        "import concurrent.futures as f; f.ProcessPoolExecutor(1).submit(load).result()",
        "import asyncio\nasync def a(): load()\nasync def b(): 1 / 0\nasync def main():\n"
        " async with asyncio.TaskGroup() as g: g.create_task(a()); g.create_task(b())\n"
        "asyncio.run(main())",
        "import atexit, threading\nlate = threading.Thread(target=fail, args=[OSError('late')])\n"
        "try: load()\nexcept Exception: traceback.print_exc(); late.start()",
        "import atexit\n@atexit.register\ndef late():\n try: 1 / 0\n finally: [][0]\nload()",
        "def deep(n): return other(n - 1) if n else load()\ndef other(n): deep(n)\ndeep(150)",
    ],
)
def test_the_root_leads_however_its_chain_is_printed(tmp_path, script):
    output = output_of(tmp_path, LOAD + script)
    assert reason_in(output) == (WRAPPED, False, False), output
    error = whole_error(output, f"it exited with code 1: {WRAPPED}")
    assert (
        error.index('open("data') < error.index("[Errno 2]") < error.rindex("RuntimeError: no data")
    )


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ("try: {}['a']\nexcept KeyError: raise ValueError('unknown')", "ValueError: unknown"),
        ("import os\ntry: os.environ['_A']\nexcept KeyError: raise OSError('set')", "OSError: set"),
        (
            "import queue, threading\n(loader := threading.Thread(target=read)).start()\n"
            "loader.join(); queue.Queue().get(timeout=0)",
            NO_FILE,
        ),
        ("try: import apex\nexcept ImportError: read()", NO_FILE),
        ("try: read()\nexcept OSError: raise ValueError('bad') from None", "ValueError: bad"),
        ("try: {}['a']\nexcept KeyError as e: raise KeyError('a') from e", "KeyError: 'a'"),
        ("try: fail(OSError('try 1'))\nexcept OSError: fail(OSError('try 2'))", "OSError: try 2"),
        (
            "import queue\ntry: queue.Queue().get(False)\n"
            "except queue.Empty as e: raise OSError('silent') from e",
            "OSError: silent",
        ),
        (
            "try: fail(KeyError('a'))\nexcept Exception: raise RuntimeError('It failed')",
            "KeyError: 'a' (then RuntimeError: It failed)",
        ),
        (
            "try: read()\nfinally: model.save()",
            f"{NO_FILE} (then NameError: name 'model' is not defined)",
        ),
        (
            "try: read()\nexcept OSError: traceback.print_exc(); sys.exit('Dataset is empty')",
            f"{NO_FILE} (then Dataset is empty)",
        ),
        (
            "try: load()\nexcept Exception: traceback.print_exc()\n"
            "print('epoch 1: val_error 0.3'); sys.exit('Dataset is empty')",
            "Dataset is empty",
        ),
        (
            f"{HANDLED}    sys.exit('Could not start. See above.')",
            "ModuleNotFoundError: No module named 'apex' (then Could not start. See above.)",
        ),
        (
            f"{HANDLED}import argparse; argparse.ArgumentParser().parse_args(['-x'])",
            "train.py: error: unrecognized arguments: -x",
        ),
        (
            "raise ExceptionGroup('all', [ExceptionGroup('some', [OSError('a')]), KeyError('b')])",
            "OSError: a",
        ),
        (
            "import rich.traceback; rich.traceback.install()\n"
            "raise ExceptionGroup('all', [OSError('a'), KeyError('b')])",
            "OSError: a",
        ),
        (
            "import rich.traceback; rich.traceback.install(); raise OSError('no', 'a/' * 60)",
            f"OSError: [Errno no] {'a/' * 60}",
        ),
        ("import atexit; atexit.register(read); sys.exit('Dataset is empty')", "Dataset is empty"),
        ("import atexit; atexit.register(read); {}['a']", "KeyError: 'a'"),
        ("assert not sys.argv", "AssertionError in train.py, line 8"),
    ],
)
def test_only_a_cause_is_the_root(tmp_path, script, text):
    assert reason_of(tmp_path, LOAD + script) == (text, False, False)


@pytest.mark.parametrize(
    ("script", "is_gpu", "is_ram"),
    [
        (f"try: fail({GPU_FULL})\nexcept Exception as e: raise OSError('x' * 999) from e", 1, 0),
        (f"try: fail({GPU_FULL})\nfinally: read()", 1, 0),
        (
            f"try: fail({GPU_FULL})\nexcept Exception: logging.exception('x'); print('No luck')",
            1,
            0,
        ),
        (f"try: fail({GPU_FULL})\nexcept Exception: traceback.print_exc()\nload()", 0, 0),
        ("try: bytearray(2**60)\nexcept MemoryError as e: raise OSError('x' * 999) from e", 0, 1),
        ("try:\n try: read()\n except OSError: bytearray(2**60)\nfinally: 1 / 0", 0, 1),
        ("try: read()  # CUDA out of memory\nfinally: fail(OSError())  # CUDA out of memory", 0, 0),
    ],
)
def test_a_want_of_memory_is_seen_through_its_wrappers(tmp_path, script, is_gpu, is_ram):
    reason = reason_of(tmp_path, LOAD + script)
    assert (reason.is_gpu_memory, is_out_of_ram(reason.text)) == (is_gpu, is_ram)
    assert len(reason.text) <= MAX_REASON


ONE_RANK = "import os, time\nif os.environ.get('RANK', os.environ.get('PMI_RANK')) == '1': %s\n"
WAITS = "for n in range(400): print(f'step {n}\\n', end=''); time.sleep(0.05)"
CHILD = "import subprocess\nif sys.argv[1:]: %s\nsubprocess.run([%s, 'train.py', 'x'], check=True)"


@pytest.mark.parametrize(
    ("launcher", "script", "text"),
    [
        (f"{TORCHRUN} --no-python", ONE_RANK % "load()" + WAITS, WRAPPED),
        (
            f"{TORCHRUN} --tee 3 --no-python",
            ONE_RANK % "sys.exit('Dataset is empty')" + "time.sleep(60)",
            "Dataset is empty (then ChildFailedError: rank 1 exited with code 1)",
        ),
        (
            f"{TORCHRUN} --no-python",
            ONE_RANK % "os.kill(os.getpid(), 9)" + WAITS,
            "ChildFailedError: rank 1 exited with code -9 (SIGKILL)",
        ),
        (
            "",
            "import torch\nclass Rows(list): __getitems__ = load\n"
            "def rank(_): list(torch.utils.data.DataLoader(Rows([1]), num_workers=1))\n"
            "torch.multiprocessing.start_processes(rank, start_method='fork')",
            WRAPPED,
        ),
        (
            "mpirun -n 2",
            "from mpi4py import MPI\n"
            "sys.excepthook = lambda *e: (sys.__excepthook__(*e), time.sleep(1), world.Abort(1))\n"
            f"world = MPI.COMM_WORLD\n{ONE_RANK % 'load()'}world.barrier()",
            WRAPPED,
        ),
        ("", HYDRA.replace('print("epoch 1")', "load()"), WRAPPED),
        ("", CHILD % ("load()", "sys.executable"), WRAPPED),
        (
            "",
            CHILD % ("sys.exit('Dataset is empty')", "sys.executable"),
            "Dataset is empty (then subprocess.CalledProcessError: Command ",
        ),
        (
            "",
            f"{HANDLED}print('epoch 1: loss 2'); import subprocess; subprocess.check_call('false')",
            "subprocess.CalledProcessError: Command 'false' returned",
        ),
        (
            "",
            "import os\nif sys.argv[1:]: load()\n"
            "raise OSError(f'It failed with code {os.system(\"python train.py x\") >> 8}')",
            WRAPPED,
        ),
        ("make -s", "load()", WRAPPED),
    ],
    ids=lambda value: value[:20],
)
def test_a_launchers_summary_doesnt_hide_the_cause(tmp_path, launcher, script, text):
    (tmp_path / "config.yaml").write_text("lr: 0.1")
    (tmp_path / "Makefile").write_text(".PHONY: train.py\ntrain.py:\n\tpython train.py")
    output = output_of(tmp_path, LOAD + script, launcher=launcher)
    reason = reason_in(output).text
    assert reason.startswith(text), output
    assert is_consequence(reason) == ("(then" not in text)
    if not is_consequence(reason):
        assert text.partition(" (then")[0] in whole_error(output, f"it exited: {reason}")


def test_the_first_rank_to_fail_has_the_cause_though_their_lines_mix():
    handled = traceback_of("KeyError: 'a'", rank=2) + "[rank2]: step 1\n"
    first, second = traceback_of("Diverged: nan", 1), traceback_of("OSError: no peer", 0)
    mixed = zip(first.splitlines(True), second.splitlines(True), strict=True)
    output = handled + "".join(map("".join, mixed)) + "[rank3]: step 2"
    assert reason_in(output).text == "Diverged: nan"
    assert whole_error(output, "it exited with code 1: Diverged: nan") == first.rstrip()


@pytest.mark.parametrize(
    "output",
    [
        traceback_of("ImportError: a") + traceback_of("OSError: b", 1),
        "".join(traceback_of("ImportError: a", n) for n in (0, 1)) + traceback_of("OSError: b", 1),
        traceback_of("RuntimeError: no peer", 0) + traceback_of("OSError: b"),
        traceback_of("OSError: b") + "step 7\nAbort(1) on node 1 (rank 1 in comm 0)",
    ],
)
def test_another_ranks_words_dont_replace_the_cause(output):
    assert reason_in(output).text == "OSError: b"


def test_mpiruns_advice_is_no_last_line(tmp_path):
    output = output_of(tmp_path, "import os; os.kill(os.getpid(), 9)", launcher="mpirun -n 1")
    assert reason_in(output).text.endswith("Killed (signal 9)"), output


@pytest.mark.parametrize(
    ("seconds", "later", "text"),
    [
        (5, "Closing\nRun a1\nTook 3 s\nWrote a.txt\nBye", "OSError: lost"),
        (120, "Saved step 30\nExiting on an error", "OSError: lost (then Exiting on an error)"),
        (120, "Closing\nRun a1\nTook 3 s\nWrote a.txt\nBye", "Bye"),
        (120, " 50%|##  | 5/10 [02:00<02:00]", "50%|##  | 5/10 [02:00<02:00]"),
        (3600, "Fatal: no scores", "Fatal: no scores"),
        (3600, "Saved the model", "Saved the model"),
    ],
)
def test_cleaning_up_after_an_error_is_told_from_going_on(seconds, later, text):
    assert reason_over_time((0, traceback_of("OSError: lost")), (seconds, later)).text == text


def test_a_notebooks_cell_is_named_after_the_root():
    link = "The above exception was the direct cause of the following exception:"
    cell = "{0}    Traceback (most recent call last)\nCell In[4], line 1\n----> 1 f()\n{0}: a\n"
    last = "KeyError: a (in cell [4] of a.ipynb)"
    output = f"{cell.format('OSError')}{link}\n{cell.format('KeyError')}{last}"
    assert reason_in(output).text == f"OSError: a (then {last})"


@pytest.mark.parametrize("piece", ["1", "a.", "A", " |", "─", "+-", "[rank1]:", "step ", "iter"])
def test_hostile_lines_are_read_quickly(piece):
    output = traceback_of("OSError: a") + f"{piece * 1400}x\n" * (KEPT_LINES // 10)
    started = time.process_time()
    whole_error(output, reason_in(output).text)
    assert time.process_time() - started < 2
