"""Opens a page from disk in headless Chromium, with its libraries from `make setup`."""

import io
import os
import re
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

LIBRARIES = Path(sys.prefix, "node", "node_modules")
NAMES = ("chromium", "chromium-browser", "google-chrome")
FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-quic"]
REMOTE = re.compile("^https?:")


def answer(route):
    if found := re.search(r"/npm/(.+)@[\d.]+/(.+)", route.request.url):
        headers = {"access-control-allow-origin": "*", "content-type": "text/javascript"}
        route.fulfill(path=LIBRARIES / found[1] / found[2], headers=headers)
    else:
        route.abort()


@contextmanager
def opened(path, *, size, is_online=True, is_phone=False, held=None):
    """No request leaves the browser. The page's own hashes still check what it is given.

    With a list as `held`, requests wait there for `answer`, and the test sets the page's clock.
    """
    if not (program := next(filter(None, map(shutil.which, NAMES)), None)):
        report = pytest.fail if os.environ.get("CUDA_FARM_REQUIRE_BROWSER") else pytest.skip
        report("Chromium isn't installed")

    def handle(route):
        if held is not None:
            held.append(route)
        elif is_online:
            answer(route)
        else:
            route.abort()

    with sync_playwright() as playwright:
        flags = [*FLAGS, "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        viewport = {"width": size[0], "height": size[1]}
        page = browser.new_page(viewport=viewport, is_mobile=is_phone, has_touch=is_phone)
        page.set_default_timeout(120_000)
        page.route(REMOTE, handle)
        if held is not None:
            page.clock.install()
        page.goto(path.as_uri(), wait_until="domcontentloaded")
        yield page
        browser.close()


def picture(page, *, unlike=None):
    """Of the canvas, once it shows something new and has stopped changing."""
    earlier = None
    for _ in range(100):
        shot = page.screenshot(style="aside { display: none }")
        now = np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"))
        if now.any() and np.array_equal(now, earlier) and not np.array_equal(now, unlike):
            return now
        earlier = now
        page.wait_for_timeout(300)
    raise AssertionError(f"Nothing new was drawn. The page says: {page.inner_text('aside')}")
