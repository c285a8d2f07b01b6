"""Samples where the programs are while their GPUs aren't busy, for the verdict."""

import json
import random
import re
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from statistics import median_low
from tempfile import TemporaryDirectory

import psutil

from cuda_farm.core.background import alongside
from cuda_farm.core.live_records import Frame
from cuda_farm.report.bottlenecks import BUSY_PERCENT, IdlePlace, IdleRecord, cause_of
from cuda_farm.worker.execution.processes import ProcessTree
from cuda_farm.worker.execution.usage import Footprint, Sampler
from cuda_farm.worker.watching.stacks import MAX_FRAMES, StackReader, is_python

# Starting py-spy costs as much as a hundred samples, so each start takes many.
SAMPLES_A_SECOND, WINDOW_SECONDS = 10, 15
SHARE_OF_A_CORE = 0.006
TICK_SECONDS, END_SECONDS = 0.5, 2
MAX_PLACES = 50
THREAD_SECONDS, WORKING_THREAD_SHARE = 3, 0.005


class IdleProfile:
    def __init__(self, sampler: Sampler, reader: StackReader, scratch: Path) -> None:
        self._sampler, self._reader, self._scratch = sampler, reader, scratch
        self._places: Counter[tuple[str, str, str, int, str]] = Counter()
        self._samples = 0
        self._threads: list[int] = []  # that worked, in each window

    def running(self) -> AbstractContextManager[None]:
        return alongside(self._run, wait_seconds=END_SECONDS)

    def record(self) -> IdleRecord:
        common = self._places.most_common(MAX_PLACES)
        places = [
            IdlePlace(cause=cause, function=function, file=file, line=line, code=code, samples=n)
            for (cause, function, file, line, code), n in common
        ]
        threads = median_low(self._threads or [0])
        return IdleRecord(samples=self._samples, places=places, threads=threads)

    def _run(self, done: threading.Event) -> None:
        pause = TICK_SECONDS
        while self._reader.py_spy and not done.wait(pause):
            idle = [each for each in self._sampler.watched() if _is_idle(each[1])]
            started, pause = time.monotonic(), TICK_SECONDS
            if idle:
                cpu_seconds = WINDOW_SECONDS * SHARE_OF_A_CORE
                with suppress(Exception):  # the program has ended, or can't be read
                    cpu_seconds = self._sample(*random.choice(idle), done)
                pause = max(pause, started + cpu_seconds / SHARE_OF_A_CORE - time.monotonic())

    def _sample(self, tree: ProcessTree, footprint: Footprint, done: threading.Event) -> float:
        """Until the GPU is busy again. Returns the CPU time that it took."""
        process = max(tree.members(), key=lambda each: _rank(each, footprint))
        folder, threads, cpu_seconds = Path(process.cwd()), _ThreadCount(process), 0.0
        with TemporaryDirectory(dir=self._scratch) as scratch:
            output = Path(scratch, "profile.json")
            spy = self._start_spy(process, output)
            while not done.wait(TICK_SECONDS) and spy.poll() is None and _is_idle(footprint):
                with suppress(psutil.Error):
                    cpu_seconds = sum(spy.cpu_times()[:2])
                    threads.look()
            if spy.poll() is None:
                spy.send_signal(signal.SIGINT)
            said = spy.communicate()[0]
            self._count(output, folder)
        # The stacks that changed while they were read were of no slow call.
        self._samples += sum(map(int, re.findall(r"Errors: (\d+)", said)))
        self._threads.append(threads.working)
        return cpu_seconds or WINDOW_SECONDS * SHARE_OF_A_CORE

    def _start_spy(self, process: psutil.Process, output: Path) -> psutil.Popen:
        options = f"--rate={SAMPLES_A_SECOND} --duration={WINDOW_SECONDS} --pid={process.pid}"
        options += " --nonblocking --idle --full-filenames --format=speedscope"
        command = [str(self._reader.py_spy), "record", *options.split(), f"--output={output}"]
        return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)

    def _count(self, output: Path, folder: Path) -> None:
        recorded = json.loads(output.read_bytes())
        known = [(f["file"], f["line"], f["name"]) for f in recorded["shared"]["frames"]]
        main = max(recorded["profiles"], key=lambda thread: "MainThread" in thread["name"])
        for stack, count in Counter(map(tuple, main["samples"])).items():
            found = [known[number] for number in reversed(stack)][:MAX_FRAMES]
            if frames := list(self._reader.frames(found, folder)):
                self._places[_place_of(frames)] += count
            self._samples += count


class _ThreadCount:
    def __init__(self, process: psutil.Process) -> None:
        self._process, self._started, self.working = process, time.monotonic(), 0
        self._before = self._cpu_seconds()

    def look(self) -> None:
        """Only once, since it reads a file for each thread."""
        if self.working or (seconds := time.monotonic() - self._started) < THREAD_SECONDS:
            return
        least = WORKING_THREAD_SHARE * seconds
        spent = (total - self._before.get(each, 0) for each, total in self._cpu_seconds().items())
        self.working = sum(seconds > least for seconds in spent)

    def _cpu_seconds(self) -> dict[int, float]:
        return {each.id: each.user_time + each.system_time for each in self._process.threads()}


def _rank(process: psutil.Process, footprint: Footprint) -> tuple[bool, bool, int]:
    """The Python on the GPU comes first. In a container, NVML's process IDs are the host's."""
    with suppress(psutil.Error):
        return is_python(process), process.pid in footprint.now.gpu_pids, process.memory_info().rss
    return False, False, 0


def _is_idle(footprint: Footprint) -> bool:
    use = footprint.now
    return use.holds_gpu and use.gpu_percent is not None and use.gpu_percent < BUSY_PERCENT


def _place_of(frames: list[Frame]) -> tuple[str, str, str, int, str]:
    own = next((frame for frame in frames if frame["is_own"]), frames[0])
    return cause_of(frames), own["function"], own["file"], own["line"], own.get("code", "")
