"""Groups the trials that differ only in their seed, so that a lucky one doesn't win alone."""

import json
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from cuda_farm.core.records import SeedGroup, TrialSummary
from cuda_farm.report.metric_names import words_of

_SEEDS = {"seed", "fold", "repeat", "replicate"}


def is_a_seed(parameter: str) -> bool:
    """`num_folds` and `seed_steps` are settings like any other."""
    words = words_of(parameter)
    words = words[:-1] if words[-1:] in (("id",), ("idx",), ("index",)) else words
    is_a_count = words[-2:-1] in (("n",), ("num",), ("k",), ("action",), ("frame",))
    return words[-2:] == ("random", "state") or (bool(_SEEDS & {*words[-1:]}) and not is_a_count)


def setting_of(row: TrialSummary) -> dict[str, Any]:
    given = row["parameters"] | row.get("as_given", {})
    return {name: value for name, value in given.items() if not is_a_seed(name)}


def seed_groups(
    rows: Sequence[TrialSummary], values: Mapping[str, float], *, sign: int
) -> list[SeedGroup]:
    """None, unless each setting has several seeds. `values` are those of the trials that count."""
    if not any(map(is_a_seed, rows[0]["parameters"])):
        return []
    by_setting: dict[str, list[TrialSummary]] = {}
    for row in rows:
        by_setting.setdefault(json.dumps(setting_of(row), sort_keys=True), []).append(row)
    if any(len(members) < 2 for members in by_setting.values()):
        return []

    def group_of(members: list[TrialSummary]) -> tuple[tuple[bool, bool, float], SeedGroup]:
        found = [values[row["name"]] for row in members if row["name"] in values]
        mean = statistics.mean(found) if found else None
        # The seeds that are left of a setting that fails or diverges are its lucky ones.
        has_lost = any(r["status"] in ("failed", "pruned") or r.get("diverged") for r in members)
        return (not found, has_lost, sign * (mean or 0)), SeedGroup(
            trials=[row["name"] for row in members],
            counted=len(found),
            mean=mean,
            spread=statistics.stdev(found) if found[1:] else None,
        )

    return [group for _, group in sorted(map(group_of, by_setting.values()), key=lambda g: g[0])]
