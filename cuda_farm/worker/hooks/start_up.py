"""Waits for the program to import a framework, and notes a SIGTERM that it handles itself.

Every Python process of a trial runs this, so it imports only what Python has already loaded.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys
import time

from . import outside_deps, protocol, stack_dumps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# Each hook's `install` gets the module once that has been imported.
HOOKS = {
    "transformers.trainer": "for_transformers",
    "lightning.pytorch.trainer.trainer": "for_lightning",
    "pytorch_lightning.trainer.trainer": "for_lightning",
    "keras": "for_keras",
    "tf_keras": "for_keras",
    "stable_baselines3": "for_stable_baselines3",
    "ultralytics.engine.trainer": "for_ultralytics",
}
FAST_SB3 = "2.9"  # the version that the fast paths are tested with
# These hold Lightning's Trainer and Fabric, which must be told the number of nodes.
COUNT_NODES = (
    *("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer"),
    *("lightning.fabric.fabric", "lightning_fabric.fabric"),
)
# The methods that get and set each library's global random state.
GENERATORS = {
    "random": ("getstate", "setstate"),
    "numpy.random": ("get_state", "set_state"),
    "torch": ("get_rng_state", "set_rng_state"),
}
_WATCHED = {*HOOKS, *COUNT_NODES, *GENERATORS}
STARTED_AT = time.time()
_set_handler, _get_handler = _signal.signal, _signal.getsignal
# A shell starts a background job with SIGINT ignored, and may well end that job with SIGTERM.
_IS_IN_BACKGROUND = _get_handler(_signal.SIGINT) == _signal.SIG_IGN


class FirstDraws:
    """The random states that a process began with, which first_draws.py carries over a restart."""

    def begin(self) -> None:
        self.arguments, self.variables = list(sys.argv), dict(os.environ)
        self.states: dict[str, Any] = {}
        for library in GENERATORS.keys() & sys.modules.keys():
            self.note(library)

    def note(self, library: str) -> None:
        get, put = (getattr(sys.modules[library], name, None) for name in GENERATORS[library])
        saves = f"{self.variables.get(protocol.FOLDER_VARIABLE)}/{protocol.SAVES}"
        try:
            if put and os.access(saves, os.F_OK):
                from .first_draws import earlier_state

                if (state := earlier_state(self, library)) is not None:
                    put(state)
            if get:
                self.states[library] = get()
        except Exception:  # an import must never fail for this
            pass


FIRST = FirstDraws()


class ImportWatcher:
    def __init__(self) -> None:
        self._finding: set[str] = set()  # another watcher, such as W&B's, asks every finder again

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _WATCHED or name in self._finding:
            return None
        self._finding.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._finding.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _WatchedLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _WatchedLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__name__
        if module.__spec__.loader is self:  # libraries find their files through their loader
            module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if name in HOOKS:
            _install(HOOKS[name], module)
        if name == "stable_baselines3":
            _speed_up(module)
        if name in COUNT_NODES:
            _check_nodes(module)
        if name in GENERATORS:
            FIRST.note(name)


def _install(hook: str, module: ModuleType) -> None:
    from importlib import import_module

    from .trial import report, settings

    if settings().get("is_on"):
        try:
            import_module(f".{hook}", __package__).install(module)
        except Exception as error:
            framework = module.__name__.partition(".")[0]
            report(protocol.STEPPED_ASIDE, framework, f"this version can't be hooked ({error!r})")


def _speed_up(module: ModuleType) -> None:
    from .trial import report, settings

    if not settings().get("speeds_up"):
        return
    try:
        if module.__version__.startswith(f"{FAST_SB3}."):
            from .fast_sb3 import script

            script.install()
            return
        why = f"the fast paths are tested with {FAST_SB3}, and this is {module.__version__}"
    except Exception as error:
        why = f"its hook failed with {error!r}"
    report(protocol.SPEED_UP, text=f"leaves Stable-Baselines3 as it is, as {why}")


def _check_nodes(module: ModuleType) -> None:
    from contextlib import suppress

    from . import lightning_nodes
    from .trial import settings

    if settings().get("is_on") or protocol.NODES_VARIABLE in os.environ:
        with suppress(AttributeError):  # a version that is laid out otherwise
            lightning_nodes.install(module)


class _NotingHandler:
    """A program that exits with 0 from its SIGTERM handler would otherwise pass for finished."""

    def __init__(self, handler: Any) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: Any) -> Any:
        if os.environ.get(protocol.MAIN_VARIABLE) == str(os.getpid()):
            from .trial import report

            report(protocol.TERMINATED, is_in_background=_IS_IN_BACKGROUND)
        return self.handler(number, frame)


def _unwrapped(handler: Any) -> Any:
    return handler.handler if isinstance(handler, _NotingHandler) else handler


def _set_noting_handler(number: int, handler: Any) -> Any:
    is_noted = number == _signal.SIGTERM and callable(handler)
    return _unwrapped(_set_handler(number, _NotingHandler(handler) if is_noted else handler))


def _get_own_handler(number: int) -> Any:
    return _unwrapped(_get_handler(number))


# The runtime and the tests import this under another name, and must not be hooked by that.
if __package__ == protocol.PACKAGE:
    os.environ.setdefault(protocol.MAIN_VARIABLE, str(os.getpid()))
    _signal.signal, _signal.getsignal = _set_noting_handler, _get_own_handler
    sys.meta_path.insert(0, ImportWatcher())
    stack_dumps.allow_a_look()
    outside_deps.install()
    FIRST.begin()
