"""Creates a step's run, as one that continues whichever has done its work, or a part of it."""

import json
from functools import cache
from typing import TypedDict

from cuda_farm.core.console import counted, say
from cuda_farm.core.errors import FarmError
from cuda_farm.core.records import Work
from cuda_farm.report.steps.summary import best_among
from cuda_farm.spec.step_parameters import STEP
from cuda_farm.spec.work import parts_of_step
from cuda_farm.store.finished_steps import FinishedSteps, done_trials
from cuda_farm.store.passed_files import PassedFiles
from cuda_farm.store.pipeline import Pipeline, ancestors_of, resumed_run, step_runs_of
from cuda_farm.store.run import Run, job_of
from cuda_farm.worker import fingerprint
from cuda_farm.worker.opening import Opening


class Agreed(TypedDict):
    """`agreed/start` in the store: what a step's first task has decided for all."""

    work: Work
    continues: list[str]


def passed_to(name: str, pipeline: Pipeline) -> PassedFiles:
    steps, runs, done, sweeps = pipeline.plan["steps"], step_runs_of(pipeline.run), {}, {}
    for step in ancestors_of(name, steps):
        run = runs[earlier := step["name"]]
        if plan := run.plan():
            sweeps[earlier], done[earlier] = (
                plan["sweep"],
                done_trials(run, plan["sweep"]["trials"]),
            )
        if len(done.get(earlier, ())) < step["trials"]:
            raise FarmError(f"What the step {earlier} wrote is lost. --resume runs it again.")
    return PassedFiles.to(name, steps, done, best_of=lambda n: best_among(done[n], sweeps[n]))


def open_step(
    opening: Opening, pipeline: Pipeline, passed: PassedFiles, finished: FinishedSteps
) -> Run:
    home, stamp = pipeline.run.home, fingerprint.stamp_of(opening.spec, opening.run_id)
    new = Run.of_task(home, stamp)

    def decide() -> str:
        found = opening.parts_found() | parts_of_step(opening.spec, opening.sweep, passed.key())
        work = Work(given=opening.contents, found=found)
        versions, planned = cache(lambda: opening.versions(new)), opening.sweep.planned()["trials"]
        resumed = resumed_run(home, pipeline.plan["resumes"], opening.parameters[STEP])
        start = finished.start_for(
            work, planned, versions=versions, resumed=resumed, force=pipeline.plan["force"]
        )
        if start.note:
            say(start.note)
        elif 0 < len(start.done) < len(planned):
            job = job_of(start.done[0].holder.id)
            say(f"Reusing {counted(len(start.done), 'trial')} of {job}.")
        work = start.work or Work(given=work["given"], found=found | versions())
        return json.dumps(Agreed(work=work, continues=start.copied_into(home)))

    agreed: Agreed = json.loads(new.agree_on("start", decide))
    stamp["work"] = fingerprint.key_of(new.agree_on_work(lambda: agreed["work"]), opening.spec)
    earlier = [run for id in agreed["continues"] if (run := Run.open(home, id))]
    opening.store_spec(run := Run.after(earlier, home, stamp))
    return run
