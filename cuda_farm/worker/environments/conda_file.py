"""Builds the environment of a conda environment.yml, with its `pip:` section."""

import os
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from cuda_farm.core.conda_tools import install_in_subprocess
from cuda_farm.core.console import duration, say
from cuda_farm.core.environment_files import read_conda_file
from cuda_farm.core.errors import FarmError
from cuda_farm.worker.environments.environment import BuildSite, Environment
from cuda_farm.worker.environments.installer import has_editable_package, install_as_pip_would

CUDA_PYTORCH = "pytorch * *cuda*"
_ASKS_FOR_CPU = re.compile(r"cpuonly|pytorch\b.*cpu")
_ACTIVATE = (
    'for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do '
    '[ -f "$script" ] && . "$script" >&2; done; env -0'
)


@dataclass(frozen=True)
class CondaEnvironmentFile:
    path: Path

    def build(self, base: Environment, site: BuildSite) -> Environment:
        started, file, prefix = time.monotonic(), read_conda_file(self.path), site.prefix
        needs_cuda = site.has_gpu and not any(map(_ASKS_FOR_CPU.search, file.packages))
        say(f"Installing {self.path.name}.")
        try:
            install_in_subprocess(
                [*file.packages, *(["pip"] if file.pip_lines else [])],
                prefix,
                channels=file.channels,
                constraints=[CUDA_PYTORCH] if needs_cuda else [],
                env=base.variables,
            )
        except FarmError as error:
            said = str(error)
            for secret in base.secrets:
                said = said.replace(secret, "[secret]")
            raise FarmError(f"{self.path.name}: {said}") from None
        own = _activated(base, prefix).with_variables(
            {n: v for n, v in file.variables.items() if n not in base.given}
        )
        if file.pip_lines:
            # Beside the file, as conda puts it, since its paths start there.
            with tempfile.NamedTemporaryFile("w", dir=self.path.parent, suffix=".txt") as listing:
                listing.write("\n".join(file.pip_lines))
                listing.flush()
                what = f"{self.path.name}'s pip list"
                install_as_pip_would(Path(listing.name), own, what=what, top=site.code)
        say(f"Installed {self.path.name} in {duration(time.monotonic() - started)}.")
        is_tied = bool(file.pip_lines) and has_editable_package(prefix)
        return replace(own, is_tied_to_code=is_tied)


def _activated(base: Environment, prefix: Path) -> Environment:
    has_python = (prefix / "bin/python").exists()
    own = base.with_python_in(prefix) if has_python else base.with_commands_of(prefix)
    env = own.variables | {"CONDA_PREFIX": str(prefix), "PYTHONNOUSERSITE": "1"}
    env.pop("VIRTUAL_ENV", None)
    listing = subprocess.run(["bash", "-c", _ACTIVATE], env=env, capture_output=True).stdout
    found = dict(word.partition("=")[::2] for word in os.fsdecode(listing).split("\0") if word)
    return replace(own, variables=env | {n: v for n, v in found.items() if n not in ("_", "PWD")})
