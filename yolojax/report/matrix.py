"""The report's confusion matrix, of the classes that matter most when there are many."""

import collections
import math
from collections.abc import Sequence

from yolojax.display.page import Html, join, table, tag
from yolojax.report.mistakes import NOTHING
from yolojax.report.review import Confusion

MOST_CLASSES, MOST_RIVALS, MOST_ON_A_PHONE = 20, 6, 8
_OTHERS, _DETECTED = -2, "detected as"


def overall_matrix(confusion: Confusion, names: Sequence[str], verb: str = _DETECTED) -> Html:
    """The classes with the most mistakes. The rest share a row and a column."""
    mistakes = collections.Counter[int]()
    for (true, detected), count in confusion.items():
        for label in {true, detected} - {NOTHING}:
            mistakes[label] += count * (true != detected)
    return _matrix(
        confusion, sorted(label for label, _ in mistakes.most_common(MOST_CLASSES)), names, verb
    )


def class_matrices(confusion: Confusion, names: Sequence[str]) -> dict[int, Html]:
    """Each class's own row and column, against the classes that it is most confused with."""
    own: dict[int, Confusion] = collections.defaultdict(collections.Counter)
    for cell, count in confusion.items():
        for label in set(cell) - {NOTHING}:
            own[label][cell] = count
    return {label: _row_and_column(label, cells, names) for label, cells in own.items()}


def _row_and_column(label: int, cells: Confusion, names: Sequence[str]) -> Html:
    row = {detected: count for (true, detected), count in cells.items() if true == label}
    column = {true: count for (true, detected), count in cells.items() if detected == label}
    return tag(
        "div",
        _shares("Its boxes were detected as", label, row, names, "nothing (missed)"),
        _shares("Its detections were really", label, column, names, "nothing (false alarm)"),
    )


def _shares(
    heading: str, label: int, counts: dict[int, int], names: Sequence[str], nothing: str
) -> Html:
    ranked = collections.Counter(counts).most_common()
    rows = [
        (nothing if other == NOTHING else names[other], count, other == label)
        for other, count in ranked[:MOST_RIVALS]
    ]
    rest = ranked[MOST_RIVALS:]
    if rest:
        rows.append((f"{len(rest)} more", sum(count for _, count in rest), False))
    total = sum(counts.values())
    bars = (
        tag(
            "li",
            tag("span", name),
            f"{count:,}",
            class_="right" if right else None,
            style=f"--share:{count / total:.0%}",
        )
        for name, count, right in rows
    )
    return tag("div", tag("h3", heading), tag("ul", *bars), class_="shares") if rows else Html()


def _matrix(confusion: Confusion, labels: list[int], names: Sequence[str], verb: str) -> Html:
    """Among the other classes, hits and confusions share one cell, which is therefore grey."""
    cells, kept = collections.Counter[tuple[int, int]](), {*labels, NOTHING}
    for true, detected in confusion:
        row, column = (label if label in kept else _OTHERS for label in (true, detected))
        cells[row, column] += confusion[true, detected]
    # A detector can always miss, whereas a classifier nearly always answers.
    order = [*labels, *(each for each in (_OTHERS, NOTHING) if any(each in cell for cell in cells))]
    order += [NOTHING] * (verb == _DETECTED and NOTHING not in order)
    words = {label: names[label] for label in labels} | {_OTHERS: "others", NOTHING: "nothing"}

    def heading(label: int) -> Html:
        return tag("th", tag("i" if label < 0 else "span", words[label]), title=words[label])

    def cell(true: int, detected: int) -> Html:
        count = cells[true, detected]
        if not count:
            return tag("td")
        depth = 0.12 + 0.5 * math.log1p(count) / math.log1p(max(cells.values()))
        return tag(
            "td",
            str(count),
            class_="wrong" if true != detected else "right" if true >= 0 else "mixed",
            style=f"--depth:{depth:.0%}",
            title=f"{words[true]} {verb} {words[detected]}",
        )

    head = tag(
        "tr",
        tag("th", f"true ↓  {verb.removesuffix(' as')} →", class_="corner"),
        *map(heading, order),
    )
    rows = (tag("tr", heading(true), *(cell(true, other) for other in order)) for true in order)
    grid = tag("table", tag("thead", head), tag("tbody", *rows))
    if len(order) <= MOST_ON_A_PHONE:
        return tag("div", grid, class_="matrix large")
    return join([tag("div", grid, class_="matrix"), _commonest(confusion, names, verb)])


def _commonest(confusion: Confusion, names: Sequence[str], verb: str) -> Html:
    """In place of a matrix that a phone has no room for."""
    wrong = collections.Counter({cell: n for cell, n in confusion.items() if cell[0] != cell[1]})
    rows = (
        (*("nothing" if label == NOTHING else names[label] for label in cell), f"{count:,}")
        for cell, count in wrong.most_common(MOST_CLASSES)
    )
    return tag("div", table(("True", verb.capitalize(), "Times"), rows), class_="confusions")
