"""Finds an environment by its ID, among Gymnasium's, Atari's and the user's own."""

import ast
import importlib
import re
import sys
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from cuda_farm.worker.program import FarmError, nearest

MAX_FILES_SEARCHED = 2000
OWN_ENV_ADVICE = "For your own, give CodeDir, and Env as MODULE:ID or MODULE:CLASS."


def find_env(typed: str, code: Path | None = None) -> EnvSpec:
    """`code` is the user's folder, which is on the import path."""
    module, _, name = typed.rpartition(":")
    if module:
        module = module.removesuffix(".py").replace("/", ".")
        if code and (file := _file_of(module, code)):
            module = _importable(file, code)
        found = getattr(_imported(module, typed), name, None)
        if callable(found):  # a class, or a function that makes one
            return EnvSpec(name, entry_point=found)
    if name not in gym.registry and code:
        for path in _files_that_register(name, code):
            _imported(_importable(path, code), typed)
    if name not in gym.registry:
        importlib.import_module("ale_py")
    by_lower_case = {env_id.lower(): env_id for env_id in gym.registry}
    if env_id := by_lower_case.get(name.lower()):
        return gym.registry[env_id]
    stem = re.sub(r"-v\d+$", "", name.lower())
    versions = [spec for spec in gym.registry.values() if spec.name.lower() == stem]
    newest = max(versions, key=lambda spec: (not spec.namespace, spec.version or 0), default=None)
    match = newest.id if newest else nearest(name, gym.registry)
    advice = f"Did you mean {match}?" if match else OWN_ENV_ADVICE
    raise FarmError(f"Env = {typed}: no such environment. {advice}")


def is_atari(spec: EnvSpec) -> bool:
    return "AtariEnv" in str(spec.entry_point)


def _imported(module: str, typed: str) -> object:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not module.startswith(str(error.name)):
            raise
        raise FarmError(
            f"Env = {typed}: there is no module {module}. Give its folder as CodeDir, or its "
            "package in Requirements."
        ) from None


def _file_of(module: str, code: Path) -> Path | None:
    path = code / module.replace(".", "/")
    return next((p for p in (path / "__init__.py", path.with_suffix(".py")) if p.is_file()), None)


def _importable(path: Path, code: Path) -> str:
    """Its module's name. The folder that holds its package is put on the import path."""
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    if str(root) not in sys.path:
        sys.path.append(str(root))
    if root == path.parent:  # which may be a package with no __init__.py
        root = code / "src" if path.is_relative_to(code / "src") else code
    return ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def _files_that_register(env_id: str, code: Path) -> list[Path]:
    """Those that name the ID, or else those that compute one and are a package or hold its name.

    No other file is imported, as it might be a script that starts training.
    """
    paths = sorted(code.rglob("*.py"), key=lambda path: len(path.parts))[:MAX_FILES_SEARCHED]
    ids = {path: _registered_in(path) for path in paths}
    naming = [path for path in paths if env_id.lower() in ids[path]]
    computing = [path for path in paths if None in ids[path]]
    stem = env_id.rpartition("-")[0].encode()
    return naming or [p for p in computing if p.name == "__init__.py" or stem in p.read_bytes()]


def _registered_in(path: Path) -> set[str | None]:
    """The IDs, and None for any that is computed."""
    found: set[str | None] = set()
    source = path.read_bytes()
    with suppress(SyntaxError, ValueError):
        for call in ast.walk(ast.parse(source)) if b"register" in source else ():
            if (
                isinstance(call, ast.Call)
                and ast.unparse(call.func).rpartition(".")[2] == "register"
            ):
                given = {each.arg: each.value for each in call.keywords}
                if "entry_point" in given or len(call.args) > 1:
                    env_id = given.get("id") or next(iter(call.args), None)
                    found.add(
                        str(env_id.value).lower() if isinstance(env_id, ast.Constant) else None
                    )
    return found
