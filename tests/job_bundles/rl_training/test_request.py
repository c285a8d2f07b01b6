"""Hyperparameter files as people have them."""

import inspect

import pytest

from cuda_farm.core.errors import FarmError
from farm_rl.expressions import Name
from farm_rl.hyperparameters import OF_ALGORITHM, Linear
from farm_rl.models import STOCK
from farm_rl.request import read_request
from tests.job_bundles.rl_training.defaults import PARAMETERS

FILE = """\
atari: {frame_stack: 2}
Shared: &shared
  n_timesteps: !!float 2e4
  normalize: "{'norm_obs': False}"
  broken_here_only: 1
CartPole-v1:
  n_envs: 8
  n_timesteps: !!float 1e5
  Learning_Rate: LIN_3e-4
  clip_range_vf: -1
  use_sde: no
  normalize: true
  env_wrapper:
    - gymnasium.wrappers.TimeLimit: {max_episode_steps: 9}
  policy_kwargs: "dict(log_std_init=-2,
                       activation_fn=nn.ReLU, net_arch=dict(pi=[8], vf=[8]))"
"""
# What the runtime sets itself, or the Zoo spells another way.
NOT_HYPERPARAMETERS = {
    *("policy", "env", "seed", "device", "verbose", "tensorboard_log", "_init_setup_model"),
    *("action_noise", "rollout_buffer_class", "rollout_buffer_kwargs"),
}


@pytest.fixture
def read(tmp_path):
    def read(text, values=None, encoding="utf-8", **parameters):
        (tmp_path / "ppo.yml").write_bytes(text.encode(encoding))
        parameters["Hyperparameters"] = str(tmp_path / "ppo.yml")
        return read_request(PARAMETERS | parameters, values or {})

    return read


def test_a_zoo_file_is_read_however_it_was_saved(read):
    request = read(FILE.replace("\n", "\r\n"), encoding="utf-8-sig", Env="cartpole-V1")
    assert request.timesteps == 100_000
    assert request.hyperparameters == {
        "n_envs": 8,
        "learning_rate": Linear(3e-4),
        "use_sde": False,
        "normalize": {},
        "env_wrapper": [("gymnasium.wrappers.TimeLimit", {"max_episode_steps": 9})],
        "policy_kwargs": {
            "log_std_init": -2,
            "activation_fn": Name("nn.ReLU"),
            "net_arch": {"pi": [8], "vf": [8]},
        },
    }


@pytest.mark.parametrize(
    ("env", "entry"),
    [
        ("ALE/Pong-v5", "atari"),
        ("BeamRider-v4", "atari"),
        ("CartPole-v2", "CartPole-v1"),
        ("X", "default"),
    ],
)
def test_the_entry_that_suits_is_used_and_named(read, env, entry):
    assert read(FILE + "default: {}", Env=env).source == f"{entry} in ppo.yml"


def test_the_description_has_each_value_and_where_it_was_set(read):
    text = "default: {n_steps: 8, learning_rate: lin_1e-3, normalize: false, n_timesteps: 5}"
    assert read(text, {"N_Steps": 64, "seed": 1}).description == (
        "n_steps=64 from the sweep; learning_rate=lin_1e-3, normalize=false from default in "
        "ppo.yml; otherwise the defaults"
    )
    assert read_request(PARAMETERS, {"seed": 1}).description == "the defaults"


def test_timesteps_wins_over_the_file_and_a_sweep_over_both(read):
    assert read(FILE, Timesteps="50").timesteps == 50
    request = read(FILE, {"n_timesteps": 7, "n_envs": 2, "Seed": 5}, Timesteps="50")
    assert (request.timesteps, request.hyperparameters["n_envs"], request.seed) == (7, 2, 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CartPole-v1:\n  learnig_rate: 1", "such hyperparameter. Did you mean learning_rate?"),
        ("CartPole-v1: {buffer_size: 9}", "It belongs to dqn and sac and td3."),
        ("CartPole-v1:\n  gamma: 99", "line 2: gamma = 99: must be a number from 0 to 1."),
        ("CartPole-v1: {n_steps: 1.5}", "must be a whole number, 1 or more."),
        ("CartPole-v1: {learning_rate: cos_1}", "a schedule such as lin_3e-4"),
        ("CartPol-v1: {gamma: 1}", "has nothing for CartPole-v1. The nearest is CartPol-v1."),
        ("gamma: 0.9", "must be keyed by environment"),
        ("default: {policy_kwargs: 'dict(a=[1]'}", "can't be read"),
        ("default: {policy_kwargs: 'dict(a=__import__(\"os\").getpid())'}", "would have to be run"),
        ("default: {normalize: 'dict(a=9**9**9)'}", "would have to be run"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(read, text, message):
    with pytest.raises(FarmError) as error:
        read(text)
    assert message in str(error.value)


@pytest.mark.parametrize("algorithm", STOCK)
def test_the_names_are_those_of_stable_baselines3(algorithm):
    names = inspect.signature(STOCK[algorithm]).parameters.keys() - NOT_HYPERPARAMETERS
    assert OF_ALGORITHM[algorithm].keys() - {"noise_type", "noise_std"} == names
