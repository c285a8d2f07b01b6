"""The time and S3 requests of a pruned sweep of 1,000 trials, against one of 100."""

import tempfile
import time
from pathlib import Path

from benchmarks.runtime import s3_variables
from benchmarks.stored_runs import store_run
from tests.rehearsal.cloud import Cloud
from tests.rehearsal.flaky import FlakyDoor

REPORTS = "for _ in $(seq 10); do echo loss $2; sleep 0.03; done"
SWEEP = """\
random: {level: {uniform: [0, 1]}}
minimize: loss
metrics: {loss: 'loss (\\S+)'}
early_stop: true
"""


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as name,
        Cloud(Path(name)) as cloud,
        FlakyDoor(cloud.aws) as door,
    ):
        folder, env = Path(name), s3_variables(cloud) | {"AWS_ENDPOINT_URL": door.url}
        (folder / "code").mkdir()
        (folder / "code/reports.sh").write_text(REPORTS)
        for search in ("random", "tpe"):
            costs = []
            for count in (100, 1000):
                (sweep := folder / "sweep.yaml").write_text(
                    f"{SWEEP}search: {search}\nsamples: {count}"
                )
                before, start = len(door.passed), time.perf_counter()
                # With two workers, a task asks the store all that it would in a large job.
                options = {"Command": "bash reports.sh", "SweepFile": sweep, "Workers": 2}
                store_run(folder, env, f"{search}{count}", **options)
                costs.append((time.perf_counter() - start, len(door.passed) - before))
            (seconds, requests), (more_seconds, more_requests) = costs
            print(
                f"{search}: {seconds:.0f} and {more_seconds:.0f} s, {more_seconds / seconds:.1f}x; "
                f"{requests:,} and {more_requests:,} requests, {more_requests / requests:.1f}x"
            )


if __name__ == "__main__":
    main()
