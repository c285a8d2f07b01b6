"""What docs/dev/architecture.md says is one file and one line, done in a copy of the package."""

import json
import shutil
import sys

import pytest

from tests.projects import write_files
from tests.rehearsal.workstation import REPOSITORY

NEW_FILES = {
    "cli/hello.py": """
        import click

        @click.command()
        def hello() -> None:
            "Greet the farm."
            click.echo("Hello, farm.")
    """,
    "report/sources/scores.py": """
        from cuda_farm.report.sources.source import GrowingFile, Place

        class Scores(GrowingFile):
            title = "scores"

            @staticmethod
            def may_hold_metrics(name):
                return name.endswith(".scores")

            def _read_on(self, file, reports, *, end, is_whole):
                for line, self.offset in self._lines(file, end=end, is_whole=is_whole):
                    step, value = map(float, line.split())
                    reports(Place())("score", step, value, 0)
    """,
    "worker/hooks/for_counter.py": """
        from .training import Training

        def install(module):
            def fit(counter, steps):
                with Training("Counter") as training:
                    if save := training.begin(settings={}, limits={"step": steps}, size=1):
                        counter.count = save.state
                        training.continued(save)
                    while counter.count < steps:
                        counter.step()
                        training.between_steps({"step": counter.count}, lambda _: counter.count)
                    training.finish({"step": counter.count}, lambda _: counter.count)

            module.Counter.fit = fit
    """,
}
# Each goes after the first.
NEW_LINES = {
    "cli/__init__.py": ('"rm:rm",', '"hello:hello",'),
    "report/sources/__init__.py": ('"json_lines:JsonLines",', '"scores:Scores",'),
    "worker/hooks/start_up.py": ("HOOKS = {", '"counter": "for_counter",'),
}
PROJECT = {
    "counter.py": """
        import time

        class Counter:
            count = 0

            def step(self):
                time.sleep(0.02)
                self.count += 1
                print(self.count, self.count * 2, file=open("my.scores", "a"))

            def fit(self, steps):
                while self.count < steps:
                    self.step()
    """,
    "train.py": """
        import os
        from counter import Counter

        Counter().fit(int(os.environ["STEPS"]))
    """,
}


@pytest.fixture
def extended(laptop):
    """Runs the command of the changed copy."""
    copy, clutter = laptop.home / "checkout", shutil.ignore_patterns("*.pyz")
    for name in ("cuda_farm", "job_bundles/run_script"):
        shutil.copytree(REPOSITORY / name, copy / name, ignore=clutter)
    shutil.copy(REPOSITORY / "app.py", copy)
    write_files(copy / "cuda_farm", NEW_FILES)
    for name, (after, line) in NEW_LINES.items():
        path = copy / "cuda_farm" / name
        path.write_text(path.read_text().replace(after, f"{after}\n{line}"))
    folder = write_files(laptop.home / "lab", PROJECT)
    command = [sys.executable, "-c", "from cuda_farm.cli import main; main()"]
    env = {"PYTHONPATH": str(copy)}
    return lambda *words, **options: laptop.run(*command, *words, cwd=folder, env=env, **options)


def test_a_new_command(extended):
    assert "Greet the farm." in extended("--help")
    assert extended("hello") == "Hello, farm.\n"


def test_a_new_hook_and_a_new_source_of_metrics(extended, laptop):
    run = ("run", "--local", "--output", "out")
    extended(*run, "train.py", "--env", "STEPS=100000", "--max-hours", "0.001", expect=3)
    summary = laptop.home / "lab/out/summary.json"
    steps = round(json.loads(summary.read_text())["trials"][0]["metrics"]["score"] / 2)
    output = extended("run", "--local", "--resume", "out", "--env", f"STEPS={steps + 3}")
    assert f"Counter continues from step {steps}." in output
    assert json.loads(summary.read_text())["metrics"] == {"score": 2 * (steps + 3)}
