"""A task of a pipeline's step. Its files reach the steps after it through the store."""

import json
import os
from pathlib import Path

from cuda_farm.core import layout
from cuda_farm.core.console import listed, say
from cuda_farm.core.errors import ServiceError
from cuda_farm.core.work_names import PROJECT
from cuda_farm.report.objective import has_diverged
from cuda_farm.report.steps.stored import StoredSteps
from cuda_farm.report.steps.summary import pipeline_summary, why_it_waits
from cuda_farm.spec import step_parameters
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.store.finished_steps import FinishedSteps, Start, done_trials
from cuda_farm.store.pipeline import Pipeline, ancestors_of
from cuda_farm.store.retry import with_retries
from cuda_farm.store.run import Run, home_of_this_task, job_of
from cuda_farm.store.store import FolderStore
from cuda_farm.worker.environments.preparation import PreparedEnvironment
from cuda_farm.worker.execution.gpus import Gpus
from cuda_farm.worker.hooks import outside_deps
from cuda_farm.worker.opening import Opening
from cuda_farm.worker.scheduling.context import Tally
from cuda_farm.worker.steps import inputs
from cuda_farm.worker.steps.opening import open_step, passed_to
from cuda_farm.worker.steps.outdated import refuse_outdated
from cuda_farm.worker.task import TRY_AGAIN, Task

NAMES_SHOWN = 5


class StepTask(Task):
    def __init__(self, arguments: dict[str, str]) -> None:
        parameters = step_parameters.with_those_of_the_step(arguments)
        super().__init__(parameters, [])
        self._name = parameters[step_parameters.STEP]
        self._plan = json.loads(Path(parameters[step_parameters.PIPELINE]).read_bytes())
        self._home = home_of_this_task(self._top)
        # A task of the farm would upload what is in OutputDir, and each later step download it.
        top = self._session.resolve() if self._job_id else self._top
        self._output_dir = top / layout.STEPS / self._name
        self._tally = Tally([self._name, layout.OUTCOME_STEP])
        self._run: Run | None = None
        self._is_skipped = False

    def _refuse_another_runs_folder(self) -> None:
        """The client has checked the pipeline's."""

    def _work(self, scratch: Path) -> int:
        self._pipeline = with_retries(
            lambda: Pipeline.begin(self._home, job_of(self._run_id), self._plan), what="the start"
        )
        steps, self._run_id = self._pipeline.steps, self._pipeline.id_of(self._name)
        self._record |= {"run": self._run_id, "job_name": self._pipeline.title_of(self._name)}
        self._tally.total = steps[self._name]["trials"]
        reused = [name for name, step in steps.items() if "reuses" in step]
        self._tally.tell(needs={name: step["needs"] for name, step in steps.items()}, reused=reused)
        say(f"{layout.STEP_MARK}{self._name}")
        if why := with_retries(self._why_skipped, what="the start"):
            self._is_skipped = True
            self._tally.tell(skipped=why)
            say(f"Skipped. {why}")
            return 0
        return super()._work(scratch)

    def _why_skipped(self) -> str:
        if not (needs := self._pipeline.steps[self._name]["needs"]):
            return ""
        before = [step["name"] for step in ancestors_of(self._name, self._plan["steps"])]
        begun = StoredSteps(self._pipeline).begun("cut short", only=before)
        rows = pipeline_summary(self._pipeline.plan, begun, "cut short")["steps"]
        return why_it_waits([row for row in rows if row["name"] in needs])[1]

    def _open_run(self, opening: Opening) -> Run:
        self._planned = opening.sweep.planned()["trials"]
        self._passed = passed_to(self._name, self._pipeline)
        self._run = open_step(opening, self._pipeline, self._passed, self._finished_steps)
        return self._run

    @property
    def _finished_steps(self) -> FinishedSteps:
        if self._job_id:
            return FinishedSteps.of_farm(self._home)
        return FinishedSteps(FolderStore(Path(self._parameters[step_parameters.INDEX])))

    def _say_all_have_finished(self, run: Run) -> None:
        holders = {trial.holder.id for trial in done_trials(run, self._planned)}
        if holders and run.id not in holders:
            self._tally.tell(reused=[self._name])
            say(f"Reused from {job_of(min(holders))}, which had the same code and inputs.")
        else:
            super()._say_all_have_finished(run)

    def _ledger_of(self, run: Run) -> Run:
        return self._pipeline.run

    def _deadlines(self, spec: RunSpec, run: Run) -> list[float]:
        whole = spec.updated(max_hours=self._plan.get("max_hours", 0))
        return [*super()._deadlines(whole, self._pipeline.run), *super()._deadlines(spec, run)]

    def _prepare(self, spec: RunSpec, scratch: Path, gpus: Gpus, run: Run) -> PreparedEnvironment:
        assert spec.code_dir
        code, passed = spec.code_dir, self._passed

        def fetch() -> dict[str, Path]:
            inputs.lay_over(code, passed)
            return inputs.fetch_folders(passed, scratch / layout.STEPS)

        self._step_folders = with_retries(fetch, what="fetching the earlier steps' files")
        settled = json.loads(self._parameters[step_parameters.SETTLED])
        refuse_outdated(settled, passed, self._planned, code=code, cwd=code / spec.work_dir)
        self._named.more_links = inputs.links_in(passed)
        outside = json.loads(self._parameters.get(step_parameters.OUTSIDE_DEPS, "[]"))
        outside = [path for path in outside if path not in passed.project]
        self._withheld = dict.fromkeys(outside, "isn't among this step's `deps`. Add it there.")
        if outside:
            (listing := scratch / "outside-deps").write_bytes(
                os.fsencode("\0".join([PROJECT, *outside]))
            )
            os.environ[outside_deps.VARIABLE] = str(listing)
        for step in sorted(set(passed.left_out.values())):
            paths = sorted(path for path, each in passed.left_out.items() if each == step)
            advice = f"differs among the trials of {step}. Each one's is in {{steps.{step}}}."
            self._withheld |= dict.fromkeys(paths, advice)
            if step not in passed.folders:
                say(f"Not in the project: {listed(paths, NAMES_SHOWN)}, which {advice}")
        return super()._prepare(spec, scratch, gpus, run)

    def _leave_record(self, code: int) -> int:
        if code or self._is_skipped:
            return code
        try:
            if self._has_stored_all:
                with_retries(self._store_record, what="the step's end")
                return code if self._job_id else super()._leave_record(code)
        except ServiceError as error:
            say(str(error))
        say("openjd_fail: The step's work isn't all stored. The task's retry continues.")
        return TRY_AGAIN

    def _store_record(self) -> None:
        self._pipeline.write_task_record(self._name, self._worker, self._record)
        done = done_trials(self._run, self._planned) if self._run else []
        is_useless = all(has_diverged(trial.state["result"], "") for trial in done)
        if self._run and not is_useless and len(done) == len(self._planned):
            self._finished_steps.add(
                self._home, self._run.id, Start(self._run.chain, self._run.work(), done)
            )
