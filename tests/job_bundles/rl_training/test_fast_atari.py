"""The fast path for Atari, held to Stable-Baselines3's own wrappers."""

import os
import signal
from contextlib import closing

import gymnasium as gym
import numpy as np
import psutil
import pytest
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecFrameStack, VecTransposeImage

from cuda_farm.worker.hooks.fast_sb3.atari import speed_up_atari


def games(name="Breakout", count=3, *, frames=500, **wrapper_kwargs):
    options = {"env_kwargs": {"max_num_frames_per_episode": frames}}
    name = f"ale_py:{name}NoFrameskip-v4"
    env = make_atari_env(name, count, seed=1, wrapper_kwargs=wrapper_kwargs, **options)
    return closing(VecTransposeImage(VecFrameStack(env, 4)))


def untimed(infos):
    """An episode's record has its wall time."""
    return [info | {"episode": info.get("episode", {}) | {"t": 0}} for info in infos]


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "cores", "options"),
    [
        ("Breakout", 2, {}),
        ("Asteroids", 3, {"action_repeat_probability": 0.25, "frame_skip": 3}),  # it flickers
        ("Enduro", 1, {"clip_reward": False, "terminal_on_life_loss": False}),
        ("Pong", 2, {"screen_size": 64}),
    ],
)
def test_every_step_gives_what_stock_gives(name, cores, options):
    with games(name, **options) as stock, games(name, **options) as fast:
        np.testing.assert_equal(fast.reset(), stock.reset())
        assert speed_up_atari(fast, cores=cores) == cores
        episodes = 0
        for actions in np.random.default_rng(0).integers(stock.action_space.n, size=(180, 3)):
            (*ours, our_infos), (*theirs, their_infos) = fast.step(actions), stock.step(actions)
            np.testing.assert_equal([ours, untimed(our_infos)], [theirs, untimed(their_infos)])
            episodes += sum("episode" in info for info in our_infos)
        assert episodes >= 3
        assert fast.unwrapped.reset_infos == stock.unwrapped.reset_infos
        fast.seed(7), stock.seed(7)
        np.testing.assert_equal(fast.reset(), stock.reset())


def test_a_game_in_another_process_can_be_reached_as_before():
    with games() as env:
        speed_up_atari(env, cores=3)
        env.reset()
        for _ in range(5):
            env.step(np.ones(3, int))

        last = env.unwrapped.envs[2]
        assert last.unwrapped.ale.getEpisodeFrameNumber() > 20
        assert env.env_method("get_total_steps", indices=[2])[0] > 20
        env.set_attr("note", "kept", indices=[2])
        assert env.get_attr("note", indices=[2]) == ["kept"]
        assert env.env_is_wrapped(Monitor) == [True] * 3
        assert [picture.shape for picture in env.get_images()] == [(210, 160, 3)] * 3
        assert not env.has_attr("missing")


def test_an_error_in_another_process_arrives_and_later_steps_work():
    with games() as env:
        speed_up_atari(env, cores=2)
        env.reset()
        with pytest.raises(IndexError):
            env.step(np.array([0, 0, 99]))
        assert len(env.step(np.zeros(3, int))[3]) == 3


def test_a_process_that_dies_is_reported_and_closing_leaves_none():
    before = set(psutil.Process().children())
    with games() as env:
        speed_up_atari(env, cores=3)
        env.reset()
        helpers = set(psutil.Process().children()) - before
        os.kill(next(iter(helpers)).pid, signal.SIGKILL)
        with pytest.raises(RuntimeError, match="has died"):
            env.step(np.zeros(3, int))
    assert len(helpers) == 2
    assert not any(each.is_running() for each in helpers)


def test_games_with_a_wrapper_of_the_users_are_left_alone():
    class Own(gym.Wrapper):
        pass

    with games() as env:
        env.unwrapped.envs[1] = Own(env.unwrapped.envs[1])
        assert speed_up_atari(env, cores=2) == 0
