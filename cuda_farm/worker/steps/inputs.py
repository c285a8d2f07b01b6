"""Puts what the steps before it left into a step's copy of the project."""

import json
import os
import shutil
from collections import defaultdict
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.core.files import empty, write_atomically
from cuda_farm.core.layout import AROUND, OUTSIDE
from cuda_farm.store.finished_steps import DoneTrial
from cuda_farm.store.objects import Damaged
from cuda_farm.store.passed_files import PassedFiles, outputs_of, values_of
from cuda_farm.store.snapshot import Manifest

VALUES = ".cuda-farm-values"


def lay_over(code: Path, passed: PassedFiles) -> None:
    """Each file is replaced and never written to, since it may be a link to the user's own."""
    if any(".." in path.split("/") for path in passed.project):
        raise FarmError("An earlier step's store names a path that leads out of its folder.")
    by_trial: dict[tuple[str, str], Manifest] = defaultdict(dict)
    trials: dict[tuple[str, str], DoneTrial] = {}
    for path, (step, trial, entry) in sorted(passed.project.items(), reverse=True):
        _make_way(code / path, for_folder="folder" in entry, is_deletion="deleted" in entry)
        if trial and "hash" in entry:
            by_trial[step, trial.planned["key"]][path] = entry
            trials[step, trial.planned["key"]] = trial
    for path in (path for path, file in passed.project.items() if "folder" in file.entry):
        (code / path).mkdir(parents=True, exist_ok=True)
    for key, files in by_trial.items():
        _fetch(key[0], trials[key], files, code)


def links_in(passed: PassedFiles) -> dict[str, str]:
    """Each trial gets these as links, since a copy would follow them, as into a whole data set."""
    inside = (item for item in passed.project.items() if not item[0].startswith((AROUND, OUTSIDE)))
    return {path: file.entry["link"] for path, file in inside if "link" in file.entry}


def fetch_folders(passed: PassedFiles, into: Path) -> dict[str, Path]:
    """For each {steps.NAME}, a folder with one for each trial."""
    for name, trials in passed.folders.items():
        step, _, is_best = name.partition(".")
        for trial in trials:
            empty(folder := into / name if is_best else into / name / trial.planned["name"])
            _fetch(step, trial, outputs_of(trial), folder)
            if values := values_of(trial):
                write_atomically(folder / VALUES, json.dumps(values).encode())
    return {f"steps.{step}": into / step for step in passed.folders}


def _make_way(path: Path, *, for_folder: bool, is_deletion: bool) -> None:
    """A deleted folder stays if the project has another file in it."""
    if path.is_symlink() or path.is_file():
        path.unlink()
    elif path.is_dir() and not for_folder and not (is_deletion and any(os.scandir(path))):
        shutil.rmtree(path)


def _fetch(step: str, trial: DoneTrial, files: Manifest, folder: Path) -> None:
    try:
        edited = trial.holder.objects(trial.planned["key"]).fetch(files, folder.joinpath)
        problem = f"{edited[0]} was edited among its outputs" if edited else ""
    except Damaged as error:
        problem = str(error)
    if problem:
        raise FarmError(f"What the step {step} wrote is lost: {problem}. --resume runs it again.")
