import os
import shutil
import sys
import uuid
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.pipeline import PATIENCE, QUICK_CARRIER, Pipeline
from tests.support.shop import FaultyShop
from tidegate._support.processes import Child, free_port

expect.set_options(timeout=PATIENCE * 1000)

QUIET_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


# For a module only: Playwright's event loop would stand in the way of later asyncio tests.
@pytest.fixture(scope="module")
def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    chosen = os.environ.get("TIDEGATE_TEST_CHROMIUM")
    path = next(filter(None, map(shutil.which, [chosen] if chosen else names)), None)
    if path is None:
        stop = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
        stop("Chromium is missing: put it on PATH, or name it in TIDEGATE_TEST_CHROMIUM.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET_FLAGS)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def desk(chromium, bootstrap_servers, tmp_path_factory):
    folder, prefix = tmp_path_factory.mktemp("console"), f"test-{uuid.uuid4().hex[:12]}."
    reference = {"properties": {"reference": {"type": "integer"}}}
    settings = {
        "timing": {"queue_timeout": "100ms", "send_grace": "3s"},
        "tools": QUICK_CARRIER | {"send_email": {"arguments": reference}},
    }
    with ExitStack() as stack:
        shop = stack.enter_context(FaultyShop(folder / "shop"))
        desk = Pipeline(bootstrap_servers, prefix, folder, shop.url, **settings)
        stack.enter_context(desk)
        workers, port = desk.start(wait=False), free_port()
        command = [sys.executable, "-m", "tidegate", "console", "--demo", "--port", str(port)]
        server = Child("console", [*command, "--config", desk.config], log=folder / "console.log")
        stack.enter_context(server)
        desk.until_ready(server)
        desk.until_ready(workers)
        desk.url, desk.shop = f"http://127.0.0.1:{port}", shop
        yield desk
        assert server.stop() == 0 and "Traceback" not in server.output()
    desk.delete_topics()


@pytest.fixture
def visit(chromium, desk):
    """Opens a page. A script's error, or anything that the CSP blocks, fails the test."""
    faults, contexts = [], []

    def note(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def open_page(place="", *, url=desk.url, **device):
        contexts.append(chromium.new_context(**device))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", note)
        page.goto(f"{url}/#{place}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
