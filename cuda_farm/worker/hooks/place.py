"""Names one of a script's trainings, so that after a restart each finds its own save.

Counting the calls isn't enough, since a script may skip the folds that it has finished. So a
training is named by the lines that call it, the values of the loops around those, and whatever a
shell script passed to this process.
"""

from __future__ import annotations

import ast
import functools
import hashlib
import itertools
import json
import linecache
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, Iterator, Mapping, Sequence

from . import protocol, trial

_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib/python\d|^<(frozen|string)|/cuda_farm_hooks/")
_FOLD_VARIABLE = re.compile(r"(?!PL_)(\w+_)?(FOLD|SPLIT|SEED)(_\w+)?", re.IGNORECASE)
# These differ from one start to the next.
_PATH_OR_TIME = re.compile(r"^/|=/|\d{6,}|\d\d[-:_]\d\d[-:_]\d\d|tmp\w{8}")


def place_of_call() -> str:
    """Call it on the stack of the script's own call."""
    calls = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        file, line = frame.f_code.co_filename, frame.f_lineno
        if not _LIBRARY.search(file):
            values = [_loop_value(frame.f_locals.get(name)) for name in _loop_names(file, line)]
            calls.append([linecache.getline(file, line).strip(), values])
        frame = frame.f_back
    return _digest([calls, _own_arguments(sys.argv), _fold_variables(os.environ)])


def name_of_process(arguments: Sequence[str], variables: Mapping[str, str]) -> str:
    """From what it was started with."""
    ranks = [variables.get("RANK"), variables.get("LOCAL_RANK"), launched_rank(variables)]
    program = [Path(word).name for word in arguments[:1]]
    return _digest([program, _own_arguments(arguments), _fold_variables(variables), ranks])


def launched_rank(variables: Mapping[str, str]) -> str | None:
    """Among the ranks of the runtime's own launcher, or the tasks of a batch script's step."""
    name = "SLURM_PROCID" if protocol.SLURM_VARIABLE in variables else "CUDA_FARM_RANK"
    return variables.get(name)


def claim(place: str) -> str:
    """The key of the next training at that place, among all of this attempt's processes."""
    (claims := trial.folder() / protocol.CLAIMS).mkdir(exist_ok=True)
    for key in (f"{place}.{number}" for number in itertools.count(1)):
        with suppress(FileExistsError):
            (claims / key).touch(exist_ok=False)
            break
    return key


def _fold_variables(variables: Mapping[str, str]) -> list[tuple[str, str]]:
    return sorted(item for item in variables.items() if _FOLD_VARIABLE.fullmatch(item[0]))


def _own_arguments(words: Sequence[str]) -> list[str]:
    """Those of the run's own command are left out, as a resume may change them."""
    arguments, command = list(words[1:]), list(trial.settings().get("command", []))
    while arguments and command and (arguments[-1] == command[-1] or "{secret." in command[-1]):
        command.pop()
        arguments.pop()
    return [_without_place_or_time(word) for word in arguments]


@functools.lru_cache(None)
def _loop_names(file: str, line: int) -> list[str]:
    with suppress(SyntaxError, ValueError):
        tree = ast.parse("".join(linecache.getlines(file)))
        targets = _loop_targets(tree, line)
        return [node.id for t in targets for node in ast.walk(t) if isinstance(node, ast.Name)]
    return []


def _loop_targets(tree: ast.AST, line: int) -> Iterator[ast.AST]:
    for node in ast.walk(tree):
        if getattr(node, "lineno", 0) <= line <= (getattr(node, "end_lineno", 0) or 0):
            loops = [node] if isinstance(node, ast.For) else getattr(node, "generators", [])
            yield from (loop.target for loop in loops)


def _loop_value(value: Any) -> object:
    if isinstance(value, (str, os.PathLike)):
        return _without_place_or_time(str(value))
    if isinstance(value, (list, tuple)):
        return [_loop_value(item) for item in value[:100]]
    if isinstance(value, dict):
        return _loop_value(list(value.values()))
    if type(value).__module__ == "numpy":  # such as a fold's indices
        return _loop_value(value.flat[:100].tolist()) if hasattr(value, "flat") else None
    return value if isinstance(value, (int, float)) else getattr(value, "__name__", None)


def _without_place_or_time(text: str) -> str:
    return _PATH_OR_TIME.sub("", text.rpartition("/")[2] if _PATH_OR_TIME.search(text) else text)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:12]
