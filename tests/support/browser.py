"""Headless Chromium. A test module takes the fixtures with `pytest_plugins = ["browser"]`."""

import shutil

import pytest
from helpers import missing

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def chromium():
    """Per module, so that neither the browser nor its event loop stays around other tests."""
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        missing("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        yield browser
        browser.close()


@pytest.fixture
def tab(chromium):
    """A Playwright page, with every address that it asked for in `tab.requested`.

    A script error, a dialog or a breach of the page's content policy fails the test.
    """
    page, faults = chromium.new_page(viewport={"width": 1280, "height": 900}), []
    page.requested = []

    def on_console(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    page.on("request", lambda request: page.requested.append(request.url))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", on_console)
    yield page
    page.close()
    assert not faults
