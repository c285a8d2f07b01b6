"""The fast path, held to Stable-Baselines3 on the same data."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv

from cuda_farm.worker.hooks.fast_sb3.in_numpy.a2c import FastA2C
from cuda_farm.worker.hooks.fast_sb3.in_numpy.network import Actor
from cuda_farm.worker.hooks.fast_sb3.in_numpy.ppo import FastPPO
from cuda_farm.worker.hooks.fast_sb3.in_process import InProcess
from tests.job_bundles.rl_training.states import assert_same_logs, assert_same_state

UNEQUAL = {"net_arch": {"pi": [16], "vf": [8, 12]}, "activation_fn": torch.nn.ReLU}
CASES = {
    "discrete": ("CartPole-v1", {}),
    "discrete, every option": (
        "Acrobot-v1",
        {
            "ent_coef": 0.05,
            "clip_range_vf": 0.02,
            "clip_range": LinearSchedule(0.05, 0, 1),
            "learning_rate": LinearSchedule(3e-3, 0, 1),
            "max_grad_norm": 50,
            "batch_size": 47,  # which leaves a minibatch of one
            "policy_kwargs": UNEQUAL,
        },
    ),
    "continuous": ("Pendulum-v1", {"ent_coef": 0.01, "normalize_advantage": False}),
    "several actions": ("Reacher-v5", {"learning_rate": 1e-3, "clip_range": 0.1}),
    "early stop": ("Pendulum-v1", {"target_kl": 1e-3, "learning_rate": 3e-3}),
    "gSDE": ("Reacher-v5", {"use_sde": True, "sde_sample_freq": 4, "ent_coef": 0.01}),
    "linear": ("Pendulum-v1", {"use_sde": True, "policy_kwargs": {"net_arch": []}}),
}
BUFFER_ARRAYS = ("observations", "actions", "values", "log_probs", "advantages", "returns")

pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch")


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)


def prepared(kind, env_id, settings):
    env = make_vec_env(env_id, 3, seed=0, env_kwargs={"max_episode_steps": 25})
    epochs = {"n_epochs": 4} if issubclass(kind, PPO) else {}
    model = kind("MlpPolicy", env, n_steps=63, seed=0, device="cpu", **epochs | settings)
    model.set_logger(Logger(None, []))
    callback = model._setup_learn(1000)[1]
    return model, lambda: model.collect_rollouts(model.env, callback, model.rollout_buffer, 63)


@pytest.mark.parametrize("case", CASES)
def test_its_updates_are_those_of_stable_baselines3(case):
    fast, collect = prepared(FastPPO, *CASES[case])
    stock, _ = prepared(PPO, *CASES[case])
    assert not fast.why_stock
    before = copy.deepcopy(stock.policy.state_dict())
    for progress in (0.9, 0.6, 0.3):
        collect()
        stock.rollout_buffer = copy.deepcopy(fast.rollout_buffer)
        for model in (fast, stock):
            model._current_progress_remaining = progress
            np.random.seed(7)
            model.train()
        assert_same_state(fast, stock)
    assert fast._n_updates == stock._n_updates
    assert (case == "early stop") == (fast._n_updates < 12)
    assert max((stock.policy.state_dict()[k] - v).abs().max() for k, v in before.items()) > 1e-3
    assert_same_logs(fast, stock)


@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        ("CartPole-v1", {"ent_coef": 0.05, "policy_kwargs": UNEQUAL}),
        ("Reacher-v5", {"normalize_advantage": True, "max_grad_norm": 99, "use_rms_prop": False}),
        ("Pendulum-v1", {"use_sde": True, "learning_rate": LinearSchedule(1e-3, 0, 1)}),
    ],
)
def test_a2cs_updates_are_those_of_stable_baselines3(env_id, settings):
    fast, collect = prepared(FastA2C, env_id, copy.deepcopy(settings))
    stock, _ = prepared(A2C, env_id, copy.deepcopy(settings))
    assert not fast.why_stock
    for progress in (0.9, 0.6, 0.3):
        collect()
        stock.rollout_buffer = copy.deepcopy(fast.rollout_buffer)
        for model in (fast, stock):
            model._current_progress_remaining = progress
            model.train()
        assert_same_state(fast, stock)
    assert_same_logs(fast, stock)


@pytest.mark.parametrize("case", CASES)
def test_its_rollouts_are_those_of_stable_baselines3_for_the_same_actions(case, monkeypatch):
    fast, collect = prepared(FastPPO, *CASES[case])
    stock, replay = prepared(PPO, *CASES[case])
    for _ in range(2):
        collect()
        actions = iter(torch.as_tensor(fast.rollout_buffer.actions))
        is_discrete = isinstance(fast.action_space, gym.spaces.Discrete)
        monkeypatch.setattr(
            stock.policy.action_dist,
            "sample",
            lambda actions=actions, flat=is_discrete: (
                next(actions).squeeze(1) if flat else next(actions)
            ),
        )
        replay()
        for name in BUFFER_ARRAYS:
            ours, theirs = (getattr(model.rollout_buffer, name) for model in (fast, stock))
            np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=1e-4, err_msg=name)
    assert [each["r"] for each in fast.ep_info_buffer] == [e["r"] for e in stock.ep_info_buffer]


@pytest.mark.parametrize("case", ["discrete, every option", "several actions", "gSDE"])
def test_it_draws_actions_from_the_policys_distribution(case):
    fast, _ = prepared(FastPPO, *CASES[case])
    with torch.no_grad():
        for parameter in fast.policy.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
        expected = fast.policy.get_distribution(torch.as_tensor(fast._last_obs[:1]).float())
    actor = Actor(fast._network, 20_000)
    actor.inputs[...] = fast._last_obs[0][:, None]
    fast._head.draw_noise(1, 20_000)
    drawn = fast._head.sample(actor(), actor.features, 0)
    if drawn.ndim == 1:
        np.testing.assert_allclose(
            np.bincount(drawn) / 20_000, expected.distribution.probs[0], atol=0.01
        )
    else:
        mean, deviation = expected.distribution.mean[0], expected.distribution.stddev[0]
        np.testing.assert_allclose((drawn.mean(0) - mean.numpy()) / deviation.numpy(), 0, atol=0.03)
        np.testing.assert_allclose(drawn.std(0), deviation, rtol=0.03)


def test_stock_and_fast_continue_each_others_saves(tmp_path):
    fast, collect = prepared(FastPPO, *CASES["discrete"])
    collect(), fast.train(), fast.save(tmp_path / "m")
    stock, loaded = (kind.load(tmp_path / "m", env=fast.env) for kind in (PPO, FastPPO))
    collect()
    for model in (stock, loaded):
        model.set_logger(Logger(None, []))
        model.rollout_buffer = copy.deepcopy(fast.rollout_buffer)
        np.random.seed(1)
        model.train()
    assert_same_state(loaded, stock)
    assert next(iter(stock.policy.optimizer.state.values()))["step"] == 24


@pytest.mark.parametrize(
    ("env_id", "arguments", "reason"),
    [
        ("FrozenLake-v1", {}, "observations that are vectors"),
        ("CartPole-v1", {"activation_fn": torch.nn.GELU}, "Tanh and ReLU"),
        ("CartPole-v1", {"optimizer_kwargs": {"weight_decay": 0.1}}, "plain Adam and RMSprop"),
    ],
)
def test_what_it_does_not_cover_runs_on_stock(env_id, arguments, reason):
    trained = []
    for kind in (FastPPO, PPO):
        model, collect = prepared(kind, env_id, {"policy_kwargs": arguments})
        collect(), model.train()
        trained.append(model)
    assert reason in trained[0].why_stock
    torch.testing.assert_close(*(model.policy.state_dict() for model in trained), atol=0, rtol=0)


def test_the_lean_vector_environment_steps_like_dummy_vec_env():
    envs = [
        make_vec_env("CartPole-v1", 2, 0, vec_env_cls=kind, env_kwargs={"max_episode_steps": 12})
        for kind in (InProcess, DummyVecEnv)
    ]
    np.testing.assert_equal(*(env.reset() for env in envs))
    for step in range(40):
        results = [env.step(np.array([step % 2, 1])) for env in envs]
        for info in (*results[0][3], *results[1][3]):
            info.get("episode", {}).pop("t", None)
        np.testing.assert_equal(*results)
