"""Runs jobs from Python. It prints nothing and asks nothing, unless it is told to."""

import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from cuda_farm.core.errors import FarmError
from cuda_farm.farm.cost import farm_cost
from cuda_farm.farm.error_translation import as_farm_errors
from cuda_farm.farm.queue import queues_of
from cuda_farm.farm.status import farm_jobs
from cuda_farm.farm.target import Target, find_farm
from cuda_farm.jobs.comparing.comparison import Comparison
from cuda_farm.jobs.display import Display
from cuda_farm.jobs.events import Emit, Event, Notice, ignore
from cuda_farm.jobs.history.job_files import JobFile
from cuda_farm.jobs.history.names import Names
from cuda_farm.jobs.history.overview import Overview, downloaded_run
from cuda_farm.jobs.history.references import is_local
from cuda_farm.jobs.inside import Executed, Stacks
from cuda_farm.jobs.job import Job
from cuda_farm.jobs.job_filter import JobFilter
from cuda_farm.jobs.local.destination import OnThisMachine
from cuda_farm.jobs.logs import LogLine
from cuda_farm.jobs.planning.named_runs import with_name_resolved, with_names_resolved
from cuda_farm.jobs.preview import Preview, preview_job
from cuda_farm.jobs.remote.destination import OnFarm
from cuda_farm.jobs.removing.removal import Removal, check_choice, remove_runs
from cuda_farm.jobs.result import Result
from cuda_farm.jobs.retry import with_retries
from cuda_farm.jobs.start import Destination, Yes, confirmation, start_job
from cuda_farm.jobs.status_rows import listed_here, listed_on_farm, matching_jobs
from cuda_farm.jobs.times import Since
from cuda_farm.jobs.waiting import as_they_end, pause_until
from cuda_farm.spec.kinds import PathLike
from cuda_farm.spec.run_spec import OPTIONS, RunSpec

__all__ = [
    "Comparison",
    "Executed",
    "Farm",
    "Job",
    "JobFile",
    "Local",
    "LogLine",
    "Overview",
    "Preview",
    "Removal",
    "Result",
    "Stacks",
]

if TYPE_CHECKING:
    from cuda_farm.jobs.tensorboard_server import TensorBoard

Ref = PathLike | Job | Result


_Method = TypeVar("_Method", bound=Callable[..., Job | Preview])


def _listing_the_options(run: _Method) -> _Method:
    """Puts the keywords that `**options` takes in the signature, for `help` and for editors."""
    signature = inspect.signature(run)
    own = list(signature.parameters.values())[:-1]
    options = [
        inspect.Parameter(
            keyword,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=(Ref if keyword == "resume" else field.kind.keyword_type) | None,
        )
        for keyword, field in OPTIONS.items()
        if keyword not in signature.parameters
    ]
    vars(run)["__signature__"] = signature.replace(parameters=[*own[:3], *options, *own[3:]])
    return run


class _Runs:
    _target: Target
    _destination: Destination

    @property
    def target(self) -> Target:
        """For the command, which words its advice with the same options."""
        return self._target

    @overload
    def run(
        self,
        what: PathLike | None = ...,
        args: Sequence[object] = ...,
        *,
        dry_run: Literal[True],
        **options: Any,
    ) -> Preview: ...

    @overload
    def run(
        self,
        what: PathLike | None = ...,
        args: Sequence[object] = ...,
        *,
        dry_run: Literal[False] = ...,
        **options: Any,
    ) -> Job: ...

    @_listing_the_options
    @as_farm_errors()
    def run(
        self,
        what: PathLike | None = None,
        args: Sequence[object] = (),
        *,
        local: bool = False,
        dry_run: bool = False,
        detach: bool = True,
        yes: Yes = False,
        verbose: bool = False,
        show: bool = False,
        on_event: Emit | None = None,
        **options: Any,
    ) -> Job | Preview:
        """Starts a job, and returns as soon as it exists. A `dry_run` only describes it.

        `what` is a bundle, a script, a notebook or a job file. Or else give `module` or `command`.
        The keywords are the options of `cuda-farm run`. With `detach=False`, a local job is
        cancelled when this Python exits. `show` prints the job's events, and `on_event` is called
        with each instead; both also apply to the job's `wait`.
        """
        if isinstance(args, str | bytes):
            raise FarmError(f"args = {args!r}: give a list of words, as in ['--lr', '3e-4'].")
        if (earlier := options.get("resume")) is not None:
            options["resume"] = _reference(earlier)
        spec = RunSpec.from_keywords({"what": what, "args": args} | options)
        emit = _listener(on_event, show=show or verbose)
        spec = with_names_resolved(spec, names := Names(self._target, emit), emit)
        resolve = cache(partial(with_name_resolved, names=names, emit=emit))
        if dry_run:
            destination = self._destination_for(local=local, detach=detach)
            return preview_job(spec, destination, emit=emit, resolve=resolve)
        return self._start(
            spec, local=local, detach=detach, yes=yes, verbose=verbose, emit=emit, resolve=resolve
        )

    @as_farm_errors()
    def build(
        self,
        recipe: PathLike,
        *,
        channel: PathLike | None = None,
        architectures: str | None = None,
        parameters: Mapping[str, object] | None = None,
        detach: bool = True,
        yes: Yes = False,
        verbose: bool = False,
        show: bool = False,
        on_event: Emit | None = None,
    ) -> Job:
        """Starts the build of a conda recipe. A local one publishes to the folder `channel`."""
        from cuda_farm.jobs.planning.build import build_request, find_recipe  # slow to import

        if self._destination.is_local and not channel:
            raise FarmError("--local needs a folder to publish to. Add --channel DIR.")
        if channel and not self._destination.is_local:
            raise FarmError("--channel is a folder on this machine. Add --local, or leave it out.")
        emit, path = _listener(on_event, show=show or verbose), find_recipe(os.fspath(recipe))
        build = build_request(
            self._target,
            path,
            channel=os.fspath(channel) if channel else None,
            architectures=architectures,
            parameters=RunSpec.from_keywords({"parameters": parameters}).parameters,
        )
        return self._start(
            build.spec,
            local=False,
            detach=detach,
            yes=yes,
            verbose=verbose,
            emit=emit,
            upload=build.upload,
            advice_on_success=build.advice_on_success,
        )

    @as_farm_errors()
    def job(self, ref: PathLike | None = None) -> Job:
        """By its output folder, its name, its ID or the start of that. Without one, the newest."""
        if ref is None:
            return self._destination.job(None)
        reference = self._names().resolve(os.fspath(ref))
        return (OnThisMachine() if is_local(reference) else self._destination).job(reference)

    @as_farm_errors()
    def jobs(
        self,
        *,
        name: str | None = None,
        state: str | Iterable[str] | None = None,
        since: Since | None = None,
        older_than: float | None = None,
    ) -> list[Job]:
        """The newest first. The keywords are the filters of `cuda-farm status`."""
        wanted = JobFilter.of(name=name, state=state, since=since, older_than=older_than)
        if not wanted.is_set:
            return self._destination.jobs()
        if self._destination.is_local:
            return matching_jobs(listed_here(), wanted)
        rows = farm_jobs(queues_of(self._target.deployment))
        return matching_jobs(listed_on_farm(self._target.deployment, rows), wanted)

    @as_farm_errors()
    def wait(self, *refs: Ref, timeout: float | None = None) -> list[Result]:
        """Their results, in that order, once all have ended. It downloads nothing."""
        pause, ids = pause_until(timeout, "A job"), []
        checks = {}
        for ref in refs:
            find = partial(self.job, _reference(ref))
            job = ref if isinstance(ref, Job) else with_retries(find, ignore, pause)
            ids.append(job.id)
            checks[job.id] = job.result_check()
        results = {each.id: each for each in as_they_end(list(checks.values()), ignore, pause)}
        return [results[id] for id in ids]

    @as_farm_errors()
    def remove(self, *refs: Ref, older_than: float | None = None, yes: Yes = False) -> Removal:
        """Deletes those runs from the store, or the ones that ended `older_than` days ago.

        Without `yes` it deletes nothing, and raises a FarmError that says what would go.
        """
        check_choice(refs, older_than)
        names, is_here = self._names(is_strict=True), self._destination.is_local
        return remove_runs(
            [names.resolve(_reference(ref)) for ref in refs],
            older_than=older_than,
            yes=yes,
            queues=None if is_here else lambda: queues_of(self._target.deployment),
            ages_here=is_here,
            ages_on_farm=not is_here,
        )

    @as_farm_errors()
    def show(
        self,
        ref: Ref,
        *,
        step: str | None = None,
        minimize: str | None = None,
        maximize: str | None = None,
        metrics: Mapping[str, str] | None = None,
    ) -> Overview:
        """As `Job.show`. A folder that holds a whole run is read with no call to AWS."""
        is_path = not isinstance(ref, Job | Result)
        if is_path and (found := downloaded_run(_reference(ref))):
            found = found.step(step) if step else found
            return found.with_printed(metrics).ranked(minimize=minimize, maximize=maximize)
        job = ref if isinstance(ref, Job) else self.job(_reference(ref))
        return job.show(step=step, minimize=minimize, maximize=maximize, metrics=metrics)

    def compare(
        self,
        *refs: Ref,
        step: str | None = None,
        minimize: str | None = None,
        maximize: str | None = None,
    ) -> Comparison:
        """Which run won, by the metric given or else by their own, and what differs.

        A pipeline is taken by that `step`, or else by its last one that has metrics.
        """
        if len(refs) < 2:
            raise FarmError("compare takes two runs or more. For one, use show.")
        return Comparison.of(
            [self.show(ref).as_one_run(step) for ref in refs], minimize=minimize, maximize=maximize
        )

    def tensorboard(
        self, *refs: Ref, port: int | None = None, on_event: Emit = ignore
    ) -> "TensorBoard":
        """Starts TensorBoard on loopback, and keeps it current until it is closed."""
        from cuda_farm.jobs.tensorboard_server import TensorBoard  # slow to import

        if not refs:
            raise FarmError("tensorboard takes one run or more.")
        # It reads them again and again, and a newer run may take a name meanwhile.
        names = self._names()
        runs = [r if isinstance(r, Job | Result) else names.resolve(os.fspath(r)) for r in refs]
        return TensorBoard(self.show, runs, port=port, emit=on_event)

    def _names(self, *, is_strict: bool = False) -> Names:
        """A `Local` knows only this machine's."""
        if self._destination.is_local:
            return Names(None)
        return Names(self._target, _warn, is_strict=is_strict)

    def _start(
        self,
        spec: RunSpec,
        *,
        local: bool,
        detach: bool,
        yes: Yes,
        verbose: bool,
        emit: Emit,
        **more: Any,
    ) -> Job:
        destination = self._destination_for(local=local, detach=detach)
        job = start_job(spec, destination, emit=emit, confirm=confirmation(yes), **more)
        job.on_event, job.verbose = emit, verbose
        return job

    def _destination_for(self, *, local: bool, detach: bool) -> Destination:
        is_here = local or self._destination.is_local
        return OnThisMachine(detach=detach, farm=self._target) if is_here else self._destination


class Farm(_Runs):
    """A deployed farm, found as the command finds it.

    `farm` is the construct's name, in a stack of your own that holds several.
    """

    @as_farm_errors()
    def __init__(
        self,
        *,
        stack: str | None = None,
        region: str | None = None,
        profile: str | None = None,
        config: PathLike | None = None,
        farm: str | None = None,
    ) -> None:
        path = Path(config) if config else None
        self._target = find_farm(
            Target(config_path=path, stack=stack, region=region, profile=profile, farm=farm)
        )
        self._destination = OnFarm(self._target)

    def __repr__(self) -> str:
        return f"<Farm {self._target.deployment}>"

    @as_farm_errors()
    def cost(self, since: str | date | None = None) -> dict[str, Any]:
        """The service's estimates of spend, by job, user and instance type. They lag."""
        return farm_cost(self._target.deployment, since=since)

    @as_farm_errors()
    def machines(self) -> list[dict[str, Any]]:
        """Your own machines, as `cuda-farm machine list --json` gives them."""
        from cuda_farm.farm.machines.roster import Roster  # slow to import

        return list(Roster(self._target.deployment).listing()["machines"])


class Local(_Runs):
    """This machine and this Python, with no AWS account. `config` gives a build its chips.

    It and the other keywords of `Farm` also say where to find a farm's job that is resumed here.
    """

    def __init__(self, *, config: PathLike | None = None, **farm: Any) -> None:
        self._target = Target(config_path=Path(config) if config else None, **farm)
        self._destination = OnThisMachine()

    def __repr__(self) -> str:
        return "<Local>"


def _reference(earlier: PathLike | Job | Result) -> str:
    return earlier.id if isinstance(earlier, Job | Result) else os.fspath(earlier)


def _warn(event: Event) -> None:
    if isinstance(event, Notice):
        warnings.warn(event.text, stacklevel=2)


def _listener(on_event: Emit | None, *, show: bool) -> Emit:
    return on_event or (Display() if show else ignore)
