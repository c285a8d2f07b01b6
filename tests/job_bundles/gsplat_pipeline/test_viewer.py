"""viewer.html in a real browser."""

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from farm_splat.results.libraries import MIRROR_VARIABLE
from farm_splat.results.ply import sound_splats
from farm_splat.results.viewer import first_view, write_viewer
from farm_splat.training.loss import psnr
from farm_splat.training.splats import first_splats, render
from farm_splat.training.views import Views
from tests.job_bundles.gsplat_pipeline.browser import REMOTE, answer, opened, picture

TITLE = "</title><script>alert(1)</script> é $camera"


@pytest.fixture(scope="module")
def made(prepared, tmp_path_factory):
    """Long splats whose colour depends on the view, so that every part of the packing shows."""
    torch.manual_seed(0)
    views = Views(prepared / "dataset", side=64, device="cpu")
    splats = first_splats(views.scene, most=1000, degree=3, opacity=0.7)
    splats["scales"] += torch.tensor([0, -1, -2])
    splats["shN"] = torch.randn_like(splats["shN"]) * 0.2
    folder = tmp_path_factory.mktemp("a viewer é")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        with pytest.MonkeyPatch.context() as offline:
            offline.setenv(MIRROR_VARIABLE, (folder / "nothing").as_uri())
            write_viewer(sound_splats(splats), views, folder / "bare.html", title=TITLE)
        write_viewer(sound_splats(splats), views, folder / "viewer.html", title=TITLE)
    return folder / "viewer.html", render(splats, views[first_view(views)])[0]


@pytest.fixture
def bare(made):
    """The same page, from a job that couldn't get the libraries."""
    return made[0].with_name("bare.html")


def says(page, text):
    expect(page.locator("#note")).to_contain_text(text, timeout=60_000)


@pytest.mark.long
def test_it_opens_offline_at_a_training_camera_with_our_own_picture_and_outlives_its_context(made):
    path, ours = made
    with opened(path, size=(64, 48), is_online=False) as page:
        first = picture(page)
        assert psnr(ours, torch.tensor(first / 255)) > 30
        assert page.title() == TITLE
        says(page, "right-drag")
        page.add_style_tag(content="aside { display: none }")
        page.drag_and_drop("canvas", "canvas", target_position={"x": 40, "y": 24})
        turned = picture(page, unlike=first)
        assert np.abs(turned / 255 - first / 255).mean() > 0.03

        loss = page.evaluate_handle(
            "document.querySelector('canvas').getContext('webgl2').getExtension('WEBGL_lose_context')"
        )
        loss.evaluate("loss => loss.loseContext()")
        says(page, "took back the graphics memory")
        loss.evaluate("loss => loss.restoreContext()")
        says(page, "Drag to turn")
        assert np.abs(picture(page) / 255 - turned / 255).mean() < 0.005


@pytest.mark.long
def test_it_names_what_keeps_it_from_drawing(made, bare, tmp_path):
    whole, copy = made[0].read_bytes(), tmp_path / "copy.html"
    splats_at = whole.index(b'id="splats">')
    with opened(bare, size=(400, 300), is_online=False) as page:
        says(page, "needs the internet")
        says(page, "splat.ply opens in any")

        def open_copy(content):
            copy.write_bytes(content)
            page.goto(copy.as_uri())

        open_copy(whole[: splats_at + (len(whole) - splats_at) * 505 // 1000])
        says(page, "cut off: it holds 50% of the splats")
        open_copy(whole[: splats_at - 500])
        says(page, "This copy is cut off")
        open_copy(whole[: splats_at // 2])
        says(page, "This copy is cut off")
        open_copy(whole.replace(b"base64,", b"base64,AAAA", 1))
        says(page, "The libraries can't be read")
        open_copy(whole[: splats_at + 12] + b"AAAA" + whole[splats_at + 16 :])
        says(page, "this copy is damaged")
        page.add_init_script("HTMLCanvasElement.prototype.getContext = () => null")
        open_copy(whole)
        says(page, "takes WebGL 2")


@pytest.mark.long
def test_a_phone_waits_for_a_slow_cdn_and_is_turned_and_turned_back(bare):
    with opened(bare, size=(200, 400), is_phone=True, held=(held := [])) as page:
        page.clock.run_for(5000)
        says(page, "Still waiting for cdn.jsdelivr.net")
        page.route(REMOTE, answer)
        for route in held:
            answer(route)
        says(page, "pinch")
        for width, height in ((400, 200), (200, 400)):
            page.set_viewport_size({"width": width, "height": height})
            page.wait_for_function(f"document.querySelector('canvas').height == {height}")
            assert page.evaluate("[innerWidth, visualViewport.scale]") == [width, 1]
