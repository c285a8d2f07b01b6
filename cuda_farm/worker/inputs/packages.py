"""Installs a pip requirements file over the job's Python, once a worker."""

import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from cuda_farm.worker.cache import CacheEntry
from cuda_farm.worker.console import say
from cuda_farm.worker.errors import FarmError
from cuda_farm.worker.running.program_log import ProgramLog

MAX_BYTES = 2**22
_INCLUDE = re.compile(r"^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S.*?)\s*(?:\s#.*)?$", re.M)
_LOCAL_PATH = re.compile(r"^\s*(-e\b|--editable|\.|/|[\w.-]+/|\S+\.(whl|zip|gz)\s*$)|file:", re.M)
_DESCRIBE = (
    "import json, sys; "
    "print(json.dumps([sys.version, [p for p in sys.path if p.endswith('-packages')]]))"
)
_LIBRARIES = "import sysconfig; print(sysconfig.get_path('purelib'))"


def install(
    requirements: Path,
    *,
    python: str,
    env: Mapping[str, str],
    secrets: list[str],
    session: Path,
) -> Path:
    """Returns a virtual environment that has the file's packages, and sees those of `python`."""
    base = _output([python, "-c", _DESCRIBE], env)
    texts = list(_texts(requirements, seen=set()))
    # Nothing tells when the code behind a path has changed, and a session's paths end with it.
    scope = str(session) if any(map(_LOCAL_PATH.search, texts)) else ""
    site_folders = json.loads(base)[1]
    # A refreshed conda environment may have lost what pip found there and so didn't install.
    inherited = sorted(p.name for folder in site_folders for p in Path(folder).glob("*-info"))
    with CacheEntry("pip", json.dumps([base, inherited, texts, scope]).encode()) as entry:
        if entry.is_complete:
            say(f"Reusing the packages of {requirements.name}.")
            return entry.folder
        say(f"Installing {requirements.name}, once for this worker.")
        entry.clear()
        own_python = str(entry.folder / "bin" / "python")
        # A pip of its own would bring an old setuptools, and hide the one that PyTorch needs.
        bare = ["--without-pip"] if any(name.startswith("pip-") for name in inherited) else []
        _output([python, "-m", "venv", *bare, str(entry.folder)], env, lock=entry.lock)
        # --system-site-packages would skip `python`'s own, if that is a virtual environment too.
        lines = [f"import site; site.addsitedir({folder!a})\n" for folder in site_folders]
        Path(_output([own_python, "-c", _LIBRARIES], env), "job.pth").write_text("".join(lines))
        pip = [own_python, "-m", "pip", "install", "--disable-pip-version-check", "--no-input"]
        with subprocess.Popen(
            [*pip, "--quiet", "-r", str(requirements)],
            env=env,
            cwd=requirements.parent,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            pass_fds=[entry.lock],
        ) as process:
            assert process.stdout
            log = ProgramLog(process.stdout, Path(os.devnull), label="", secrets=secrets)
            try:
                process.wait()
            finally:
                process.kill()
                log.finish()
        if process.returncode:
            errors = [line for line in log.tail if line.lower().startswith("error")]
            said = " ".join(line[:300] for line in errors[-2:]) or log.last_words
            raise FarmError(f"pip couldn't install {requirements.name}. {said}")
        entry.mark_complete()
        return entry.folder


def _output(command: list[str], env: Mapping[str, str], *, lock: int | None = None) -> str:
    kept = [] if lock is None else [lock]
    result = subprocess.run(command, env=env, capture_output=True, text=True, pass_fds=kept)
    if result.returncode:
        said = " ".join((result.stderr or result.stdout).split())[-300:]
        raise FarmError(f"{command[0]} can't make an environment for Requirements: {said}")
    return result.stdout.strip()


def _texts(path: Path, *, seen: set[Path]) -> Iterator[str]:
    """The file and those that it includes. pip reads them itself, and reports a missing one."""
    if path.resolve() in seen or not path.is_file():
        return
    seen.add(path.resolve())
    if path.stat().st_size > MAX_BYTES:
        raise FarmError(f"{path.name}: larger than {MAX_BYTES >> 20} MiB. Is it the right file?")
    text = path.read_text("utf-8-sig", errors="backslashreplace")
    yield text
    for name in _INCLUDE.findall(text):
        yield from _texts(path.parent / name.strip("'\""), seen=seen)
