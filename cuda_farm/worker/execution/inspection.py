"""Finds out what a program's Python has, by asking it."""

import json
import pkgutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field

from cuda_farm.core.errors import FarmError


@dataclass(frozen=True, kw_only=True)
class PythonInfo:
    """The defaults are those of an image with no Python."""

    python: str = ""
    version: str = ""
    prefix: str = ""
    python_path: str = ""  # an image may set its own
    site_folders: list[str] = field(default_factory=list)
    import_folders: list[str] = field(default_factory=list)  # with editable packages'
    packages: dict[str, str] = field(default_factory=dict)  # their versions
    has_headers: bool = False
    modules: dict[str, str] = field(default_factory=dict)  # their folders
    commands: dict[str, str] = field(default_factory=dict)
    torch_build: str = ""
    torch_architectures: list[str] = field(default_factory=list)

    @classmethod
    def from_probe_output(cls, output: str) -> "PythonInfo":
        return cls(**json.loads(output.splitlines()[-1]))


def probe_source() -> str:
    return (pkgutil.get_data("cuda_farm.worker.execution", "probe.py") or b"").decode()


def inspect_python(python: str, env: Mapping[str, str], *commands: str) -> PythonInfo:
    command = [python, "-c", probe_source(), *commands]
    result = subprocess.run(command, env=env, cwd="/", capture_output=True, text=True)
    if result.returncode:
        raise FarmError(f"{python} doesn't work: {' '.join(result.stderr.split())[-300:]}")
    return PythonInfo.from_probe_output(result.stdout)
