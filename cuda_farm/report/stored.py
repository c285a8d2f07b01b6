"""Reads what a run has so far from its store alone, laid out as its output folder is."""

import json
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import cast

from cuda_farm.core import layout
from cuda_farm.core.files import numbered
from cuda_farm.core.records import (
    Manifest,
    PlannedTrial,
    SaveNote,
    StoredCheckpoint,
    StoredCurves,
    StoredResult,
    Summary,
    TaskRecord,
    TrialRecord,
)
from cuda_farm.report.closing import write_report
from cuda_farm.report.collection import Collected
from cuda_farm.report.curve_records import facts_of, write_curves
from cuda_farm.report.metrics import read_metrics
from cuda_farm.report.summary import build_summary
from cuda_farm.report.trial_files import end_of
from cuda_farm.store.blobs import Blobs, Damaged
from cuda_farm.store.draws import Draws
from cuda_farm.store.ledger import READS_AT_ONCE, RESULTS, Ledger, read_curves, read_plan
from cuda_farm.store.store import Store

# Where two files would get one name, the earlier area's keeps it.
_AREAS = (layout.LOG, layout.REWOUND_LOG, layout.CHECKPOINT, *layout.ASIDE, layout.OUTPUT)


@dataclass(frozen=True, kw_only=True)
class StoredTrial:
    name: str
    key: str
    store: Store  # the one that has its files
    files: Manifest
    record: TrialRecord | None = None  # None if it hasn't ended
    save: SaveNote = field(default_factory=SaveNote)


class StoredTrials:
    """`plan` stands in for that of a run which stored none."""

    def __init__(self, store: Store, open_other: Callable[[str], Store], plan: TaskRecord) -> None:
        run = json.loads(store.read(layout.RUN_KEY) or "null")
        self._stores = [store, *map(open_other, run["continues"])] if run else []
        self._plan = (read_plan(store) if run else None) or plan

    def __bool__(self) -> bool:
        return bool(self._stores)

    def read(self, name: str | None = None) -> list[StoredTrial]:
        """Those that have stored anything, or only the one of that name."""
        if name is not None:
            known = (
                [PlannedTrial(name=name, key=self._keys[name], values={})]
                if name in self._keys
                else []
            )
            return list(filter(None, map(self._trial, known)))
        with ThreadPoolExecutor(READS_AT_ONCE) as pool:
            return [trial for trial in pool.map(self._trial, self.planned) if trial]

    @cached_property
    def planned(self) -> list[PlannedTrial]:
        holders = self._holders
        if "sweep" in self._plan:
            return self._plan["sweep"]["trials"]
        keys = sorted({key for keys in holders.values() for key in keys})
        return [PlannedTrial(name=key, key=key, values={}) for key in keys]

    def summary(self, *, how: str) -> Summary:
        """`how` says what became of the job, as in `was cancelled`. It is empty while it runs."""
        if content := self._stores[0].read(f"{layout.SUMMARIES_KEY}/{self._plan['run']}"):
            return cast(Summary, json.loads(content))
        return build_summary(self._collected(self.read(), None, how), {})

    def write_report(
        self, trials: list[StoredTrial], folder: Path, *, into: Path, how: str
    ) -> None:
        """`folder` has their files."""
        for trial in trials:
            write_curves(layout.curves_file(into, trial.name), self.curves(trial.name))
        write_report(self._collected(trials, folder, how), folder, into=into, files=self)

    def curves(self, trial: str) -> StoredCurves | None:
        store = self._holders[layout.CURVES_KEY].get(key := self._keys[trial])
        return read_curves(store, key) if store else None

    def sizes(self, trial: str) -> dict[str, int]:
        return {n: e.get("size", 0) for each in self.read(trial) for n, e in each.files.items()}

    def end_of_log(self, trial: str) -> str:
        with tempfile.TemporaryDirectory() as folder, suppress(Damaged):  # a newer one replaced it
            for each in (each for each in self.read(trial) if layout.LOG in each.files):
                log = {layout.LOG: each.files[layout.LOG]}
                Blobs(each.store, each.key).fetch(log, Path(folder).joinpath, source=each.store)
            return end_of(Path(folder, layout.LOG))
        return ""

    def _collected(self, trials: list[StoredTrial], folder: Path | None, how: str) -> Collected:
        plan = self._plan | {"cut_short": how, "is_live": not how}
        plan.setdefault("sweep", {"trials": self.planned, "metric": None, "goal": None})
        stored, draws = {trial.name: trial for trial in trials}, Draws(self._stores)
        if plan["sweep"].get("is_adaptive"):
            draws.listed()

        def record_of(name: str) -> TrialRecord | None:
            if (trial := stored.get(name)) and trial.record:
                is_offered = "outgrew_mib" in trial.record and not how
                return {**trial.record, "status": "pending"} if is_offered else trial.record
            curves, draw = self.curves(name), draws.read(self._keys[name])
            if not (curves or trial or draw):
                return None
            record = _unfinished(trial, curves, how)
            if draw:
                record["drawn"] = draw["values"]
            if curves and not how and curves["run"] != plan["run"]:
                record["status"] = "pending"  # it is the resumed run that got this far
            if folder and not curves:
                record["metrics"] = read_metrics(folder / layout.TRIALS / name)[0]
            return record

        with ThreadPoolExecutor(READS_AT_ONCE) as pool:
            records = zip(self._keys.values(), pool.map(record_of, self._keys), strict=True)
            return Collected(tasks={1: plan}, plan=plan, records={k: r for k, r in records if r})

    @cached_property
    def _keys(self) -> dict[str, str]:
        return {trial["name"]: trial["key"] for trial in self.planned}

    @cached_property
    def _holders(self) -> dict[str, dict[str, Store]]:
        """For each kind of document, the nearest store that has a trial's."""
        # An earlier run's outputs are no part of a trial that starts over.
        asked = dict.fromkeys((RESULTS, layout.CHECKPOINTS_KEY, layout.CURVES_KEY), self._stores)
        return {
            kind: {key: store for store in stores[::-1] for key in store.names(kind)}
            for kind, stores in (asked | {layout.OUTPUTS_KEY: self._stores[:1]}).items()
        }

    def _trial(self, planned: PlannedTrial) -> StoredTrial | None:
        name, key = planned["name"], planned["key"]
        for kind in (RESULTS, layout.CHECKPOINTS_KEY, layout.OUTPUTS_KEY):
            if not (
                (store := self._holders[kind].get(key)) and (content := store.read(f"{kind}/{key}"))
            ):
                continue
            if kind != RESULTS:
                running: StoredCheckpoint = json.loads(content)
                files = self._laid_out(running["generations"][0])
                save = running.get("saves", [SaveNote()])[0]
                return StoredTrial(name=name, key=key, store=store, files=files, save=save)
            result: StoredResult = json.loads(content)
            if "stamp" not in self._plan or self._ledger.counts(result["record"]):
                files, record = result["files"], result["record"]
                return StoredTrial(name=name, key=key, store=store, files=files, record=record)
        return None

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger.of_plan(self._stores, self._plan)

    def _laid_out(self, manifest: Manifest) -> Manifest:
        def rank(name: str) -> int:
            area = layout.area_of(name)
            return _AREAS.index(area) if area in _AREAS else len(_AREAS)

        files: Manifest = {}
        for name in sorted(manifest, key=rank):
            path = layout.delivered_name(name)
            path = layout.unhidden(path) if self._plan["job_id"] else path
            free = next(each for each in numbered(Path(path)) if each.as_posix() not in files)
            files[free.as_posix()] = manifest[name]
        return files


def _unfinished(trial: StoredTrial | None, curves: StoredCurves | None, how: str) -> TrialRecord:
    record: TrialRecord = {
        "run": "",
        "command": "",
        "status": "stopped" if how else "running",
        "reason": how and f"the job {how}",
        "metrics": {},
        "has_checkpoint": layout.CHECKPOINT in map(layout.area_of, trial.files if trial else ()),
    }
    if curves:
        record = {**record, **facts_of(curves)}
        record["metrics"], record["seconds"] = curves["metrics"], curves["seconds"]
    return record
