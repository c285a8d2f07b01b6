"""How the viewer's libraries get into its page, from a server of our own."""

import threading
import time

import pytest

from farm_splat.results import libraries
from farm_splat.results.libraries import MIRROR_VARIABLE, with_libraries
from farm_splat.results.viewer import PAGE
from tests.job_bundles.gsplat_pipeline.browser import LIBRARIES
from tests.rehearsal.loopback import LoopbackServer

BARE = PAGE.read_text("utf-8")


@pytest.fixture
def server(tmp_path, monkeypatch):
    def respond(request):
        server.asked.append(request.target)
        content = (LIBRARIES / request.target[1:]).read_bytes()
        return server.spoil(content) if "Pass.js" in request.target else (200, {}, content)

    with LoopbackServer(respond) as server:
        server.asked, server.spoil = [], lambda content: (200, {}, content)
        monkeypatch.setenv(MIRROR_VARIABLE, server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        yield server


def test_they_come_with_their_licences_and_only_a_damaged_one_is_fetched_again(server, tmp_path):
    page = with_libraries(BARE)
    for package in ("three", "@sparkjsdev/spark"):
        assert (LIBRARIES / package / "LICENSE").read_text("utf-8") in page
    server.asked.clear()
    next(tmp_path.glob("cache/cuda-farm/viewer/*")).write_text("cut o")
    assert (with_libraries(BARE) == page, len(server.asked)) == (True, 1)


def test_a_cache_that_cannot_be_written_does_not_keep_them_out(server, tmp_path):
    (tmp_path / "cache").touch()
    assert "data:text/javascript" in with_libraries(BARE)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda content: (200, {}, content + b";"), "Pass.js: it has the wrong hash"),
        (lambda _: (404, {}, b""), "Pass.js: HTTP Error 404"),
        (lambda _: None, "Pass.js: Remote end closed"),
    ],
)
def test_a_bad_download_leaves_the_page_to_fetch_them(server, capsys, spoil, said):
    server.spoil = spoil
    assert with_libraries(BARE) == BARE
    assert said in capsys.readouterr().out


def test_a_server_that_never_answers_is_not_waited_for(server, capsys, monkeypatch):
    monkeypatch.setattr(libraries, "MOST_SECONDS", 1)
    released, started = threading.Event(), time.monotonic()
    server.spoil = lambda _: released.wait(60) and None
    page = with_libraries(BARE)
    released.set()
    assert (page == BARE, time.monotonic() - started < 30) == (True, True)
    assert (
        "need the internet, as its libraries couldn't be had: they took" in capsys.readouterr().out
    )
