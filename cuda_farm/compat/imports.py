"""Serves the old import paths in `moved.py`. A worker's bootstrap loads this on Python 3.9."""

from __future__ import annotations

import importlib
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, ModuleType
from typing import Any

from cuda_farm.compat.moved import MOVED

_CONSTRUCTS = "cuda_farm.constructs"

MODULES: dict[str, str] = {}
NAMES: dict[str, dict[str, str]] = {}  # by their old module
for _old, _new in MOVED.items():
    _module, _, _name = f"cuda_farm.{_old}".partition(":")
    if _name:
        NAMES.setdefault(_module, {})[_name] = f"cuda_farm.{_new}"
    else:
        MODULES[_module] = _new and f"cuda_farm.{_new}"


def _old_value(module: str, name: str) -> Any:
    home, _, new_name = NAMES[module][name].partition(":")
    value = getattr(importlib.import_module(home), new_name or name)
    advice = "See docs/upgrading.md." if ".compat." in home else f"Use {home}.{new_name or name}."
    _warn(f"{module}.{name} is deprecated. {advice}")
    return value


def _warn(message: str) -> None:
    """Blames the line that imports, since Python shows the warning only for a user's own code."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith((__name__, "importlib")):
        # `warnings` doesn't count the frames of the import machinery.
        level += "_bootstrap" not in frame.f_code.co_filename
        frame = frame.f_back
    warnings.warn(message, DeprecationWarning, stacklevel=level)


class _OldModule(ModuleType):
    """Reads and writes the names of the module that replaced it."""

    def __getattr__(self, name: str) -> Any:
        moved, new = NAMES.get(self.__name__, {}), MODULES.get(self.__name__)
        if name in moved:
            return _old_value(self.__name__, name)
        if name == "__all__":
            return [each for each in dir(self) if not each.startswith("_")]
        if new and not name.startswith("__"):
            return getattr(importlib.import_module(new), name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if new := self._home_of(name):
            vars(self).setdefault(f"_unpatched_{name}", getattr(new, name, None))
            setattr(new, name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        """This is how mock and pytest undo a patch of a name that isn't in `__dict__`."""
        if (new := self._home_of(name)) and f"_unpatched_{name}" in vars(self):
            setattr(new, name, vars(self).pop(f"_unpatched_{name}"))
        else:
            super().__delattr__(name)

    def _home_of(self, name: str) -> ModuleType | None:
        is_own = name.startswith("__") or name in NAMES.get(self.__name__, {})
        new = MODULES.get(self.__name__)
        return importlib.import_module(new) if new and not is_own else None

    def __dir__(self) -> list[str]:
        new = MODULES.get(self.__name__)
        return [*NAMES.get(self.__name__, {}), *(dir(importlib.import_module(new)) if new else ())]


class _OldModuleLoader:
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        new = MODULES[module.__name__]
        advice = f"Import {new}." if new else "See docs/upgrading.md."
        _warn(f"The module {module.__name__} is deprecated. {advice}")

    def get_code(self, name: str) -> CodeType:
        """For `python -m`."""
        _warn(f"The module {name} is deprecated. Run {MODULES[name]}.")
        source = f"import runpy; runpy.run_module({MODULES[name]!r}, run_name='__main__')"
        return compile(source, name, "exec")


class _WithOldNames:
    """Loads a module that still exists, and lets it answer for the names that have left it."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> Any:
            if name not in NAMES[module.__name__]:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return _old_value(module.__name__, name)

        vars(module)["__getattr__"] = find
        self._loader.exec_module(module)


class _OldPaths:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name in MODULES:
            is_package = any(other.startswith(f"{name}.") for other in MODULES)
            return ModuleSpec(name, _OldModuleLoader(), is_package=is_package)  # type: ignore[arg-type]
        if name in NAMES and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _WithOldNames(spec.loader)  # type: ignore[assignment]
            return spec
        return None


class _ConstructsIn:
    """Finds `PACKAGE.fleet` as the very module `cuda_farm.constructs.fleet`."""

    def __init__(self, package: str) -> None:
        self._package = package

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        package, _, module = name.rpartition(".")
        if package != self._package:
            return None
        constructs = importlib.import_module(_CONSTRUCTS).__path__
        exists = PathFinder.find_spec(f"{_CONSTRUCTS}.{module}", constructs)
        return ModuleSpec(name, self) if exists else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        real = f"{_CONSTRUCTS}.{module.__name__.rpartition('.')[2]}"
        sys.modules[module.__name__] = importlib.import_module(real)


def serve_old_paths() -> None:
    sys.meta_path.insert(0, _OldPaths())


def offer_constructs_in(package: str) -> None:
    """This comes last in the search, so that a file of the user's own wins."""
    sys.meta_path.append(_ConstructsIn(package))
