"""Gathers what every trial of a task shares: its Python, variables, data and launcher."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.worker.errors import FarmError
from cuda_farm.worker.host.tuning import cache_variables
from cuda_farm.worker.inputs.code import WorkFolders
from cuda_farm.worker.inputs.packages import install
from cuda_farm.worker.running.ranks import MPI_VARIABLES, Launcher, find_launcher
from cuda_farm.worker.settings import Settings
from cuda_farm.worker.storage.patience import patiently
from cuda_farm.worker.verbs import ARCHIVE


@dataclass(frozen=True, kw_only=True)
class Workshop:
    command: list[str]
    env: dict[str, str]
    secrets: list[str]
    data_dir: Path
    work_folders: WorkFolders
    launcher: Launcher | None


def prepare(settings: Settings, *, scratch: Path, session: Path, is_on_farm: bool) -> Workshop:
    env = {"PYTHONUNBUFFERED": "1"} | cache_variables() | dict(os.environ) | settings.variables
    python = env.pop("CUDA_FARM_JOB_PYTHON", sys.executable)
    secrets: list[str] = []
    if settings.secrets:
        from cuda_farm.worker.inputs.secrets import fetch_secrets, texts_to_hide

        values = patiently(lambda: fetch_secrets(settings.secrets), what="fetching the secrets")
        env, secrets = env | values, texts_to_hide(values.values())
    # A local run has the bundle's libraries from this Python.
    own = settings.own_requirements if is_on_farm else None
    for requirements in filter(None, (own, settings.requirements)):
        environment = install(
            requirements, python=python, env=env, secrets=secrets, session=session
        )
        python = str(environment / "bin" / "python")
        env["PATH"] = os.pathsep.join([str(environment / "bin"), *os.get_exec_path(env)])
    if settings.is_own_program:
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(ARCHIVE), env.get("PYTHONPATH"))))

    command = _runnable(settings, python=python, env=env)
    launcher = None
    if settings.ranks > 1:
        scripts = [(settings.code_dir or scratch) / w for w in command if w.endswith(".py")]
        launcher = find_launcher(
            settings.launcher,
            settings.ranks,
            python=python,
            env=env,
            sources=[script for script in scripts[:1] if script.is_file()],
        )
        env = MPI_VARIABLES | env
    return Workshop(
        command=command,
        env=env,
        secrets=secrets,
        data_dir=_data_dir(settings, scratch),
        work_folders=WorkFolders(settings.code_dir, scratch),
        launcher=launcher,
    )


def _runnable(settings: Settings, *, python: str, env: dict[str, str]) -> list[str]:
    """A worker has no `python`, and a file in the code's folder isn't on the PATH."""
    program, *arguments = settings.command
    if re.fullmatch("python3?", program):
        return [python, *arguments]
    if settings.code_dir and (settings.code_dir / program).is_file():
        if program.endswith(".py"):
            return [python, program, *arguments]
        with (settings.code_dir / program).open("rb") as file:
            if re.fullmatch(rb"#!.*\r\n", file.readline(4096)):
                raise FarmError(f"{program} has Windows line ends. Save it with LF.")
        return [os.path.join(os.curdir, program), *arguments]  # noqa: PTH118
    if "{" not in program and not shutil.which(program, path=env.get("PATH")):
        raise FarmError(
            f"Command: {program} is neither a file in CodeDir nor installed. Add its package to "
            "CondaPackages or Requirements."
        )
    return settings.command


def _data_dir(settings: Settings, scratch: Path) -> Path:
    if settings.data_uri:
        from cuda_farm.worker.inputs.data import fetch_data

        return patiently(lambda: fetch_data(settings.data_uri), what="fetching the data")
    folder = settings.data_dir or scratch / "data"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
