"""The GPU's paths, in a simulation on the CPU."""

import os
from dataclasses import replace

import pytest
import torch

from farm_rl import tuning
from farm_rl.checkpoint import Checkpoint
from farm_rl.environments import Environments
from farm_rl.graphs import base, batches, check, off_policy
from farm_rl.models import STOCK, build_model
from farm_rl.registry import find_env
from farm_rl.request import read_request
from tests.job_bundles.rl_training.defaults import PARAMETERS
from tests.job_bundles.rl_training.states import assert_same_state
from tests.simulated_cuda import simulated_cuda

SMALL = {"policy_kwargs": "dict(net_arch=[8])", "learning_rate": "lin_1e-3"}
ENDS_SOON = SMALL | {"env_kwargs": {"max_episode_steps": 7}, "n_envs": 2}
REPLAY = ENDS_SOON | {"learning_starts": 4, "batch_size": 8, "buffer_size": 14, "train_freq": 1}
PPO = {"n_steps": 4, "batch_size": 5, "n_epochs": 1, "clip_range": "lin_0.001", "ent_coef": 0.1}
CASES = {
    "ppo": ("CartPole-v1", ENDS_SOON | PPO | {"clip_range_vf": "lin_0.001"}),
    "a2c": ("Pendulum-v1", ENDS_SOON | {"n_steps": 2}),
    "dqn": ("CartPole-v1", REPLAY | {"target_update_interval": 6}),
    "sac": ("Pendulum-v1", REPLAY),
    "sac, sampled in RAM": ("Pendulum-v1", REPLAY | {"normalize": True, "ent_coef": 0.1}),
    "td3": ("Pendulum-v1", REPLAY | {"noise_type": "normal", "noise_std": 0.1}),
}

pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch")


@pytest.fixture
def card():
    torch.set_num_threads(1)
    tuning.tune_process()
    with simulated_cuda() as card:
        tuning.why_no_gpu.cache_clear()
        yield card
    tuning.why_no_gpu.cache_clear()


def asked(case, **changes):
    env, values = CASES[case]
    request = read_request(PARAMETERS | {"Algorithm": case[:3], "Env": env}, values | changes)
    return request, Environments(find_env(env), request.hyperparameters)


def trained(request, environments, steps):
    model = build_model(request, environments.normalized(environments.for_training()), "cuda")
    return model.learn(steps, log_interval=None)


@pytest.mark.long
@pytest.mark.parametrize("case", CASES)
def test_a_run_with_graphs_is_that_of_stock_and_loads_on_a_cpu(card, tmp_path, case):
    request, environments = asked(case)
    ours = trained(request, environments, 32)
    stock = trained(replace(request, why_no_graphs="off"), environments, 32)
    assert isinstance(ours, base.InGraphs)
    assert_same_state(ours, stock)
    ours.save(tmp_path / "model.zip")
    STOCK[case[:3]].load(tmp_path / "model.zip", env=ours.env, device="cpu").learn(8)


@pytest.mark.parametrize("case", ["ppo", "dqn", "sac", "td3"])
@pytest.mark.parametrize("why_no_graphs", ["", "off"], ids=["graphs", "stock"])
def test_a_resume_adds_no_wait_and_graphs_wait_once_a_step(card, tmp_path, case, why_no_graphs):
    def waits_a_step(model):
        model.learn(8, log_interval=None, reset_num_timesteps=False)
        card.waits.clear()
        model.learn(8, log_interval=None, reset_num_timesteps=False)
        return card.waits.total() / 4

    greedy = {"exploration_initial_eps": 0, "exploration_final_eps": 0} if case == "dqn" else {}
    request, environments = asked(case, env_kwargs={}, **greedy)
    request = replace(request, why_no_graphs=why_no_graphs)
    fresh = waits_a_step(model := trained(request, environments, 8))
    (checkpoint := Checkpoint(tmp_path, request)).attach(model)
    checkpoint.save(model, {})
    resumed = Checkpoint(tmp_path, request).load(environments.for_training(), "cuda")
    assert waits_a_step(resumed) == fresh
    # PPO also fetches the last values of its rollout.
    assert fresh > 3 if why_no_graphs else fresh == (1.5 if case == "ppo" else 1)


@pytest.mark.parametrize("case", ["ppo", "a2c", "dqn"])
def test_graphs_log_what_stock_logs(card, monkeypatch, case):
    def logged(request):
        model = trained(request, environments, 32)
        monkeypatch.setattr(model.logger, "dump", lambda **_: None)
        model.dump_logs()
        values = model.logger.name_to_value
        return {n: v for n, v in values.items() if "train/" in n and n != "train/n_updates"}

    request, environments = asked(case, **{"n_epochs": 2} if case == "ppo" else {})
    stock = logged(replace(request, why_no_graphs="off"))
    assert any("loss" in name for name in stock)
    assert logged(request) == pytest.approx(stock, rel=1e-3, abs=1e-6)


def test_a_loss_of_nan_ends_the_training(card):
    model = trained(*asked("dqn"), 32)
    model._losses["loss",].fill_(float("nan"))
    with pytest.raises(FloatingPointError, match="became NaN"):
        model.dump_logs()


class Clock:
    """Only the calls that a test makes slow move it."""

    now = 0

    def perf_counter(self):
        return self.now

    def slowed(self, function, seconds):
        def slow(*arguments, **options):
            self.now += seconds
            return function(*arguments, **options)

        return slow


@pytest.fixture
def stock_is_slow(monkeypatch):
    """The simulation's own times say nothing."""
    monkeypatch.setattr(check, "time", Clock())
    for kind in STOCK.values():
        monkeypatch.setattr(kind, "train", check.time.slowed(kind.train, 1))
    monkeypatch.setattr(check, "ROUNDS", 8)


@pytest.mark.parametrize("case", ["ppo", "a2c", "td3"])
def test_the_check_passes_sound_graphs(card, stock_is_slow, case):
    assert check.check_graphs(*asked(case)).why_no_graphs == ""


def reading(loss):
    return loss * (loss.item() > 0)


STEP = off_policy.GraphDQN._step
FAULTS = {
    "failed its check (Expected all tensors": lambda self, b: STEP(self, b) + torch.ones(1),
    "failed its check (operation not permitted": lambda self, b: reading(STEP(self, b)),
    "differed from stock": lambda self, b: STEP(self, b._replace(rewards=-b.rewards)),
    "crashed": lambda self, b: os._exit(1),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_the_check_steps_aside_from_a_planted_fault(card, stock_is_slow, monkeypatch, reason):
    monkeypatch.setattr(off_policy.GraphDQN, "_step", FAULTS[reason])
    monkeypatch.setattr(check, "TOLERANCE", 0.5)
    assert check.check_graphs(*asked("dqn")).why_no_graphs.startswith(reason)


def test_the_check_covers_a_buffer_that_is_too_large_for_the_card(card, stock_is_slow, monkeypatch):
    def wrong_in_ram(self, *inputs, batch=batches.Batches.batch):
        right = batch(self, *inputs)
        return right if self._on_card else right._replace(rewards=-right.rewards)

    monkeypatch.setattr(batches.Batches, "batch", wrong_in_ram)
    assert "differed from stock" in check.check_graphs(*asked("dqn")).why_no_graphs


def test_an_optimizer_that_is_not_capturable_is_refused(card, stock_is_slow, monkeypatch):
    def without(self, take_over=base.InGraphs._take_over):
        take_over(self)
        self.policy.optimizer.param_groups[0]["capturable"] = False

    monkeypatch.setattr(base.InGraphs, "_take_over", without)
    assert "capturable is False" in check.check_graphs(*asked("dqn")).why_no_graphs


def test_the_check_notices_a_captured_learning_rate(card, stock_is_slow, monkeypatch):
    def as_a_number(self):
        self.policy.optimizer.param_groups[0]["lr"] = self.lr_schedule(
            self._current_progress_remaining
        )

    monkeypatch.setattr(base.InGraphs, "_follow_schedule", as_a_number)
    assert "differed from stock" in check.check_graphs(*asked("dqn")).why_no_graphs


@pytest.mark.long
def test_a_whole_trial_says_which_path_it_took(card, trainers, stock_is_slow, monkeypatch):
    def trainer_line(name, **parameters):
        trainer = trainers(name)
        trainer.run(CASES["dqn"][1], Algorithm="dqn", Device="cuda", Timesteps=12, **parameters)
        return trainer.details["facts"]["Trainer"]

    assert trainer_line("on") == "the fast path with CUDA graphs"
    assert trainer_line("off", CudaGraphs="off").endswith("is turned off by CudaGraphs")
    slower = check.time.slowed(off_policy.GraphDQN._update, 2)
    monkeypatch.setattr(off_policy.GraphDQN, "_update", slower)
    assert "with CUDA graphs was slower in its check" in trainer_line("slow")


@pytest.mark.long
def test_atari_runs_in_graphs_and_can_be_measured(card, stock_is_slow):
    values = {"n_steps": 2, "batch_size": 2, "n_epochs": 1}
    request = read_request(PARAMETERS | {"Env": "ALE/Pong-v5"}, values)
    environments = Environments(find_env(request.env), values)
    assert check.check_graphs(request, environments).why_no_graphs == ""
    assert "GPU" in "".join(map(str, tuning.choose_placement(request, environments, 1)))
