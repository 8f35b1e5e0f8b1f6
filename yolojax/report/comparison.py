"""Two models on the same images: their differences as a table, as JSON and as a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolojax.data.dataset import Dataset
from yolojax.data.images import Pixels
from yolojax.display.listener import Listener
from yolojax.display.page import Html, asset, figures, page, section, table, tag
from yolojax.formats import kinds
from yolojax.formats.class_names import listed
from yolojax.formats.outputs import write_json, write_text
from yolojax.report import pictures
from yolojax.report.mistakes import Verdict, judge
from yolojax.report.review import THRESHOLDS, Counts, best_threshold
from yolojax.scoring import bootstrap
from yolojax.scoring.bootstrap import Difference
from yolojax.scoring.darknet_map import MapSettings, Score, ScoredImage
from yolojax.scoring.nms import selected

JSON_VERSION = 1
MOST_SHOWN, PICTURE_BYTES = 18, 1_800_000  # of each direction
MOST_KEPT = 300  # detections of an image, beyond its count of truths

_STYLE = """
.pictures { --column: 520px; }
.pair { display: grid; gap: 6px; }
.pair { grid-template-columns: repeat(auto-fit, minmax(min(240px, 100%), 1fr)); }
.pair p { margin: 2px 0 0; font-size: 12px; }
"""


class Entrant:
    """What is kept of one model's pass over the images."""

    def __init__(self, weights: str, classes: int, settings: MapSettings) -> None:
        self.weights, self.settings, self.record = weights, settings, bootstrap.Record()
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


@dataclass(frozen=True)
class Comparison:
    first: Entrant
    second: Entrant
    dataset: Dataset
    names: Sequence[str]
    overall: Difference
    classes: dict[int, Difference]
    changes: list[Change]  # of the images whose count of mistakes differs, the largest first

    @classmethod
    def of(
        cls, first: Entrant, second: Entrant, dataset: Dataset, names: Sequence[str]
    ) -> "Comparison":
        both = sorted(first.verdicts.keys() & second.verdicts.keys())
        changes = (Change(first.verdicts[number], second.verdicts[number]) for number in both)
        changed = sorted((each for each in changes if each.gain), key=lambda each: -abs(each.gain))
        differences = bootstrap.differences(first.record, second.record, len(names))
        return cls(first, second, dataset, names, *differences, changed)

    @property
    def measure(self) -> str:
        return f"mAP@{self.first.settings.iou_thresh:.2f}"

    def rows(self) -> list[list[str]]:
        """The headings, each class that has boxes, and then all together."""
        named = [
            *((self.names[i], d) for i, d in self.classes.items()),
            (self.measure, self.overall),
        ]
        return [
            ["class", "A", "B", "B - A", f"{bootstrap.LEVEL:.0%} interval", "verdict"],
            *(
                [
                    name,
                    f"{d.first:.4f}",
                    f"{d.second:.4f}",
                    f"{d.value:+.4f}",
                    _interval(d),
                    d.verdict,
                ]
                for name, d in named
            ),
        ]

    def conclusion(self) -> str:
        verdict, overall = self.overall.verdict, self.overall
        return (
            f"{verdict[0].upper()}{verdict[1:]}: {self.measure} changes by {overall.value:+.4f}"
            f" ({_interval(overall)}). The interval covers the choice of images, and not that of"
            f" the training's seed.{self._without_unknown_classes()}"
        )

    def _without_unknown_classes(self) -> str:
        """A class that one model has never learned can outweigh all the others."""
        unknown = [i for i, d in self.classes.items() if bool(d.first) != bool(d.second)]
        if not (
            unknown and (rest := [d.value for i, d in self.classes.items() if i not in unknown])
        ):
            return ""
        return (
            f" Without {listed([self.names[i] for i in unknown])}, which one of the models never"
            f" finds, the classes change by {sum(rest) / len(rest):+.4f} on average."
        )

    def write_json(self, path: Path) -> None:
        def entry(d: Difference) -> dict[str, object]:
            interval = {"low": d.low, "high": d.high, "verdict": d.verdict}
            return {"difference": d.value, "a": d.first, "b": d.second, **interval}

        images = [
            {
                "image": self.dataset.images[before.number],
                "a": before.mistakes(),
                "b": after.mistakes(),
            }
            for before, after in self.changes
        ]
        content = {
            "version": JSON_VERSION,
            **entry(self.overall),
            "iou_thresh": self.first.settings.iou_thresh,
            "weights": [self.first.weights, self.second.weights],
            "thresholds": [self.first.thresh, self.second.thresh],
            "classes": [
                {"id": i, "name": self.names[i], **entry(d)} for i, d in self.classes.items()
            ],
            "changed": images,
        }
        write_json(path, content, kinds.COMPARISON)

    def write_page(self, path: Path, listener: Listener) -> None:
        overall, (headings, *rows) = self.overall, self.rows()
        origin = (
            f"A is {self.first.weights}, and B is {self.second.weights}. Both were scored on the"
            f" {len(self.dataset):,} images of {self.dataset.source}."
        )
        tiles = [
            (f"{self.measure} of A", f"{overall.first:.4f}"),
            (f"{self.measure} of B", f"{overall.second:.4f}"),
            ("B - A", f"{overall.value:+.4f}"),
        ]
        content = page(
            "yolojax compare",
            tag("h1", "Did it get better?"),
            tag("p", origin, class_="note"),
            figures(tiles),
            section("Result", self.conclusion(), table(headings, rows), id="result"),
            self._gallery("worse", [each for each in self.changes if each.gain < 0], listener),
            self._gallery("better", [each for each in self.changes if each.gain > 0], listener),
            style=asset("yolojax.report", "pictures.css") + _STYLE,
            script=asset("yolojax.report", "pictures.js"),
        )
        write_text(path, content, kinds.PAGE)

    def _gallery(self, direction: str, changes: list[Change], listener: Listener) -> Html:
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
        heading = f"{len(changes):,} image{'s' * (len(changes) != 1)} got {direction}"
        explanation = (
            f"The {len(shown)} that changed most, by misses and false alarms. A detection of A"
            f" counts above {self.first.thresh:g}, and one of B above {self.second.thresh:g}."
        )
        body = [pictures.key(), tag("div", *shown, class_="pictures")] * bool(shown)
        return section(heading, explanation * bool(shown), *body, id=direction)


def _interval(difference: Difference) -> str:
    return f"{difference.low:+.4f} to {difference.high:+.4f}"
