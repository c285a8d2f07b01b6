"""Works out what may be deleted of removed runs, and deletes it in an order that can be cut short.

A resumed run reads the runs that it continues: the trials that they finished, the saves that it
hasn't yet replaced, and their curves, draws and rungs. Those stay until it is removed too. Each
removal therefore also looks again at what earlier ones spared or left unfinished.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from cuda_farm.core.layout import RUN_KEY
from cuda_farm.spec.stored import PIPELINE
from cuda_farm.store.objects import BLOBS
from cuda_farm.store.pipeline import resumed_run, step_runs_of
from cuda_farm.store.run import CURVES, PLAN_KEY, READS_AT_ONCE, SPEC_KEY, STARTS, TRIALS, Run
from cuda_farm.store.snapshot import Snapshot
from cuda_farm.store.store import Store, address_of
from cuda_farm.store.tombstones import removed_in
from cuda_farm.store.trial_writer import KEPT_SNAPSHOTS, has_another_save

_READ_BY_LATER_RUNS = (RUN_KEY, PLAN_KEY, SPEC_KEY, CURVES, STARTS, "agreed", "draws", "rungs")


class Claim(NamedTuple):
    """The job `by` may read anything of that run, and of the runs that it continues."""

    by: str
    home: Store
    run: str


@dataclass
class _Need:
    by: set[str] = field(default_factory=set)
    trials: set[str] = field(default_factory=set)
    is_claimed: bool = False


@dataclass(frozen=True, kw_only=True)
class Deletion:
    home: Store
    name: str  # of the run's folder there
    sizes: dict[str, int]  # of the keys that go
    spared_bytes: int
    needed_by: list[str]
    is_claimed: bool

    @property
    def store(self) -> Store:
        return self.home.inside(self.name)

    def carry_out(self) -> None:
        """What names a key goes before the key, so that nothing ever leads to missing content."""
        stages: list[list[str]] = [[], [], []]
        for key in self.sizes:
            stages[0 if key == RUN_KEY else 2 if key.startswith(f"{BLOBS}/") else 1].append(key)
        for keys in stages:
            self.store.delete_all(keys)


def plan_deletions(
    homes: Sequence[Store],
    chosen: Collection[str],
    claims: Iterable[Claim],
    *,
    neighbours: Sequence[Store] = (),
) -> list[Deletion]:
    """For the runs at the addresses `chosen`, and those in `homes` that were removed before.

    `neighbours` are other homes, whose runs of format 1 may continue a run in these.
    """
    doomed: dict[str, tuple[Store, str]] = {}
    kept: list[tuple[Store, str]] = []
    for home in (*homes, *neighbours):
        removed = removed_in(home)
        for name in home.folders():
            address = address_of(home.inside(name))
            if address not in chosen and name not in removed:
                kept.append((home, name))
            elif home in homes:
                doomed[address] = home, name
    if not doomed:
        return []
    with ThreadPoolExecutor(READS_AT_ONCE) as pool:
        runs = list(filter(None, pool.map(lambda place: Run.open(*place), kept)))
        claims = [*claims, *(each for own in pool.map(_claims_of, runs) for each in own)]
        needs = _needs(runs, claims, doomed)
        return list(pool.map(lambda at: _deletion(*doomed[at], needs.get(at)), doomed))


def _claims_of(run: Run) -> list[Claim]:
    """A run that is resumed fetches its `--data REF:PATH` again, and continues its steps."""
    ids: list[str] = []
    if (spec := run.spec()) and spec["bundle"] == PIPELINE and (plan := run.plan()):
        waiting = {step["name"] for step in plan["steps"]} - step_runs_of(run).keys()
        earlier = (resumed_run(run.home, plan["resumes"], name) for name in sorted(waiting))
        ids += [each.id for each in earlier if each]
    if spec:
        settings = spec["settings"]
        sources = [settings.get("data_from", ""), *settings.get("named_data", {}).values()]
    else:
        sources = [plan.get("origin", {}).get("data", "")] if (plan := run.plan()) else []
    ids += (source.partition(":")[0] for source in sources if source.startswith("job-"))
    return [Claim(run.id, run.home, id) for id in ids]


def _needs(runs: list[Run], claims: list[Claim], doomed: Collection[str]) -> dict[str, _Need]:
    needs: dict[str, _Need] = defaultdict(_Need)
    for claim in claims:
        own = [run, *step_runs_of(run).values()] if (run := Run.open(claim.home, claim.run)) else []
        for each in (each for claimed in own for each in claimed.chain):
            needs[address_of(each.store)].by.add(claim.by)
            needs[address_of(each.store)].is_claimed = True
    for run in runs:
        earlier = [each for each in run.chain[1:] if address_of(each.store) in doomed]
        for each in earlier:
            needs[address_of(each.store)].by.add(run.id)
        keys = sorted({key for each in earlier for key in each.trial_keys()})
        with ThreadPoolExecutor(READS_AT_ONCE) as pool:
            found = pool.map(partial(_holders, run), keys)
            for key, holders in zip(keys, found, strict=True):
                for holder in holders:
                    needs[address_of(holder.store)].trials.add(key)
    return needs


def _holders(run: Run, key: str) -> list[Run]:
    """Those with the trial's newest snapshot, and with the older save that is its fallback."""
    holders: list[Run] = []
    found: list[Snapshot] = []
    for each in run.chain:
        if key in each.trial_keys() and (state := each.trial_state(key)):
            holders.append(each)
            for snapshot in state["snapshots"]:
                if not found or has_another_save(snapshot, found[-1]):
                    found.append(snapshot)
            # A trial that succeeds gives up its own older save too.
            has_succeeded = "result" in state and state["result"]["status"] == "succeeded"
            if has_succeeded or len(found) >= KEPT_SNAPSHOTS:
                break
    return holders


def _deletion(home: Store, name: str, need: _Need | None) -> Deletion:
    sizes = {key: item.size for key, item in home.inside(name).listing().items()}
    run = Run.open(home, name) if need else None
    # A run of format 1 may have an ID that is a hash of all its keys.
    is_all_needed = bool(need and run and (need.is_claimed or run.is_of_format_1))

    def is_needed(key: str) -> bool:
        top, *rest = key.split("/")
        if need and rest and top in (TRIALS, BLOBS):
            return rest[0] in need.trials
        return bool(need) and top in _READ_BY_LATER_RUNS

    going = {} if is_all_needed else {k: size for k, size in sizes.items() if not is_needed(k)}
    return Deletion(
        home=home,
        name=name,
        sizes=going,
        spared_bytes=sum(sizes.values()) - sum(going.values()),
        needed_by=sorted(need.by) if need else [],
        is_claimed=bool(need and need.is_claimed),
    )
