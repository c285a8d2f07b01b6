"""Chooses which of a trial's files make up its save. The others are each judged alone."""

from collections import Counter
from collections.abc import Mapping

from cuda_farm.core.file_kinds import (
    is_named_as_save,
    looks_like_checkpoint,
    may_be_saved,
)
from cuda_farm.core.files import Version
from cuda_farm.core.layout import CHECKPOINT, area_of
from cuda_farm.worker.checkpoints.slots import step_folder

# More files than this, with nothing of a save in their names, are a data set or results.
MAX_UNNAMED_FILES = 100


def save_among(files: Mapping[str, Version], *, marks_its_saves: bool) -> dict[str, Version]:
    """A program that uses CHECKPOINT_DIR, or marks its saves, has said where to look."""
    names = list(filter(may_be_saved, files))
    declared = [name for name in names if area_of(name) == CHECKPOINT]
    if declared and marks_its_saves:
        names = declared
    elif declared or marks_its_saves:
        names = list(filter(looks_like_checkpoint, names))
    unnamed = Counter(_folder_of(name) for name in names if not is_named_as_save(name))
    if unnamed.total() > MAX_UNNAMED_FILES:
        with_saves = {_folder_of(name) for name in names if is_named_as_save(name)}
        beside = {folder for folder in with_saves if unnamed[folder] <= MAX_UNNAMED_FILES}
        names = [name for name in names if is_named_as_save(name) or _folder_of(name) in beside]
    return {name: files[name] for name in names}


def is_folder_for_a_save(name: str) -> bool:
    """As `checkpoint-400` is. While it is empty, a program would take it for its newest save."""
    return bool(step_folder(f"{name.rpartition('/')[2]}/"))


def _folder_of(name: str) -> str:
    return name.rpartition("/")[0]
