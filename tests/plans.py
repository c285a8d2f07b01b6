"""Plans a job as `cuda-farm run` would for a farm, with no farm."""

from dataclasses import dataclass

from cuda_farm.jobs.history.resume import EarlierRun
from cuda_farm.jobs.planning.plan import Plan, make_plan
from cuda_farm.jobs.request import Request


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
    earlier: Planned | None
    is_local: bool = False

    def added_parameters(self, bundle):
        return []

    def earlier_run(self, reference):
        return EarlierRun(reference=reference, settings=self.earlier.plan.receipt)

    def place(self, *arguments):
        return {}


def plan(what="", *, after=None, is_local=False, **options):
    """`after` is the plan of the run to resume."""
    events = []
    request = Request(what=what, resume="job-1" if after else None, **options)
    made = make_plan(request, _AnyFarm(after, is_local), events.append)
    return Planned(made, "\n".join(event.text for event in events))
