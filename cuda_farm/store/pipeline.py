"""A pipeline in its store: a run that holds its plan, and beside that a run for each step."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from cuda_farm.core.records import PlannedStep, Stamp, TaskRecord
from cuda_farm.store.objects import in_threads
from cuda_farm.store.run import STEP_SEPARATOR, Run
from cuda_farm.store.store import Store

TASKS = "tasks"


def step_runs_of(run: Run) -> dict[str, Run]:
    """Those that have begun, by their steps. None, unless the run is a pipeline's."""
    start = run.folder_name + STEP_SEPARATOR
    ids = run.home.folders(start)
    found = zip(ids, in_threads(lambda id: Run.open(run.home, id), ids), strict=True)
    return {id.removeprefix(start): each for id, each in found if each}


def resumed_run(home: Store, jobs: Sequence[str], step: str) -> Run | None:
    """The step's, in the first of those jobs that began it."""
    runs = (Run.open(home, f"{job}{STEP_SEPARATOR}{step}") for job in jobs)
    begun = (run for run in runs if run and run.stamp)
    # One that was removed stays whole for as long as a later job may continue it.
    return next((run for run in begun if not (t := run.tombstone()) or t["is_whole"]), None)


def ancestors_of(name: str, steps: Sequence[PlannedStep]) -> list[PlannedStep]:
    """All that it needs, also through others, in their order."""
    wanted, found = {name}, list[PlannedStep]()
    for step in reversed(steps):
        if step["name"] in wanted:
            wanted.update(step["needs"])
            found += [step] if step["name"] != name else []
    return found[::-1]


class Pipeline:
    def __init__(self, run: Run, plan: TaskRecord) -> None:
        self.run, self.plan = run, plan
        self.steps = {step["name"]: step for step in plan["steps"]}

    @classmethod
    def begin(cls, home: Store, job_id: str, plan: TaskRecord) -> "Pipeline":
        """Its client and each of its tasks call this, since any of them may be the first."""
        plan = plan | {"run": job_id, "job_id": job_id if job_id.startswith("job-") else None}
        stamp = Stamp(run=job_id, command="")
        pipeline = cls(Run.of_task(home, stamp), plan)
        if not Run.open(home, job_id):
            reused = [name for name, step in pipeline.steps.items() if "reuses" in step]
            list(in_threads(pipeline._reuse, reused))
            pipeline.run.write_plan(plan | {"stamp": stamp})
            Run.create(home, stamp)  # last, so that a start which was cut short is made again
        return pipeline

    def id_of(self, step: str) -> str:
        return f"{self.plan['run']}{STEP_SEPARATOR}{step}"

    def title_of(self, step: str) -> str:
        return f"{self.plan['job_name']}, step {step}"

    def write_task_record(self, step: str, worker: int, record: TaskRecord) -> None:
        self.run.write(f"{TASKS}/{step}.{worker}", json.dumps(record))

    @cached_property
    def task_records(self) -> dict[str, dict[int, TaskRecord]]:
        """Of the tasks that have ended, by their steps and workers."""
        names, records = self.run.names(TASKS), defaultdict[str, dict[int, TaskRecord]](dict)
        texts = in_threads(lambda name: self.run.read(f"{TASKS}/{name}"), names)
        for name, text in zip(names, texts, strict=True):
            step, _, worker = name.partition(".")
            records[step] |= {int(worker): json.loads(text)} if text else {}
        return records

    def _reuse(self, name: str) -> None:
        """Its run continues the finished one, and so has nothing left to do."""
        home, reused = self.run.home, self.steps[name]["reuses"]
        earlier = [run for id in reused["runs"] if (run := Run.open(home, id))]
        if not (earlier and (plan := earlier[0].plan()) and (work := earlier[0].work())):
            return  # it has been removed since, which the steps that need it will find
        stamp = plan["stamp"] | {"run": self.id_of(name)}
        run = Run.of_task(home, stamp)
        run.agree_on_work(lambda: work)
        plan |= {"run": stamp["run"], "job_id": self.plan["job_id"], "stamp": stamp}
        run.write_plan(plan | {"job_name": self.title_of(name), "sweep": reused["sweep"]})
        Run.after(earlier, home, stamp)
