"""Whether a page can be read on a phone."""

import os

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
    faults = tab.evaluate(_UNREADABLE)
    assert not faults, faults
