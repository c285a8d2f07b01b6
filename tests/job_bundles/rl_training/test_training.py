"""Each algorithm and kind of environment, resuming, and the choice of device."""

import os
import pickle
import random
import re
import signal
import statistics

import numpy as np
import pytest
import torch
from PIL import Image
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.rl_speed import CARTPOLE
from cuda_farm.core.errors import FarmError
from farm_rl import progress, replay, tuning
from farm_rl.checkpoint import Checkpoint
from farm_rl.environments import Environments
from farm_rl.models import STOCK, build_model
from farm_rl.registry import find_env
from farm_rl.request import read_request
from tests.job_bundles.rl_training.defaults import PARAMETERS

SMALL = {"policy_kwargs": "dict(net_arch=[16])"}
OFF_POLICY = SMALL | {"learning_starts": 20, "batch_size": 16, "buffer_size": 150}
SETTINGS = {
    "ppo": ("Pendulum-v1", {"n_steps": 50, "batch_size": 50, "normalize": True}),
    "a2c": ("CartPole-v1", {"policy_kwargs": "dict(optimizer_class=RMSpropTFLike)"}),
    "dqn": ("CartPole-v1", OFF_POLICY | {"exploration_fraction": 1}),
    "sac": ("Pendulum-v1", OFF_POLICY | {"train_freq": 5, "normalize": True, "n_steps": 3}),
    "td3": (
        "Pendulum-v1",
        OFF_POLICY | {"train_freq": 5, "noise_type": "normal", "noise_std": 0.1},
    ),
}
OWN_ENV = """\
import time
import gymnasium as gym, numpy as np

class Corridor(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)
    def __init__(self, delay=0):
        self.delay = delay
    def reset(self, *, seed=None, options=None):
        self.place = 0
        return np.zeros(1, np.float32), {}
    def step(self, action):
        if self.delay: time.sleep(self.delay)
        self.place += 1
        return np.float32([self.place]), 1.0, self.place == 9, False, {}

gym.register(id="NAME", entry_point=Corridor)
"""


def stop_at(monkeypatch, step):
    """SIGTERM arrives once, when the run has got that far."""
    original, sent = progress.Progress.between_rollouts, []

    def between_rollouts(self):
        if self.model.num_timesteps >= step and not sent:
            sent.append(os.kill(os.getpid(), signal.SIGTERM))
        original(self)

    monkeypatch.setattr(progress.Progress, "between_rollouts", between_rollouts)


@pytest.mark.parametrize("algorithm", SETTINGS)
def test_a_resumed_run_ends_where_an_unbroken_one_does(trainers, monkeypatch, algorithm):
    env, values = SETTINGS[algorithm]
    values = values | {"learning_rate": "lin_1e-3"}
    whole, broken = trainers("whole"), trainers("broken")
    whole.run(values, Algorithm=algorithm, Env=env, Timesteps=300)
    stop_at(monkeypatch, 200)
    stopped = broken.run(values, Algorithm=algorithm, Env=env, Timesteps=300)
    assert (stopped["timesteps"], "mean_reward" in stopped) == (200, False)
    assert broken.run(values, Algorithm=algorithm, Env=env, Timesteps=300)["timesteps"] == 300

    models = [STOCK[algorithm].load(each.output / "final_model.zip") for each in (whole, broken)]
    optimizers = [getattr(model, "critic", model.policy).optimizer for model in models]
    assert models[0]._n_updates == models[1]._n_updates > 0
    assert optimizers[0].param_groups[0]["lr"] == optimizers[1].param_groups[0]["lr"]
    assert len({int(next(iter(each.state.values()))["step"]) for each in optimizers}) == 1
    assert len({getattr(model, "exploration_rate", None) for model in models}) == 1
    if "normalize" in values:
        normalizer = pickle.loads((broken.output / "final_vecnormalize.pkl").read_bytes())
        assert normalizer.obs_rms.count == pytest.approx(302, abs=1)


def test_a_checkpoint_restores_the_random_state_and_the_replay_buffer(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "CHUNK_BYTES", 400)
    request = read_request(PARAMETERS | {"Algorithm": "dqn"}, OFF_POLICY)
    model = build_model(request, make_vec_env("CartPole-v1"), "cpu")
    checkpoint = Checkpoint(tmp_path, request)
    checkpoint.attach(model)
    for steps in (100, 40, 20):  # the last of these wraps around
        model.learn(steps, reset_num_timesteps=False)
        before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("replay-obs*")}
        checkpoint.save(model, {})
    assert 0 < sum(path.stat().st_mtime_ns == at for path, at in before.items()) < len(before)

    def draws(model):
        numbers = [random.random(), np.random.random(), torch.rand(1).item()]
        return [*numbers, *(model.action_space.sample() for _ in range(30))]

    expected = draws(model)
    restored = Checkpoint(tmp_path, request).load(make_vec_env("CartPole-v1"), "cpu")
    assert draws(restored) == expected
    for name in ("observations", "next_observations", "actions", "rewards", "pos", "full"):
        np.testing.assert_equal(*(getattr(m.replay_buffer, name) for m in (model, restored)))


def test_the_parts_of_the_time_are_of_this_start_and_leave_little_out(trainer):
    (trainer.code / "timed.py").write_text(OWN_ENV.replace("NAME", "Timed-v0"))
    values = {"n_steps": 64, "env_kwargs": {"delay": 0.004}}
    trainer.run(values, Env="Timed-v0", Timesteps=64)
    assert trainer.details["facts"]["Hyperparameters"].startswith("n_steps=64, env_kwargs={")
    state = pickle.loads((trainer.checkpoint / "state.pkl").read_bytes())
    state["history"]["seconds"]["learning"] += 1000
    (trainer.checkpoint / "state.pkl").write_bytes(pickle.dumps(state))

    metrics = trainer.run(values, Env="Timed-v0", Timesteps=128, EvaluationEpisodes=10)
    seconds = trainer.details["seconds"]
    assert trainer.wall_seconds / 2 < sum(seconds.values()) <= trainer.wall_seconds
    assert seconds["evaluation"] > 10 * 9 * 0.004
    assert {"choosing the device", "saving", "clip"} < seconds.keys()
    assert metrics["steps_per_second"] == pytest.approx(128 / 1000, rel=0.05)


def test_a_rollout_that_a_callback_ends_is_counted_once(trainer):
    (trainer.code / "ended.py").write_text(OWN_ENV.replace("NAME", "Ended-v0"))
    stop = {"stable_baselines3.common.callbacks.StopTrainingOnMaxEpisodes": {"max_episodes": 2}}
    trainer.run({"callback": [stop], "env_kwargs": {"delay": 0.004}}, Env="Ended-v0")
    assert trainer.details["seconds"]["environment"] > 18 * 0.004
    assert trainer.details["seconds"]["learning"] == 0


def test_the_curve_can_be_read_while_it_trains(trainer, monkeypatch):
    def read_first(self):
        events = EventAccumulator(str(trainer.output / "tensorboard")).Reload()
        steps.extend(event.step for event in events.Scalars("rollout/ep_rew_mean"))
        finish(self)

    steps, finish = [], progress.Progress.finish
    monkeypatch.setattr(progress, "TENSORBOARD_SECONDS", 0)
    monkeypatch.setattr(progress.Progress, "finish", read_first)
    trainer.run({"n_steps": 128, "n_epochs": 1}, Timesteps=384)
    assert steps == [128, 256]


def test_a_checkpoint_of_other_settings_is_refused(trainer):
    trainer.run({"n_steps": 64}, Timesteps=64)
    with pytest.raises(FarmError, match="trained with n_steps = 64, and this run has 128"):
        trainer.run({"n_steps": 128}, Timesteps=64)


def test_atari_gets_the_standard_wrappers_and_a_clip(trainer):
    values = {"n_steps": 8, "batch_size": 8, "n_epochs": 1}
    values["env_kwargs"] = {"max_num_frames_per_episode": 200}
    trainer.run(values, Env="ALE/SpaceInvaders-v5", Timesteps=8)
    assert PPO.load(trainer.output / "model.zip").observation_space.shape == (4, 84, 84)
    assert "stock" in trainer.details["facts"]["Trainer"]
    assert Image.open(trainer.output / "clip.gif").size == (160, 210)


def test_mujoco_trains_on_the_fast_path_whether_or_not_it_can_render(trainer):
    assert "mean_reward" in trainer.run({"n_steps": 64}, Env="Hopper-v5", Timesteps=128)
    assert trainer.details["facts"]["Trainer"] == "the fast path"
    assert all(seconds > 0 for seconds in trainer.details["seconds"].values())
    events = EventAccumulator(str(trainer.output / "tensorboard")).Reload()
    assert {trainer.details["curve_of"], "train/value_loss"} <= set(events.Tags()["scalars"])


@pytest.mark.parametrize(
    ("module", "env"),
    [("a", "A-v0"), ("b", "pkg_b.envs:B-v0"), ("c", "pkg_c/envs.py:Corridor")],
)
def test_the_users_own_environment(trainer, module, env):
    (trainer.code / f"pkg_{module}").mkdir()
    text = OWN_ENV.replace("NAME", f"{module.upper()}-v0")
    (trainer.code / f"pkg_{module}/envs.py").write_text(text)
    (trainer.code / "script.py").write_text("raise SystemExit('imported')")
    assert trainer.run({"n_steps": 64}, Env=env, Timesteps=64)["mean_reward"] == 9


@pytest.mark.long
@pytest.mark.parametrize(("delay", "choice"), [(0, "in this process"), (0.04, "in a process each")])
def test_a_slow_environment_gets_processes_and_no_hyperparameter_changes(trainer, delay, choice):
    (trainer.code / f"slow_{len(choice)}.py").write_text(
        OWN_ENV.replace("NAME", f"S-v{len(choice)}")
    )
    values = {"n_envs": 4, "n_steps": 16, "n_epochs": 3, "env_kwargs": {"delay": delay}}
    trainer.run(values, cores=2, Env=f"S-v{len(choice)}", Timesteps=64)
    assert trainer.details["facts"]["Environments"].startswith(f"4, {choice}:")
    model = PPO.load(trainer.output / "model.zip")
    assert (model.n_envs, model.n_steps, model.n_epochs, model._n_updates) == (4, 16, 3, 3)


def test_an_environment_that_hangs_in_a_fork_stays_in_this_process(trainer, monkeypatch):
    monkeypatch.setattr(tuning, "FORK_TIMEOUT_SECONDS", 1)
    hangs = OWN_ENV.replace(
        "sleep(self.delay)", f"sleep(0.002 if os.getpid() == {os.getpid()} else 99)"
    )
    (trainer.code / "hangs.py").write_text("import os\n" + hangs.replace("NAME", "Hangs-v0"))
    values = {"n_envs": 2, "n_steps": 32, "env_kwargs": {"delay": 1}}
    trainer.run(values, cores=2, Env="Hangs-v0", Timesteps=64)
    assert "don't work in forked ones" in trainer.details["facts"]["Environments"]


@pytest.mark.parametrize(
    ("on_the_gpu", "choice"),
    [
        (5e-6, "GPU (5 µs a step; 1 thread on the CPU took 100 µs)"),
        (95e-6, "CPU, 1 thread (100 µs a step; the GPU took 95 µs)"),
    ],
)
def test_auto_takes_the_gpu_only_where_it_clearly_wins(monkeypatch, on_the_gpu, choice):
    costs = {"cpu": 100e-6, "cuda": on_the_gpu}
    monkeypatch.setattr(tuning, "why_no_gpu", lambda: "")
    monkeypatch.setattr(tuning, "_network_seconds", lambda _, __, option: costs[option.device])
    environments = Environments(find_env("CartPole-v1"), {})
    placement, why = tuning.choose_placement(read_request(PARAMETERS, {}), environments, 1)
    assert f"{placement} ({why})" == choice


def test_a_run_tries_the_gpu_once(trainer):
    tuning.why_no_gpu.cache_clear()
    trainer.run({"n_steps": 64}, Timesteps=64, Device="auto")
    assert tuning.why_no_gpu.cache_info().misses == 1


@pytest.mark.parametrize("algorithm", SETTINGS)
def test_every_algorithm_can_be_measured(trainer, algorithm):
    env, values = SETTINGS[algorithm]
    trainer.run(values, cores=2, Algorithm=algorithm, Env=env, Timesteps=50, Device="cpu")
    line = r"CPU, \d threads? \(.+s a step; \d threads? took .+s; Device is cpu\)"
    assert re.fullmatch(line, trainer.details["facts"]["Device"])


@pytest.mark.parametrize(
    ("parameters", "values", "message"),
    [
        ({"Env": "CartPol-v1"}, {}, "no such environment. Did you mean CartPole-v1?"),
        ({"Env": "LunarLander-v2"}, {}, "Did you mean LunarLander-v3?"),
        ({"Env": "absent:X-v0"}, {}, "there is no module absent"),
        ({"Algorithm": "sac"}, {}, "whose actions are discrete. Use ppo, a2c, dqn."),
        ({"Algorithm": "dqn", "Env": "Pendulum-v1"}, {}, "Use ppo, a2c, sac, td3."),
        ({}, {"policy_kwargs": "dict(net_arc=[8])"}, "Did you mean net_arch?"),
        ({}, {"policy_kwargs": "dict(activation_fn=nn.Relu)"}, "Did you mean ReLU?"),
        ({}, {"policy_kwargs": "dict(net_arch=dict(pi=[8], fv=[8]))"}, "dict(pi=[64], vf=[64])"),
        ({}, {"env_kwargs": {"gravty": 1}}, "argument 'gravty'. Check its spelling."),
        ({}, {"env_wrapper": "os.system"}, "isn't a kind of Wrapper"),
        ({}, {"policy": "CnnPolicy"}, "refuses these hyperparameters"),
        ({"Algorithm": "dqn", "Timesteps": 10**13}, {"buffer_size": 1e13}, "Lower buffer_size"),
    ],
)
def test_what_cannot_train_is_refused_with_a_suggestion(trainer, parameters, values, message):
    with pytest.raises(FarmError) as error:
        trainer.run(values, **parameters)
    assert message in str(error.value)
    assert list(trainer.checkpoint.iterdir()) == []


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_with_no_gpu_fails(trainer):
    with pytest.raises(FarmError, match="Device = cuda, and"):
        trainer.run(Device="cuda")


DQN_CARTPOLE = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
    "policy_kwargs": "dict(net_arch=[256, 256])",
}
TD3_PENDULUM = {"gamma": 0.98, "learning_starts": 10_000, "noise_type": "normal", "noise_std": 0.1}
SLOW = pytest.mark.slow


@pytest.mark.long
@pytest.mark.parametrize(
    ("algorithm", "env", "steps", "values", "least"),
    [
        ("ppo", "CartPole-v1", 100_000, CARTPOLE, 475),
        pytest.param("dqn", "CartPole-v1", 50_000, DQN_CARTPOLE, 475, marks=SLOW),
        pytest.param("sac", "Pendulum-v1", 20_000, {"learning_rate": 1e-3}, -200, marks=SLOW),
        pytest.param("a2c", "CartPole-v1", 500_000, {"n_envs": 8}, 475, marks=SLOW),
        pytest.param("td3", "Pendulum-v1", 20_000, TD3_PENDULUM, -200, marks=SLOW),
    ],
    ids=["ppo", "dqn", "sac", "a2c", "td3"],
)
def test_it_learns_with_the_zoos_settings(trainers, algorithm, env, steps, values, least):
    asked = {"Algorithm": algorithm, "Env": env, "Timesteps": steps, "EvaluationEpisodes": 10}
    returns = []
    for seed in range(3):
        returns.append(trainers(seed).run(values, Seed=seed, **asked)["mean_reward"])
        if seed == 1 and min(returns) >= least:
            break  # whatever the third gives, the median of three passes
    print(f"{algorithm} on {env}: {returns}")
    assert statistics.median(returns) >= least
