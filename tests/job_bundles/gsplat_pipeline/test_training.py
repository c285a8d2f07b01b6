"""The loop and its results on the CPU, with the true cameras."""

import json
import os
import signal
import time
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from cuda_farm.core.errors import FarmError
from farm_splat.results.ply import read_ply, sound_splats, write_ply
from farm_splat.scene import Scene
from farm_splat.training import loop, plan, views
from farm_splat.training.loss import ssim
from farm_splat.training.splats import SH0, render
from farm_splat.training.strategies import relocation
from farm_splat.training.views import Views
from tests.job_bundles.gsplat_pipeline.samples import LENS, random_splats, view_of
from tests.job_bundles.gsplat_pipeline.steps import run_training


def painted(splats, width, height):
    """The same picture by the textbook: every splat over every pixel, from the back."""
    image = np.zeros((height, width, 3))
    pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) + 0.5
    values = {name: each.double().numpy() for name, each in splats.items()}
    for n in np.argsort(-values["means"][:, 2]):
        x, y, z = values["means"][n]
        axes = Rotation.from_quat(values["quats"][n], scalar_first=True).as_matrix()
        slope = LENS[:2, :2].numpy() @ [[1 / z, 0, -x / z**2], [0, 1 / z, -y / z**2]]
        flat = slope @ axes * np.exp(values["scales"][n])
        offset = pixels - (LENS.numpy() @ [x / z, y / z, 1])[:2]
        distance = (offset @ np.linalg.inv(flat @ flat.T + 0.3 * np.eye(2)) * offset).sum(-1)
        alpha = np.exp(-distance / 2)[..., None] / (1 + np.exp(-values["opacities"][n]))
        alpha[alpha < 1 / 255] = 0
        image = image * (1 - alpha) + alpha * (values["sh0"][n] * SH0 + 0.5)
    return image


def curve_in(folder):
    return list(map(json.loads, (folder / "out/curves.jsonl").read_text().splitlines()))


def test_the_preview_rasterizer_draws_what_the_textbook_does():
    splats = random_splats(80)
    assert render(splats, view_of(22, 15))[0].numpy() == pytest.approx(
        painted(splats, 22, 15), abs=1e-4
    )
    splats["means"][:, 2] *= -1
    assert not render(splats, view_of(22, 15))[0].any()


def test_ssim_of_a_picture_with_itself_and_of_flat_ones():
    picture = torch.rand(20, 30, 3)
    assert float(ssim(picture, picture)) == pytest.approx(1, abs=1e-4)
    dark, light = torch.full((20, 30, 3), 0.2), torch.full((20, 30, 3), 0.6)
    assert float(ssim(dark, light)) == pytest.approx(2 * 0.2 * 0.6 / (0.04 + 0.36), abs=1e-3)


def test_relocated_copies_cover_as_much_as_the_one_did():
    binoms = torch.tensor([[1.0, 0, 0], [1, 1, 0], [1, 2, 1]])
    opacity, scale = relocation(torch.tensor([0.8]), torch.ones(1, 3), torch.tensor([3]), binoms)
    x = torch.linspace(-8, 8, 2001)
    copies = 1 - (1 - opacity * (-((x / scale[0, 0]) ** 2) / 2).exp()) ** 3
    assert float(copies.sum()) == pytest.approx(float((0.8 * (-x * x / 2).exp()).sum()), rel=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["mcmc", "default"])
def test_it_learns_and_grows_up_to_the_cap(prepared, tmp_path, strategy):
    metrics = run_training(
        prepared, tmp_path, MaxNumIterations=200, MaxSplats=700, Strategy=strategy
    )
    assert metrics["psnr"] > metrics["psnr_baseline"] + 4
    assert 500 < metrics["splats"] <= 700
    points = curve_in(tmp_path)
    assert (points[-1]["step"], points[-1]["psnr"]) == (200, pytest.approx(metrics["psnr"], abs=1))
    assert 0 < points[-1]["loss"] < points[0]["loss"]


@pytest.mark.long
def test_a_stopped_run_continues_to_the_very_same_splats(prepared, tmp_path, monkeypatch):
    settings = {"MaxNumIterations": 40, "MaxSplats": 300}
    run_training(prepared, tmp_path / "whole", **settings)
    with monkeypatch.context() as patch:
        stop = lambda share: share < 0.6 or os.kill(os.getpid(), signal.SIGTERM)  # noqa: E731
        patch.setattr(loop.program, "report_progress", stop)
        with pytest.raises(SystemExit):
            run_training(prepared, tmp_path / "halves", **settings)
    assert curve_in(tmp_path / "halves")[-1]["step"] == 24
    assert json.loads((tmp_path / "halves/out/metrics.json").read_text())["iterations"] == 24
    assert len(read_ply(tmp_path / "halves/out/splat.ply")["means"]) > 100
    started = time.perf_counter()
    run_training(tmp_path / "no data set here", tmp_path / "halves", **settings)
    wall = time.perf_counter() - started
    details = json.loads((tmp_path / "halves/out/details.json").read_text())
    assert {"learning", "evaluation", "checkpoints", "saving"} < details["seconds"].keys()
    assert min(details["seconds"].values()) > 0
    assert wall / 2 < sum(details["seconds"].values()) <= wall
    assert details["earlier_steps"] == {}
    assert curve_in(tmp_path / "halves") == curve_in(tmp_path / "whole")
    whole, halves = (tmp_path / name / "out/splat.ply" for name in ("whole", "halves"))
    assert whole.read_bytes() == halves.read_bytes()
    with pytest.raises(FarmError, match="from Strategy = mcmc"):
        run_training(prepared, tmp_path / "halves", Strategy="default", **settings)


def test_the_curve_gets_a_point_with_each_checkpoint(prepared, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "REPORTS", 1)
    monkeypatch.setattr(loop.program, "checkpoint_seconds", lambda: 0)
    run_training(prepared, tmp_path, MaxNumIterations=3, MaxSplats=50)
    points = [(point["step"], "psnr" in point) for point in curve_in(tmp_path)]
    assert points == [(1, False), (2, False), (3, True)]


def test_held_out_views_are_never_trained_on_and_the_cache_is_bounded(prepared, monkeypatch):
    monkeypatch.setattr(views, "CACHE_BYTES", 0)
    every = Views(prepared / "dataset", side=32, device="cpu")
    seen = {view.name for view, _ in zip(every.shuffled(0), range(40), strict=False)}
    assert set(every.scene.names) - seen == {"0005.jpg"}
    assert every[0].lens[0].tolist() == pytest.approx([30, 0, 16])
    assert not every._cache
    with mock.patch.object(Image, "open", side_effect=AssertionError("decoded again")):
        again = every[1]
    assert torch.equal(again.pixels, Views(every.folder, side=32, device="cpu")[1].pixels)


def test_a_changed_capture_is_not_resumed_as_the_old_one(prepared, tmp_path):
    def train(name, content):
        (tmp_path / name).write_bytes(content)
        given = {"InputVideoFile": tmp_path / name, "MaxNumIterations": 1, "MaxSplats": 50}
        run_training(prepared, tmp_path, **given)

    train("walk.mp4", b"first")
    train("moved.mp4", b"first")
    with pytest.raises(FarmError, match=r"walk\.mp4 isn't the capture that this run"):
        train("walk.mp4", b"other")


def test_a_run_loads_its_scene_once(prepared, tmp_path):
    with mock.patch.object(Scene, "load", wraps=Scene.load) as load:
        run_training(prepared, tmp_path, MaxNumIterations=1, MaxSplats=50)
    assert load.call_count == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA works here")
def test_on_a_worker_without_working_cuda_it_fails_instead_of_previewing(monkeypatch):
    assert plan.choose_device("auto") == "cpu"
    monkeypatch.setenv("DEADLINE_WORKER_ID", "worker-1")
    with pytest.raises(FarmError, match="CUDA doesn't work here"):
        plan.choose_device("auto")


def test_the_ply_is_standard_and_one_bad_splat_costs_only_itself(tmp_path):
    import gsplat

    splats = random_splats(6, harmonics=15) | {"opacities": torch.ones(6)}
    for number, name in enumerate(("opacities", "means", "shN")):
        splats[name][number] = torch.nan
    write_ply(sound := sound_splats(splats), tmp_path / "ours.ply")
    gsplat.export_splats(**sound, save_to=tmp_path / "theirs.ply")
    ours, theirs = (read_ply(tmp_path / name) for name in ("ours.ply", "theirs.ply"))
    assert all(torch.equal(ours[name], theirs[name]) for name in splats)
    assert torch.equal(ours["shN"], splats["shN"][3:])
    with pytest.raises(FarmError, match="no splat that can be seen"):
        sound_splats(splats | {"opacities": torch.full([6], -20.0)})
