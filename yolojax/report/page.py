"""The page of `eval --report`. It holds a view of all classes and one of each, and `report.js`
shows the one that is chosen."""

import json
from collections.abc import Iterator, Mapping, Sequence

from yolojax.display.page import Html, asset, figures, join, page, section, table, tag
from yolojax.display.svg_chart import Axis, Colour, Series, chart
from yolojax.formats.classes import listed
from yolojax.metrics.coco_map import CocoScore, coco_figures
from yolojax.metrics.measures import MAP
from yolojax.report import matrix
from yolojax.report.pictures import key
from yolojax.report.review import RECALLS, THRESHOLDS, Findings, Review

_COLOURS: tuple[Colour, ...] = "red", "green", "amber", "grey"
_MOST_CURVES = 100


def report_page(
    title: str,
    origin: str,
    names: Sequence[str],
    review: Review,
    coco: CocoScore | None,
    pictures: Mapping[int, Html],
    issues: Html,
) -> str:
    settings = review.settings
    summary = (
        f"{origin}: {review.images:,} images, {review.overall.tally.truths:,} boxes. A detection"
        f" counts above a score of {settings.thresh:g}, and is right above an IoU of"
        f" {settings.iou_thresh:g}."
        + (
            f" AP is the mean precision at {settings.points} recalls (--points)."
            if settings.points
            else ""
        )
    )
    options = (tag("option", names[label], value=label) for label in review.classes)
    planner = tag("select", tag("option", "All classes", value="all"), *options, id="class")
    views = {None: review.overall} | review.classes
    return page(
        f"{title}: yolojax report",
        tag("header", tag("h1", title), tag("label", "Class ", planner)),
        tag("p", summary, class_="note"),
        _views({label: _figures(review, label, each) for label, each in views.items()}),
        _views({None: figures(coco_figures(coco))}) if coco else "",
        tag("div", *_curves(review, views, names), class_="columns"),
        tag("div", _confusion(review, names), _class_table(review, names), class_="columns wide"),
        _gallery(views, pictures, settings.thresh),
        issues,
        style=asset("yolojax.report", "pictures.css") + asset("yolojax.report", "report.css"),
        script=asset("yolojax.report", "pictures.js") + asset("yolojax.report", "report.js"),
    )


def _key(label: int | None) -> str:
    return "all" if label is None else str(label)


def _views(parts: Mapping[int | None, Html]) -> Html:
    return join(
        tag("div", part, data_view=_key(label), hidden=label is not None)
        for label, part in parts.items()
    )


def _figures(review: Review, label: int | None, findings: Findings) -> Html:
    tally, best, settings = findings.tally, findings.best(), review.settings
    measure, at = (
        review.measure.title.replace("mAP", "mAP" if label is None else "AP"),
        f"at {settings.thresh:g}",
    )
    measure = f"Darknet {measure}" if review.measure == MAP else measure
    at_best = findings.at(best[0]) if best else None
    return figures(
        [
            (f"{measure}@{settings.iou_thresh:.2f}", f"{findings.ap:.4f}"),
            ("Best threshold", f"{best[0]:.2f}" if best else "none"),
            ("Precision at best", f"{at_best.precision:.3f}" if at_best else "none"),
            ("Recall at best", f"{at_best.recall:.3f}" if at_best else "none"),
            (f"F1 {at}", f"{tally.f1:.3f}"),
            (f"Precision {at}", f"{tally.precision:.3f}"),
            (f"Recall {at}", f"{tally.recall:.3f}"),
            (f"Misses {at}", f"{tally.truths - tally.tp:,}"),
            (f"False alarms {at}", f"{tally.fp:,}"),
        ]
    )


def _curves(
    review: Review, views: Mapping[int | None, Findings], names: Sequence[str]
) -> Iterator[Html]:
    axes = Axis("recall", 0, 1), Axis("precision", 0, 1)
    curves = {label: _precision_curves(review, label, names) for label in views}
    yield section(
        "Precision against recall",
        f"The area under a curve is {'close to ' * bool(review.settings.points)}its AP."
        " A class with no boxes counts as 0.",
        _views({label: chart(series, *axes, height=300) for label, series in curves.items()}),
    )
    yield section(
        "F1 against threshold",
        "A higher threshold gives fewer false alarms and more misses.",
        _views({label: _f1_chart(findings) for label, findings in views.items()}),
        _slider(views),
    )


def _slider(views: Mapping[int | None, Findings]) -> Html:
    """`report.js` reads the figures at any of `THRESHOLDS` from these counts."""
    tallies = {
        _key(label): {
            "truths": findings.tally.truths,
            "counts": findings.counts.tolist(),
            "best": (findings.best() or [0.25])[0],
        }
        for label, findings in views.items()
    }
    steps = {"min": THRESHOLDS[0], "max": THRESHOLDS[-1], "step": THRESHOLDS[0]}
    data = json.dumps(tallies, separators=(",", ":"))
    slider = tag("input", type="range", id="thresh", **steps, data_tallies=data)
    return tag("div", tag("label", "Threshold", slider), tag("output", id="reading"), id="slider")


def _precision_curves(review: Review, label: int | None, names: Sequence[str]) -> list[Series]:
    def curve(name: str, findings: Findings, colour: Colour, faint: bool = False) -> Series:
        points = list(zip(RECALLS.tolist(), findings.precision.tolist(), strict=True))
        return Series(f"{name} {findings.ap:.3f}", points, colour, faint=faint)

    if label is not None:
        return [curve(names[label], review.classes[label], "blue")]
    few = len(review.classes) <= len(_COLOURS)
    commonest = sorted(review.classes.items(), key=lambda pair: -pair[1].tally.truths)
    each = [
        curve(names[label], findings, _COLOURS[place] if few else "grey", not few)
        for place, (label, findings) in enumerate(commonest[:_MOST_CURVES])
    ]
    return [*each, curve("mean", review.overall, "blue")]


def _f1_chart(findings: Findings) -> Html:
    pairs = list(zip(THRESHOLDS.tolist(), findings.tallies(), strict=True))
    series = [
        Series("precision", [(x, t.precision) for x, t in pairs if t.tp + t.fp], "green"),
        Series("recall", [(x, t.recall) for x, t in pairs], "amber"),
        Series("F1", [(x, t.f1) for x, t in pairs]),
    ]
    best = findings.best()
    if best:
        name = f"best: F1 {best[1]:.3f} at {best[0]:.2f}"
        series.append(Series(name, [best], "red", line=False, dots=True))
    return chart(
        series, Axis("score threshold", 0, 1), Axis("F1, precision, recall", 0, 1), height=300
    )


def _confusion(review: Review, names: Sequence[str]) -> Html:
    explanation = "A wrong class is both a miss and a false alarm."
    if len(review.classes) > matrix.MOST_CLASSES:
        explanation += (
            f" The matrix names the {matrix.MOST_CLASSES} classes with the most mistakes;"
            " choose any class for its own row and column."
        )
    overall = matrix.overall_matrix(review.confusion, names)
    each = matrix.class_matrices(review.confusion, names)
    return section("Confusion matrix", explanation, _views({None: overall} | each))


def _class_table(review: Review, names: Sequence[str]) -> Html:
    """The weakest first. A class with no boxes has an AP of 0 that says nothing of the model."""
    ranked = sorted(review.classes.items(), key=lambda pair: (pair[1].ap, -pair[1].tally.fp))
    rows = [
        (
            tag("button", names[label], value=label),
            f"{each.ap:.3f}",
            f"{each.tally.truths:,}",
            f"{each.tally.truths - each.tally.tp:,}",
            f"{each.tally.fp:,}",
            f"{best[0]:.2f}" if (best := each.best()) else "–",
        )
        for label, each in ranked
        if each.tally.truths
    ]
    headings = "Class", "AP", "Boxes", "Misses", "False alarms", "Best thresh"
    parts = [table(headings, rows, id="with-boxes")] if rows else []
    if boxless := len(names) - len(rows) - len(review.unscored):
        parts.append(tag("h3", f"With no boxes: {boxless}, each counted as 0 in mAP"))
    alarms = [
        (tag("button", names[label], value=label), f"{each.tally.fp:,}")
        for label, each in ranked
        if not each.tally.truths
    ]
    if alarms:
        parts.append(table(("Class", "False alarms"), alarms, id="without-boxes"))
    shown = review.unscored | review.classes.keys()
    absent = [name for label, name in enumerate(names) if label not in shown]
    if absent:
        parts.append(tag("p", f"Never detected either: {listed(absent)}.", class_="note"))
    if unscored := [names[label] for label in sorted(review.unscored)]:
        parts.append(tag("p", f"No image is labelled for: {listed(unscored)}.", class_="note"))
    explanation = (
        f"Misses and false alarms are counted at {review.settings.thresh:g}."
        " Choose a class to see it alone, or a heading to sort by it."
    )
    return section("Classes", explanation, tag("div", *parts, class_="lists"), id="classes")


def _gallery(
    views: Mapping[int | None, Findings], pictures: Mapping[int, Html], thresh: float
) -> Html:
    """Each picture is stored once. A view lists its own, as [place, misses, false alarms]."""
    places = {number: place for place, number in enumerate(pictures)}
    lists = {
        _key(label): [
            [places[verdict.number], *verdict.mistakes(label)]
            for verdict in findings.worst
            if verdict.number in places
        ]
        for label, findings in views.items()
    }
    excuses = {
        label: tag(
            "p",
            "There are mistakes, but their pictures were left out."
            if findings.worst
            else "No mistakes.",
        )
        for label, findings in views.items()
        if not lists[_key(label)]
    }
    return section(
        "Worst images",
        f"Those with the most misses and false alarms at {thresh:g}."
        " Click one to enlarge it, with every name.",
        key(),
        _views(excuses),
        tag(
            "div", *pictures.values(), id="gallery", class_="pictures", data_lists=json.dumps(lists)
        ),
    )
