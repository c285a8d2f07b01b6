"""Decides about a file that holds a secret: it stays behind, unless the job may depend on it."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.core.secrets.in_files import Finding, secret_in_file
from cuda_farm.jobs.planning.job_file import is_job_file, read_job_file

_SOURCE = re.compile(
    r".+\.(py[iwx]?|ipynb|(ba|z)?sh|slurm|sbatch|[rR]|jl|lua|[jt]s|go|rs|cu|cpp|[ch])"
    r"|Makefile|Justfile|Snakefile"
)
_SETTINGS_OR_DATA = re.compile(
    r".+\.(ya?ml|toml|json[5lc]?|jsonnet|ini|cfg|conf|gin|xml|lock|[ct]sv|sql)"
    r"|(requirements|constraints).*\.(txt|in)|Pipfile"
)
_NOTE_BYTES = 2**12  # a longer .txt may be data
FILES_SHOWN = 10


def may_stay_behind(path: Path, finding: Finding) -> bool:
    """Without a source file, a setting or a part of its data, a job could go wrong unnoticed."""
    if _SOURCE.fullmatch(path.name):
        return False
    if finding.is_private_key and (finding.line == 1 or path.suffix == ".json"):
        return True
    with suppress(FarmError):
        if is_job_file(str(path)) and read_job_file(str(path)):  # which only `run` reads
            return True
    is_data = path.suffix == ".txt" and path.stat().st_size > _NOTE_BYTES
    return not (is_data or _SETTINGS_OR_DATA.fullmatch(path.name))


def refuse_secrets_in(paths: Iterable[Path], root: Path) -> None:
    """For files that travel although nobody named them."""
    found = {path.relative_to(root): each for path in paths if (each := secret_in_file(path))}
    refuse_found_secrets(found)


def refuse_found_secrets(found: Mapping[Path, Finding], *, is_recipe: bool = False) -> None:
    if not found:
        return
    lines = [
        f"{path.as_posix()}, line {finding.line}: holds what looks like "
        f"{'a private key' if finding.is_private_key else 'a token'}."
        for path, finding in found.items()
    ]
    more = [f"... and {len(lines) - FILES_SHOWN:,} more."] if lines[FILES_SHOWN:] else []
    first = next(iter(found)).as_posix()
    advice = (
        "Nothing was uploaded or run. Have the program read it from a variable, which --secret "
        f"sets on the farm. Or leave the file out with --exclude {first}, or send it as it is "
        f"with --include {first}."
    )
    if is_recipe:
        advice = "Nothing was uploaded. Remove it, or give the file a `source` of its own."
    raise FarmError("\n".join([*lines[:FILES_SHOWN], *more, advice]))
