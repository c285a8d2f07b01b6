"""What reading metrics, drawing them and showing them cost."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

import psutil
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from benchmarks.runtime import ARCHIVE, s3_variables, sweep_of
from benchmarks.stored_runs import store_run, stored_trials
from cuda_farm.core.files import Version
from cuda_farm.report.closing import report
from cuda_farm.report.metrics import MetricReader
from tests.large_runs import write_sweep
from tests.rehearsal.cloud import Cloud

SECONDS = 120
LOGS_SCALARS = """
import sys, time
from tensorboardX import SummaryWriter
writer, start = SummaryWriter(flush_secs=1), time.time()
for step in range(100 * int(sys.argv[1])):
    for n in range(10 * int(sys.argv[2])):
        writer.add_scalar(f"loss{n}", 1 / (step + 1), step)
    time.sleep(max(0, start + step / 100 - time.time()))
"""
PRINTS_POINTS = "awk 'BEGIN { for (n = 1; n <= %d; n++) print \"loss\", 1 / n }'"


def runtime_use(folder: Path, *, is_logging: bool) -> tuple[float, list[float]]:
    """Its share of a core after start-up, and its MiB at one third of the run and at its end."""
    words = [
        f"Command=python log.py {SECONDS + 10} {int(is_logging)}",
        f"CodeDir={folder / 'code'}",
    ]
    words += [f"OutputDir={folder / str(is_logging)}", f"Session={folder}"]
    with subprocess.Popen(
        [sys.executable, ARCHIVE, "run", *words], stdout=subprocess.DEVNULL
    ) as task:
        time.sleep(8)
        process, sizes = psutil.Process(task.pid), []
        before = sum(process.cpu_times()[:2])
        for share in (1 / 3, 2 / 3):
            time.sleep(SECONDS * share)
            sizes.append(process.memory_info().rss / 2**20)
        return (sum(process.cpu_times()[:2]) - before) / SECONDS, sizes


def following(folder: Path) -> None:
    (folder / "code/log.py").write_text(LOGS_SCALARS)
    (quiet, _), (busy, sizes) = (runtime_use(folder, is_logging=each) for each in (False, True))
    print(f"The runtime: {quiet:.1%} of a core, and {busy:.1%} with 1,000 scalars a second")
    print(
        f"Its memory: {sizes[0]:.1f} MiB after {SECONDS // 3} s, {sizes[1]:.1f} after {SECONDS} s"
    )


def a_million_points(folder: Path) -> None:
    with (path := folder / "events.out.tfevents.1").open("wb") as file:
        writer = RecordWriter(file)
        for number in range(10**6):
            value = Summary.Value(tag=f"loss{number % 10}", simple_value=1 / (number + 1))
            writer.write(
                Event(step=number // 10, summary=Summary(value=[value])).SerializeToString()
            )
    start = time.perf_counter()
    assert sum(1 for _ in LegacyEventFileLoader(str(path)).Load()) == 10**6
    peer, reader, start = time.perf_counter() - start, MetricReader({}), time.perf_counter()
    reader.read({path.name: (path, Version.of(path.stat()))}, is_whole=True)
    assert [each.curve.steps[-1] for each in reader.series().values()] == [10**5 - 1] * 10
    ours = time.perf_counter() - start
    print(f"A million points: TensorBoard {peer:.1f} s, ours {ours:.1f} s: {ours / peer:.2f}x")


def reports(folder: Path) -> None:
    seconds = []
    for trials in (100, 1000):
        output, start = (
            write_sweep(folder / f"r{trials}", trials=trials, points=1000),
            time.perf_counter(),
        )
        with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
            report(output)
        seconds.append(time.perf_counter() - start)
    size = (output / "report.html").stat().st_size / 1e6
    print(f"Reports: 100 trials {seconds[0]:.2f} s, 1,000 {seconds[1]:.2f} s and {size:.1f} MB")


def requests_of_show(folder: Path) -> None:
    requests, points = Counter[int](), 0
    with Cloud(folder) as cloud:
        env, s3 = s3_variables(cloud), cloud.client("s3")
        s3.meta.events.register("before-send", lambda **_: requests.update([points]))
        for points in (10, 1000):
            options = {"SweepFile": sweep_of(folder / "code", 100), "Metrics": r"'loss=loss (\S+)'"}
            store_run(folder, env, f"p{points}", Command=PRINTS_POINTS % points, **options)
            assert stored_trials(s3, f"p{points}").summary(how="")["best"]
    print(f"Requests of `show` for 100 trials, by their points: {dict(requests)}")


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        (Path(name) / "code").mkdir()
        for measure in (requests_of_show, reports, a_million_points, following):
            measure(Path(name))


if __name__ == "__main__":
    main()
