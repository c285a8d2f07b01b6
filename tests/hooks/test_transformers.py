"""A Transformers script that knows nothing of cuda-farm ends as if it had never been stopped."""

import json
import re

import pytest

from tests.hooks.plain_runs import KILL, assert_exact, files, quoted, stop_at
from tests.hooks.trainings import finish, training_job

slow = pytest.mark.slow


def job_of(folder, flags="", *, versions="newest", parameters=None, **arguments):
    """An epoch has 8 steps, of which the last is short."""
    words = f"{flags} --arguments {quoted(arguments)}"
    return training_job(
        folder, "with_transformers.py", words, versions=versions, **parameters or {}
    )


@pytest.mark.long
def test_a_script_that_never_saves_continues_after_a_notice_and_a_kill(tmp_path):
    job = job_of(tmp_path, "--augment", num_train_epochs=9)
    assert_exact(job, 10, KILL)

    assert files(job.file("")) == files(tmp_path / "plain") == set()


@slow
@pytest.mark.parametrize(
    ("flags", "arguments", "blows"),
    [
        ("--augment", {}, (1, 4, 8, 15)),
        ("", {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}, (12,)),
        ("--stream --augment", {"max_steps": 26, "eval_on_start": True}, (3, 12)),
        ("--sft", {"neftune_noise_alpha": 5}, (11,)),
    ],
    ids=["all over an epoch", "loader workers", "a stream", "TRL"],
)
def test_it_continues_exactly(tmp_path, flags, arguments, blows):
    assert_exact(job_of(tmp_path, flags, **arguments), *blows)


@slow
def test_two_ranks_continue_exactly(tmp_path):
    assert_exact(
        job_of(tmp_path, "--augment", parameters={"Ranks": 2}, num_train_epochs=12), 5, KILL
    )


@slow
@pytest.mark.parametrize("versions", ["newest", "oldest"])
def test_a_fold_that_stopped_early_is_not_trained_again(tmp_path, versions):
    flags = "--folds 2 --best --augment --samples 48"
    job = job_of(tmp_path, flags, versions=versions, num_train_epochs=9)
    *_, last = assert_exact(job, (0, 10), (1, 8))

    assert not last.steps("fold 0 ")
    assert last.steps()[-1] < 72
    assert files(job.file("")) == files(tmp_path / "plain")
    for state in (tmp_path / "plain").rglob("trainer_state.json"):
        ours = job.file(state.relative_to(tmp_path / "plain"))
        assert untimed(ours) == untimed(state)


def untimed(state):
    entries = json.loads(state.read_text())
    history = [
        {name: round(n, 3) for name, n in entry.items() if not re.search("runtime|second", name)}
        for entry in entries["log_history"]
    ]
    return entries | {"log_history": history}


@slow
def test_a_lora_adapter_continues_without_its_frozen_model(tmp_path):
    assert_exact(job_of(tmp_path, "--lora", versions="middle"), 11)


@slow
def test_more_epochs_continue_and_another_rate_starts_again(tmp_path):
    job = job_of(tmp_path)
    stop_at(job, 3)
    command = "python with_transformers.py --arguments "
    job.resumed(Command=command + quoted({"num_train_epochs": 6}))
    assert "Transformers continues from epoch 0" in stop_at(job, 9).log

    last = finish(job.resumed(Command=command + quoted({"learning_rate": 0.01, "max_steps": 2})))
    assert "learning_rate has changed from 0.03 to 0.01" in last.log
    assert last.steps() == [1, 2]


@slow
def test_a_script_that_resumes_by_itself_is_left_alone(tmp_path):
    job = job_of(tmp_path, "--resume", save_strategy="steps", save_steps=4)
    (job.code / "fold-0").mkdir()
    stop_at(job, 6)
    last = finish(job)

    assert "leaves Transformers alone, as the script resumes by itself." in last.log
    assert last.steps()[0] % 4 == 1


@slow
@pytest.mark.parametrize(
    ("versions", "arguments", "why"),
    [
        ("newest", {"auto_find_batch_size": True}, "auto_find_batch_size is on"),
        ("oldest", {}, "before 4.57 it can't continue"),
    ],
)
def test_it_steps_aside_and_says_why(tmp_path, versions, arguments, why):
    last = finish(job_of(tmp_path, versions=versions, max_steps=2, **arguments))

    assert f"Auto-resume leaves Transformers alone, as {why}" in last.log
    assert last.steps() == [1, 2]


@slow
def test_a_best_checkpoint_that_has_gone_is_replaced(tmp_path):
    job = job_of(tmp_path, "--best --tidy", learning_rate=0, max_steps=15)  # so none is better
    stop_at(job, 4)
    last = finish(job)

    assert "Transformers continues from" in last.log
    assert job.file(re.search(r"result \d+ \S+ (\S+)", last.log)[1]).is_dir()
