"""What a bundle's own program left for the report, and the best trial's files."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.layout import DETAILS, TRIALS
from cuda_farm.core.own_program import Details
from cuda_farm.report.collection import Collected


def details_by_trial(collected: Collected, output_dir: Path) -> dict[str, Details]:
    """By trial. One that failed early has none."""
    found = {}
    for trial in collected.plan["sweep"]["trials"] if collected.plan.get("has_details") else ():
        with suppress(OSError, ValueError):
            path = output_dir / TRIALS / trial["name"] / DETAILS
            found[trial["name"]] = Details(**json.loads(path.read_bytes()))
    return found


def promote(trial: str, details: Details, output_dir: Path) -> list[str]:
    """Copies the trial's main files to the top of the output folder, and returns their names."""
    promoted = []
    for name in details.best_files:
        (output_dir / name).unlink(missing_ok=True)  # that of a run which was resumed in place
        if (source := output_dir / TRIALS / trial / name).is_file():
            shutil.copyfile(source, output_dir / name)
            promoted.append(name)
    return promoted
