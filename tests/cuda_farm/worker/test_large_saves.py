"""Saves and outputs that take a good part of a notice to upload."""

import json
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from cuda_farm.store.upload_meter import UploadMeter
from cuda_farm.worker.checkpoints.upload_order import is_worth_abandoning
from tests.cuda_farm.worker.jobs import Job
from tests.cuda_farm.worker.test_checkpoints import on_another_worker, trial_states
from tests.rehearsal.processes import wait_for

MIB = 2**20
SAVES = """
state = Path("ckpt.pt")
def save(step, mib): state.write_bytes(step.encode() * (mib << 20))
if (SHARED / "ready").exists():
    tell(step=state.read_bytes()[:1].decode(), has_video=Path("video.mp4").exists()); sys.exit()
"""


def slow_down(bucket, mib_a_second):
    """One line for all requests."""
    line = threading.Lock()
    free_at = [0.0]

    def delay(request):
        if len(request.body or b"") >= MIB:
            with line:
                free_at[0] = (
                    max(free_at[0], time.monotonic()) + len(request.body) / MIB / mib_a_second
                )
                pause = free_at[0] - time.monotonic()
            time.sleep(pause)

    bucket.door.is_closed = delay


def give_notice(job, process, seconds):
    end = datetime.now(UTC) + timedelta(seconds=seconds)
    (job.session / "cancel_info.json").write_text(json.dumps({"NotifyEnd": end.isoformat()}))
    process.terminate()
    threading.Timer(seconds, process.kill).start()
    log = process.communicate()[0]
    wait_for(lambda: not job.processes(), what="its processes to go")
    return log


def stored_save_bytes(bucket):
    snapshots = [state["snapshots"][0] for state in trial_states(bucket)]
    return sum(each["files"][name]["size"] for each in snapshots for name in each["saved"])


@pytest.mark.long
def test_a_large_save_is_sent_as_soon_as_it_is_whole(tmp_path, bucket):
    job = Job(tmp_path, SAVES + "save('1', 60); time.sleep(600)", env=bucket.job())
    job.parameters["CheckpointSeconds"] = 3600
    process = job.start()
    try:
        wait_for(lambda: stored_save_bytes(bucket) == 60 * MIB, what="the upload", seconds=60)
    finally:
        process.kill()
        process.communicate()


@pytest.mark.long
@pytest.mark.parametrize("seconds", [3600, 0.5], ids=["before its upload", "during it"])
def test_the_save_goes_before_a_large_output_and_what_is_lost_is_said(tmp_path, bucket, seconds):
    script = """
save("1", 1); Path("video.mp4").write_bytes(os.urandom(400 << 20))
signal.signal(signal.SIGTERM, lambda *_: sys.exit(save("2", 1)))
(SHARED / "ready").touch(); time.sleep(600)
"""
    job = Job(tmp_path, SAVES + script, env=bucket.job(), CheckpointSeconds=seconds)
    slow_down(bucket, 12)
    process = job.start()
    job.await_file("ready")
    if seconds < 1:
        wait_for(lambda: any("partNumber" in t for _, t in bucket.door.passed), what="the video")
    give_notice(job, process, 25)
    assert on_another_worker(job).run().facts() == {"step": "2", "has_video": False}
    assert "There had been no time to store video.mp4." in job.log
    assert job.trials["main"]["restarts"][0]["lost_files"] == ["video.mp4"]


def meter_of(mib_a_second, remaining_mib):
    meter = UploadMeter()
    meter.rate, meter.remaining_bytes = mib_a_second * MIB, remaining_mib * MIB
    return meter


@pytest.mark.parametrize(
    ("remaining", "new", "shared", "expected"),
    [
        (100, 100, 0, False),  # both fit
        (800, 800, 0, True),  # only one does, and the newer is worth more
        (800, 2000, 0, False),  # the newer never could
        (900, 0, 1000, False),  # it is the one under way
    ],
)
def test_an_older_upload_is_given_up_only_for_a_save_that_then_fits(
    remaining, new, shared, expected
):
    sizes = {"new_bytes": new * MIB, "shared_bytes": shared * MIB}
    assert is_worth_abandoning(meter_of(10, remaining), **sizes, seconds_left=110) == expected


def test_the_rate_is_measured_only_by_an_upload_that_is_large_enough():
    meter = UploadMeter()
    for size, is_measured in ((MIB // 2, False), (16 * MIB, True)):
        with meter.measuring(size):
            time.sleep(0.1)
            meter.advance(size)
        assert (meter.rate is not None) == is_measured
    assert meter.seconds_for(16 * MIB) >= 0.1
