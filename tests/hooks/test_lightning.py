"""A Lightning script that knows nothing of cuda-farm ends as if it had never been stopped."""

import itertools
import re

import pytest

from tests.hooks.plain_runs import KILL, assert_exact, files, quoted, signal_every_rank, stop_at
from tests.hooks.trainings import finish, stored_hook_saves, training_job

slow = pytest.mark.slow


def job_of(folder, flags="", *, versions="newest", parameters=None, **trainer):
    """An epoch has 8 steps, of which the last is short."""
    words = f"{flags} --trainer {quoted(trainer)}"
    return training_job(folder, "with_lightning.py", words, versions=versions, **parameters or {})


def assert_same_outputs(job):
    plain = job.folder / "plain"
    assert files(job.file("")) == files(plain)
    for table in plain.rglob("metrics.csv"):
        assert job.file(table.relative_to(plain)).read_text() == table.read_text()


@pytest.mark.long
def test_a_script_that_never_saves_continues_after_a_notice_and_a_kill(tmp_path):
    job = job_of(tmp_path, "--augment", max_epochs=9)
    assert_exact(job, 10, KILL)

    assert_same_outputs(job)


WORKERS = f"--loader {quoted({'num_workers': 1, 'persistent_workers': True})}"
OWN_LAUNCH = {"devices": 2, "strategy": "ddp", "max_epochs": 14}


@slow
@pytest.mark.parametrize(
    ("flags", "trainer", "blows"),
    [
        ("--augment", {"val_check_interval": 6}, (1, 4, 8, 15)),
        (WORKERS, {"num_sanity_val_steps": 0}, (3, 12)),
        ("--stream --augment", {"max_steps": 27, "max_epochs": None}, (3, 8, 12)),
        ("--manual --package pytorch_lightning", {}, (10,)),
    ],
    ids=["all over an epoch", "loader workers", "a stream", "manual optimization"],
)
def test_it_continues_exactly(tmp_path, flags, trainer, blows):
    job = job_of(tmp_path, flags, **trainer)
    assert_exact(job, *blows)

    assert_same_outputs(job)


@slow
@pytest.mark.parametrize("parameters", [{"Ranks": 2}, {}], ids=["torchrun", "its own launch"])
def test_two_ranks_continue_exactly(tmp_path, parameters):
    job = job_of(tmp_path, "--augment", parameters=parameters, **OWN_LAUNCH)
    assert_exact(job, 5, KILL)

    assert_same_outputs(job)


@slow
@pytest.mark.parametrize("parameters", [{"Ranks": 2}, {}], ids=["torchrun", "its own launch"])
def test_a_signal_to_every_rank_saves_and_never_deadlocks(tmp_path, parameters):
    job = job_of(tmp_path, parameters=parameters, **OWN_LAUNCH | {"max_epochs": 50})
    starts = [signal_every_rank(job, after_steps=steps) for steps in (1, 4, 2)]

    for before, after in itertools.pairwise(starts):
        assert after.steps()[0] == before.steps()[-1] + 1, before.log + after.log


@slow
def test_ranks_that_resume_by_themselves_still_stop_together(tmp_path):
    job = job_of(tmp_path, "--resume", **OWN_LAUNCH)
    for steps in (1, 3, 6):
        log = signal_every_rank(job, after_steps=steps).log

        assert "Auto-resume leaves Lightning alone, as the script resumes by itself." in log
        assert "Traceback" not in log
    assert not stored_hook_saves(job)


@slow
@pytest.mark.parametrize("versions", ["newest", "middle", "oldest"])
def test_a_fold_that_stopped_early_is_not_trained_again(tmp_path, versions):
    job = job_of(tmp_path, "--folds 2 --best --generator", versions=versions, max_epochs=12)
    *_, last = assert_exact(job, (0, 20), (1, 16))

    assert not last.steps("fold 0 ")
    assert last.steps()[-1] < 96
    assert_same_outputs(job)
    for checkpoint in job.file("").rglob("*.ckpt"):
        assert b"cuda_farm" not in checkpoint.read_bytes()


@slow
def test_more_epochs_continue_and_another_rate_starts_again_in_a_new_folder(tmp_path):
    job = job_of(tmp_path, "--best")
    stop_at(job, 3)
    command = "python with_lightning.py --best --trainer "
    job.resumed(Command=command + quoted({"max_epochs": 6}))
    assert "Lightning continues from epoch 0" in stop_at(job, 9).log

    last = finish(job.resumed(Command=command + quoted({"max_epochs": 1}) + " --rate 0.01"))
    assert "rate has changed from 0.03 to 0.01" in last.log
    assert last.steps()[0] == 1
    for version, rate in enumerate((0.03, 0.01)):
        folder = job.file(f"csv/lightning_logs/version_{version}")
        assert f"rate: {rate}" in (folder / "hparams.yaml").read_text()
        assert files(folder) >= {"metrics.csv", "checkpoints/last.ckpt"}


@slow
def test_it_steps_aside_for_ranks_that_are_forked(tmp_path):
    last = finish(job_of(tmp_path, devices=2, strategy="ddp_fork", max_epochs=1))

    assert "leaves Lightning alone, as it starts its ranks with multiprocessing" in last.log
    assert last.steps() == [1, 2, 3, 4]


@slow
def test_a_best_checkpoint_that_has_gone_is_replaced(tmp_path):
    job = job_of(tmp_path, "--best --tidy --rate 0", max_epochs=3)  # so that none is better
    stop_at(job, 10)
    last = finish(job)

    assert "Lightning continues from" in last.log
    assert job.file(re.search(r"result \d+ \d+ (\S+)", last.log)[1]).is_file()


@slow
@pytest.mark.parametrize("versions", ["newest", "oldest"])
def test_two_ranks_keep_their_best_checkpoint(tmp_path, versions):
    job = job_of(tmp_path, "--best", versions=versions, min_epochs=8, **OWN_LAUNCH)
    assert_exact(job, 6)

    assert_same_outputs(job)
