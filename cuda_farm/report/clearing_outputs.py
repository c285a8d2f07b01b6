"""Clears a trial's place in the output folder, where `get` and the user may have put files."""

import json
from contextlib import suppress
from pathlib import Path

from cuda_farm.core import layout
from cuda_farm.core.files import empty, remove_with_empty_folders, state_of_file


def make_room(trial_folder: Path) -> None:
    """Once `get` has written there, only what it fetched and nobody changed is removed."""
    output_dir, fetched = trial_folder.parents[1], {}
    if output_dir.parent.name == layout.STEPS and not (output_dir / layout.STATE).exists():
        output_dir = output_dir.parents[1]
    with suppress(OSError, ValueError):
        fetched = json.loads(layout.fetched_record(output_dir).read_bytes())["files"]
    own = {p: each for p, each in fetched.items() if trial_folder in (output_dir / p).parents}
    if not own:
        empty(trial_folder)
    for place, (_, _, state) in own.items():
        if state == state_of_file(output_dir / place):
            remove_with_empty_folders(output_dir / place, up_to=trial_folder)
    trial_folder.mkdir(parents=True, exist_ok=True)
