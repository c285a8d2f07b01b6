"""viewer.html in a real browser."""

import numpy as np
import pytest
import torch

from farm_splat.results.ply import sound_splats
from farm_splat.results.viewer import first_view, write_viewer
from farm_splat.training.loss import psnr
from farm_splat.training.splats import first_splats, render
from farm_splat.training.views import Views
from tests.job_bundles.gsplat_pipeline.browser import opened, picture

TITLE = "</title><script>alert(1)</script> é $camera"


@pytest.fixture(scope="module")
def made(prepared, tmp_path_factory):
    """Long splats whose colour depends on the view, so that every part of the packing shows."""
    torch.manual_seed(0)
    views = Views(prepared / "dataset", side=64, device="cpu")
    splats = first_splats(views.scene, most=1000, degree=3, opacity=0.7)
    splats["scales"] += torch.tensor([0, -1, -2])
    splats["shN"] = torch.randn_like(splats["shN"]) * 0.2
    path = tmp_path_factory.mktemp("a viewer é") / "viewer.html"
    write_viewer(sound_splats(splats), views, path, title=TITLE)
    return path, render(splats, views[first_view(views)])[0]


def test_it_opens_at_a_training_camera_with_our_own_picture(made):
    path, ours = made
    with opened(path, size=(64, 48)) as page:
        first = picture(page)
        assert psnr(ours, torch.tensor(first / 255)) > 30
        assert page.title() == TITLE
        page.add_style_tag(content="aside { display: none }")
        page.drag_and_drop("canvas", "canvas", target_position={"x": 40, "y": 24})
        assert np.abs(picture(page, unlike=first) / 255 - first / 255).mean() > 0.03


def test_offline_it_says_what_it_needs(made):
    with opened(made[0], size=(400, 300), is_online=False) as page:
        page.wait_for_function("document.querySelector('aside').innerText.includes('internet')")
        assert "splat.ply opens in any" in page.inner_text("aside")
