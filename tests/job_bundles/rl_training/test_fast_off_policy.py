"""DQN, SAC and TD3. They draw stock's random numbers, so whole runs can be held to stock's."""

import copy

import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import LinearSchedule, set_random_seed
from stable_baselines3.common.vec_env import VecNormalize

from farm_rl.models import FAST, STOCK
from tests.job_bundles.rl_training.states import assert_same_logs, assert_same_state

NOISE = OrnsteinUhlenbeckActionNoise(np.zeros(2), np.full(2, 0.3))
UNEQUAL = {"net_arch": {"pi": [12], "qf": [8, 16]}, "activation_fn": torch.nn.Tanh, "n_critics": 3}
DQN = {"target_update_interval": 8, "exploration_final_eps": 0.3}
CASES = {
    "dqn": ("CartPole-v1", 1, DQN),
    "dqn, every option": ("Acrobot-v1", 2, DQN | {"tau": 0.3, "n_steps": 3, "max_grad_norm": 0.1}),
    "dqn, less memory": (
        "CartPole-v1",
        1,
        {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": 0}},
    ),
    "sac": ("Pendulum-v1", 1, {"train_freq": 3, "gradient_steps": 3, "target_update_interval": 2}),
    "sac, normalized": ("Reacher-v5", 2, {"ent_coef": 0.2, "policy_kwargs": UNEQUAL, "n_steps": 2}),
    "td3": ("Reacher-v5", 2, {"action_noise": NOISE, "policy_kwargs": UNEQUAL, "policy_delay": 3}),
    "td3, by episode": ("Pendulum-v1", 1, {"train_freq": (1, "episode"), "gradient_steps": -1}),
}


def built(kinds, case, env_id, envs, settings):
    torch.set_num_threads(1)
    env = make_vec_env(env_id, envs, env_kwargs={"max_episode_steps": 11})
    usual = {"learning_starts": 20, "batch_size": 16, "buffer_size": 50, "seed": 0, "device": "cpu"}
    usual |= {"learning_rate": LinearSchedule(1e-3, 1e-4, 1), "policy_kwargs": {"net_arch": [9, 8]}}
    env = VecNormalize(env) if "normalized" in case else env
    model = kinds[case[:3]]("MlpPolicy", env, **usual | copy.deepcopy(settings))
    model.set_logger(Logger(None, []))
    return model


@pytest.mark.parametrize("case", CASES)
def test_a_whole_run_is_that_of_stable_baselines3(case):
    fast, stock = (
        built(kinds, case, *CASES[case]).learn(66, None, None) for kinds in (FAST, STOCK)
    )
    assert not fast.why_stock
    assert (fast._n_updates, fast._episode_num) == (stock._n_updates, stock._episode_num)
    assert fast._n_updates > 5
    assert_same_logs(fast, stock)
    assert_same_state(fast, stock)
    for name in ("observations", "actions", "rewards", "dones", "timeouts", "pos", "full"):
        ours, theirs = (getattr(model.replay_buffer, name) for model in (fast, stock))
        np.testing.assert_allclose(ours, theirs, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("form", [{"log_std_init": -1}, {"log_std_init": 0.2, "use_expln": True}])
def test_sacs_updates_with_gsde_are_those_of_stable_baselines3(form):
    arguments = {"net_arch": [9, 8], "clip_mean": 0.2} | form
    settings = {"use_sde": True, "learning_starts": 99, "policy_kwargs": arguments}
    fast, stock = (
        built(kinds, "sac", "Reacher-v5", 1, settings).learn(40, None, None)
        for kinds in (FAST, STOCK)
    )
    for seed in range(5):  # stock draws a second matrix that it doesn't use
        for model in (fast, stock):
            set_random_seed(seed)
            model.train(gradient_steps=1, batch_size=16)
    assert_same_state(fast, stock)
    assert_same_logs(fast, stock)
    torch.manual_seed(0), fast._redraw_noise(), torch.manual_seed(0), stock.actor.reset_noise()
    expected = stock.policy.scale_action(stock.predict(fast._last_obs)[0])
    np.testing.assert_allclose(fast._act(fast._last_obs), expected, atol=1e-4)


@pytest.mark.parametrize("case", ["dqn", "sac", "td3"])
def test_stock_and_fast_continue_each_others_saves(tmp_path, case):
    for number, first in enumerate((FAST, STOCK)):
        earlier = built(first, case, *CASES[case]).learn(40, None, None)
        earlier.save(path := tmp_path / f"{number}.zip")
        models = [kinds[case].load(path, env=earlier.env) for kinds in (FAST, STOCK)]
        for model in models:
            model.set_logger(earlier.logger)
            model.replay_buffer = earlier.replay_buffer
            set_random_seed(1)
            model.train(gradient_steps=4, batch_size=16)
        assert_same_state(*models)
