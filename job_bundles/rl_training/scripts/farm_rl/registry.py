"""Finds an environment by its ID, among Gymnasium's, Atari's and the user's own."""

import importlib
import re
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from cuda_farm.worker.errors import FarmError, nearest

MAX_FILES_SEARCHED = 2000
OWN_ENV_ADVICE = "For your own, give CodeDir, and Env as MODULE:ID or MODULE:CLASS."


def find_env(typed: str, code: Path | None = None) -> EnvSpec:
    """`code` is the user's folder, which is on the import path."""
    module, _, name = typed.rpartition(":")
    if module:
        found = getattr(_imported(module.removesuffix(".py").replace("/", "."), typed), name, None)
        if isinstance(found, type) and issubclass(found, gym.Env):
            return EnvSpec(name, entry_point=found)  # type: ignore[arg-type]
    if name not in gym.registry and code:
        for registering in _modules_that_register(name, code):
            _imported(registering, typed)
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


def _modules_that_register(env_id: str, code: Path) -> list[str]:
    """Only a file that names the ID is imported: another might be a script that starts training."""
    quoted = re.compile(rf"""register\(\s*(id\s*=\s*)?["']{re.escape(env_id)}["']""".encode())
    paths = sorted(code.rglob("*.py"))[:MAX_FILES_SEARCHED]
    found = (path.relative_to(code) for path in paths if quoted.search(path.read_bytes()))
    return [".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in found]
