"""The values of an adaptive sweep's trials, each written once, before the trial starts."""

import json
from typing import cast

from cuda_farm.core.records import StoredDraw
from cuda_farm.store.run import Run


class Draws:
    """Those of a run, and of the runs that it continues."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._holders: dict[str, Run] | None = None

    def listed(self) -> set[str]:
        """Lists them anew. Earlier runs have ended, and are listed only once."""
        runs = self._run.chain[::-1] if self._holders is None else [self._run]
        found = {key: run for run in runs for key in run.names("draws")}
        self._holders = (self._holders or {}) | found
        return set(self._holders)

    def read(self, key: str) -> StoredDraw | None:
        """None for a key that the latest listing lacked."""
        run = (self._holders or {}).get(key)
        content = run and run.read(f"draws/{key}")
        return cast(StoredDraw, json.loads(content)) if content else None

    def record(self, key: str, draw: StoredDraw) -> StoredDraw:
        """Returns the one that stands."""
        return cast(StoredDraw, json.loads(self._run.write_once(f"draws/{key}", json.dumps(draw))))
