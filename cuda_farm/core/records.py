"""The JSON records that pass between tasks, the run's store and the client.

Stored runs hold them, so a key is never renamed or removed, and a new key is optional.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, cast

from cuda_farm.core.layout import SUMMARY, holds_run

# The last two are only ever shown, of a job that hasn't ended.
_Status = Literal["succeeded", "stopped", "failed", "running", "pending"]
RunStatus = _Status | Literal["partial", "diverged"]
TrialStatus = _Status | Literal["pruned"]
# How a job ended before its report step, as in "it was cancelled". Empty while it runs.
CutShort = Literal["", "cancelled", "interrupted", "cut short"]
ENDED = ("succeeded", "pruned", "failed")


class Stamp(TypedDict):
    """Decides whether a later run may reuse a finished trial."""

    run: str
    command: str  # a hash of the command, its variables and its ranks
    work: NotRequired[str]  # its `work_key`. Earlier releases have `inputs` instead.
    inputs: NotRequired[str]
    # It reuses the results of an earlier release, as nothing that those recorded has changed.
    takes_older: NotRequired[bool]


class Work(TypedDict):
    """`agreed/work` in the store: a hash of each part of a run's work, by the part's name."""

    given: dict[str, str]  # by the client
    found: dict[str, str]  # by the first task


class MetricFacts(TypedDict, total=False):
    """What a trial's `metrics`, which are finite last values, don't say."""

    not_finite: dict[str, str]  # those whose last value is NaN or infinite
    ranges: dict[str, list[float]]  # of a curve: its lowest, highest and last finite value
    stated: list[str]  # those that the program gave as final, where there are others too
    derived: dict[str, str]  # what each value is that isn't simply the last, such as a mean
    notes: list[str]  # on what couldn't be read


# The keys of a trial's record that map the names of its metrics.
BY_METRIC = ("metrics", "not_finite", "ranges", "derived")


class Restart(TypedDict):
    cause: str  # why the start before it ended
    continued: bool | None  # from a save. None where nothing shows it.
    seconds_lost: float | None  # the work that was done again. None after an earlier release.
    seconds_waited: NotRequired[float]  # between the two starts, if they were of one job
    ignored_its_save: NotRequired[bool]
    lost_files: NotRequired[list[str]]  # that there was no time to store


class Stacks(TypedDict):
    """Where a trial's processes were."""

    when: str  # as in "it stalled"
    at: float
    text: str


class StoredStarts(TypedDict):
    """`starts/KEY` in the store: a trial's latest start, and the restarts up to that one."""

    format: int
    run: str
    restarts: list[Restart]
    started_at: NotRequired[float]
    alive_at: NotRequired[float]
    seconds_kept: NotRequired[float]  # the work that was in the save it began with
    ending: NotRequired[str]  # why it ended, unless it still runs or was lost
    stacks: NotRequired[list[Stacks]]


class TrialOutcome(MetricFacts):
    """A trial that never started has only a status and a reason."""

    status: TrialStatus
    reason: str
    exit_code: NotRequired[int]
    attempts: NotRequired[int]
    resumed: NotRequired[bool]  # its last start continued from an earlier task's save
    restarts: NotRequired[list[Restart]]
    stacks: NotRequired[list[Stacks]]  # the last few that this run took
    has_checkpoint: NotRequired[bool]
    commit: NotRequired[str]  # of the code that ran it, with -dirty if a tracked file differed
    # It went on from a save of other work, or an earlier release made it: that commit, or "".
    began_at: NotRequired[str]
    seconds: NotRequired[float]
    gpus: NotRequired[list[str]]
    peak_gpu_mib: NotRequired[int]
    peak_ram_mib: NotRequired[int]
    rungs: NotRequired[list[tuple[int, float]]]  # each that it reached, and its objective there
    # Of a trial that ran out of memory on a worker's largest card, and went back to the sweep.
    outgrew_mib: NotRequired[int]


class TrialRecord(TrialOutcome, Stamp):
    metrics: dict[str, float]
    drawn: NotRequired[dict[str, Any]]  # its values, in an adaptive sweep


class StoredDraw(TypedDict):
    """`draws/KEY` in the store: a trial of an adaptive sweep, written before it starts."""

    format: int
    values: dict[str, Any]
    places: dict[str, float]  # as the sampler chose them: an index, or a place between 0 and 1


class StoredCurve(TypedDict):
    steps: list[float]
    values: list[float | None]  # None where it wasn't finite
    resumed_at: NotRequired[list[float]]  # steps
    axis: NotRequired[str]  # what its steps count, unless that is steps
    times: NotRequired[list[tuple[int, float]]]  # of some points, by their places
    part_of: NotRequired[str]  # the metric that stands for it and its like, as for one fold


class StoredStretch(TypedDict):
    key: tuple[str, str]
    file: str
    place: tuple[Any, ...]
    columns: dict[str, list[float]]
    lap: tuple[Any, ...]
    resumed_at: list[float]


class LoggedBefore(TypedDict):
    """What a trial had logged when it last started. Its files have the rest."""

    series: list[StoredStretch]
    read: list[tuple[str, str, int, str]]  # each file's kind, name, length and digest
    started_over: bool  # whether that start did all the work again


class StoredCurves(MetricFacts):
    """`curves/KEY` in the store, and `workers/curves/NAME.json` in the output folder."""

    format: int
    run: str
    metrics: dict[str, float]
    curves: dict[str, StoredCurve]
    seconds: float
    interruptions: int
    started_at: NotRequired[float]  # its first start
    before: NotRequired[LoggedBefore]  # only in the store


class PlannedTrial(TypedDict):
    name: str
    key: str
    values: dict[str, Any]


class PlannedSweep(TypedDict):
    trials: list[PlannedTrial]
    metric: str | None
    goal: str | None
    uses_best: NotRequired[bool]
    is_adaptive: NotRequired[bool]  # then its trials have no values here
    stops_early: NotRequired[bool]
    is_typed: NotRequired[bool]  # the program gets its values with their types, not as text


class Origin(TypedDict, total=False):
    """What a run was made from, where that is known."""

    commit: str
    dirty: bool  # whether a tracked file differed from the commit
    image: str  # by its digest
    settings: dict[str, str]  # the parameters that can change a result
    packages: dict[str, str]  # the versions in the program's Python
    diff: str  # its uncommitted changes
    code: dict[str, str]  # a hash of each file that can change a result
    data: str  # where its data came from
    data_hash: str


class DataFile(TypedDict):
    """A file of an earlier job, as S3 lists an object."""

    Key: str
    ETag: str
    Size: int
    # For a file that isn't one whole object: each piece's key, offset and length.
    Pieces: NotRequired[list[tuple[str, int, int]]]


class ReusedStep(TypedDict):
    runs: list[str]  # the finished step's, and then those that hold its trials
    sweep: PlannedSweep


class PlannedStep(TypedDict):
    name: str
    needs: list[str]
    trials: int
    workers: int
    root: str  # the top of its copy of the project, from the folder that holds every step's
    work_dir: str  # from `root`
    outside: dict[str, str]  # the absolute paths that it names, by their places in its code
    reads: list[str]  # NAME or NAME.best, for each {steps...} that it names
    reuses: NotRequired[ReusedStep]  # if that was known before the job was submitted


class TaskRecord(TypedDict):
    """`workers/N.json` in the output folder. A task that stopped early lacks the later keys.

    `plan.json` in the store is the same, as far as `stamp`.
    """

    format: int
    run: str
    job_id: str | None
    job_name: str
    problem: NotRequired[str]
    command: NotRequired[str]
    has_details: NotRequired[bool]
    sweep: NotRequired[PlannedSweep]
    origin: NotRequired[Origin]
    stamp: NotRequired[Stamp]
    records: NotRequired[dict[str, TrialRecord]]  # by the trial's key
    usage: NotRequired[dict[str, Any]]
    is_follower: NotRequired[bool]  # a node other than the first, which has no records
    out_of_time: NotRequired[bool]
    out_of_money: NotRequired[bool]
    host_fault: NotRequired[str]
    cut_short: NotRequired[CutShort]  # set by a client that makes the report
    is_live: NotRequired[bool]  # likewise, for a job that hasn't ended
    # Only a pipeline's plan has the rest.
    steps: NotRequired[list[PlannedStep]]  # each after those that it needs
    resumes: NotRequired[list[str]]  # the jobs before it, the nearest first
    max_hours: NotRequired[float]
    force: NotRequired[bool]


class TrialSummary(TrialOutcome):
    name: str
    parameters: dict[str, Any]
    metrics: dict[str, float]
    as_given: NotRequired[dict[str, str]]  # the parameters that the program got in another form
    diverged: NotRequired[bool]
    time: NotRequired[dict[str, float]]  # the parts of `seconds`


class Objective(TypedDict):
    metric: str
    goal: str | None
    guessed: bool
    reported: bool
    uses_best: NotRequired[bool]


class SeedGroup(TypedDict):
    """Trials that differ only in their seed."""

    trials: list[str]  # the best first
    counted: int  # those that have the objective, and neither failed, diverged nor were pruned
    mean: float | None
    spread: float | None  # the sample's standard deviation


class WorkerFinding(TypedDict):
    worker: int
    code: str
    headline: str
    evidence: str
    advice: str


class Rung(TypedDict):
    reports: int
    reached: int  # by this many trials
    pruned: int


class EarlyStopping(TypedDict):
    rungs: list[Rung]
    seconds_run: float
    seconds_saved: float  # had each pruned trial taken as long as the median whole one


class StepSummary(TypedDict):
    name: str
    # A step is `skipped` if one that it needs didn't succeed, and `pending` while it waits.
    status: RunStatus | Literal["skipped"]
    reused: bool
    reason: str
    needs: list[str]
    reused_from: str | None  # the job that did its work
    trials: int
    seconds: float  # of its trials together
    best: str | None
    metrics: dict[str, float]


class Summary(Origin):
    """`summary.json` in the output folder. docs/reference/formats.md describes each key."""

    format: int
    status: RunStatus
    reason: str
    job_id: str | None
    name: str
    command: str
    metrics: dict[str, float]
    best: str | None
    objective: Objective | None
    verdict: list[WorkerFinding]
    trials: list[TrialSummary]
    files: list[str]
    time: NotRequired[dict[str, float]]  # of the best trial, and the job's steps before it
    early_stop: NotRequired[EarlyStopping]
    groups: NotRequired[list[SeedGroup]]  # the best first
    steps: NotRequired[list[StepSummary]]  # of a pipeline, whose trials are named STEP/TRIAL
    rivals: NotRequired[dict[str, str]]  # likely objectives that disagree, and each one's winner
    cut_short: NotRequired[CutShort]


def load_summary(folder: Path) -> Summary | None:
    """None, unless the worker runtime wrote one there."""
    with suppress(OSError, ValueError):
        found = json.loads((folder / SUMMARY).read_bytes()) if holds_run(folder) else None
        # Someone else's bundle may also write a summary.json and a report.html.
        if isinstance(found, dict) and found.keys() >= {"format", "status", "trials", "verdict"}:
            # The summaries of 76af267 said this only in words.
            if str(found.get("reason")).startswith("The job was cancelled"):
                found.setdefault("cut_short", "cancelled")
            return cast(Summary, found)
    return None
