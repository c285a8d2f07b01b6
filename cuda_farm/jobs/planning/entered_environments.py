"""Takes a command's way into an environment, such as `poetry run`, out of it.

A worker's environment is already active, and a run must have one command wherever it continues.
Only a local run goes in by that way.
"""

import os
import re
import shlex
import shutil
from pathlib import Path

from cuda_farm.core.code_files import is_environment
from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import user_path
from cuda_farm.spec.at_home import AtHome
from cuda_farm.spec.run_spec import RunSpec

_CONDA, _NAME = r"(?:conda|mamba|micromamba)", r"[\w./~-]+"
_RUN = (
    rf"(?:poetry|pdm|pipenv) run|{_CONDA} run"
    rf"(?: +(?:(?:-n|-p|--name|--prefix)[ =]+{_NAME}|--no-capture-output|--live-stream))+"
)
_WAY_IN = re.compile(
    rf"(?<![^\s;&|(])(?:(?P<run>{_RUN}) +(?!-)"
    rf"|(?P<activate>{_CONDA} activate +{_NAME})"
    rf"|(?P<set_up>(?:source|\.) +\S+/profile\.d/conda\.sh|eval \"\$\({_CONDA} shell[^)]*\)\")"
    rf"|(?:source|\.) +(?P<source>(?P<sourced>[^\s;&|(]+)/bin/activate(?: +{_NAME})?)"
    rf"|(?P<prefix>[^\s;&|(]+)/bin/(?P<program>[\w.-]+))"
)
_SOURCE_AND_RUN = 'script=$0 name=$1; shift; run=("$@"); set -- $name; . "$script" && "${run[@]}"'


def line_without_ways_in(line: str, folder: Path) -> tuple[str, list[str]]:
    """Also returns what was taken out."""
    ways: list[str] = []

    def plain(found: re.Match[str]) -> str:
        prefix = found["prefix"] or found["sourced"]
        if prefix and not is_environment(folder / _expanded(prefix)):
            return found[0]
        if not found["set_up"]:
            ways.append(found["run"] or found["activate"] or found["source"] or f"{prefix}/bin")
        return "" if found["run"] else found["program"] or "true"

    return _WAY_IN.sub(plain, line), list(dict.fromkeys(ways))


def words_without_way_in(words: list[str], folder: Path) -> tuple[list[str], list[str]]:
    if found := re.match(rf"({_RUN}) (?!-)", " ".join(words[:8]) + " "):
        return words[len(found[1].split()) :], [found[1]]
    if (path := folder / user_path(words[0])).parent.name == "bin" and is_environment(
        path.parents[1]
    ):
        return [path.name, *words[1:]], [shlex.quote(str(Path(words[0]).parent))]
    return words, []


def at_home(spec: RunSpec) -> AtHome:
    ways = [_as_words(way, spec.folder) for way in spec.ways_in if not spec.image]
    return AtHome(
        folder=str(spec.code_dir or ""),
        way_in=_the_only(ways, spec),
        asks_for_gpu=bool(spec.gpus or spec.gpu_memory_gib),
    )


def _as_words(way: str, folder: Path) -> list[str]:
    first, *rest = shlex.split(way)
    if rest[:1] in (["run"], ["activate"]):
        if rest[0] == "activate":
            rest = ["run", "-p" if "/" in rest[1] else "-n", rest[1]]
        # conda is often only a function of the shell, which says where its program is.
        known = os.environ.get("CONDA_EXE" if first == "conda" else "MAMBA_EXE", "")
        program = shutil.which(first) or (known if re.fullmatch(_CONDA, first) else "")
        return [program or first, *map(os.path.expanduser, rest)]
    if not (path := folder / _expanded(first)).exists():
        raise FarmError(f"The command's environment, {first}, isn't here. Give the command again.")
    if path.is_dir():
        return ["sh", "-c", 'PATH=$0:$PATH exec "$@"', str(path)]
    return ["bash", "-c", _SOURCE_AND_RUN, str(path), "".join(rest)]


def _the_only(ways: list[list[str]], spec: RunSpec) -> list[str]:
    """A line may both activate an environment and name its programs."""
    scripts = {str(Path(way[3]).parent) for way in ways if way[0] == "bash"}
    ways = [way for way in ways if not (way[0] == "sh" and way[3] in scripts)]
    if ways[1:]:
        raise FarmError(
            f"The command enters several environments: {', '.join(spec.ways_in)}. For a local "
            "run, put the line in a script, and run that."
        )
    return ways[0] if ways else []


def _expanded(path: str) -> Path:
    return user_path(os.path.expandvars(path))
