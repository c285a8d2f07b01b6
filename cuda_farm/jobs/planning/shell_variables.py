"""Finds the variables of the user's shell that their code reads."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.secrets.secret_values import looks_like_secret
from cuda_farm.core.shell import place_of_shell_line
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.planning.uploads.code_folder import CodeFolder
from cuda_farm.jobs.planning.uploads.named_routes import Hosts
from cuda_farm.spec.run_spec import RunSpec

MAX_SOURCE_BYTES = 2**21
_IN_PYTHON = re.compile(rb"""(?:environ(?:\.get|\.pop|\.setdefault)?|getenv)[\[(]\s*\\?["'](\w+)""")
_TESTED = re.compile(rb"""["'](\w+)\\?["'] (?:not )?in (?:os\.)?environ""")
_IN_A_SHELL = re.compile(rb"\$[{(]?(?:(?:oc\.)?env:)?([A-Za-z_]\w*)")
_IN_SETTINGS = re.compile(rb"\$\{(?:(?:oc\.)?env:)?([A-Z_][A-Z_\d]*)")
_SOURCES = {".py": "python", ".ipynb": "python", ".sh": "shell", ".yaml": "", ".yml": ""}
# These describe this machine, or a job has its own.
_OF_THE_MACHINE = re.compile(
    r"(PYTHON|LD_LIBRARY_|LIBRARY_|C|MAN)?PATH|(\w+_)?HOME|USER(NAME)?|LOGNAME|HOSTNAME|(OLD)?PWD"
    r"|SHELL|SHLVL|TERM\w*|COLUMNS|LINES|DISPLAY|EDITOR|PAGER|LANG(UAGE)?|TZ|TMP(DIR)?|TEMP|CI|_"
    r"|(LC|XDG|SSH|CONDA|MAMBA|PYENV|PIP|UV|GIT|AWS|DEADLINE|OPENJD|CUDA_FARM|NCCL|PYTEST)_\w+"
    r"|SLURMD?_\w+|VIRTUAL_ENV\w*|CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|PATH)|\w+_NUM_THREADS|\w+_CACHE(_DIR)?"
    r"|(?i:\w+_proxy)|\w+_CA_(BUNDLE|CERTS)|SSL_CERT_\w+|(OUTPUT|CHECKPOINT)_DIR"
    r"|(LOCAL_|NODE_)?RANK|(LOCAL_)?WORLD_SIZE|MASTER_(ADDR|PORT)"
)


def with_shell_variables(spec: RunSpec, code: CodeFolder, hosts: Hosts, emit: Emit) -> RunSpec:
    """They become variables of the run. On a resume, the shell's values win."""
    given = (spec.variables.keys() - set(spec.from_shell)) | spec.secrets.keys()
    has_data = spec.data_dir or spec.data_file or spec.data_uri or spec.data_from
    given |= {"DATA_DIR"} if has_data else set()
    read = set(_names_read(spec, code)) & os.environ.keys() - given
    found = {name: os.environ[name] for name in sorted(read) if not _OF_THE_MACHINE.fullmatch(name)}
    private = [name for name, value in found.items() if looks_like_secret(name, value)]
    if private and not hosts.is_local:
        emit(
            Notice(
                f"The code reads {', '.join(private)}, which your shell has, and the farm won't. "
                f"Store a secret in Secrets Manager, and pass --secret {private[0]}=NAME.",
                is_warning=True,
            )
        )
    new = {n: v for n, v in found.items() if n not in private and spec.variables.get(n) != v}
    if not new:
        return spec
    listed = " ".join(f"{name}={shlex.quote(value)}" for name, value in new.items())
    if not (hosts.is_local or hosts.agrees(f"The code reads {listed} from your shell. Send that?")):
        options = " ".join(f'--env {name}="${name}"' for name in new)
        emit(Notice(f"The job won't have your shell's {listed}. Add {options}.", is_warning=True))
        return spec
    emit(Notice(f"From your shell: {listed}"))
    names = sorted({*spec.from_shell, *new})
    return spec.updated(variables={**spec.variables, **new}, from_shell=names)


def _names_read(spec: RunSpec, code: CodeFolder) -> Iterator[str]:
    command = os.fsencode("\n".join(spec.command))
    yield from _names_in(command, "python")
    yield from _names_in(command, "" if place_of_shell_line(spec.command) is None else "shell")
    if spec.batch_job and spec.code_dir:  # whose script may have any name
        script = (spec.code_dir / spec.command[1]).read_bytes()
        yield from _names_in(script, "python" if spec.command[0] == "python" else "shell")
    for name, size in code.sizes.items():
        if (kind := _SOURCES.get(name.suffix)) is not None and size < MAX_SOURCE_BYTES:
            with suppress(OSError):
                yield from _names_in(Path(code.root, name).read_bytes(), kind)


def _names_in(text: bytes, kind: str) -> Iterator[str]:
    if kind == "python":
        patterns = [_IN_PYTHON] * (b"env" in text) + [_TESTED] * (b"in os.environ" in text)
    else:
        patterns = [_IN_A_SHELL if kind else _IN_SETTINGS]
    return (name.decode() for pattern in patterns for name in pattern.findall(text))
