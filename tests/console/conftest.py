import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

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
