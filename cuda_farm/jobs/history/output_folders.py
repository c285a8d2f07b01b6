"""The output folders of runs: what they hold, and how a resumed run takes one over."""

import re
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from cuda_farm.core.layout import EARLIER, RESULT_NAMES, STATE, holds_run
from cuda_farm.core.records import load_summary
from cuda_farm.jobs.history import receipts

RUNS = Path("runs")
MAIN_PARAMETER = "OutputDir"


@dataclass(frozen=True)
class Outputs:
    path: Path
    files: int


def holds_only_outputs(folder: Path) -> bool:
    """For a folder with no summary. One that was once an --output may be the user's own by now."""
    if not receipts.is_remembered(folder):
        return False
    names = {path.name for path in folder.iterdir()}
    has_our_name = folder.parent.name == RUNS.name and re.search(r"-\d{8}-\d{6}", folder.name)
    return bool(has_our_name or (names and names <= {*RESULT_NAMES, EARLIER}))


def is_free_for(folder: Path, *, job_id: str) -> bool:
    """Whether a run that continues that job may take the folder over."""
    summary = load_summary(folder)
    return not holds_run(folder) or (summary is not None and summary["job_id"] == job_id)


def set_earlier_results_aside(folder: Path) -> Path | None:
    """Makes way for a resumed run, which must neither replace them nor be mistaken for them."""
    summary = load_summary(folder)
    names = [*RESULT_NAMES, *(summary["files"] if summary else ())] if holds_run(folder) else []
    paths = [path for name in names if (path := folder / Path(name).name).exists()]
    if not paths:
        return None
    aside = next(path for n in count(1) if not (path := folder / EARLIER / str(n)).exists())
    aside.mkdir(parents=True)
    for path in paths:
        path.rename(aside / path.name)
    return aside


def outputs_in(paths: list[Path]) -> list[Outputs]:
    return [Outputs(path, files) for path in outermost(paths) if (files := count_files(path))]


def outermost(paths: list[Path]) -> list[Path]:
    return [path for path in paths if not set(paths) & set(path.parents)]


def count_files(path: Path) -> int:
    others = [path / STATE, *([path / EARLIER] if holds_run(path) else [])]
    items = (item for item in (path, *path.rglob("*")) if not any(map(item.is_relative_to, others)))
    return sum(item.is_file() for item in items)
