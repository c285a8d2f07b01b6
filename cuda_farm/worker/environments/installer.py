"""Runs an installer with its output in the task's log, and gives uv the host's pip settings."""

import configparser
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from cuda_farm.core.console import say
from cuda_farm.core.errors import FarmError
from cuda_farm.worker.environments.environment import Environment
from cuda_farm.worker.execution.program_log import ProgramLog

MAX_REASON = 900
# For each pip setting, uv's variable and the separator of its values. They aren't passed as
# arguments, since an address may hold a password.
_UV_NAMES = {
    "index-url": ("UV_INDEX_URL", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "cert": ("SSL_CERT_FILE", " "),
}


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
    """uv reads none of pip's settings, and would look for a private package in a public index."""
    variables, pip = environment.variables, pip_settings(environment.variables)
    defaults = {"UV_PYTHON_DOWNLOADS": "never", "UV_NO_PROGRESS": "1"}
    for setting in _UV_NAMES.keys() & pip.keys():
        name, separator = _UV_NAMES[setting]
        defaults[name] = separator.join(pip[setting].split())
    if "UV_DEFAULT_INDEX" in variables:
        defaults.pop("UV_INDEX_URL", None)
    has_no_index = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    command = [uv_program(), "--quiet", *arguments, *(["--no-index"] if has_no_index else [])]
    own = environment.with_variables(defaults | variables)
    run_installer(command, own, cwd=cwd, failure=f"uv couldn't install {what}.")


def install_as_pip_would(
    file: Path, environment: Environment, *, what: str, cwd: Path | None = None
) -> None:
    """Into the environment's Python. If uv fails, pip is tried: the file was written for it."""
    python, cwd = environment.python, cwd or file.parent
    constraints = pip_settings(environment.variables).get("constraint", "").split()
    arguments = ["pip", "install", f"--python={python}", "-r", os.path.relpath(file, cwd)]
    arguments += ["--index-strategy=unsafe-best-match", *(f"--constraint={c}" for c in constraints)]
    try:
        run_uv(arguments, environment, cwd=cwd, what=what)
    except InstallFailed:
        pip = [python, "-m", "pip", "--disable-pip-version-check", "--no-input"]
        if subprocess.run([*pip, "-V"], env=environment.variables, capture_output=True).returncode:
            pip[0:3] = [sys.executable, "-m", "pip", f"--python={python}"]
        say(f"uv couldn't install {what}. Trying pip, which accepts a few more forms.")
        command = [*pip, "install", "--quiet", "-r", str(file)]
        run_installer(command, environment, cwd=cwd, failure=f"pip couldn't install {what}.")


def pip_settings(variables: Mapping[str, str]) -> dict[str, str]:
    """From the files that pip reads on Linux, and then its variables."""
    home = Path(variables.get("HOME", "/"))
    files = [Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf"), home / ".pip/pip.conf"]
    files.append(Path(variables.get("XDG_CONFIG_HOME") or home / ".config", "pip/pip.conf"))
    chosen = variables.get("PIP_CONFIG_FILE", "")
    config = configparser.RawConfigParser(strict=False)
    try:
        config.read([] if chosen == os.devnull else [*files, chosen], "utf-8")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise FarmError(f"This host's pip.conf can't be read: {error}") from None
    pairs = [
        pair for name in ("global", "install") if name in config for pair in config.items(name)
    ]
    pairs += [(name[4:], value) for name, value in variables.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs if value}


def libraries_in(prefix: Path) -> Path | None:
    return next(prefix.glob("lib/python3*/site-packages"), None)


def has_editable_package(prefix: Path) -> bool:
    libraries = libraries_in(prefix)
    records = libraries.glob("*.dist-info/direct_url.json") if libraries else ()
    return any(json.loads(f.read_bytes()).get("dir_info", {}).get("editable") for f in records)
