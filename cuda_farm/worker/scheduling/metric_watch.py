"""Follows a running trial's metrics and stores its curves, in a thread that nothing waits for."""

import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from cuda_farm.core import layout
from cuda_farm.core.console import say
from cuda_farm.core.curves import Curve
from cuda_farm.core.errors import ServiceError
from cuda_farm.core.files import Version
from cuda_farm.core.records import StoredCurves
from cuda_farm.report.curve_records import curves_record
from cuda_farm.report.metrics import SOURCES, MetricReader, read_stated
from cuda_farm.report.objective import PRINTED_LOSS, is_a_loss
from cuda_farm.report.rewrites import Rewrites
from cuda_farm.report.sources.printed import last_loss_is_nan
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
        label: str,
        referee: Referee | None = None,
    ) -> None:
        self._context, self._folders, self._run, self._key = context, folders, run, key
        self._earlier, self._label = earlier, label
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
        self._restored_up_to: dict[str, float] | None = None
        self._restored_log_bytes = folders.log.stat().st_size if folders.log.exists() else 0
        self._said: set[str] = set()
        self._last_printed = ""
        self.latest = curves_record({}, {})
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
            curves = self._look(is_whole=is_whole)
            broken = self.latest.get("not_finite", {})
            logs_a_loss = any(map(is_a_loss, (*self.latest["metrics"], *broken)))
            if not logs_a_loss and last_loss_is_nan(self._last_printed):
                self.latest["not_finite"] = broken | {PRINTED_LOSS: "NaN"}
            if self._referee:
                self._referee.observe_end(curves, has_succeeded=is_whole)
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
                curves = self._look(is_whole=False, only_read=not is_due, scans=scans)
                if self._referee:
                    self._referee.observe(curves)
            spent, age = time.thread_time() - started, time.monotonic() - self._started
            pause = max(min(POLL_SECONDS, interval / 2), min(REST * spent, 10 * POLL_SECONDS))
            scan_at = time.monotonic() + pause if scans else scan_at
            if self._referee:
                self._referee.decide()
                spent = 0 if self._is_printed else spent
                pause = min(pause, max(LEAST_POLL_SECONDS, LATENESS * age, REST / 5 * spent))
            if is_due and stored != (now := (self.latest["metrics"], self.latest["curves"])):
                with suppress(ServiceError, OSError):  # the next sync brings it
                    self.store()
                    stored = now
                # Sooner at first, when a user is most likely to be looking.
                store_at = time.monotonic() + min(interval - pause, age)

    def _look(
        self, *, is_whole: bool, only_read: bool = False, scans: bool = True
    ) -> dict[str, Curve]:
        curves: dict[str, Curve] = {}
        try:
            if self._restored_up_to is None:
                self._read_what_was_restored()
            self._read_log()
            if scans:
                self._read_files(is_whole=is_whole)
            if self._rewrites:
                curves = self._rewrites.added_to(self._reader.curves(), self._stated_file())
            if not only_read:
                self.latest = self._record(curves or self._reader.curves())
            notes = self._reader.notes
        except Exception as error:  # a program's files may hold anything
            notes = [f"Some metrics couldn't be read, and the run goes on: {error!r}"]
        for note in (note for note in notes if note not in self._said):
            self._said.add(note)
            say(self._label + note)
        return curves

    def _read_what_was_restored(self) -> None:
        self._restored_up_to = {}
        if self._context.metric_patterns and self._restored_log_bytes:
            with self._folders.log.open("rb") as log:
                while (left := self._restored_log_bytes - log.tell()) > 0:
                    if not (lines := log.readlines(min(left, 2**20) - 1 or 1)):
                        break
                    self._reader.read_output(b"".join(lines).decode(errors="replace"))
        if self._earlier:
            self._read_files(is_whole=False)
            self._restored_up_to = {n: c.steps[-1] for n, c in self._reader.curves().items()}
            self._reader.first_steps.clear()

    def _read_log(self) -> None:
        with self._hearing:
            texts, self._waiting, self._waiting_characters = self._waiting, deque(), 0
        self._reader.read_output("".join(texts))

    def _read_files(self, *, is_whole: bool) -> None:
        folders = self._folders
        skipped = (*layout.ASIDE, layout.TEMPORARY, layout.LOG, layout.REWOUND_LOG)
        files: dict[str, tuple[Path, Version]] = {
            name: (folders.locate(name), version)
            for name, version in folders.changes(is_quick=not self._done.is_set()).files.items()
            if layout.area_of(name) not in skipped and not version.link
            if not (self._context.spec.nodes > 1 and name.startswith(layout.OF_OTHER_NODES))
            if any(kind.may_hold_metrics(name) for kind in SOURCES)
        }
        work = folders.work
        uploaded = {name: work.uploaded_bytes(path) for name, (path, _) in files.items() if work}
        self._reader.read(files, is_whole=is_whole, uploaded=uploaded)

    def _stated_file(self) -> Path | None:
        work, paths = self._folders.work, map(self._folders.locate, _STATED)
        return next(
            (p for p in paths if p.is_file() and not (work and work.came_with_code(p))), None
        )

    def _record(self, curves: dict[str, Curve]) -> StoredCurves:
        path = self._stated_file()
        record = curves_record(
            curves,
            read_stated(path)[0] if path else {},
            keeps_logged=not self._context.spec.is_own_program,
        )
        record["run"] = self._run.id
        record["seconds"] = round(time.monotonic() - self._started, 1)
        if self._earlier:
            self._mark_interruptions(record, self._earlier)
        return record

    def _mark_interruptions(self, record: StoredCurves, earlier: StoredCurves) -> None:
        record["interruptions"] = earlier["interruptions"] + 1
        for name, curve in record["curves"].items():
            marks = list(earlier["curves"].get(name, curve).get("resumed_at", []))
            first, before = self._reader.first_steps.get(name), self._restored_up_to or {}
            if first is not None and name in earlier["curves"] | before:
                # A file that is rewritten whole repeats its first step too.
                is_repeated = first <= curve["steps"][0] and name in before
                marks.append(before[name] if is_repeated else first)
            if marks := [step for step in marks if step <= curve["steps"][-1]]:
                curve["resumed_at"] = marks
