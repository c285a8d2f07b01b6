"""A job's last step: fails it, now that the report has been uploaded."""

import json
from pathlib import Path

from cuda_farm.worker.errors import FarmError
from cuda_farm.worker.layout import SUMMARY


def check(output_dir: Path) -> int:
    summary = json.loads((output_dir / SUMMARY).read_bytes())
    if summary["status"] == "failed":
        raise FarmError(summary["reason"])
    return 0
