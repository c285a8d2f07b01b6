"""Turns a notebook into a command: papermill runs it, with the program's Python as its kernel."""

import json
import pkgutil
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from cuda_farm.core.console import say
from cuda_farm.core.errors import FarmError
from cuda_farm.spec.notebooks import notebook_parameters, text_parameters, uses_pip
from cuda_farm.worker.environments.environment import BuildSite, Environment
from cuda_farm.worker.environments.installer import run_uv
from cuda_farm.worker.environments.requirements_file import RequirementsFiles
from cuda_farm.worker.execution.inspection import PythonInfo

# Ranges, since the project decides which Python they must suit.
LIBRARIES = {"papermill": "papermill>=2.4,<3", "ipykernel": "ipykernel>=6,<8"}
RUNNER = "notebook_runner.py"


@dataclass(frozen=True)
class NotebookRunner:
    start: list[str]
    text_names: frozenset[str]  # parameters whose default is text

    def command(self, words: list[str]) -> list[str]:
        """`words` are the notebook and its arguments."""
        parameters = notebook_parameters(words[1:], as_text=self.text_names)
        return [*self.start, words[0], json.dumps(parameters)]


def with_own_pip(notebook: Path, environment: Environment, site: BuildSite) -> Environment:
    """`%pip` and `!pip` must install where the kernel imports, and change nothing shared."""
    if not uses_pip(notebook):
        return environment
    if not Path(environment.python).is_relative_to(site.prefix):
        layer = replace(site, prefix=site.prefix.with_name(f"{site.prefix.name}-pip"))
        environment = RequirementsFiles(()).build(environment, layer)
    python = environment.python
    if "pip" not in environment.inspect().modules:
        install = ["pip", "install", "--no-config", f"--python={python}", "pip"]
        run_uv(install, environment, cwd=site.prefix.parent, what="pip")
    for command in map(Path(python).with_name, ("pip", "pip3")):
        if not command.exists():
            command.write_text(f'#!/bin/sh\nexec {shlex.quote(python)} -m pip "$@"\n')
            command.chmod(0o755)
    return environment


def notebook_runner(
    notebook: Path, environment: Environment, info: PythonInfo, folder: Path
) -> NotebookRunner:
    """What is missing goes into `folder`, so that the project's own packages stay as they are."""
    if not info.python:
        raise FarmError("A notebook needs Python, and the image has none on its PATH. Add one.")
    if not (folder / RUNNER).exists():
        folder.mkdir(exist_ok=True)
        if missing := [spec for name, spec in LIBRARIES.items() if name not in info.modules]:
            say("Installing what runs a notebook, beside the job's own packages.")
            # uv can't run an image's Python from the host, so it is told the version.
            target = [f"--python={environment.python}", f"--python-version={info.version}"]
            install = ["pip", "install", "--no-config", "--target=libraries", *target, *missing]
            run_uv(install, environment, cwd=folder, what="papermill")
        (folder / RUNNER).write_bytes(pkgutil.get_data(__package__, RUNNER) or b"")
    return NotebookRunner([info.python, str(folder / RUNNER)], text_parameters(notebook))
