"""Interrupts real trainers that resume by themselves, from saves of their own."""

import random
import time
from pathlib import Path

import pytest

from cuda_farm.core.layout import FAILED_CHECKPOINT, IGNORED_CHECKPOINT
from tests.hooks.trainings import Start, training_job
from tests.interruptions.chain import BLOWS, INTERVAL_SECONDS, SLACK_SECONDS

pytestmark = pytest.mark.slow

TRAINERS = Path(__file__).with_name("trainers")
# A step takes at least 50 ms, so the blows are over long before the last one.
STEPS, SAVE_STEPS = 600, 20


@pytest.mark.parametrize(
    ("script", "option"),
    [("with_transformers.py", "--resume_from_checkpoint"), ("with_lightning.py", "--ckpt_path")],
    ids=["transformers", "lightning"],
)
@pytest.mark.parametrize("folder", ["{checkpoint}", "own"], ids=["CHECKPOINT_DIR", "own"])
def test_a_real_trainer_continues_after_each_blow(script, option, folder, tmp_path):
    arguments = f"--output_dir {folder} --max_steps {STEPS} --save_steps {SAVE_STEPS}"
    job = training_job(
        tmp_path,
        TRAINERS / script,
        arguments,
        OnResume=f"{option} {{latest}}",
        CheckpointSeconds=INTERVAL_SECONDS,
    )
    chance, expected = random.Random(script), range(1)

    for blow in [*chance.sample(BLOWS, len(BLOWS)), "SIGTERM"]:
        with Start(job) as run:
            run.until(lambda: len(run.steps("saved ")) >= 3, "three saves")
            time.sleep(chance.uniform(0, 1.5))
            struck_at = time.monotonic()
            run.strike(blow)
        start = _checked_start(run, expected)
        may_lose = 0 if blow == "SIGTERM" else INTERVAL_SECONDS + SLACK_SECONDS
        safe = run.steps("saved ", before=struck_at - may_lose)
        # The blow may have come between a save and the line that tells of it.
        newest = run.steps("saved ")[-1] + SAVE_STEPS
        expected = range(max(SAVE_STEPS, start, *safe), newest + 1, SAVE_STEPS)
        job.resumed()

    with Start(job) as run:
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
    starts = run.steps("starting at ")
    assert len(starts) == 1, run.log
    assert starts[0] in expected, run.log
    return starts[0]
