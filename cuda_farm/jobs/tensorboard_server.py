"""Serves runs' curves with the real TensorBoard on loopback, and keeps them current."""

import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from cuda_farm.core.curves import Point
from cuda_farm.core.errors import FarmError
from cuda_farm.core.records import StoredCurves
from cuda_farm.jobs.comparison import labels_of
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.history.overview import Overview
from cuda_farm.report.curve_records import points_of

MAX_TRIALS = 50  # of one run: TensorBoard's own page slows down with many more
REFRESH_SECONDS, FARM_REFRESH_SECONDS = 2, 10
START_SECONDS = 120
_UNFINISHED = ("pending", "running")
# It ends with its standard input, and so with whatever started it.
_START = (
    "import os, sys, threading; "
    "threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0)), daemon=True).start(); "
    "from tensorboard.main import run_main; run_main()"
)


class TensorBoard:
    """Open `url`, and `close` it when you are done. It is also a context manager."""

    def __init__(
        self, fetchers: Sequence[Callable[[], Overview]], *, port: int | None, emit: Emit
    ) -> None:
        """Each of `fetchers` gives a run as it is now."""
        runs = [fetch() for fetch in fetchers]
        self._scratch, self._emit = tempfile.TemporaryDirectory(prefix="cuda-farm-curves-"), emit
        self._folder, self._done = Path(self._scratch.name), threading.Event()
        self._writers: dict[Path, _TrialWriter] = {}
        folders = [
            self._folder / "runs" / re.sub(r"[/\\\0]|^\.", "_", label) for label in labels_of(runs)
        ]
        for run, folder in zip(runs, folders, strict=True):
            self._write(run, folder)
            if run.trials[MAX_TRIALS:]:
                emit(Notice(f"{run.name}: showing its best {MAX_TRIALS} trials, and running ones."))
        self.url = self._start(port)
        for fetch, run, folder in zip(fetchers, runs, folders, strict=True):
            threading.Thread(target=self._refresh, args=(fetch, run, folder), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<TensorBoard at {self.url}>"

    def wait(self) -> None:
        self._process.wait()

    def close(self) -> None:
        self._done.set()
        self._process.kill()
        self._process.communicate()
        self._scratch.cleanup()

    def _start(self, port: int | None) -> str:
        (self._folder / "runs").mkdir(exist_ok=True)
        options = [f"--logdir={self._folder / 'runs'}", "--host=127.0.0.1", "--load_fast=false"]
        options += ["--reload_interval=1", "--samples_per_plugin=scalars=10000"]
        options += [] if port is None else [f"--port={port}"]
        with (log := self._folder / "log").open("wb") as file:
            command = [sys.executable, "-P", "-c", _START, *options]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=file, stderr=file
            )
        give_up_at = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < give_up_at:
            if found := re.search(
                r"at (http://127\.0\.0\.1:\d+/)", log.read_text(errors="replace")
            ):
                return found[1]
            time.sleep(0.1)
        said = "".join(log.read_text(errors="replace").strip().splitlines()[-1:])
        self.close()
        raise FarmError(f"TensorBoard didn't start. {said}")

    def _refresh(self, fetch: Callable[[], Overview], run: Overview, folder: Path) -> None:
        seconds = FARM_REFRESH_SECONDS if run.id.startswith("job-") else REFRESH_SECONDS
        last_error = ""
        while run.status in _UNFINISHED and not self._done.wait(seconds):
            try:
                self._write(newer := fetch(), folder)
                run, last_error = newer, ""
            except (FarmError, OSError) as error:
                if str(error) != last_error and not self._done.is_set():
                    self._emit(Notice(f"{run.name} isn't current: {error}", is_warning=True))
                last_error = str(error)

    def _write(self, run: Overview, folder: Path) -> None:
        for place, row in enumerate(run.trials):
            path = folder / row["name"] if run.trials[1:] else folder
            if not (place < MAX_TRIALS or row["status"] == "running" or path in self._writers):
                continue
            writer = self._writers.setdefault(path, _TrialWriter(path))
            if run.files and not writer.is_final and row["status"] != "pending":
                if record := run.files.curves(row["name"]):
                    writer.write(record)
                writer.is_final = row["status"] not in _UNFINISHED


class _TrialWriter:
    """Adds what is new to a trial's event file."""

    def __init__(self, folder: Path) -> None:
        self._path, self.is_final = folder / "events.out.tfevents.0.cuda-farm", False
        self._last: dict[str, Point] = {}
        self._interruptions = 0

    def write(self, record: StoredCurves) -> None:
        curves = {name: points_of(curve) for name, curve in record["curves"].items()}
        events = [] if self._path.exists() else [Event(file_version="brain.Event:2")]
        has_gone_back = any(curves[n][-1][0] < self._last[n][0] for n in curves.keys() & self._last)
        if has_gone_back or record["interruptions"] != self._interruptions:
            # From its second start on, TensorBoard drops what it has from that step.
            events += [Event(step=0, session_log=SessionLog(status=SessionLog.START))] * 2
            self._last, self._interruptions = {}, record["interruptions"]
        for name, points in curves.items():
            for step, value in points:
                if name not in self._last or step > self._last[name][0]:
                    scalar = Summary.Value(tag=name.encode(errors="replace"), simple_value=value)
                    events.append(
                        Event(
                            step=round(step), wall_time=time.time(), summary=Summary(value=[scalar])
                        )
                    )
            self._last[name] = points[-1]
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            writer = RecordWriter(file)
            for event in events:
                writer.write(event.SerializeToString())
