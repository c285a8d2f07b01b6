"""Finds the slow libraries that a script imports before it does anything else.

Importing those ahead of time changes nothing that the script can depend on. After its first
other statement that no longer holds: it may set a variable that a library reads on import.
"""

import ast
import re
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

PRELOADED = {"numpy", "pandas", "scipy", "sklearn", "torch", "torchvision"}
# These don't change how a later import behaves. Each trial imports them itself.
PASSED_OVER = sys.stdlib_module_names | {
    *("PIL", "click", "einops", "gymnasium", "hydra", "lightning", "matplotlib", "omegaconf"),
    *("pytorch_lightning", "rich", "tqdm", "transformers", "typer", "tyro", "wandb", "yaml"),
}
# PyTorch imports this when the first optimizer is made, and it takes as long as PyTorch itself.
COMPILER = "torch._dynamo"
_COMPILER_VARIABLES = re.compile(rb"\bTORCH[A-Z]*_[A-Z]|\bTRITON_[A-Z]")
MAX_SCRIPT_BYTES = 2**20


def modules_to_preload(script: Path) -> list[str]:
    """In the script's own order."""
    if script.stat().st_size > MAX_SCRIPT_BYTES:
        return []
    source, found = script.read_bytes(), []
    for module in _opening_imports(source):
        package = module.partition(".")[0]
        if package not in PRELOADED | PASSED_OVER or _lies_beside(script, package):
            break
        if package in PRELOADED:
            found.append(module)
    has_torch = any(module.partition(".")[0] in ("torch", "torchvision") for module in found)
    if has_torch and not _COMPILER_VARIABLES.search(source):
        found.append(COMPILER)
    return list(dict.fromkeys(found))


def _opening_imports(source: bytes) -> Iterator[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):  # the job's own Python will say why
        return
    for statement in statements:
        match statement:
            case ast.Import(names=names):
                yield from (name.name for name in names)
            case ast.ImportFrom(module=str(module), level=0):
                yield module
            case ast.Expr(value=ast.Constant()):
                continue
            case _:
                return


def _lies_beside(script: Path, package: str) -> bool:
    spec = PathFinder.find_spec(package, [str(script.resolve().parent)])
    return bool(spec and spec.origin)
