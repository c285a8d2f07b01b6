"""A job's last step: fails it, now that the report has been uploaded."""

import json
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import SUMMARY
from cuda_farm.core.records import Summary


def check(output_dir: Path) -> int:
    summary: Summary = json.loads((output_dir / SUMMARY).read_bytes())
    if summary["status"] in ("failed", "diverged"):
        raise FarmError(summary["reason"])
    return 0
