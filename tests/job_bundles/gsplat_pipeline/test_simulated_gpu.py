"""The splat loop as if on a GPU. The preview's functions stand in for gsplat's kernels."""

from dataclasses import replace
from itertools import islice

import gsplat
import pytest
import torch
from gsplat.cuda._torch_impl import _quat_scale_to_covar_preci
from gsplat.strategy import DefaultStrategy, ops

from farm_splat.training import loop, plan, preview_rasterizer, strategies, views
from farm_splat.training.views import Views
from tests.job_bundles.gsplat_pipeline.steps import run_training
from tests.simulated_cuda import simulated_cuda

PLAN = plan.Plan(device="cuda", steps=30_000, most_splats=60, strategy="mcmc")


@pytest.fixture
def card(monkeypatch):
    with simulated_cuda() as card:
        for module, name, stand_in in (
            (gsplat, "rasterization", preview_rasterizer.rasterization),
            (ops, "compute_relocation", strategies.relocation),
            (ops, "quat_scale_to_covar_preci", _quat_scale_to_covar_preci),
        ):
            monkeypatch.setattr(module, name, card.as_a_kernel(stand_in))
        yield card


def waits_in_a_round(card, folder, checkpoint, strategy="mcmc"):
    every = Views(folder / "dataset", side=16, device="cuda")
    training = loop.Training(every, replace(PLAN, strategy=strategy), checkpoint)
    for number, view in enumerate(islice(every.shuffled(0), 6)):
        training._learn(view)
        if number == 0:
            card.waits.clear()
    waits = +card.waits
    training._save()
    return waits


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["mcmc", "default"])
def test_a_step_never_waits_outside_gsplats_kernels_even_after_a_resume(
    card, prepared, tmp_path, monkeypatch, strategy
):
    assert not waits_in_a_round(card, prepared, tmp_path, strategy)
    monkeypatch.setattr(views, "CARD_SHARE", 0)
    assert not waits_in_a_round(card, prepared, tmp_path, strategy)


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["mcmc", "default"])
def test_a_whole_run_and_its_resume_keep_to_one_device(card, prepared, tmp_path, strategy):
    given = {"Device": "cuda", "MaxSplats": 60, "Strategy": strategy}
    for steps in (2, 14 if strategy == "mcmc" else 52):
        metrics = run_training(prepared, tmp_path, MaxNumIterations=steps, **given)
    assert metrics["splats"] > 30


@pytest.mark.long
def test_planted_faults_are_caught(card, prepared, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(strategies._Capped, "_update_state", DefaultStrategy._update_state)
        assert waits_in_a_round(card, prepared, tmp_path, "default").total() >= 5
    with monkeypatch.context() as patch:
        patch.setattr(views.View, "photo", property(lambda view: view.pixels.cpu() / 255))
        with pytest.raises(RuntimeError, match="same device"):
            waits_in_a_round(card, prepared, tmp_path, "default")
    monkeypatch.setattr(views.View, "to", lambda view, device: view)
    with pytest.raises(RuntimeError, match="must be a CUDA tensor"):
        waits_in_a_round(card, prepared, tmp_path, "default")


def test_the_default_strategy_keeps_gsplats_own_sums():
    centres = torch.zeros(1, 9, 2)
    centres.grad = torch.randn(1, 9, 2)
    info = {"means2d": centres, "radii": torch.arange(18).reshape(1, 9, 2) % 5, "n_cameras": 1}
    info |= {"width": 20, "height": 10, "gaussian_ids": None}
    states = []
    for strategy in (DefaultStrategy(), strategies._Capped()):
        states.append(strategy.initialize_state())
        for _ in range(2):
            strategy._update_state({"means": torch.zeros(9)}, states[-1], info)
    torch.testing.assert_close(*states)
