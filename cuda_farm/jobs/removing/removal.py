"""Removes the chosen runs, after saying what that frees, spares and loses."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from cuda_farm.core.console import counted, listed, size_text
from cuda_farm.core.errors import FarmError, ServiceError
from cuda_farm.farm.error_translation import as_farm_errors
from cuda_farm.farm.queue import Queue
from cuda_farm.jobs.history import receipts
from cuda_farm.jobs.history.delivery import bare_plan, from_store
from cuda_farm.jobs.history.job_files import files_of
from cuda_farm.jobs.history.references import is_local, job_named
from cuda_farm.jobs.removing.on_farm import select_on_farm
from cuda_farm.jobs.removing.on_this_machine import select_here
from cuda_farm.jobs.removing.selection import Chosen, Selection
from cuda_farm.jobs.start import Yes
from cuda_farm.jobs.times import days_ago
from cuda_farm.report.steps.stored import stored_trials
from cuda_farm.store.pipeline import step_runs_of
from cuda_farm.store.removal import Deletion, plan_deletions
from cuda_farm.store.run import job_of
from cuda_farm.store.store import FolderStore, address_of
from cuda_farm.store.tombstones import Tombstone, read_tombstone, write_tombstone

USERS_SHOWN = 3


@dataclass(frozen=True, kw_only=True)
class RemovedRun:
    id: str
    name: str
    freed_bytes: int = 0
    spared_bytes: int = 0
    needed_by: Sequence[str] = ()
    files_only_in_store: int = 0  # its output folder lacks them
    is_leftover: bool = False  # it was kept only for another run, or an `rm` left it unfinished

    def __str__(self) -> str:
        what = "What is left of " * self.is_leftover
        text = f"{what}{self.name} ({self.id}): frees {size_text(self.freed_bytes)}."
        if self.needed_by:
            users = listed(self.needed_by, USERS_SHOWN)
            text += f"\n  {size_text(self.spared_bytes)} stays for now, for the sake of {users}."
        if self.files_only_in_store:
            files = counted(self.files_only_in_store, "file")
            text += f"\n  Its output folder lacks {files}: the store may hold the only copy."
        return text


@dataclass(frozen=True)
class Removal:
    runs: list[RemovedRun]
    notes: Sequence[str] = ()

    @property
    def freed_bytes(self) -> int:
        return sum(run.freed_bytes for run in self.runs)

    def __str__(self) -> str:
        return "\n".join([*map(str, self.runs), *self.notes])

    def as_json(self) -> dict[str, Any]:
        return {"runs": list(map(asdict, self.runs)), "freed_bytes": self.freed_bytes}


def check_choice(refs: Sequence[object], older_than: float | None) -> None:
    if bool(refs) == (older_than is not None):
        raise FarmError("rm takes either runs, or --older-than DAYS.")
    if older_than is not None:
        days_ago(older_than)


def remove_runs(
    references: Sequence[str],
    *,
    older_than: float | None,
    yes: Yes,
    queues: Callable[[], list[Queue]] | None,
    ages_here: bool,
    ages_on_farm: bool,
) -> Removal:
    """`references` are IDs or folders. `ages_…` say where `older_than` looks."""
    before = None if older_than is None else days_ago(older_than)
    here = [each for each in references if is_local(each)]
    ids = [job_named(each) or each for each in references if each not in here]
    selections = [select_here(here, before if ages_here else None)]
    if ids and not queues:
        raise FarmError(f"{ids[0]} ran on a farm, not on this machine.")
    if queues and (ids or (ages_on_farm and before is not None)):
        selections.append(from_store(lambda: select_on_farm(queues(), ids, before)))
    places = [from_store(partial(_Place, selection)) for selection in selections]
    runs = [run for place in places for run in from_store(place.describe)]
    if not runs:
        return Removal([])
    planned = Removal(runs, [note for each in selections for note in each.notes])
    question = (
        f"{planned}\nDelivered outputs stay, and a removed run can't be resumed. "
        f"Remove {counted(len(runs), 'run')}, and free {size_text(planned.freed_bytes)}?"
    )
    if not yes:
        raise FarmError(f"Nothing was removed.\n{question} To go on, pass yes=True.")
    if callable(yes) and not yes(question):
        raise FarmError("Nothing was removed. To go on without being asked, pass --yes.")
    with ExitStack() as locks:
        for folder in (folder for place in places for folder in place.folders()):
            locks.enter_context(receipts.holding(folder))
        try:
            with as_farm_errors():
                return Removal([run for place in places for run in place.remove()])
        except (FarmError, ServiceError) as error:
            raise FarmError(
                f"{error}\nThe removal is unfinished. Repeat it to finish it."
            ) from error


class _Place:
    """The removal of one selection."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._chosen = {address_of(c.run.store): c for c in selection.chosen if c.run}
        own = [each.run for each in selection.chosen if each.run]
        own = [*(step for run in own for step in step_runs_of(run).values()), *own]
        # A copy is there only for the runs that continue it. It is marked first, or a removal
        # that was cut short would lose track of it.
        copies = [e for run in own for e in run.chain[1:] if e.is_copy and not e.tombstone()]
        self._runs = {address_of(run.store): run for run in (*copies, *own)}
        self._only_in_store = {each.id: _only_in_store(each) for each in selection.chosen}
        self._deletions = self._plan()

    def folders(self) -> set[Path]:
        """The output folders in which no job may start meanwhile."""
        homes = (each.home for each in self._deletions if isinstance(each.home, FolderStore))
        return {home.folder.parent for home in homes}

    def describe(self) -> list[RemovedRun]:
        runs, stored, ids = [], set(), {each.id for each in self._selection.chosen}
        for deletion, freed in zip(self._deletions, _freed_bytes(self._deletions), strict=True):
            address = address_of(deletion.store)
            is_its_step = job_of(deletion.name) in ids and job_of(deletion.name) != deletion.name
            if not ((chosen := self._chosen.get(address)) or is_its_step or deletion.sizes):
                continue
            stored.add(id := chosen.id if chosen else deletion.name)
            runs.append(
                RemovedRun(
                    id=id,
                    name=self._tombstone(deletion)["name"],
                    freed_bytes=freed,
                    spared_bytes=deletion.spared_bytes,
                    needed_by=sorted(set(map(job_of, deletion.needed_by))),
                    files_only_in_store=self._only_in_store.get(id, 0),
                    is_leftover=not chosen,
                )
            )
        runs = _by_job(sorted(runs, key=lambda run: run.id != job_of(run.id)))
        bare = (each for each in self._selection.chosen if each.id not in stored)
        return runs + [RemovedRun(id=each.id, name=each.name) for each in bare]

    def remove(self) -> list[RemovedRun]:
        """Marks come first, so that nothing resumes from a run that has begun to go."""
        order = list(self._runs)
        marks = {address_of(each.store): self._tombstone(each) for each in self._deletions}
        marked = {address_of(each.store): each for each in self._deletions}
        for address in (address for address in order if address in marked):
            self._mark(marked[address], marks[address])
        # A job may have been submitted since the question was asked. Later ones see the marks.
        self._deletions = [each for each in self._plan() if address_of(each.store) in marks]
        removed = self.describe()
        for deletion in self._deletions:
            self._mark(deletion, marks[address_of(deletion.store)])
        for deletion in self._deletions:
            deletion.carry_out()
        for record in filter(None, (each.record for each in self._selection.chosen)):
            record.remove()
        return removed

    def _plan(self) -> list[Deletion]:
        found = self._selection
        return plan_deletions(found.homes, self._runs, found.claims(), neighbours=found.neighbours)

    def _tombstone(self, deletion: Deletion) -> Tombstone:
        if earlier := read_tombstone(deletion.home, deletion.name):
            return earlier
        run, chosen = self._runs[address := address_of(deletion.store)], self._chosen.get(address)
        plan, summary = run.plan(), run.summary()
        return Tombstone(
            name=chosen.name if chosen else plan["job_name"] if plan else run.id,
            status=chosen.status if chosen else summary["status"] if summary else "",
            created_at=run.created_at,
            is_whole=True,
        )

    @staticmethod
    def _mark(deletion: Deletion, before: Tombstone) -> None:
        tombstone = before | {"is_whole": before["is_whole"] and deletion.is_claimed}
        if tombstone != read_tombstone(deletion.home, deletion.name):
            write_tombstone(deletion.home, deletion.name, tombstone)


def _by_job(runs: list[RemovedRun]) -> list[RemovedRun]:
    """A pipeline's own run comes before those of its steps, and stands for them."""
    jobs: dict[str, RemovedRun] = {}
    others = []
    for run in runs:
        if run.id == job_of(run.id) and run.id in jobs:  # a copy in another home
            others.append(run)
        elif (job := jobs.setdefault(job_of(run.id), run)) is not run:
            jobs[job_of(run.id)] = replace(
                job,
                freed_bytes=job.freed_bytes + run.freed_bytes,
                spared_bytes=job.spared_bytes + run.spared_bytes,
                needed_by=sorted({*job.needed_by, *run.needed_by}),
            )
    return [*(replace(run, id=id) for id, run in jobs.items()), *others]


def _only_in_store(chosen: Chosen) -> int:
    if not chosen.run or chosen.is_in_attachments:
        return 0
    trials = stored_trials(chosen.run, bare_plan(chosen.id, chosen.name)).read()
    folder, names = chosen.output, files_of(trials, delivered=())
    return sum(not (folder and os.path.lexists(folder / name)) for name in names)


def _freed_bytes(deletions: Sequence[Deletion]) -> list[int]:
    """A local file is freed only with its last link, and a delivered output is often another."""
    links: Counter[tuple[int, int]] = Counter()

    def freed(deletion: Deletion, key: str) -> int:
        if not isinstance(deletion.home, FolderStore):
            return deletion.sizes[key]
        status = (deletion.home.folder / deletion.name / key).lstat()
        links[file := (status.st_dev, status.st_ino)] += 1
        return status.st_size if links[file] == status.st_nlink else 0

    return [sum(freed(deletion, key) for key in deletion.sizes) for deletion in deletions]
