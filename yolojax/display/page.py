"""Self-contained web pages. Every string is text, and is escaped, unless it is `Html`."""

import base64
import hashlib
import html
import re
from collections.abc import Iterable, Sequence
from importlib import resources

# Control characters, and the surrogates that stand for the bytes of a name that is not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_VOID = ("br", "img", "input", "link", "meta")
_MOST_COLUMNS_ON_A_PHONE = 4
_POLICY = "default-src 'none'; img-src 'self' data:; connect-src 'self'; style-src 'unsafe-inline'"


class Html(str):
    """Markup that is safe as it stands. Any operation on it gives plain text again."""


def escape(text: str) -> Html:
    return text if isinstance(text, Html) else Html(html.escape(_UNPRINTABLE.sub("\ufffd", text)))


def join(parts: Iterable[str]) -> Html:
    return Html("".join(map(escape, parts)))


def tag(element: str, /, *children: str, **attributes: object) -> Html:
    """`class_` is written `class`, and `data_for` `data-for`. None and False are left out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{"" if value is True else escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None and value is not False
    )
    closing = "" if element in _VOID else f"</{element}>"
    return Html(f"<{element}{written}>{join(children)}{closing}")


def section(heading: str, explanation: str, *children: str, **attributes: object) -> Html:
    note = tag("p", explanation, class_="note") if explanation else ""
    return tag("section", tag("h2", heading), note, *children, **attributes)


def figures(pairs: Iterable[tuple[str, str]], **attributes: object) -> Html:
    """A row of large values, from (label, value) pairs."""
    tiles = (tag("div", tag("dt", label), tag("dd", value)) for label, value in pairs)
    return tag("dl", *tiles, class_="figures", **attributes)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], **attributes: object) -> Html:
    """The first column is set to the left, and the others, as numbers, to the right."""
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))
    stacks, lines = len(headings) > _MOST_COLUMNS_ON_A_PHONE, []
    for row in rows:
        cells = zip(row, headings, strict=True)
        lines.append(tag("tr", *(tag("td", c, data_heading=stacks and h) for c, h in cells)))
    attributes["class_"] = f"{attributes.get('class_') or ''} {'stacks' * stacks}".strip() or None
    return tag("div", tag("table", head, tag("tbody", *lines), **attributes), class_="table")


def asset(package: str, name: str) -> str:
    """A style sheet or script that comes with one of our packages."""
    return resources.files(package).joinpath(name).read_text("utf-8")


def page(title: str, *body: str, style: str = "", script: str = "") -> str:
    """`style` and `script` are our own code, never the user's text.

    The browser is told to run no other script, and to fetch from nowhere but the page's origin.
    """
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", title),
        tag("link", rel="icon", href="data:,"),
        tag("style", Html(asset("yolojax.display", "page.css") + style)),
    )
    content = tag("body", tag("main", *body), tag("script", Html(script)) if script else "")
    return f"<!doctype html>\n{tag('html', head, content, lang='en')}\n"
