"""Headless Chromium. A test module takes the fixtures with `pytest_plugins = ["browser"]`."""

import os
import shutil

import pytest

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


# The visible text that is under 11 px, or that reaches past the screen or a box that clips it.
_UNREADABLE = """() => {
  const faults = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, parent = node.parentElement, range = document.createRange();
    range.selectNodeContents(node);
    const box = range.getBoundingClientRect();
    if (!node.data.trim() || !box.width) continue;
    const { a, b } = parent.getCTM?.() ?? { a: 1, b: 0 };
    const size = parseFloat(getComputedStyle(parent).fontSize) * Math.hypot(a, b);
    let [left, right] = [0, innerWidth];
    for (let each = parent; each; each = each.parentElement) {
      if (getComputedStyle(each).overflowX === "visible") continue;
      const frame = each.getBoundingClientRect();
      [left, right] = [Math.max(left, frame.left), Math.min(right, frame.right)];
    }
    if (size < 11 || box.left < left - 1 || box.right > right + 1) faults.push(node.data);
  }
  return faults;
}"""


def check_on_a_phone(tab):
    """With `YOLOJAX_SCREENSHOTS` set to a folder, pictures of the page are left there."""
    for width in (1280, 390):
        tab.set_viewport_size({"width": width, "height": 900})
        if folder := os.environ.get("YOLOJAX_SCREENSHOTS"):
            name = os.environ["PYTEST_CURRENT_TEST"].split("::")[1].split()[0]
            tab.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert tab.evaluate(_UNREADABLE) == []


@pytest.fixture(scope="module")
def chromium():
    """Per module, so that neither the browser nor its event loop stays around other tests."""
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("there is no chromium on PATH")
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
