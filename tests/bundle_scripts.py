"""A pytest plugin: tests under tests/job_bundles/NAME/ import from job_bundles/NAME/scripts.

Bundles may have modules of the same name, so those are swapped whenever pytest turns to another
bundle's tests. Any other test can import a bundle's module too, and chooses between modules of the
same name with `use_bundle`.
"""

import pkgutil
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent / "job_bundles"
MODULES_BY_FOLDER = {
    folder: {module.name for module in pkgutil.iter_modules([str(folder)])}
    | {path.name for path in folder.iterdir() if path.is_dir()}  # a package needs no __init__.py
    for folder in sorted(Path(__file__).parents[1].glob("job_bundles/*/scripts"))
}
_folder_of = {}  # for each top-level name, where it is imported from now
_set_aside = {}  # loaded modules, by folder and top-level name


def use_bundle(bundle):
    """Puts the bundle's scripts first on the import path, and the other bundles' last."""
    own = [folder for folder in MODULES_BY_FOLDER if folder.parent.name == bundle]
    others = [folder for folder in MODULES_BY_FOLDER if folder not in own]
    rest = [entry for entry in sys.path if Path(entry) not in MODULES_BY_FOLDER]
    sys.path[:] = [*map(str, own), *rest, *map(str, others)]
    wanted = {name: f for f in reversed(own + others) for name in MODULES_BY_FOLDER[f]}
    for name, folder in wanted.items():
        if (before := _folder_of.setdefault(name, folder)) != folder:
            _swap(name, before, folder)


def _swap(name, before, after):
    loaded = [key for key in sys.modules if key.partition(".")[0] == name]
    _set_aside[before, name] = {key: sys.modules.pop(key) for key in loaded}
    sys.modules.update(_set_aside.pop((after, name), {}))
    _folder_of[name] = after


def _bundle_of(path):
    return path.relative_to(TESTS).parts[0] if TESTS in path.parents else None


class _BeforeConftest:
    """An import finder that finds nothing. pytest has no hook before it imports a conftest.py."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        match name.split("."):
            case ["tests", "job_bundles", bundle, *_, "conftest"]:
                use_bundle(bundle)


def pytest_collectstart(collector):
    if isinstance(collector, pytest.Module):
        use_bundle(_bundle_of(collector.path))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    use_bundle(_bundle_of(item.path))
    return (yield)


use_bundle(None)
sys.meta_path.insert(0, _BeforeConftest)
