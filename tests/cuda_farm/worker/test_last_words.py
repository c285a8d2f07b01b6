"""The one line that says why a program failed."""

import subprocess
import sys
import textwrap

import pytest

from cuda_farm.worker.execution.last_words import LastWords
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


def reason_in(output):
    words = LastWords()
    words.add(output.splitlines(), 0)
    return words.reason()


def reason_of(folder, script, *arguments):
    (folder / "train.py").write_text(textwrap.dedent(script))
    command = [sys.executable, "-u", "train.py", *arguments]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return reason_in(subprocess.run(command, cwd=folder, **options).stdout)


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
