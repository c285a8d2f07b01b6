"""Lets uv install a project that Poetry or PDM manages."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cuda_farm.core.console import say
from cuda_farm.core.environment_files import OTHER_LOCKS, read_toml
from cuda_farm.worker.environments.environment import Environment
from cuda_farm.worker.environments.installer import run_installer, run_uv

_LIST_DEPENDENCIES = """
import pathlib, sys
library, listing, *extras = sys.argv[1:]
sys.path.insert(0, library)
from poetry.core.factory import Factory
needed = Factory().create_poetry(pathlib.Path.cwd()).package.requires
wanted = [each for each in needed if not each.is_optional() or {*each.in_extras} & {*extras}]
pathlib.Path(listing).write_text("\\n".join(each.to_pep_508(with_extras=False) for each in wanted))
"""


def constraints_from_lock(folder: Path, *, into: Path) -> list[str]:
    """uv options that pin the locked versions, but for packages that the lock lists twice."""
    if not (lock := next(filter(Path.is_file, map(folder.joinpath, OTHER_LOCKS)), None)):
        return []
    say(f"Keeping to the versions in {lock.name}.")
    packages = read_toml(lock).get("package", [])
    counts = Counter(name for name, _ in {(each["name"], each["version"]) for each in packages})
    pins = [
        f"{each['name']}=={each['version']}\n"
        for each in packages
        if counts[each["name"]] == 1 and not each.keys() & {"source", "git", "path", "url"}
    ]
    (file := into / "locked.txt").write_text("".join(pins))
    return [f"--constraint={file.as_uri()}"]


def poetry_requirements(
    folder: Path, own: Environment, extras: Sequence[str], *, into: Path
) -> str:
    """Writes its dependencies as a pip file. Only Poetry's library can parse Poetry's syntax."""
    library, listing = into / "poetry-core", into / "dependencies.txt"
    install = ["pip", "install", "--no-config", f"--target={library}", "poetry-core>=1.9"]
    run_uv(install, own, cwd=into, what="Poetry's library")
    command = [own.python, "-c", _LIST_DEPENDENCIES, str(library), str(listing), *extras]
    run_installer(command, own, cwd=folder, failure="Poetry can't read pyproject.toml.")
    return str(listing)
