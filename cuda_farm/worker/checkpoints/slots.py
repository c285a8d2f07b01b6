"""Gives the files that play the same part in successive saves one name, their slot.

`checkpoint-200/shard-3.bin` and `checkpoint-400/shard-3.bin` share `checkpoint-#/shard-3.bin`.
"""

import functools
import re
from collections import Counter
from collections.abc import Container, Iterable

# A hash or a UUID counts as one number.
_NUMBER = re.compile(r"(?<![a-z\d])[\da-f]{6,}(-[\da-f]{4,})*(?![a-z\d])|\d+")
_STEP_FOLDER = re.compile(
    r"\d+$|.*(checkpoint|ckpt|step|epoch|iter|iteration|update|save|snapshot)s?[-_=.]?\d", re.I
)
# Numbers that count the parts of one save.
_PART = re.compile(
    r"((?:shard|rank|part|chunk|layer|node|worker|rng_state|__\d+)[-_.]?\d+|\d+-of-\d+)", re.I
)


def slots_of(names: Iterable[str], known: Container[str] = ()) -> dict[str, str]:
    """By name. In a step's own folder, files that differ only by a number are parts of one save."""
    slots = {name: without_steps(name) for name in names}
    alike = Counter((step_folder(name), slot) for name, slot in slots.items())
    for name, slot in slots.items():
        if folder := step_folder(name):
            as_part = without_steps(folder) + name.removeprefix(folder)
            slots[name] = as_part if alike[folder, slot] > 1 or as_part in known else slot
    return slots


@functools.lru_cache(2**16)
def step_folder(name: str) -> str:
    """The folder that holds one numbered save, if the file is in one."""
    folders = name.split("/")[:-1]
    depth = next((n for n, each in enumerate(folders, 1) if _STEP_FOLDER.match(each)), 0)
    if depth and folders[depth - 1].isdecimal() and "checkpoints" in folders[depth:]:
        below = step_folder(name.split("/", depth)[-1])  # that number was a seed or a run's
        return "/".join([*folders[:depth], below]) if below else ""
    return "/".join(folders[:depth])


def is_part(name: str) -> bool:
    return bool(_PART.search(name))


@functools.lru_cache(2**16)
def without_steps(name: str) -> str:
    pieces = _PART.split(name)
    pieces[::2] = [_NUMBER.sub("#", piece) for piece in pieces[::2]]
    return "".join(pieces)
