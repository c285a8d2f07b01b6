"""The values of an adaptive sweep's trials, each written once, before the trial starts."""

import json
from typing import cast

from cuda_farm.core.layout import DRAWS_KEY
from cuda_farm.core.records import StoredDraw
from cuda_farm.store.store import Store


class Draws:
    """`stores` are a run's own, then those of the runs that it continues."""

    def __init__(self, stores: list[Store]) -> None:
        self._stores = stores
        self._holders: dict[str, Store] | None = None

    def listed(self) -> set[str]:
        """Lists them anew. Earlier runs have ended, and are listed only once."""
        stores = self._stores[::-1] if self._holders is None else self._stores[:1]
        found = {key: store for store in stores for key in store.names(DRAWS_KEY)}
        self._holders = (self._holders or {}) | found
        return set(self._holders)

    def read(self, key: str) -> StoredDraw | None:
        """None for a key that the latest listing lacked."""
        store = (self._holders or {}).get(key)
        content = store and store.read(f"{DRAWS_KEY}/{key}")
        return cast(StoredDraw, json.loads(content)) if content else None

    def record(self, key: str, draw: StoredDraw) -> StoredDraw:
        """Returns the one that stands."""
        content = self._stores[0].create(f"{DRAWS_KEY}/{key}", json.dumps(draw).encode())
        return cast(StoredDraw, json.loads(content))
