"""The files that a step gets from the steps that it needs."""

import json
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cuda_farm.core.console import listed
from cuda_farm.core.contents import combined
from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import AROUND, LEVELS_ABOVE, OUTSIDE, WORK, area_of
from cuda_farm.core.records import PlannedStep
from cuda_farm.core.work_names import PROJECT, path_of
from cuda_farm.spec.value_types import typed
from cuda_farm.store.finished_steps import DoneTrial
from cuda_farm.store.pipeline import ancestors_of
from cuda_farm.store.snapshot import FileEntry, Manifest, delivered_paths, is_deliverable

NAMES_SHOWN = 5
_GONE = FileEntry(deleted=True)


class Written(NamedTuple):
    step: str
    trial: DoneTrial | None  # None where the step's trials wrote it differently
    entry: FileEntry


@dataclass(frozen=True)
class PassedFiles:
    project: dict[str, Written]  # by their paths in the step's code
    folders: dict[str, Sequence[DoneTrial]]  # of each {steps.NAME} and {steps.NAME.best}

    @classmethod
    def to(
        cls,
        name: str,
        steps: Sequence[PlannedStep],
        done: Mapping[str, Sequence[DoneTrial]],
        *,
        best_of: Callable[[str], str | None],
    ) -> "PassedFiles":
        """`best_of` gives the name of a step's best trial."""
        step = next(each for each in steps if each["name"] == name)
        written = _as_left(name, steps, done)
        places = ((_place_in(step, path), file) for path, file in written.items())
        project = {place: file for place, file in places if place}
        folders: dict[str, Sequence[DoneTrial]] = {}
        for each in step["reads"]:
            earlier, _, part = each.partition(".")
            if not (best := best_of(earlier) if part else "all"):
                raise FarmError(
                    f"{{steps.{each}}}: no metric ranks the trials of {earlier}. Have them report "
                    "one, and name it in a sweep file if there are several."
                )
            folders[each] = [t for t in done[earlier] if not part or t.planned["name"] == best]
        return cls(project, folders)

    @property
    def left_out(self) -> dict[str, str]:
        """The paths that several trials wrote differently, and their step."""
        return {path: file.step for path, file in self.project.items() if not file.trial}

    def key(self) -> str:
        hashes = {path: _content_of(file.entry) for path, file in self.project.items()}
        for step, trials in self.folders.items():
            for trial in trials:
                start = f"{{steps.{step}}}/{trial.planned['name']}"
                hashes[start] = json.dumps(values_of(trial), sort_keys=True)
                hashes |= {f"{start}/{p}": _content_of(e) for p, e in outputs_of(trial).items()}
        return combined(hashes)


def values_of(trial: DoneTrial) -> dict[str, Any]:
    return dict(typed(trial.state["result"].get("drawn", trial.planned["values"])))


def outputs_of(trial: DoneTrial) -> Manifest:
    """As its folder among the outputs has them."""
    files = {n: e for n, e in trial.state["snapshots"][0]["files"].items() if is_deliverable(e)}
    return {path: files[n] for n, path in delivered_paths(files, with_checkpoint=True).items()}


def _as_left(
    name: str, steps: Sequence[PlannedStep], done: Mapping[str, Sequence[DoneTrial]]
) -> dict[str, Written]:
    """A step may rewrite what one that it needs wrote. Two that ran side by side must agree."""
    latest: dict[str, list[Written]] = {}
    for step in ancestors_of(name, steps):
        before = {each["name"] for each in ancestors_of(step["name"], steps)}
        for path, file in _written_by(step, done[step["name"]]).items():
            latest[path] = [*(w for w in latest.get(path, ()) if w.step not in before), file]
    clashes: dict[tuple[str, str], list[str]] = {}
    for path, (first, *others) in latest.items():
        for other in (w for w in others if _content_of(w.entry) != _content_of(first.entry)):
            clashes.setdefault((first.step, other.step), []).append(path)
    for (one, another), paths in clashes.items():
        raise FarmError(
            f"The steps {one} and {another} both wrote {listed(sorted(paths), NAMES_SHOWN)}, "
            f"differently, and {name} needs both. Have each write a path of its own or in "
            "{output}, or make one need the other."
        )
    return {path: files[0] for path, files in latest.items()}


def _written_by(step: PlannedStep, trials: Sequence[DoneTrial]) -> dict[str, Written]:
    """Seeds all write a model.pt, and no one of those is the step's."""
    found: dict[str, Written] = {}
    for trial in (each for each in trials if each.state["result"]["status"] == "succeeded"):
        for path, entry in _in_project(step, trial.state["snapshots"][0]["files"]):
            first = found.setdefault(path, Written(step["name"], trial, entry))
            if _content_of(first.entry) != _content_of(entry):
                found[path] = Written(step["name"], None, _GONE)
    return found


def _in_project(step: PlannedStep, files: Manifest) -> Iterator[tuple[str, FileEntry]]:
    """By paths that mean the same in every step: from the top of the project, or absolute."""
    cwd = f"{posixpath.normpath(PROJECT + step['work_dir'])}/"
    for name, entry in files.items():
        if area_of(name) != WORK:
            continue
        if not (path := path_of(name, cwd)).startswith(f"{OUTSIDE}/"):
            yield posixpath.normpath(f"{step['root']}/{_relative(path, PROJECT)}"), entry
        elif at_home := _moved(path, step["outside"]):
            yield at_home, entry


def _place_in(step: PlannedStep, path: str) -> str:
    """Empty if the step can't reach it."""
    if path.startswith("/"):
        return _moved(path, {at_home: place for place, at_home in step["outside"].items()})
    inside = _relative(path, step["root"])
    if (levels := inside.split("/").count("..")) > LEVELS_ABOVE or inside == ".":
        return ""
    return f"{AROUND}/{posixpath.normpath(PROJECT + inside)}" if levels else inside


def _relative(path: str, start: str) -> str:
    deep = "/?" * 2 * LEVELS_ABOVE  # since both may lead upwards
    return posixpath.relpath(f"{deep}/{path}", f"{deep}/{start}")


def _moved(path: str, places: Mapping[str, str]) -> str:
    old = next((each for each in places if f"{path}/".startswith(f"{each}/")), None)
    return "" if old is None else places[old] + path.removeprefix(old)


def _content_of(entry: FileEntry) -> str:
    return entry.get("hash") or json.dumps([entry.get("link"), "folder" in entry])
