"""Stable-Baselines3 scripts that know nothing of cuda-farm, compared with their plain runs."""

import csv
import random
import re
import subprocess
import sys

import pytest

from tests.hooks.test_keras import KILL, SELDOM, plain_run
from tests.hooks.trainings import Start, finish, interrupt, training_job, weights

slow = pytest.mark.slow


def sb3_job(folder, arguments, **options):
    return training_job(folder, "sb3_learn.py", arguments, **options)


def columns(path, *names):
    rows = csv.DictReader(line for line in path.read_text().splitlines() if line[0] != "#")
    return [[row.get(name) for name in names] for row in rows]


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.glob("*/**/*"))


def assert_same_as_plain(job, last):
    log, folder = plain_run(job)
    assert weights(last.log) == weights(log)
    assert files_in(job.file("")) == files_in(folder)
    for path in folder.glob("*/*.csv"):
        names = ("r", "l", "time/total_timesteps", "train/n_updates", "rollout/ep_rew_mean")
        assert columns(job.file(path.relative_to(folder)), *names) == columns(path, *names)


def assert_starts_as_it_ended(first, second):
    ended = re.findall(r"ends with (\w+)", first.log)
    assert re.findall(r"starts with (\w+)", second.log) == ended != []


@pytest.mark.long
def test_a_notice_costs_no_rollout_and_changes_no_result(tmp_path):
    job = sb3_job(tmp_path, "PPO")
    first = interrupt(job, "SIGTERM", after_steps=15)
    last = finish(job)

    assert f"Stable-Baselines3 continues from timestep {16 * first.steps()[-1]}." in last.log
    assert first.steps() + last.steps() == list(range(1, 41))
    assert_same_as_plain(job, last)


@slow
@pytest.mark.parametrize(
    ("arguments", "versions"),
    [
        ("A2C SAC TD3", "newest"),
        ("PPO DQN --calls 2", "oldest"),
        ("RecurrentPPO MaskablePPO CrossQ", "sb3-contrib"),
    ],
)
def test_each_algorithm_continues_exactly(tmp_path, arguments, versions):
    job = sb3_job(tmp_path, arguments, versions=versions, **SELDOM)
    moments, steps = random.Random(1), []
    for fold in range(len(arguments.partition("--")[0].split())):
        words, moment = f"fold {fold} ", moments.randint(21, 26)
        with Start(job) as start:
            start.until(lambda: len(start.steps(words)) >= moment, words)  # noqa: B023
            start.strike("SIGTERM")
        steps += start.steps()
        job.resumed()
    last = finish(job)

    assert last.steps()
    assert steps + last.steps() == list(range(1, last.steps()[-1] + 1))
    assert_same_as_plain(job, last)


@slow
def test_a_kill_continues_from_a_save_made_at_an_interval(tmp_path):
    job = sb3_job(tmp_path, "DQN", env={"PAUSE": "0.2"})
    interrupt(job, KILL, after_steps=30)
    job.env["PAUSE"] = "0"
    last = finish(job)

    assert last.steps()[0] > 1
    assert_same_as_plain(job, last)


@slow
@pytest.mark.parametrize(
    ("arguments", "versions"),
    [("PPO --processes", "newest"), ("HER", "newest"), ("ARS", "sb3-contrib")],
)
def test_where_results_differ_it_still_starts_as_it_ended(tmp_path, arguments, versions):
    job = sb3_job(tmp_path, f"{arguments} --steps 1280 --tensorboard", versions=versions)
    job.env["PAUSE"] = "0.3" if arguments == "ARS" else "0.03"
    first = interrupt(job, "SIGTERM", after_steps=3 if arguments == "ARS" else 20)
    episodes = columns(job.file("0-0/0.monitor.csv"), "r", "l", "t")
    last = finish(job)

    assert_starts_as_it_ended(first, last)
    assert last.steps()[0] == first.steps()[-1] + 1
    assert arguments == "ARS" or last.steps()[-1] == (160 if arguments == "HER" else 80)
    assert columns(job.file("0-0/0.monitor.csv"), "r", "l", "t")[: len(episodes)] == episodes
    assert episodes
    assert [len(list(run.iterdir())) for run in job.file("0-0/board").iterdir()] == [2]


@slow
def test_a_fold_that_had_stopped_early_is_not_trained_again(tmp_path):
    job = sb3_job(tmp_path, "PPO PPO --stop-at 400", **SELDOM)
    first = interrupt(job, "SIGTERM", after_steps=32)
    last = finish(job)

    assert "training had finished at timestep 400" in last.log
    assert first.steps() + last.steps() == list(range(1, 51))
    assert_same_as_plain(job, last)


@slow
def test_an_uninterrupted_run_is_as_without_the_hook_and_its_models_load_at_home(tmp_path):
    job = sb3_job(tmp_path, "TD3")
    assert_same_as_plain(job, finish(job))
    load = "import sys, stable_baselines3 as s; [s.TD3.load(path) for path in sys.argv[1:]]"
    models = [job.file("0-0/final.zip"), job.file("0-0/best_model.zip")]
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", load, *models], check=True)


@slow
def test_more_timesteps_continue_and_another_gamma_does_not(tmp_path):
    job = sb3_job(tmp_path, "PPO")
    first = interrupt(job, "SIGTERM", after_steps=5)
    job.parameters["Command"] += " --steps 800"
    second = interrupt(job, "SIGTERM", after_steps=3)
    job.parameters["Command"] += " --gamma 0.9"
    last = finish(job)

    assert second.steps()[0] == first.steps()[-1] + 1
    assert "gamma has changed from 0.99 to 0.9" in last.log
    assert last.steps() == list(range(1, 51))


@slow
def test_ranks_that_each_train_a_model_continue_their_own(tmp_path):
    job = sb3_job(tmp_path, "PPO", Ranks=2, env={"PAUSE": "0.1"})
    with Start(job) as first:
        first.until(lambda: all(first.steps(f"rank {r} fold 0 ") for r in (0, 1)), "both ranks")
        first.strike("SIGTERM")
    last = finish(job.resumed())

    for words in ("rank 0 fold 0 ", "rank 1 fold 0 "):
        assert first.steps(words) + last.steps(words) == list(range(1, 41))
    alone = "".join(plain_run(job, CUDA_FARM_RANK=rank)[0] for rank in "01")
    assert weights(last.log) == weights(alone)


@slow
def test_a_script_that_loads_its_own_checkpoint_is_left_alone(tmp_path):
    job = sb3_job(tmp_path, "PPO --resumes")
    interrupt(job, "SIGTERM", after_steps=15)
    last = finish(job)

    assert "leaves Stable-Baselines3 alone, as the script resumes by itself." in last.log
    assert last.steps() == list(range(1, 41))
