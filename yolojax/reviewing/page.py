"""The review page. `review.js` fetches the user's names and paths, and sets them as text."""

from yolojax.display.page import asset, page, tag

_BUTTONS = {
    "accept": ("Accept", "A"),
    "reject": ("Reject", "X"),
    "undo": ("Undo", "U"),
    "back": ("Back", "B"),
    "skip": ("Skip", "S"),
    "confirm": ("Confirm image", "Enter"),
}
_HELP = (
    "Drag to draw a box, or to move the chosen one or its corners. N chooses the next box, and D"
    " draws one in the middle. The arrows move it, and with Shift resize it. 1 to 9 give it a"
    " class, and C opens the list. Zoom with + and −, or Ctrl and the wheel."
)


def review_page() -> str:
    buttons = (
        tag("button", text, " ", tag("kbd", key), id=name) for name, (text, key) in _BUTTONS.items()
    )
    return page(
        "yolojax review",
        tag("header", tag("h1", "Review"), tag("progress", id="progress"), tag("span", id="left")),
        tag("div", tag("label", "Class ", tag("select", id="class")), *buttons, id="tools"),
        tag("p", tag("strong", id="reasons"), " ", tag("span", id="detail"), id="about"),
        tag("p", id="message", role="alert"),
        tag(
            "div",
            tag(
                "div",
                tag("img", id="photo", alt="", draggable="false"),
                tag("div", id="boxes"),
                id="stage",
            ),
            id="frame",
        ),
        tag("p", tag("code", id="file"), tag("br"), _HELP, class_="note"),
        style=asset("yolojax.reviewing", "review.css"),
        script=asset("yolojax.reviewing", "review.js"),
    )
