"""Plans a job as `cuda-farm run` would for a farm, with no farm."""

import json
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from cuda_farm.farm.prices import FleetPrice
from cuda_farm.jobs.events import Notice
from cuda_farm.jobs.history.resume import EarlierRun
from cuda_farm.jobs.planning.plan import Plan
from cuda_farm.jobs.planning.run_or_pipeline import plan_job
from cuda_farm.spec.run_spec import RunSpec


@dataclass
class Planned:
    plan: Plan
    said: str

    @property
    def files(self):
        return sorted(path.as_posix() for path in self.plan.upload.code.sizes)

    def sent_into(self, folder):
        """The copy of the code that a worker gets."""
        folder.mkdir()
        return Path(self.plan.inputs.write_in(folder)["CodeDir"])

    def __getitem__(self, name):
        return self.plan.values[name]


@dataclass
class _AnyFarm:
    earlier: Planned | dict | None
    is_local: bool = False
    are_own: bool = False

    def added_parameters(self, bundle):
        return []

    def earlier_run(self, reference):
        known = self.earlier
        if isinstance(known, Planned):
            known = {"stored": json.loads(json.dumps(known.plan.stored))}
        return EarlierRun(typed=reference, id=reference, **known)

    def place(self, *arguments):
        fleet = SimpleNamespace(id="lab", is_own=True, market="own", record={"maxWorkerCount": 1})
        return {"Run": SimpleNamespace(fleets=[fleet], unavoidable=[])} if self.are_own else {}

    def prices(self, fleets, **_):
        return [FleetPrice(fleet=fleet) for fleet in fleets]


def plan(
    what="", *, after=None, is_local=False, are_own=False, folder=None, agrees=False, **keywords
):
    """`after` is the plan of the run to resume, as on another computer, or what is known of it."""
    events = []
    spec = RunSpec.from_keywords({"what": what, "resume": "job-1" if after else None} | keywords)
    spec = spec.updated(folder=folder) if folder else spec

    def answer(question):
        events.append(Notice(question))
        return agrees

    made = plan_job(spec, _AnyFarm(after, is_local, are_own), events.append, agrees=answer)
    return Planned(made, "\n".join(event.text for event in events))
