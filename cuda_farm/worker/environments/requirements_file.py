"""Installs pip requirements files over the job's Python.

Each task makes a new environment, which uv links together from its cache.
"""

import re
import shlex
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cuda_farm.core.console import duration, say
from cuda_farm.core.environment_files import pip_start
from cuda_farm.worker.environments.environment import BuildSite, Environment
from cuda_farm.worker.environments.installer import (
    has_editable_package,
    install_as_pip_would,
    libraries_in,
    run_uv,
)

_PYTHON_SCRIPT = re.compile(rb"#!.*python|#!/bin/sh\n'{3}exec'")
_STAND_IN = "cuda-farm-stand-in"


@dataclass(frozen=True)
class RequirementsFiles:
    paths: Sequence[Path]

    def build(self, base: Environment, site: BuildSite) -> Environment:
        info, prefix = base.inspect(), site.prefix
        venv = ["venv", "--no-config", "--no-project", f"--python={base.python}", str(prefix)]
        run_uv(venv, base, cwd=prefix.parent, what="an environment")
        libraries = libraries_in(prefix)
        assert libraries
        # --system-site-packages would skip the base's own, if that is a virtual environment too.
        lines = [f"import site; site.addsitedir({folder!a})\n" for folder in info.site_folders]
        # Last by name, so that an editable package comes before one of the base's.
        (libraries / "~job.pth").write_text("".join(lines))
        layered = base.with_python_in(prefix).with_variables({"VIRTUAL_ENV": str(prefix)})
        for path in self.paths:
            started = time.monotonic()
            say(f"Installing {path.name}.")
            with _pretending_installed(info.site_folders, libraries):
                install_as_pip_would(
                    path, layered, what=path.name, top=site.code, cwd=pip_start(path)
                )
            say(f"Installed {path.name} in {duration(time.monotonic() - started)}.")
        _wrap_base_commands(Path(base.python).parent, layered.python)
        return replace(layered, is_tied_to_code=has_editable_package(prefix))


@contextmanager
def _pretending_installed(site_folders: Sequence[str], libraries: Path) -> Iterator[None]:
    """uv sees only the environment's own folder, and would install another PyTorch.

    So each package of the base is listed there, with its metadata and none of its files.
    """
    taken = {_name_of(record) for record in libraries.glob("*.dist-info")}
    for record in (path for folder in site_folders for path in Path(folder).glob("*-info")):
        metadata = [record / name for name in ("METADATA", "PKG-INFO") if (record / name).is_file()]
        name, version = _name_of(record), record.stem.partition("-")[2].partition("-")[0]
        if metadata and version and name not in taken:
            taken.add(name)
            (stand_in := libraries / f"{name}-{version}.dist-info").mkdir()
            shutil.copyfile(metadata[0], stand_in / "METADATA")
            (stand_in / _STAND_IN).touch()
            listed = [f"{stand_in.name}/{each},,\n" for each in ("METADATA", "RECORD", _STAND_IN)]
            (stand_in / "RECORD").write_text("".join(listed))
    try:
        yield
    finally:
        for mark in list(libraries.glob(f"*.dist-info/{_STAND_IN}")):
            shutil.rmtree(mark.parent)


def _name_of(record: Path) -> str:
    return re.sub(r"[_.]+", "_", record.stem.partition("-")[0]).lower()


def _wrap_base_commands(folder: Path, python: str) -> None:
    """The base's `torchrun` would start the base's Python, which lacks the new packages."""
    for script in () if folder.parent == Path("/usr") else folder.iterdir():
        own = Path(python).with_name(script.name)
        with suppress(OSError), script.open("rb") as file:
            if _PYTHON_SCRIPT.match(file.read(512)) and not own.exists():
                own.write_text(f'#!/bin/sh\nexec {shlex.join([python, str(script)])} "$@"\n')
                own.chmod(0o755)
