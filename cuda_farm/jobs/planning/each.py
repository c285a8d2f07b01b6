"""Turns `--each NAME=VALUES` into a sweep with a trial for each value."""

import glob
import hashlib
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from cuda_farm.config.user_folder import writable_folder
from cuda_farm.core.errors import BadSetting
from cuda_farm.core.files import write_atomically
from cuda_farm.core.secrets.in_files import secret_in
from cuda_farm.core.shell import user_path
from cuda_farm.spec.kinds import NAME
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.sweep import EACH_FILE
from cuda_farm.spec.sweep_design import MAX_TRIALS

RESERVED = ("output", "checkpoint", "data", "latest", "steps")
MAX_LIST_BYTES = 2**24
_RANGE = re.compile(r"(-?\d{1,18}) *\.\. *(-?\d{1,18})(?: *\.\. *(\d{1,18}))?", re.ASCII)
_LIKE_A_RANGE = re.compile(r"-?[\d.]*\d *(\.\.+|\N{HORIZONTAL ELLIPSIS}) *-?\d[\d.]*", re.ASCII)


def with_each(spec: RunSpec) -> RunSpec:
    """A glob starts in the folder that the command runs in, since the program gets its matches."""
    if not spec.each:
        return spec
    grid = {name: _checked_values(name, spec) for name in spec.each}
    if (count := math.prod(map(len, grid.values()))) > MAX_TRIALS:
        raise BadSetting(
            f"--each: {' and '.join(grid)} make {count:,} trials together, and the limit is "
            f"{MAX_TRIALS:,}. Use fewer values.",
            "each",
        )
    content = json.dumps(grid).encode()
    path = writable_folder("inputs") / hashlib.sha256(content).hexdigest()[:16] / EACH_FILE
    write_atomically(path, content)
    return spec.updated(sweep_file=path)


def globs_in(typed: str | Path | Sequence[str]) -> list[str]:
    return (
        list(filter(_is_glob, map(str.strip, typed.split(",")))) if isinstance(typed, str) else []
    )


def _is_glob(item: str) -> bool:
    return "://" not in item and bool(re.search(r"[*?]|\[.+\].*\.|/.*\[.+\]", item))


def _checked_values(name: str, spec: RunSpec) -> list[str]:
    typed = spec.each[name]
    shown = f"@{typed}" if isinstance(typed, Path) else typed if isinstance(typed, str) else "..."
    try:
        if not re.fullmatch(NAME, name) or name in RESERVED:
            raise ValueError("can't be a value's name. Choose another, such as seed or file.")
        if stray := [w for w in spec.command if re.fullmatch(rf"{name}=[^{{]*", w)]:
            raise ValueError(f"the command also has {stray[0]}. Write {{{name}}} for the value.")
        values = list(islice(_values(typed, spec.code_dir or spec.folder), MAX_TRIALS + 1))
        if not values:
            raise ValueError("has no values. Give some, as in 1..20 or a,b,c.")
        if len(values) > MAX_TRIALS:
            raise ValueError(f"has more than {MAX_TRIALS:,} values, which is the limit.")
        if any("\0" in value for value in values):
            raise ValueError("holds a NUL character, as UTF-16 text does. Save it as UTF-8.")
        if secret_in(os.fsencode("\n".join(values))):
            shown = "..."
            raise ValueError("holds what looks like a secret, and values are shown in results.")
    except ValueError as error:
        raise BadSetting(f"--each {name}={shown}: {error}", "each", name) from None
    return values


def _values(typed: str | Path | Sequence[str], cwd: Path) -> Iterator[str]:
    if isinstance(typed, Path):
        return _lines_of(typed)
    if not isinstance(typed, str):
        return iter(typed)
    if found := re.fullmatch(r"(\d+)[-:](\d+)", typed.strip()):
        raise ValueError(
            f"would be one value. Write {found[1]}..{found[2]} for a range, or end it with a comma."
        )
    items = filter(None, map(str.strip, typed.split(",")))
    return chain.from_iterable(_expanded(item, cwd) for item in items)


def _expanded(item: str, cwd: Path) -> Iterator[str]:
    if found := _RANGE.fullmatch(item):
        first, last, step = int(found[1]), int(found[2]), int(found[3] or 1)
        if first > last or not step:
            raise ValueError(f"{item} holds no number. Write FIRST..LAST or FIRST..LAST..STEP.")
        width = len(found[1]) if re.match(r"0\d", found[1]) else 0
        yield from (f"{number:0{width}}" for number in range(first, last + 1, step))
    elif _LIKE_A_RANGE.fullmatch(item):
        raise ValueError(
            "a range has whole numbers and two dots, as in 1..20. Or list them: a,b,c."
        )
    elif "://" in item and "*" in item:
        raise ValueError("a glob matches only files on this machine. List the others in an @FILE.")
    elif _is_glob(item):
        pattern = str(user_path(item)) if item.startswith("~") else item
        matches = glob.iglob(pattern, root_dir=cwd, recursive=True)  # noqa: PTH207
        if not (names := sorted(islice(matches, MAX_TRIALS + 1))):
            raise ValueError(f"{item} matches nothing in {cwd}. Check the pattern.")
        yield from (name.replace(os.sep, "/") for name in names)
    else:
        yield item


def _lines_of(path: Path) -> Iterator[str]:
    try:
        if path.stat().st_size > MAX_LIST_BYTES:
            raise ValueError(f"is larger than {MAX_LIST_BYTES >> 20} MiB. Is it the right file?")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise ValueError(f"can't be read ({error.strerror}). Check the path.") from None
    except UnicodeDecodeError:
        raise ValueError("isn't UTF-8 text. Save it as UTF-8.") from None
    lines = map(str.strip, text.split("\n"))
    return (line for line in lines if line and not re.match(r"#(\s|$)", line))
