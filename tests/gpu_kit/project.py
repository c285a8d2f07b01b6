"""Gathers the part of the repository that travels, and finds its cases."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
# The command and the jobs stay behind, as they need the deadline client.
TRAVELS = [
    "benchmarks/*.py",
    "cuda_farm/__init__.py",
    *(f"cuda_farm/{part}/**/*" for part in ("core", "spec", "store", "report", "worker")),
    "job_bundles/*/scripts/**/*",
    "job_bundles/*/template.yaml",
    "job_bundles/*/worker.pyz",
    "tests/**/*.py",
]
PYTEST_INI = "[pytest]\naddopts = -p no:cacheprovider\nmarkers =\n    gpu\n    slow\n"


def gather(folder):
    for path in (path for pattern in TRAVELS for path in REPOSITORY.glob(pattern)):
        if path.is_file() and path.suffix != ".pyc" and path.name != "conftest.py":
            copy = folder / path.relative_to(REPOSITORY)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    shutil.copyfile(Path(__file__).with_name("kit_conftest.py"), folder / "conftest.py")
    (folder / "pytest.ini").write_text(PYTEST_INI)


def find_cases(folder):
    """The IDs of the tests that are marked gpu, and of the kit's own cases."""
    tests = sorted(folder.glob("tests/**/test_*.py"))
    marked = [path for path in tests if "mark.gpu" in path.read_text("utf-8")]
    own = sorted(folder.glob("tests/gpu_kit/cases/[a-z]*.py"))
    marked = [path for path in marked if path.parent != folder / "tests/gpu_kit"]
    return _collect(folder, "-m", "gpu", *marked) + _collect(folder, *own)


def write_scene(folder):
    """What the `prepared` fixture of the splat tests makes."""
    from tests.job_bundles.gsplat_pipeline.captures import write_solved
    from tests.job_bundles.gsplat_pipeline.steps import prepare

    with tempfile.TemporaryDirectory() as scratch:
        solved, output = write_solved(Path(scratch, "solved")), Path(scratch, "out")
        if problem := prepare(output, InputImageDir=solved, ImageDownscaleFactor=5):
            sys.exit(f"The splat tests' scene couldn't be prepared: {problem}")
        shutil.copytree(output / "dataset", folder / "prepared/dataset")


def _collect(folder, *arguments):
    """In the copy, so that an import of something that stays behind fails now."""
    paths = os.pathsep.join(map(str, [folder, *folder.glob("job_bundles/*/scripts")]))
    variables = {"PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    result = subprocess.run(
        [sys.executable, "-B", "-m", "pytest", "--collect-only", "-q", *arguments],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode:
        sys.exit(f"{result.stdout}{result.stderr}A GPU test can't travel. The reason is above.")
    return result.stdout.partition("\n\n")[0].splitlines()
