"""Two detectors on the same images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolojax.dataset.dataset import Dataset
from yolojax.display.listener import Listener
from yolojax.display.page import Html, section, tag
from yolojax.media.images import Pixels
from yolojax.metrics import bootstrap
from yolojax.metrics.darknet_map import MapSettings, Score, ScoredImage
from yolojax.metrics.measures import MAP
from yolojax.metrics.nms import selected
from yolojax.report import pictures
from yolojax.report.differences import MOST_SHOWN, PICTURE_BYTES, Comparison, Direction, heading
from yolojax.report.mistakes import Verdict, judge
from yolojax.report.review import THRESHOLDS, Counts, best_threshold

MOST_KEPT = 300  # detections of an image, beyond its count of truths

_STYLE = """
.pictures { --column: 520px; }
.pair { display: grid; gap: 6px; }
.pair { grid-template-columns: repeat(auto-fit, minmax(min(240px, 100%), 1fr)); }
.pair p { margin: 2px 0 0; font-size: 12px; }
"""


class ModelResults:
    """What is kept of one model's pass over the images."""

    def __init__(self, weights: str, classes: int, settings: MapSettings) -> None:
        self.weights, self.settings, self.record = weights, settings, bootstrap.MatchRecord()
        self._counts, self._images = Counts(classes), dict[int, ScoredImage]()
        self.verdicts: dict[int, Verdict] = {}

    def observe(self, image: ScoredImage) -> None:
        self.record.observe(image)
        self._counts.add(image.matches)
        most = MOST_KEPT * image.tiles + len(image.truths)
        rows = (image.found.scores > THRESHOLDS[0]).nonzero()[0][:most]
        kept = image._replace(found=selected(image.found, rows), matches=image.matches[rows])
        self._images[image.number] = kept

    def conclude(self, score: Score, thresh: float | None) -> None:
        """Without a `thresh`, mistakes count at the model's best, since recipes score unalike."""
        best = best_threshold(self._counts.by_class().sum(0), score.total.truths)
        self.thresh = thresh if thresh is not None else best[0] if best else self.settings.thresh
        self.verdicts = {number: self.verdict(number) for number in self._images}

    def verdict(self, number: int, crops: np.ndarray | None = None) -> Verdict:
        return judge(
            self._images[number], MapSettings(self.settings.iou_thresh, self.thresh), crops
        )


class Change(NamedTuple):
    before: Verdict
    after: Verdict

    @property
    def gain(self) -> int:
        return sum(self.before.mistakes()) - sum(self.after.mistakes())


@dataclass(frozen=True, repr=False)
class DetectorComparison(Comparison):
    style = _STYLE

    first: ModelResults
    second: ModelResults
    changes: list[Change]  # of the images whose count of mistakes differs, the largest first

    @classmethod
    def of(
        cls, first: ModelResults, second: ModelResults, dataset: Dataset, names: Sequence[str]
    ) -> "DetectorComparison":
        both = sorted(first.verdicts.keys() & second.verdicts.keys())
        changes = (Change(first.verdicts[number], second.verdicts[number]) for number in both)
        changed = sorted((each for each in changes if each.gain), key=lambda each: -abs(each.gain))
        differences = bootstrap.differences(
            first.record, second.record, len(names), len(dataset.unlabelled_classes())
        )
        weights, measure = (
            (first.weights, second.weights),
            f"{MAP.on(dataset.is_trained_on).name}@{first.settings.iou_thresh:.2f}",
        )
        return cls(weights, measure, dataset, names, *differences, first, second, changed)

    def settings(self) -> dict[str, object]:
        thresholds = [self.first.thresh, self.second.thresh]
        return {"iou_thresh": self.first.settings.iou_thresh, "thresholds": thresholds}

    def changed(self) -> list[dict[str, object]]:
        return [
            {"image": self.dataset.images[a.number], "a": a.mistakes(), "b": b.mistakes()}
            for a, b in self.changes
        ]

    def gallery(self, direction: Direction, listener: Listener) -> Html:
        changes = [each for each in self.changes if (each.gain > 0) == (direction == "better")]

        def half(letter: str, verdict: Verdict, pixels: Pixels) -> Html:
            misses, alarms = verdict.mistakes()
            counts = f"{letter}: {misses} missed, {alarms} false alarm{'s' * (alarms != 1)} "
            scene = pictures.verdict_scene(verdict, self.names, pixels, pictures.USUAL)
            return tag("div", scene, tag("p", counts, pictures.left_out(verdict)))

        def draw(change: Change, image: str, pixels: Pixels) -> Html:
            worse_first = change if change.gain > 0 else change[::-1]
            crops = next((each.crops for each in worse_first if each.crops is not None), None)
            pair = tag(
                "div",
                half("A", self.first.verdict(change.before.number, crops), pixels),
                half("B", self.second.verdict(change.after.number, crops), pixels),
                class_="pair",
            )
            return tag("figure", pair, tag("figcaption", pictures.path_text(image)), tabindex=0)

        chosen = ((change.before.number, change) for change in changes[:MOST_SHOWN])
        shown = [
            each for _, each in pictures.drawn(chosen, draw, PICTURE_BYTES, self.dataset, listener)
        ]
        explanation = (
            f"The {len(shown)} that changed most, by misses and false alarms. A detection of A"
            f" counts above {self.first.thresh:g}, and one of B above {self.second.thresh:g}."
        )
        body = [pictures.key(), tag("div", *shown, class_="pictures")] if shown else []
        return section(
            heading(len(changes), direction), explanation * bool(shown), *body, id=direction
        )
