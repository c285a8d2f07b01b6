"""Has a local run import the project's own packages from its copy of the code.

An editable install points at the user's folder, where an edit would change the later trials, and
where files that are written beside a package would stay.
"""

import os
import sys
from pathlib import Path

from cuda_farm.worker.environments.environment import BuildSite
from cuda_farm.worker.execution.inspection import PythonInfo

_CODE_SUFFIXES = (".py", ".so")


def copied_import_folders(home: Path, site: BuildSite, info: PythonInfo) -> list[str]:
    """For PYTHONPATH. They start in the working folder, so that they suit every copy."""
    top = (home, *home.parents)[len(site.cwd.relative_to(site.code).parts)].resolve()
    found = []
    for folder in (Path(each).resolve() for each in info.import_folders):
        if folder.is_relative_to(top) and not folder.is_relative_to(Path(info.prefix).resolve()):
            copy = site.code / folder.relative_to(top)
            if copy.is_dir() and _can_stand_in(copy, folder, info):
                found.append(os.path.relpath(copy, site.cwd))
    return found


def _can_stand_in(copy: Path, original: Path, info: PythonInfo) -> bool:
    """Not if it lacks what a build made, or would hide a library that came first before."""
    packages = [file.parent.name for file in copy.glob("*/__init__.py")]
    names = {*packages, *(file.stem for file in copy.glob("*.py"))}
    taken = {p.name.partition(".")[0] for each in info.site_folders for p in Path(each).glob("*")}
    files = (file for name in packages for file in (original / name).rglob("*"))
    return names.isdisjoint(taken | sys.stdlib_module_names) and all(
        (copy / file.relative_to(original)).exists()
        for file in files
        if file.suffix in _CODE_SUFFIXES
    )
