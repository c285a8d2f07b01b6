"""Refuses a step whose settings were read from files that an earlier step has since written."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.core.records import PlannedTrial
from cuda_farm.spec.step_parameters import Settled
from cuda_farm.store.passed_files import PassedFiles


def refuse_outdated(
    settled: Settled, passed: PassedFiles, trials: Sequence[PlannedTrial], *, code: Path, cwd: Path
) -> None:
    """`code` has what the earlier steps wrote."""
    written = {code / path: file.step for path, file in passed.project.items()}
    for typed, key in settled["paths"].items():
        top = Path(os.path.normpath(cwd / typed))
        for step in (step for path, step in written.items() if path.is_relative_to(top)):
            fix = "Remove it, and read that path directly." if key == "data" else "Run that first."
            raise FarmError(
                f"`{key}` takes {typed} as it was when the job was submitted, and the step {step} "
                f"writes there. {fix}"
            )
    for name, patterns in settled["globs"].items():
        listed = {trial["values"][name] for trial in trials}
        for match in (each for pattern in patterns for each in _matches(pattern, cwd)):
            if match not in listed and (writer := written.get(Path(os.path.normpath(cwd / match)))):
                raise FarmError(
                    f"`each` listed its files when the job was submitted, and so lacks {match}, "
                    f"which the step {writer} wrote. Number the trials instead, as in 0..9."
                )
    for pattern in settled["absent_deps"]:
        if not (os.path.lexists(cwd / pattern) or _matches(pattern, cwd)):
            raise FarmError(
                f"deps: {pattern} matches nothing in the project, and no earlier step wrote it. "
                "Check the path."
            )


def _matches(pattern: str, cwd: Path) -> list[str]:
    return glob.glob(pattern, root_dir=cwd, recursive=True)  # noqa: PTH207
