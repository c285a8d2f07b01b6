"""Runs an installer with its output in the task's log."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from cuda_farm.core.console import say
from cuda_farm.core.errors import FarmError
from cuda_farm.worker.environments.environment import Environment
from cuda_farm.worker.environments.package_indexes import (
    EXTRA_VARIABLES,
    UvIndexes,
    has_no_index,
    mirror_of,
    pip_settings,
    uv_variables,
    with_index_of,
)
from cuda_farm.worker.execution.program_log import ProgramLog

MAX_REASON = 900


class InstallFailed(FarmError):
    pass


def run_installer(
    command: Sequence[str | Path],
    environment: Environment,
    *,
    cwd: Path,
    failure: str,
    lock: int | None = None,
) -> None:
    """`failure` starts the error's message, which the installer's own words end."""
    with subprocess.Popen(
        command,
        env=environment.variables,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        pass_fds=[] if lock is None else [lock],
    ) as process:
        assert process.stdout
        log = ProgramLog(process.stdout, Path(os.devnull), label="", secrets=environment.secrets)
        try:
            process.wait()
        finally:
            process.kill()
            log.finish()
    if process.returncode:
        raise InstallFailed(f"{failure} {_complaint(log)}")


def _complaint(log: ProgramLog) -> str:
    """uv's error runs over several lines. After a failed build, the cause is further down."""
    lines = list(log.tail)
    starts = [n for n, line in enumerate(lines) if re.match(r"(?i)error|fatal|  \u00d7", line)]
    said = " ".join(lines[starts[0] :]) if starts else log.last_words
    return " ".join(re.sub("[\u00d7\u2500-\u25ff]", " ", said).split())[:MAX_REASON]


def uv_program() -> str:
    from uv import find_uv_bin

    return find_uv_bin()


def run_uv(
    arguments: Sequence[str | Path], environment: Environment, *, cwd: Path, what: str
) -> None:
    defaults = {"UV_PYTHON_DOWNLOADS": "never", "UV_NO_PROGRESS": "1"}
    command = [uv_program(), "--quiet", *arguments]
    command += ["--no-index"] if has_no_index(environment) else []
    own = environment.with_variables(defaults | uv_variables(environment))
    run_installer(command, own, cwd=cwd, failure=f"uv couldn't install {what}.")


def default_index(environment: Environment, *, cwd: Path) -> str:
    """The address of the host's mirror, or else of the public index."""
    if mirror := mirror_of(environment):
        return mirror
    (cwd / "nothing.in").touch()
    ask = ["pip", "compile", "nothing.in", "--no-header", "--emit-index-url", "-o", "index.txt"]
    run_uv([*ask, f"--python={environment.python}"], environment, cwd=cwd, what="anything")
    return (cwd / "index.txt").read_text().split()[1]


def install_as_pip_would(
    file: Path, environment: Environment, *, what: str, top: Path, cwd: Path | None = None
) -> None:
    """Into the environment's Python. If uv fails, pip is tried: the file was written for it.

    Not so where uv is given indexes, as by the project up to `top`. pip would ask the public one.
    """
    python, cwd = environment.python, cwd or file.parent
    indexes = UvIndexes.of(cwd, up_to=top)
    is_for_uv = indexes.has_any or any(map(environment.variables.get, EXTRA_VARIABLES))
    constraints = pip_settings(environment.variables).get("constraint", "").split()
    arguments = ["pip", "install", f"--python={python}", "-r", os.path.relpath(file, cwd)]
    arguments += [f"--constraint={each}" for each in constraints]
    arguments += [] if is_for_uv else ["--index-strategy=unsafe-best-match"]
    try:
        run_uv(arguments, with_index_of(file, indexes.leading(environment)), cwd=cwd, what=what)
    except InstallFailed:
        if is_for_uv:
            raise
        pip = [python, "-m", "pip", "--disable-pip-version-check", "--no-input"]
        if subprocess.run([*pip, "-V"], env=environment.variables, capture_output=True).returncode:
            pip[0:3] = [sys.executable, "-m", "pip", f"--python={python}"]
        say(f"uv couldn't install {what}. Trying pip, which accepts a few more forms.")
        command = [*pip, "install", "--quiet", "-r", str(file)]
        if mirror := mirror_of(environment):
            environment = environment.with_variables({"PIP_INDEX_URL": mirror})
        run_installer(command, environment, cwd=cwd, failure=f"pip couldn't install {what}.")


def libraries_in(prefix: Path) -> Path | None:
    return next(prefix.glob("lib/python3*/site-packages"), None)


def has_editable_package(prefix: Path) -> bool:
    libraries = libraries_in(prefix)
    records = libraries.glob("*.dist-info/direct_url.json") if libraries else ()
    return any(json.loads(f.read_bytes()).get("dir_info", {}).get("editable") for f in records)
