"""Recovers the spec of the run that is being resumed, with its paths as they are on this machine.

What can't be recovered becomes `Lost`, and the resume is refused unless it is given again.
"""

import hashlib
import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from cuda_farm.config.user_folder import writable_folder
from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import user_path
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.history import receipts
from cuda_farm.jobs.history.resume import EarlierRun
from cuda_farm.jobs.planning.merging import Lost
from cuda_farm.jobs.planning.older_specs import Places, lost_variable, settings_of_older_run
from cuda_farm.jobs.planning.program import BUNDLE
from cuda_farm.jobs.planning.uploads.git import git, repository_of
from cuda_farm.spec.fields import Trait
from cuda_farm.spec.kinds import Variables, assignments
from cuda_farm.spec.run_spec import FIELDS, PARAMETERS, RunSpec, fields_with
from cuda_farm.spec.stored import BY_NAME, FORMAT, OWN, StoredFile, StoredSpec, paths_in

_COPIES = "inputs"
_PROGRAM_FIELDS = ("what", "folder", "working_folder")


def recover_spec(earlier: EarlierRun, named: RunSpec, emit: Emit) -> tuple[str, RunSpec]:
    """Also returns its bundle's name, where that is known. `named` may name the program anew."""
    stored = earlier.stored
    if stored and (stored["format"] > FORMAT or stored["settings"].keys() - FIELDS.keys()):
        raise FarmError(f"--resume {earlier.typed}: a later cuda-farm made that run. Use that one.")
    # One with no ID was made by a task, which knew less than a receipt or the service does.
    if stored and (stored["id"] or not (earlier.receipt or earlier.submitted)):
        bundle, settings = stored["bundle"], dict(_stored_settings(stored, earlier, named))
    else:
        bundle, settings = settings_of_older_run(earlier, emit)
        bundle = bundle or (stored["bundle"] if stored else "")
    stated: dict[str, Any] = {"parameters": {}}
    for name, value in settings.items():
        if isinstance(value, Places):
            value = value.first_that_exists() or _stand_in(name, value, stored)
        field, dot, key = name.partition(".")
        if dot:
            stated.setdefault(field, {})[key] = value
        else:
            stated[name] = str(value) if name == "what" and isinstance(value, Path) else value
    spec = RunSpec(**stated)
    if not spec.names_program:
        has_command = spec.command or "Command" in spec.parameters
        spec = spec.updated(what=bundle or (BUNDLE if has_command else ""))
    if spec.what and not isinstance(spec.stated.get("folder"), Path):
        spec = spec.updated(folder=Path.cwd().resolve())
    return bundle, spec


def inherited(spec: RunSpec, *, replace_args: bool) -> RunSpec:
    dropped = fields_with(Trait.NOT_RESUMED)
    dropped += fields_with(Trait.DROPPED_BY_REPLACE_ARGS) if replace_args else []
    return spec.without(*(field.name for field in dropped))


def refuse_lost(spec: RunSpec, earlier: EarlierRun, *, only_program: bool = False) -> None:
    values = [v for name, v in spec.stated.items() if name in _PROGRAM_FIELDS or not only_program]
    values += [each for value in values if isinstance(value, dict) for each in value.values()]
    if lost := dict.fromkeys(value for value in values if isinstance(value, Lost)):
        raise FarmError("\n".join(f"--resume {earlier.typed}: {why}" for why in lost))


def say_what_is_kept(before: RunSpec, spec: RunSpec, emit: Emit) -> None:
    own = {name: v for name, v in before.parameters.items() if spec.parameters.get(name) == v}
    same = {name: v for name, v in before.stated.items() if spec.stated.get(name) == v}
    kept = RunSpec(**same | {"parameters": own})
    on_other_lines = ("code_dir", "job_name", *(("command", "variables") if spec.command else ()))
    if text := _as_typed(kept.without(*on_other_lines)):
        emit(Notice(f"As before: {text}"))
    for _, path in paths_in(kept):
        if path.is_relative_to(writable_folder(_COPIES)):
            emit(Notice(f"{path.name} isn't here, so the run's own copy is used."))


def _as_typed(kept: RunSpec) -> str:
    parameters = {name: text for name, text in kept.as_parameters().items() if text}
    options = [
        word
        for name, value in kept.stated.items()
        if (field := FIELDS[name]).flags and not (field.parameter or field.group)
        for each in (value if isinstance(value, list) else [value])
        if name != "parameters" and each != ""
        for word in (field.label, str(each))
    ]
    return f"{assignments(parameters)} {shlex.join(options)}".strip()


def _stored_settings(
    stored: StoredSpec, earlier: EarlierRun, named: RunSpec
) -> Iterator[tuple[str, Any]]:
    receipt = receipts.details(stored["id"]) if stored["id"] else {}
    for name, value in stored["settings"].items():
        if name in BY_NAME:
            yield from ((f"{name}.{key}", text) for key, text in value.items())
        elif name == "variables":
            yield name, _with_withheld(value, receipt.get("variables", {}), earlier)
        else:
            yield name, value
    original = Path(receipt["project"]) if receipt else None
    project = _find_project(stored, original, named, earlier.folder)
    for name, relative in stored["paths"].items():
        tops = [top for top in (project, original) if top and relative]
        paths = [Path(os.path.normpath(top / (relative or ""))) for top in tops]
        # What lay around another machine's project says nothing of what lies around this one.
        if project and not receipt:
            paths = [p for p in paths if p.is_relative_to(project) or p.is_relative_to(Path.cwd())]
        yield name, Places(relative or "", paths)


def _with_withheld(
    variables: dict[str, str | None], remembered: dict[str, str], earlier: EarlierRun
) -> dict[str, str]:
    submitted: dict[str, str] = {}
    with suppress(FarmError, KeyError):  # the service has no value that was too long
        submitted = Variables().from_text(earlier.submitted["Variables"]["string"], "Variables")
    return {
        name: (submitted | remembered).get(name, lost_variable(name)) if value is None else value
        for name, value in variables.items()
    }


def _find_project(
    stored: StoredSpec, original: Path | None, named: RunSpec, run_folder: Path | None
) -> Path | None:
    """Where it was submitted from, unless the resume comes from a copy of that project."""
    here, landmarks = Path.cwd().resolve(), stored["landmarks"]
    if not landmarks:
        return original if original and original.is_dir() else here
    start = user_path(named.what).resolve().parent if named.what else named.folder
    places = [start, *start.parents, *(run_folder.parents if run_folder else ())]
    found = next((place for place in places if _is_copy(place, landmarks)), None)
    if not found:  # `cuda-farm run code/train.py` is typed above the project
        below = [place for place in here.iterdir() if _is_copy(place, landmarks)]
        found = below[0] if len(below) == 1 else None
    if not (original and original.is_dir()):
        return found
    holds_run = found and run_folder and run_folder.is_relative_to(found)
    commit = stored["settings"].get("commit", "").partition("-")[0]
    is_meant = named.names_program or holds_run or (found and _has_commit(found, commit))
    return found if found and is_meant else original


def _is_copy(folder: Path, landmarks: list[str]) -> bool:
    return 2 * sum(os.path.isfile(folder / name) for name in landmarks) > len(landmarks)  # noqa: PTH113


def _has_commit(folder: Path, commit: str) -> bool:
    is_repository = commit.isalnum() and repository_of(folder)
    return bool(is_repository) and git(folder, "cat-file", "-e", commit) is not None


def _stand_in(name: str, missing: Places, stored: StoredSpec | None) -> Path | Lost:
    """The run's own copy of a small input file."""
    shared = PARAMETERS.get(name.removeprefix(OWN))
    field = FIELDS.get(name, shared)
    if file := stored and stored["files"].get(field.name if field else name):
        return _written(file)
    if name in ("what", "folder"):
        what = f"its program, {missing.name}," if name == "what" else "its project"
        return Lost(f"{what} isn't here. Run this in your copy of the project, or say what to run.")
    if option := {"named_data": "--data {}=PATH", "each": "--each {}=@FILE"}.get(
        name.partition(".")[0]
    ):
        typed = option.format(name.partition(".")[2])
        return Lost(f"{missing.name or 'an input'} isn't here. Say where it is, with {typed}.")
    label = field.label if field else f"-p {name.removeprefix(OWN)}"
    label = "--data" if field and field.group == "data" else label
    was = f", {missing.name}," if missing.name else ""
    fix = f"{label}=PATH, or {label}= to go without" if label.startswith("-p") else f"{label} PATH"
    return Lost(f"its {label.removeprefix('-p ')}{was} isn't here. Say where it is, with {fix}.")


def _written(file: StoredFile) -> Path:
    content = file["text"].encode("latin-1")
    folder = writable_folder(_COPIES) / hashlib.sha256(content).hexdigest()[:16]
    folder.mkdir(exist_ok=True)
    (path := folder / Path(file["name"]).name).write_bytes(content)
    return path
