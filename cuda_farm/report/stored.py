"""Reads what a run has so far from its store alone, laid out as its output folder is."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cuda_farm.core import layout
from cuda_farm.core.records import (
    CutShort,
    PlannedTrial,
    StoredCurves,
    Summary,
    TaskRecord,
    TrialRecord,
)
from cuda_farm.report.closing import write_report, write_summary
from cuda_farm.report.collection import Collected
from cuda_farm.report.curve_records import facts_of, write_curves
from cuda_farm.report.metrics_json import read_metrics
from cuda_farm.report.summary import build_summary
from cuda_farm.store.draws import Draws
from cuda_farm.store.objects import Damaged, Objects
from cuda_farm.store.run import READS_AT_ONCE, Run
from cuda_farm.store.snapshot import Manifest, delivered_files


@dataclass(frozen=True, kw_only=True)
class StoredTrial:
    name: str
    objects: Objects
    files: Manifest
    record: TrialRecord | None  # None if it hasn't ended
    has_checkpoint: bool
    provisional: frozenset[str]  # the files of a first save, which may not be complete


class StoredTrials:
    def __init__(self, run: Run, plan: TaskRecord) -> None:
        self._run, self._plan = run, plan
        run.stamp = self._plan.get("stamp")

    @property
    def name(self) -> str:
        return self._plan["job_name"]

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
        keys = sorted({key for run in self._run.chain for key in run.trial_keys()})
        if "sweep" in self._plan:
            return self._plan["sweep"]["trials"]
        return [PlannedTrial(name=key, key=key, values={}) for key in keys]

    def summary(self, *, how: CutShort) -> Summary:
        return self._run.summary() or build_summary(self.collected(self.read(), None, how), {})

    def write_report(
        self, trials: list[StoredTrial], folder: Path, *, into: Path, how: CutShort
    ) -> None:
        """`folder` has their files."""
        for trial in trials:
            write_curves(layout.curves_file(into, trial.name), self.curves(trial.name))
        write_report(self.collected(trials, folder, how), folder, into=into, files=self)
        if (
            summary := self._run.summary()
        ):  # its worker's knows more, but none of the best files are here
            write_summary(summary | {"files": []}, into)

    def curves(self, trial: str) -> StoredCurves | None:
        run = self._runs_with_curves.get(key := self._keys[trial])
        return run.curves(key) if run else None

    def sizes(self, trial: str) -> dict[str, int]:
        return {n: e.get("size", 0) for each in self.read(trial) for n, e in each.files.items()}

    def log(self, trial: str) -> AbstractContextManager[Path]:
        return self._fetched_log(trial)

    @contextmanager
    def _fetched_log(self, trial: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            for each in (each for each in self.read(trial) if layout.LOG in each.files):
                with suppress(Damaged):  # a newer one replaced it
                    each.objects.fetch({layout.LOG: each.files[layout.LOG]}, Path(folder).joinpath)
            yield Path(folder, layout.LOG)

    def collected(self, trials: list[StoredTrial], folder: Path | None, how: CutShort) -> Collected:
        plan = self._plan | {"cut_short": how, "is_live": not how}
        plan.setdefault("sweep", {"trials": self.planned, "metric": None, "goal": None})
        stored, draws = {trial.name: trial for trial in trials}, Draws(self._run)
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
            starts = self._run.latest_starts(self._keys[name])
            record["restarts"] = starts["restarts"] if starts else []
            if starts and starts["run"] == plan["run"] and "stacks" in starts:
                record["stacks"] = starts["stacks"]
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
    def _runs_with_curves(self) -> dict[str, Run]:
        """The nearest for each trial."""
        return {key: run for run in self._run.chain[::-1] for key in run.keys_with_curves()}

    def _trial(self, planned: PlannedTrial) -> StoredTrial | None:
        if not (found := self._run.latest(planned["key"])):
            return None
        holder, state = found
        record, snapshot = self._run.result_in(state), state["snapshots"][0]
        files = delivered_files(state, self._plan, has_ended=bool(record))
        save = snapshot["save"]
        is_provisional = not record and save.get("provisional") and save.get("is_checkpoint")
        return StoredTrial(
            name=planned["name"],
            objects=holder.objects(planned["key"]),
            files=files,
            record=record,
            has_checkpoint=save.get("is_checkpoint", False) or "hooked" in snapshot,
            provisional=frozenset(
                map(layout.delivered_name, snapshot["saved"] if is_provisional else ())
            ),
        )


def _unfinished(
    trial: StoredTrial | None, curves: StoredCurves | None, how: CutShort
) -> TrialRecord:
    record: TrialRecord = {
        "run": "",
        "command": "",
        "status": "stopped" if how else "running",
        "reason": how and f"the job was {how}",
        "metrics": {},
        "has_checkpoint": bool(trial and trial.has_checkpoint),
    }
    if curves:
        record = {**record, **facts_of(curves)}
        record["metrics"], record["seconds"] = curves["metrics"], curves["seconds"]
    return record
