"""Interrupts and resumes real trainers, whose scripts know nothing of cuda-farm."""

import random
import re
import shutil
import threading
import time
from pathlib import Path

import pytest

from cuda_farm.core.layout import FAILED_CHECKPOINT, IGNORED_CHECKPOINT
from tests.cuda_farm.worker.jobs import Job
from tests.interruptions.chain import BLOWS, INTERVAL_SECONDS, SLACK_SECONDS, strike
from tests.rehearsal.processes import wait_for

pytestmark = pytest.mark.slow

TRAINERS = Path(__file__).with_name("trainers")
# A step takes at least 50 ms, so the blows are over long before the last one.
STEPS, SAVE_STEPS = 600, 20
START_SECONDS = 20 * 60  # the first start installs the packages


class Run:
    """One start of the job, whose log is read as it comes."""

    def __init__(self, job):
        self.process, self._lines = job.start(), []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.wait()
        self.process.stdout.close()

    @property
    def log(self):
        return "".join(line for _, line in self._lines)

    def steps(self, words, *, before=float("inf")):
        found = (re.match(rf"{words} step (\d+)", line) for at, line in self._lines if at < before)
        return [int(match[1]) for match in found if match]

    def await_saves(self, count):
        wait_for(
            lambda: len(self.steps("saved")) >= count or not self._reader.is_alive(),
            what=f"{count} saves",
            seconds=START_SECONDS,
        )
        assert self.process.poll() is None, self.log

    def wait(self):
        code = self.process.wait(START_SECONDS)
        self._reader.join(30)
        return code

    def _read(self):
        for line in self.process.stdout:
            self._lines.append((time.monotonic(), line))


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Shared, so that the packages are installed once, over this Python's PyTorch."""
    return tmp_path_factory.mktemp("cache")


@pytest.mark.parametrize(
    ("script", "option"),
    [("with_transformers.py", "--resume_from_checkpoint"), ("with_lightning.py", "--ckpt_path")],
    ids=["transformers", "lightning"],
)
@pytest.mark.parametrize("folder", ["{checkpoint}", "own"], ids=["CHECKPOINT_DIR", "own"])
def test_a_real_trainer_continues_after_each_blow(script, option, folder, cache, tmp_path):
    arguments = f"--output_dir {folder} --max_steps {STEPS} --save_steps {SAVE_STEPS}"
    job = Job(
        tmp_path,
        "",
        env={"XDG_CACHE_HOME": str(cache), "HF_HUB_OFFLINE": "1"},
        Command=f"python {script} {arguments}",
        OnResume=f"{option} {{latest}}",
        Requirements=TRAINERS / "requirements.txt",
        CheckpointSeconds=INTERVAL_SECONDS,
    )
    shutil.copy(TRAINERS / script, job.code)
    chance, expected = random.Random(script), range(1)

    for blow in [*chance.sample(BLOWS, len(BLOWS)), "SIGTERM"]:
        with Run(job) as run:
            run.await_saves(3)
            time.sleep(chance.uniform(0, 1.5))
            struck_at = time.monotonic()
            strike(run.process, blow)
            assert run.wait() == (143 if blow == "SIGTERM" else -9), run.log
        wait_for(lambda: not job.processes(), what="its processes to go", seconds=10)
        start = _checked_start(run, expected)
        may_lose = 0 if blow == "SIGTERM" else INTERVAL_SECONDS + SLACK_SECONDS
        safe = run.steps("saved", before=struck_at - may_lose)
        # The blow may have come between a save and the line that tells of it.
        newest = run.steps("saved")[-1] + SAVE_STEPS
        expected = range(max(SAVE_STEPS, start, *safe), newest + 1, SAVE_STEPS)
        job.resumed()

    with Run(job) as run:
        assert run.wait() == 0, run.log
    _checked_start(run, expected)
    # The optimiser counts its own updates, so its state came through every resume.
    assert f"finished at step {STEPS} after {STEPS} updates" in run.log
    assert job.report().trials["main"]["status"] == "succeeded"
    assert not job.file(FAILED_CHECKPOINT).exists()
    assert not job.file(IGNORED_CHECKPOINT).exists()


def _checked_start(run, expected):
    """A torn checkpoint would fail to load, and the runtime would then try the one before."""
    assert "failed at once" not in run.log
    assert "started over" not in run.log
    starts = run.steps("starting at")
    assert len(starts) == 1, run.log
    assert starts[0] in expected, run.log
    return starts[0]
