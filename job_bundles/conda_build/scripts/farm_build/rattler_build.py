"""The rattler-build command. Its Python library hides why a solve failed, and reads no bucket."""

import json
import os
import re
import subprocess
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cuda_farm.core.cache import CacheEntry
from cuda_farm.core.conda import install_conda_packages
from cuda_farm.core.console import say
from cuda_farm.core.errors import FarmError

PACKAGES = ("rattler-build ==0.63.0", "patchelf ==0.17.2")
# What the oldest driver of a GPU fleet supports. It lets CUDA packages solve with no GPU.
DRIVER_CUDA = "13.0"
LINES_KEPT = 30
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
# The paragraph on how to debug a script names folders that end with the job.
_DEBUGGING = re.compile(r"[\s│]*Script execution failed")
_CONTINUED = re.compile(r"\s|$|To run ")
_SAID_AGAIN = re.compile(r"\S+Z ERROR |[\s│]*$")


class BuildFailed(FarmError):
    """By the recipe's fault, and not because it was stopped."""

    def __init__(self, reason: str, last_lines: list[str]) -> None:
        super().__init__(reason)
        self.last_lines = last_lines


def install() -> Path:
    """Returns the folder with the commands."""
    with CacheEntry("tools", " ".join(PACKAGES).encode()) as entry:
        if not entry.is_complete:
            say("Installing rattler-build, once for this machine.")
            entry.clear()
            install_conda_packages(PACKAGES, entry.folder)
            entry.mark_complete()
        return entry.folder / "bin"


class RattlerBuild:
    def __init__(self, recipe: Path, *, options: Sequence[str], scratch: Path) -> None:
        commands, self._folder = install(), recipe.parent
        self._command = [str(commands / "rattler-build"), "build", "--recipe", str(recipe)]
        self._command += ["--log-style", "plain", "--color", "never", *options]
        self._last_lines: deque[str] = deque(maxlen=LINES_KEPT)
        self._env = (
            {"CONDA_OVERRIDE_CUDA": DRIVER_CUDA}
            | dict(os.environ)
            | {"PATH": os.pathsep.join([str(commands), *os.get_exec_path()])}
            | {"TMPDIR": str(scratch)}  # a worker's /tmp is RAM
        )

    def render(self, *options: str) -> list[dict[str, Any]]:
        """The recipe of each package that would be built."""
        result = subprocess.run(
            [*self._command, "--render-only", *options], env=self._env, capture_output=True
        )
        if result.returncode:
            raise FarmError(self._relay(result.stderr.splitlines()))
        return [output["recipe"] for output in json.loads(result.stdout)]

    def build(self, *options: str) -> None:
        with subprocess.Popen(
            [*self._command, "--test", "native-and-emulated", *options],
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            reason = self._relay(process.stdout or ())
        if process.returncode > 0:
            raise BuildFailed(f"Nothing was published. {reason}", list(self._last_lines))
        if process.returncode:
            raise FarmError(f"Nothing was published. {reason}")

    def _relay(self, lines: Iterable[bytes]) -> str:
        """Shows the log, and returns its closing error."""
        error: deque[str] = deque(["rattler-build was stopped."], maxlen=1)
        is_skipping: object = False
        for raw in lines:
            line = _COLOURS.sub("", raw.decode(errors="replace")).rstrip()
            line = line.replace(f"{self._folder}/", "")
            is_skipping = _DEBUGGING.match(line) or (is_skipping and _CONTINUED.match(line))
            if is_skipping or _SAID_AGAIN.match(line):
                continue
            self._last_lines.append(f" {line}" if line.startswith("openjd_") else line)
            say(self._last_lines[-1])
            if line.startswith("Error: "):
                error = deque([line.removeprefix("Error: ")], maxlen=1000)
            else:
                error.append(line)
        return " ".join(re.sub("[\u00d7\u2500-\u25ff]", " ", " ".join(error)).split())[:500]
