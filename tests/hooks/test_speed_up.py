"""`--speed-up` under scripts that know nothing of it, held to their plain runs."""

import copy
import csv
import json
import zipfile

import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common import callbacks, logger
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

from cuda_farm.worker.hooks.fast_sb3 import script
from tests.hooks.test_stable_baselines3 import sb3_job
from tests.hooks.trainings import finish, interrupt, training_job, weights
from tests.job_bundles.rl_training.states import assert_same_state
from tests.simulated_cuda import simulated_cuda

REPLAY = {"learning_starts": 10, "batch_size": 8, "train_freq": 4}
RECIPES = {
    PPO: ("CartPole-v1", {"n_steps": 16, "batch_size": 16, "n_epochs": 2}),
    A2C: ("Pendulum-v1", {"n_steps": 8}),
    DQN: ("CartPole-v1", REPLAY | {"target_update_interval": 20}),
    SAC: ("Pendulum-v1", REPLAY),
    TD3: ("Pendulum-v1", REPLAY),
}
COMMON_LOCALS = ("self", "env", "actions", "new_obs", "rewards", "dones", "infos")


@pytest.fixture
def speed_up(monkeypatch):
    """Call it to turn the option on. It returns the list of what is then said."""
    said = []
    for kind in (OnPolicyAlgorithm, OffPolicyAlgorithm):
        monkeypatch.setattr(kind, "learn", kind.learn)
    monkeypatch.setattr(AtariWrapper, script.ATARI_METHOD, None, raising=False)
    monkeypatch.setattr(script, "_say", said.append)
    monkeypatch.setenv("CUDA_FARM_CORES", "2")
    return lambda: script.install() or said


def short_episodes(kind, count=2):
    return make_vec_env(RECIPES[kind][0], count, seed=0, env_kwargs={"max_episode_steps": 7})


def new_model(kind, *, like=None, device="cpu", **options):
    options = RECIPES[like or kind][1] | {"policy_kwargs": {"net_arch": [8]}} | options
    return kind("MlpPolicy", short_episodes(like or kind), seed=0, device=device, **options)


class Witness(callbacks.BaseCallback):
    def __init__(self):
        super().__init__()
        self.seen = []

    def _on_rollout_start(self):
        self.seen.append(("start", type(self.model).__name__, self.model.num_timesteps))

    def _on_rollout_end(self):
        self.seen.append(("end", self.model._n_updates))

    def _on_step(self):
        names = COMMON_LOCALS + ("values", "log_probs") * isinstance(self.model, OnPolicyAlgorithm)
        self.seen.append([self.num_timesteps, *(np.shape(self.locals[n]) for n in names)])
        self.logger.record_mean("own/reward", self.locals["rewards"].mean())
        return self.n_calls < 61


def scripted_run(kind, folder):
    """What its callbacks saw, its log's filled cells, and what its files hold."""
    model, witness = new_model(kind), Witness()
    model.set_logger(logger.configure(str(folder), ["csv"]))
    evaluation = callbacks.EvalCallback(
        short_episodes(kind, 1), eval_freq=25, best_model_save_path=str(folder), verbose=0
    )
    model.learn(200, [witness, callbacks.CheckpointCallback(20, folder), evaluation], 2)
    model.logger.close()
    model.save(folder / "final")
    rows = csv.DictReader((folder / "progress.csv").read_text().splitlines())
    files = {}
    for path in folder.glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            files[path.name] = archive.namelist(), sorted(json.loads(archive.read("data")))
        assert type(kind.load(path)) is type(model) is kind
    return witness.seen, [sorted(name for name in row if row[name]) for row in rows], files


@pytest.mark.long
@pytest.mark.parametrize("kind", RECIPES)
def test_callbacks_logs_and_files_stay_as_they_are(speed_up, tmp_path, kind):
    plain = scripted_run(kind, tmp_path / "plain")
    said = speed_up()
    assert scripted_run(kind, tmp_path / "fast") == plain
    assert said == [f"trains {kind.__name__} on the fast path"]
    assert len(plain[2]) == 5


class Meddler(callbacks.BaseCallback):
    """It goes back to earlier weights, and later freezes a layer."""

    def _on_step(self):
        if self.n_calls == 20:
            self.kept = copy.deepcopy(self.model.get_parameters())
        elif self.n_calls == 30:
            self.model.set_parameters(self.kept)
        elif self.n_calls == 50:
            next(self.model.policy.parameters()).requires_grad_(False)
        return True


@pytest.mark.parametrize("kind", [DQN, TD3])
def test_two_calls_of_learn_and_a_meddling_callback_end_as_in_stock(speed_up, kind):
    def trained():
        return new_model(kind).learn(40).learn(160, Meddler(), reset_num_timesteps=False)

    plain, said = trained(), speed_up()
    assert_same_state(trained(), plain)
    assert said[0] == f"trains {kind.__name__} on the fast path"
    assert "hasn't frozen, hooked or rebuilt" in said[-1]


class OwnPPO(PPO):
    pass


def with_a_hook():
    model = new_model(PPO)
    model.policy.action_net.register_forward_hook(lambda _, __, output: 2 * output)
    return model


def with_lost_settings():
    model = new_model(PPO)
    model.policy_kwargs = None
    return model


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: new_model(OwnPPO, like=PPO), "PPO, A2C, DQN, SAC, TD3 themselves"),
        (lambda: new_model(PPO, policy_kwargs={"activation_fn": torch.nn.ELU}), "Tanh and ReLU"),
        (with_a_hook, "hasn't frozen, hooked or rebuilt"),
        (with_lost_settings, "couldn't make sense of the model (TypeError"),
    ],
)
def test_what_isnt_covered_learns_exactly_as_before_and_says_why(speed_up, make, reason):
    plain, said = make().learn(64), speed_up()
    torch.testing.assert_close(
        make().learn(64).policy.state_dict(), plain.policy.state_dict(), rtol=0, atol=0
    )
    assert len(said) == 1
    assert reason in said[0]


@pytest.mark.filterwarnings("ignore:You are trying to run PPO on the GPU")
@pytest.mark.parametrize("kind", [PPO, SAC])
def test_a_small_network_leaves_its_gpu_only_while_it_learns(speed_up, kind):
    said = speed_up()
    with simulated_cuda():
        model = new_model(kind, device="cuda").learn(64)
        assert {each.device.type for each in model.policy.parameters()} == {"cuda"}
        model.predict(model.env.reset())
        wide = new_model(kind, device="cuda", policy_kwargs={"net_arch": [1024, 1024]})
        wide.learn(0)
    assert "on the CPU since its network is small" in said[0]
    assert said[1].endswith("large enough for its GPU")


@pytest.mark.long
@pytest.mark.parametrize(
    ("vector", "words"),
    [(DummyVecEnv, "steps 2 Atari games in 2 processes"), (SubprocVecEnv, "redraws less of 2")],
)
def test_an_atari_script_sees_the_same_frames(speed_up, vector, words):
    def frames():
        options = {"vec_env_kwargs": {"start_method": "fork"}} if vector is SubprocVecEnv else {}
        env = make_atari_env("ale_py:PongNoFrameskip-v4", 2, seed=0, vec_env_cls=vector, **options)
        model = A2C("CnnPolicy", VecFrameStack(env, 4), seed=0, device="cpu").learn(20)
        env.close()
        assert all(each.is_contiguous() for each in model.policy.parameters())
        return model.rollout_buffer.observations

    plain, said = frames(), speed_up()
    np.testing.assert_equal(frames(), plain)
    assert said[0].startswith(words)
    assert "convolutions" in said[1]


@pytest.mark.long
def test_a_notice_changes_no_result_of_a_script_that_is_sped_up(tmp_path):
    job, whole = (sb3_job(tmp_path / name, "PPO", SpeedUp="true") for name in ("cut", "whole"))
    first = interrupt(job, "SIGTERM", after_steps=15)
    last = finish(job)

    assert "--speed-up trains PPO on the fast path." in last.log
    assert first.steps() + last.steps() == list(range(1, 41))
    assert weights(last.log) == weights(finish(whole).log)


@pytest.mark.long
def test_a_program_that_it_has_nothing_for_is_told_so(tmp_path):
    log = finish(training_job(tmp_path, "toy.py", SpeedUp="true", Command="python -c pass")).log
    assert "--speed-up changed nothing" in log
