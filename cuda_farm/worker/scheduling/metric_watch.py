"""Follows a running trial's metrics and stores its curves, in a thread that nothing waits for."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cuda_farm.core import layout
from cuda_farm.core.console import say
from cuda_farm.core.errors import ServiceError
from cuda_farm.core.files import Version
from cuda_farm.core.records import LoggedBefore, StoredCurves
from cuda_farm.report.curve_records import curves_record
from cuda_farm.report.metric_names import PRINTED_LOSS, is_a_loss
from cuda_farm.report.metrics import MetricReader
from cuda_farm.report.metrics_json import read_stated
from cuda_farm.report.objective import likely_objectives
from cuda_farm.report.rewritten_metrics import Rewrites
from cuda_farm.report.series_names import Series
from cuda_farm.report.sources import SOURCES
from cuda_farm.report.sources.printed import last_loss_is_nan
from cuda_farm.report.wording import AFTERWARDS, choice_text
from cuda_farm.store.run import Run
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.scheduling.context import TaskContext
from cuda_farm.worker.scheduling.early_stopping import Referee

POLL_SECONDS = 2
# Where a trial may be stopped early, a report waits at most this share of its age to be seen.
LATENESS, LEAST_POLL_SECONDS = 0.02, 0.02
# Looking rests this many times as long as it took.
REST = 50
# Of printed text that waits to be searched. Past this, the oldest is dropped.
MAX_WAITING_CHARACTERS = 2**24
LAST_CHARACTERS = 2**15  # in which its last loss is looked for
_STATED = (f"{layout.OUTPUT}/{layout.METRICS}", f"{layout.WORK}/{layout.CODE}/{layout.METRICS}")


class MetricWatch:
    """For one start of a program. `earlier` is what was stored before it was interrupted."""

    def __init__(
        self,
        context: TaskContext,
        folders: TrialFolders,
        run: Run,
        key: str,
        *,
        earlier: StoredCurves | None,
        has_started_over: Callable[[], bool],
        label: str,
        referee: Referee | None = None,
    ) -> None:
        self._context, self._folders, self._run, self._key = context, folders, run, key
        self._earlier, self._has_started_over, self._label = earlier, has_started_over, label
        self._referee, rungs = referee, {*referee.pruner.plan.rungs} if referee else set()
        self._reader = MetricReader(
            context.metric_patterns, objective=context.objective, rungs=rungs
        )
        self._rewrites = Rewrites(referee.pruner.metric, rungs, earlier) if referee else None
        # Then the quick looks for early stopping needn't scan the project's files.
        self._is_printed = bool(referee) and context.objective in context.metric_patterns
        self._waiting, self._waiting_characters = deque[str](), 0
        self._reading, self._storing, self._hearing = (threading.Lock() for _ in range(3))
        self._done, self._started = threading.Event(), time.monotonic()
        self._started_at, self._is_following = time.time(), False
        self._before: LoggedBefore | None = None
        self._said: set[str] = set()
        self._last_printed = ""
        self._results: list[Path] = []  # each metrics.json that it has written, in any folder
        self.latest = curves_record({}, {})
        if earlier:  # now, since the program may wipe its logs as it starts
            with self._whatever_the_files_hold():
                self._read_what_was_restored(earlier)
        self._is_following = True
        threading.Thread(target=self._follow, daemon=True).start()

    def read_output(self, text: str) -> None:
        """Called by the thread that drains the program's output, so it only queues."""
        self._last_printed = (self._last_printed + text)[-LAST_CHARACTERS:]
        if self._context.metric_patterns:
            with self._hearing:
                self._waiting.append(text)
                self._waiting_characters += len(text)
                while self._waiting_characters > MAX_WAITING_CHARACTERS:
                    self._waiting_characters -= len(self._waiting.popleft())

    def finish(self, *, is_whole: bool) -> None:
        """`is_whole` says that the program wrote its last line to the end."""
        self._done.set()
        with self._reading:
            series = self._look(is_whole=is_whole)
            broken = self.latest.get("not_finite", {})
            logs_a_loss = any(map(is_a_loss, (*self.latest["metrics"], *broken)))
            if not logs_a_loss and last_loss_is_nan(self._last_printed):
                self.latest["not_finite"] = broken | {PRINTED_LOSS: "NaN"}
            if self._referee:
                self._referee.observe_end(series, has_succeeded=is_whole)
            self._reader = MetricReader({})  # a trial may wait long for its upload

    def store(self) -> None:
        with self._storing:
            self._run.write_curves(self._key, self.latest)

    def _follow(self) -> None:
        interval = self._context.spec.checkpoint_seconds
        first_look = 0 if self._earlier else min(POLL_SECONDS, interval)
        pause, store_at = 0 if self._referee else first_look, self._started + first_look
        stored: object = None
        scan_at = 0.0
        while not self._done.wait(pause):
            started = time.thread_time()
            is_due = time.monotonic() >= store_at
            with self._reading:
                if self._done.is_set():
                    return
                scans = is_due or time.monotonic() >= scan_at or not self._is_printed
                series = self._look(is_whole=False, only_read=not is_due, scans=scans)
                if self._referee:
                    self._referee.observe(series)
            spent, age = time.thread_time() - started, time.monotonic() - self._started
            pause = max(min(POLL_SECONDS, interval / 2), min(REST * spent, 10 * POLL_SECONDS))
            scan_at = time.monotonic() + pause if scans else scan_at
            if self._referee:
                self._referee.decide()
                spent = 0 if self._is_printed else spent
                pause = min(pause, max(LEAST_POLL_SECONDS, LATENESS * age, REST / 5 * spent))
            if is_due and stored != (
                now := (self.latest["metrics"], self.latest["curves"], self._reader.started_over)
            ):
                with suppress(ServiceError, OSError):  # the next sync brings it
                    self.store()
                    stored = now
                # Sooner at first, when a user is most likely to be looking.
                store_at = time.monotonic() + min(interval - pause, age)

    def _look(
        self, *, is_whole: bool, only_read: bool = False, scans: bool = True
    ) -> dict[str, Series]:
        series: dict[str, Series] = {}
        with self._whatever_the_files_hold():
            self._reader.started_over = self._has_started_over()
            self._read_log()
            if scans:
                files, uploaded = self._files()
                self._reader.read(files, is_whole=is_whole, uploaded=uploaded)
                self._results = [path for path, _ in files.values() if path.name == layout.METRICS]
            if self._rewrites:
                series = self._rewrites.added_to(self._reader.series(), self._stated_file())
            if not only_read:
                self.latest = self._record(series or self._reader.series())
                self._ask_for_the_objective()
            for note in self._reader.notes:
                self._say(note)
        return series

    @contextmanager
    def _whatever_the_files_hold(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._say(f"Some metrics couldn't be read, and the run goes on: {error!r}")

    def _say(self, note: str) -> None:
        if note not in self._said:
            self._said.add(note)
            say(self._label + note)

    def _ask_for_the_objective(self) -> None:
        context, latest = self._context, self.latest
        if context.objective or context.spec.is_own_program or not context.spec.sweep_file:
            return
        likely = likely_objectives(latest["metrics"], latest.get("stated", ()))
        if likely[1:] and "objective" not in context.said_once:
            context.said_once.add("objective")
            question = choice_text(likely, is_wandb=bool(context.passing.wandb))
            say(f"Warning: {question} It runs on, and afterwards {AFTERWARDS}")

    def _read_what_was_restored(self, earlier: StoredCurves) -> None:
        (files, uploaded), log = self._files(), self._folders.log
        if self._context.metric_patterns and log.exists():
            files[layout.LOG] = log, Version.of(log.stat())
        self._before = self._reader.resume(files, earlier.get("before"), uploaded=uploaded)

    def _read_log(self) -> None:
        with self._hearing:
            texts, self._waiting, self._waiting_characters = self._waiting, deque(), 0
        self._reader.read_output("".join(texts))

    def _files(self) -> tuple[dict[str, tuple[Path, Version]], dict[str, int]]:
        """Also how much of each came with the code."""
        folders = self._folders
        skipped = (*layout.ASIDE, layout.TEMPORARY, layout.LOG, layout.REWOUND_LOG)
        is_quick = self._is_following and not self._done.is_set()
        files = {
            name: (folders.locate(name), version)
            for name, version in folders.changes(is_quick=is_quick).files.items()
            if layout.area_of(name) not in skipped and not version.link
            if not (self._context.spec.nodes > 1 and name.startswith(layout.OF_OTHER_NODES))
            if any(kind.may_hold_metrics(name) for kind in SOURCES)
            # What took the place of a link such as `latest` would count as a second training.
            if not any(map(folders.locate(name).is_relative_to, folders.replaced_links))
        }
        work = folders.work
        return files, {name: work.uploaded_bytes(path) for name, (path, _) in files.items() if work}

    def _stated_file(self) -> Path | None:
        work, paths = self._folders.work, map(self._folders.locate, _STATED)
        return next(
            (p for p in paths if p.is_file() and not (work and work.came_with_code(p))), None
        )

    def _record(self, series: dict[str, Series]) -> StoredCurves:
        path, earlier = self._stated_file(), self._earlier
        # One in another folder may be a checkpoint's or a fold's, so it gives way to all else.
        if not (path or series) and len(self._results) == 1:
            path = self._results[0]
        record = curves_record(
            series,
            self._reader.finals() | (read_stated(path)[0] if path else {}),
            keeps_logged=not self._context.spec.is_own_program,
        )
        record["run"] = self._run.id
        record["seconds"] = round(time.monotonic() - self._started, 1)
        record["started_at"] = (earlier and earlier.get("started_at")) or self._started_at
        record["interruptions"] = earlier["interruptions"] + 1 if earlier else 0
        if self._before:
            record["before"] = self._before | {"started_over": self._reader.started_over}
        if notes := self._reader.notes:
            record["notes"] = notes
        return record
