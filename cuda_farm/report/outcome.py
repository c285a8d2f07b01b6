"""A job's last step: fails it, now that the report has been uploaded."""

import json
from pathlib import Path

from cuda_farm.core.console import detail, say
from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import ONLY_REPEATS, SUMMARY
from cuda_farm.core.records import Summary


def check(output_dir: Path) -> int:
    return pass_on_outcome(json.loads((output_dir / SUMMARY).read_bytes()))


def pass_on_outcome(summary: Summary) -> int:
    if summary["status"] in ("failed", "diverged"):
        say(detail(ONLY_REPEATS))
        raise FarmError(summary["reason"])
    return 0
