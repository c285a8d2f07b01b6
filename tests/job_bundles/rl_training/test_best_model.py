"""Which model is delivered, what it is scored on, and what choosing it costs."""

import os
import pickle
import signal

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from farm_rl import best, evaluation, training
from farm_rl.models import build_model
from farm_rl.request import read_request
from tests.job_bundles.rl_training.defaults import PARAMETERS

SHORT = {"n_steps": 64, "n_epochs": 2, "normalize": True}


class Dice(gym.Env):
    """It draws from NumPy's global generator, as training does, and notes each episode."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, length):
        self.length, self.seed = length, None

    def reset(self, *, seed=None, options=None):
        self.place, self.seed = 0, self.seed if seed is None else seed
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.place += 1
        Dice.on_step(self.seed)
        seen = np.random.random(1).astype(np.float32)
        return seen, float(action), self.place == self.length, False, {}


@pytest.fixture
def seeds(monkeypatch):
    """Of each step that any Dice takes."""
    monkeypatch.setitem(gym.registry, "Dice-v0", gym.envs.registration.EnvSpec("Dice-v0", Dice))
    monkeypatch.setattr(Dice, "on_step", (seen := []).append, raising=False)
    return seen


def run_dice(trainer, *, length, **parameters):
    values = SHORT | {"env_kwargs": {"length": length}}
    return trainer.run(values, Env="Dice-v0", Timesteps=1280, Device="cpu", **parameters)


def peak_at(monkeypatch, step):
    monkeypatch.setattr(best, "try_out", lambda model, *_: -abs(model.num_timesteps - step))


def step_of(path):
    return PPO.load(path).num_timesteps


@pytest.mark.parametrize("peak", [128, 256])
def test_the_best_is_delivered_and_the_score_and_the_clip_are_its_own(trainer, monkeypatch, peak):
    peak_at(monkeypatch, peak)
    filmed = []
    monkeypatch.setattr(training, "record_clip", lambda model, *_: filmed.append(model))
    metrics = trainer.run(SHORT, Env="Pendulum-v1", Timesteps=256)
    out = trainer.output
    assert (metrics["best_timesteps"], metrics["timesteps"]) == (peak, 256)
    assert (step_of(out / "model.zip"), step_of(out / "final_model.zip")) == (peak, 256)
    assert trainer.details["facts"]["Model"].startswith(f"from step {peak} of 256")

    model = PPO.load(out / "model.zip")
    env = VecNormalize.load(out / "vecnormalize.pkl", make_vec_env("Pendulum-v1"))
    assert env.obs_rms.count == pytest.approx(peak + 1, abs=0.1)
    env.training = False
    env.seed(evaluation.SCORING_SEED)
    assert evaluate_policy(model, env, 1)[0] == pytest.approx(metrics["mean_reward"], abs=1e-3)
    assert torch.equal(filmed[0].policy.action_net.weight, model.policy.action_net.weight)


def test_a_resume_trains_the_latest_and_keeps_a_best_that_an_earlier_release_stored(
    trainer, monkeypatch
):
    peak_at(monkeypatch, 128)
    trainer.run(SHORT, Timesteps=192, EvaluateEvery=64)
    state = pickle.loads((trainer.checkpoint / "state.pkl").read_bytes())
    del state["history"]["best"]["steps_played"]
    (trainer.checkpoint / "state.pkl").write_bytes(pickle.dumps(state))
    assert step_of(trainer.checkpoint / "model.zip") == 192

    metrics = trainer.run(SHORT, Timesteps=320, EvaluateEvery=128)
    assert (metrics["best_mean_reward"], metrics["best_timesteps"]) == (metrics["mean_reward"], 128)
    assert step_of(trainer.output / "final_model.zip") == 320
    assert step_of(trainer.output / "best_model.zip") == 128
    assert (trainer.output / "best_vecnormalize.pkl").exists()


def test_evaluating_leaves_the_training_as_it_is_and_the_score_has_other_episodes(trainers, seeds):
    plain, watched = trainers("plain"), trainers("watched")
    run_dice(plain, length=5, EvaluateEvery=10**6)
    without = set(seeds)
    seeds.clear()
    run_dice(watched, length=5)
    assert len(set(seeds) - without) == 1
    assert seeds[-1] in without
    ours, theirs = (PPO.load(each.output / "final_model.zip") for each in (watched, plain))
    np.testing.assert_equal(*(m.policy.parameters_to_vector() for m in (ours, theirs)))


@pytest.mark.long
@pytest.mark.parametrize(("length", "looks"), [(1, 20), (8, 4), (500, 0)])
def test_long_episodes_get_fewer_evaluations(trainer, seeds, capsys, length, looks):
    run_dice(trainer, length=length, EvaluationEpisodes=10)
    assert capsys.readouterr().out.count("Evaluation at step") == looks
    of_the_final = 5 * length if looks else 0
    assert seeds.count(evaluation.CHOOSING_SEED) - of_the_final <= 1280 / 10


def test_a_stop_cuts_an_evaluation_short_and_the_resumed_run_makes_it(
    trainers, seeds, monkeypatch, capsys
):
    def looks():
        lines = capsys.readouterr().out.splitlines()
        return [line.partition(":")[0] for line in lines if line.startswith("Evaluation at")]

    def stop_in_the_second(seed):
        seeds.append(seed)
        if seed == evaluation.CHOOSING_SEED and seeds.count(seed) == 25:
            os.kill(os.getpid(), signal.SIGTERM)

    run_dice(trainers("whole"), length=20)
    expected, broken = looks(), trainers("broken")
    seeds.clear()
    monkeypatch.setattr(Dice, "on_step", stop_in_the_second)
    stopped = run_dice(broken, length=20)
    assert (seeds.count(evaluation.CHOOSING_SEED), "mean_reward" in stopped) == (25, False)
    assert step_of(broken.output / "model.zip") == 64 < stopped["timesteps"]
    run_dice(broken, length=20)
    assert looks() == expected


@pytest.mark.parametrize(
    ("algorithm", "env"), [("dqn", "Acrobot-v1"), ("ppo", "Acrobot-v1"), ("a2c", "Hopper-v5")]
)
def test_the_fast_paths_greedy_action_is_stocks(algorithm, env):
    request = read_request(PARAMETERS | {"Algorithm": algorithm}, {})
    model = build_model(request, make_vec_env(env, n_envs=3), "cpu")
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter.normal_(std=0.2)
    for seen in np.random.randn(30, 1, *model.observation_space.shape):
        expected = model.predict(seen, deterministic=True)[0]
        np.testing.assert_allclose(model.greedy_action(seen), expected, atol=1e-5, strict=True)


def test_an_environment_that_allows_no_second_copy_still_trains(trainer, seeds, monkeypatch):
    def refuse(*_):
        raise OSError("Address already in use")

    monkeypatch.setattr(best, "try_out", refuse)
    run_dice(trainer, length=4)
    assert step_of(trainer.output / "model.zip") == 1280
