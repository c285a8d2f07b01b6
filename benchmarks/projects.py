"""What a project's environment, a cached image and choosing its files cost."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from benchmarks.runtime import ARCHIVE
from cuda_farm.core.conda_tools import conda_tool
from cuda_farm.core.registry import CRANE
from tests.plans import plan
from tests.projects import commit
from tests.rehearsal.registry import Registry

ROUNDS = 5
PROJECT = {
    "pyproject.toml": """
        [build-system]
        requires = ["setuptools"]
        build-backend = "setuptools.build_meta"
        [project]
        name = "lab"
        version = "1"
        requires-python = ">=3.11,<3.13"
        dependencies = ["matplotlib", "pandas", "pyarrow", "scikit-learn", "transformers"]
    """,
    "src/lab/__init__.py": "",
}


def medians(*actions: Callable[[], float]) -> list[float]:
    """Interleaved, after one round that only warms what is kept."""
    rounds = [[action() for action in actions] for _ in range(ROUNDS + 1)]
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def seconds_of(command: list[str], folder: Path, *, is_cold: bool) -> float:
    """A cold run has an empty cache, and so downloads everything.

    A task deletes its environment as it ends, so that is counted for any command.
    """
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        env = dict(os.environ, UV_PROJECT_ENVIRONMENT=f"{scratch}/venv")
        env["UV_CACHE_DIR"] = f"{scratch if is_cold else folder}/uv"
        words = [word.replace("SCRATCH", scratch) for word in command]
        start = time.perf_counter()
        result = subprocess.run(words, env=env, cwd=folder / "code", capture_output=True, text=True)
        shutil.rmtree(f"{scratch}/venv", ignore_errors=True)
        seconds = time.perf_counter() - start
    assert not result.returncode, result.stderr
    assert str(ARCHIVE) not in command or "Succeeded" in result.stdout, result.stdout
    return seconds


def task(code: Path, *more: str) -> list[str]:
    places = [f"CodeDir={code}", "OutputDir=SCRATCH/out", "Session=SCRATCH"]
    return [sys.executable, str(ARCHIVE), "run", *places, "Command=python -c pass", *more]


def environments(folder: Path) -> None:
    commit(code := folder / "code", PROJECT)
    subprocess.run([find_uv_bin(), "lock", "--quiet"], cwd=code, check=True)
    peer = [find_uv_bin(), "sync", "--frozen", f"--python={sys.executable}"]
    commands = (peer, task(code, f"Requirements={code / 'uv.lock'}"))
    for name, is_cold in {"Cold": True, "Warm": False}.items():
        uv, ours = medians(*(partial(seconds_of, c, folder, is_cold=is_cold) for c in commands))
        print(
            f"{name}: uv {uv:.2f} s, a task {ours:.2f} s: {ours / uv:.2f}x, {ours - uv:.2f} s more"
        )


def image(folder: Path) -> None:
    with Registry(conda_tool(CRANE) / "bin/crane", folder) as registry:
        registry.push_python("python:1")
        commands = (task(folder / "code"), task(folder / "code", f"Image={registry.host}/python:1"))
        plain, inside = medians(*(partial(seconds_of, c, folder, is_cold=False) for c in commands))
    print(f"A task: {plain:.2f} s, in a cached image {inside:.2f} s: {inside - plain:.2f} s more")


def choosing(folder: Path) -> None:
    def seconds_for(root: Path) -> float:
        start = time.perf_counter()
        plan(command=["true"], folder=root, exclude=["*.tmp"], output=folder / "out")
        return time.perf_counter() - start

    roots = [folder / str(count) for count in (5000, 50_000)]
    for root in roots:
        names = (f"part{n // 1000}/module{n // 25}/file{n}.py" for n in range(int(root.name)))
        commit(root, dict.fromkeys(names, "pass\n") | {".gitignore": "*.log"})
    small, large = medians(*(partial(seconds_for, root) for root in roots))
    print(f"Choosing 5,000 files: {small:.2f} s, 50,000: {large:.2f} s: {large / small:.1f}x")


def main() -> None:
    folder = Path(tempfile.mkdtemp(dir="/var/tmp")).resolve()
    os.environ |= {"XDG_CACHE_HOME": str(folder / "cache"), "XDG_CONFIG_HOME": str(folder)}
    try:
        for measure in (environments, image, choosing):
            measure(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
