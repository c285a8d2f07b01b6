"""A notebook's parameters, from a command's arguments. `cuda-farm run` checks them too."""

import json
import re
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import Any

from cuda_farm.core.errors import FarmError, suggestion
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.sweep import Sweep
from cuda_farm.spec.value_types import typed

SUFFIX = ".ipynb"
MAX_BYTES = 2**29
_ASSIGNED = re.compile(r"(?m)^([^\W\d][\w, ]*?)\s*(?::[^=\n]*)?=(?!=)")
_ASSIGNED_TEXT = re.compile(r"""(?m)^(\w+)\s*(?::[^=\n]*)?=\s*[fr]?["']""")


def is_notebook(name: str) -> bool:
    return name.lower().endswith(SUFFIX)


def notebook_parameters(
    arguments: Sequence[str], *, as_text: Container[str] = ()
) -> dict[str, Any]:
    """From `--lr 0.1`, `--lr=0.1`, `lr=0.1` or papermill's `-p lr 0.1`. A bare flag is True."""
    values: dict[str, list[str]] = {}
    words, name = iter(arguments), ""
    for word in words:
        if word == "-p":
            values[name := next(words, "")] = []
        elif found := re.fullmatch(r"(?:--)?([^\W\d][\w-]*)=(.*)", word, re.DOTALL):
            if name and not values[name] and not word.startswith("--"):
                values[name].append(word)
            else:
                values[found[1]], name = [found[2]], ""
        elif re.fullmatch(r"--[^\W\d][\w-]*", word):
            values[name := word[2:]] = []
        elif name:
            values[name].append(word)
        else:
            raise FarmError(f"{word}: a notebook takes only parameters. Write --NAME VALUE.")
    values = {name.replace("-", "_"): texts for name, texts in values.items()}
    return {n: t[0] if n in as_text and len(t) == 1 else _value(t) for n, t in values.items()}


def text_parameters(path: Path) -> frozenset[str]:
    """Those whose default is text, so that `1.10` stays as it was typed."""
    return frozenset(_ASSIGNED_TEXT.findall(_parameters_cell(path)))


def uses_pip(path: Path) -> bool:
    return any(re.search(r"\bpip3?\b", "".join(cell.get("source", ""))) for cell in _cells(path))


def _value(texts: list[str]) -> Any:
    if len(texts) != 1:
        return typed(texts) or True
    if texts[0] in ("None", "null"):
        return None
    try:
        return json.loads(texts[0]) if texts[0][:1] in "[{" else typed(texts[0])
    except ValueError:
        return texts[0]


def check_notebook_job(spec: RunSpec, sweep: Sweep, cwd: Path) -> None:
    if not (spec.command and is_notebook(spec.command[0])):
        return
    name, *arguments = spec.command
    if not (cwd / name).is_file():
        raise FarmError(f"Command: {name} isn't a file in CodeDir. Check the path.")
    if spec.ranks > 1:
        raise FarmError(f"--ranks {spec.ranks}: a notebook is one process. Use a script.")
    if spec.nodes > 1:
        raise FarmError(f"--nodes {spec.nodes}: a notebook is one process. Use a script.")
    swept = [key for key in sweep.trials[0].values if f"{{{key}}}" not in " ".join(arguments)]
    given = [*notebook_parameters(arguments), *notebook_parameters(spec.on_resume)]
    _check_names(cwd / name, [*given, *swept])


def _check_names(path: Path, names: Iterable[str]) -> None:
    """A value for any other name would be ignored, or replaced by a later cell."""
    source = _parameters_cell(path)
    known = [name for names in _ASSIGNED.findall(source) for name in re.findall(r"\w+", names)]
    for name in (name.lstrip("-").replace("-", "_") for name in names):
        if not known:
            raise FarmError(
                f"{path.name} takes no parameter {name}. Set its default in a cell, and give that "
                "cell the tag `parameters`."
            )
        if name not in known:
            raise FarmError(f"{path.name} takes no parameter {name}. {suggestion(name, known)}")


def _parameters_cell(path: Path) -> str:
    tagged = [c for c in _cells(path) if "parameters" in c.get("metadata", {}).get("tags", [])]
    return "".join(tagged[0].get("source", "")) if tagged else ""


def _cells(path: Path) -> list[dict[str, Any]]:
    if path.stat().st_size > MAX_BYTES:
        raise FarmError(f"{path.name}: larger than {MAX_BYTES >> 20} MiB. Clear its outputs.")
    try:
        notebook = json.loads(path.read_bytes())
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language") or "python"
        cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    except (ValueError, RecursionError, AttributeError, KeyError, TypeError) as error:
        raise FarmError(
            f"{path.name}: not a notebook ({error}). Open it in Jupyter, and save it again."
        ) from None
    if not language.lower().startswith("python"):
        raise FarmError(f"{path.name}: is in {language}, and only Python notebooks are run.")
    return cells
