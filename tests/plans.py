"""Plans a job as `cuda-farm run` would for a farm, with no farm."""

import json
from dataclasses import dataclass

from cuda_farm.jobs.history.resume import EarlierRun
from cuda_farm.jobs.planning.plan import Plan, make_plan
from cuda_farm.spec.run_spec import RunSpec


@dataclass
class Planned:
    plan: Plan
    said: str

    @property
    def files(self):
        return sorted(path.as_posix() for path in self.plan.upload.code.sizes)

    def __getitem__(self, name):
        return self.plan.values[name]


@dataclass
class _AnyFarm:
    earlier: Planned | dict | None
    is_local: bool = False

    def added_parameters(self, bundle):
        return []

    def earlier_run(self, reference):
        known = self.earlier
        if isinstance(known, Planned):
            known = {"stored": json.loads(json.dumps(known.plan.stored))}
        return EarlierRun(typed=reference, id=reference, **known)

    def place(self, *arguments):
        return {}


def plan(what="", *, after=None, is_local=False, folder=None, **keywords):
    """`after` is the plan of the run to resume, as on another computer, or what is known of it."""
    events = []
    spec = RunSpec.from_keywords({"what": what, "resume": "job-1" if after else None} | keywords)
    spec = spec.updated(folder=folder) if folder else spec
    made = make_plan(spec, _AnyFarm(after, is_local), events.append)
    return Planned(made, "\n".join(event.text for event in events))
