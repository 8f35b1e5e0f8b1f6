"""Which images need a look, the most useful first, and what a model suggests for each."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from yolojax.dataset.dataset import Dataset
from yolojax.formats.classes import listed
from yolojax.formats.labels import Row
from yolojax.metrics.darknet_map import ScoredImage
from yolojax.metrics.label_issues import NONE, LabelIssues
from yolojax.metrics.nms import best_overlaps, selected
from yolojax.report.work_list import work_list

LEAST_SCORE, MOST_SUGGESTIONS, SAME_OBJECT = 0.15, 50, 0.5
_USUAL_WORTH = 0.3  # of an image whose labels are a model's, or have a gap; suspicions run to 1


class Suggestion(NamedTuple):
    """`row` is the model's box, or None if it only doubts a label. `label` is the doubted box."""

    text: str
    row: Row | None
    label: Row | None = None


class Entry(NamedTuple):
    image: str
    reasons: list[str]
    suggestions: list[Suggestion]
    worth: float


class Findings:
    """What a model's pass over one list shows."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._issues = names, LabelIssues(len(names))
        self._unmatched: dict[int, list[tuple[float, Suggestion]]] = {}

    def observe(self, image: ScoredImage) -> None:
        if not image.record.by_model:  # it would only agree with itself
            self._issues.observe(image)
        found = image.unfiltered or image.found
        is_open = np.isin(found.labels, list(image.record.unlabelled)) | image.record.by_model
        is_open &= (found.scores > LEAST_SCORE) & np.isfinite(found.boxes).all(1)
        found = selected(found, np.flatnonzero(is_open))
        is_new = best_overlaps(found.boxes, image.truths[:, 1:])[0] < SAME_OBJECT
        self._unmatched[image.number] = [
            (
                score,
                Suggestion(f"the model sees {self._names[label]} at {score:.2f}", (label, *box)),
            )
            for box, label, score in zip(*(x[is_new].tolist() for x in found), strict=True)
        ][:MOST_SUGGESTIONS]

    def by_image(self, images: Dataset) -> dict[int, list[tuple[float, Suggestion]]]:
        """Each suggestion with what it is worth."""
        found = collections.defaultdict(list, self._unmatched)
        for each in work_list(self._issues.ranked(), images, self._names):
            suspect = each.suspect
            row, label = (
                None if suspect[side] == NONE else (int(suspect[side]), *suspect[box].tolist())
                for side, box in (("detected", "box"), ("labelled", "label_box"))
            )
            suggestion = Suggestion(each.detail, cast(Row | None, row), cast(Row | None, label))
            found[int(suspect["image"])].append((float(suspect["suspicion"]), suggestion))
        return found


def entries_of(images: Dataset, names: Sequence[str], findings: Findings | None) -> Iterator[Entry]:
    """An image that a person has confirmed comes back only for a class that was added since."""
    suggested = findings.by_image(images) if findings else {}
    for index, image in enumerate(images.images):
        record = images.record(index)
        own = sorted(suggested.get(index, []), key=lambda pair: -pair[0])
        reasons = ["A model made these labels."] * record.by_model
        if missing := [names[label] for label in sorted(record.unlabelled) if label < len(names)]:
            reasons.append(f"It is not yet labelled for {listed(missing)}.")
        if own and not (reasons or record.confirmed):
            reasons.append("The model disagrees with a label.")
        if reasons:
            worths = [_USUAL_WORTH * bool(record.by_model or missing), *(pair[0] for pair in own)]
            worth = max(worths) + 0.1 * min(sum(worths) - max(worths), 2)
            yield Entry(image, reasons, [pair[1] for pair in own[:MOST_SUGGESTIONS]], worth)
