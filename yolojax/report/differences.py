"""How two models differ on the same images: as a table, as JSON and as a page."""

import abc
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from yolojax.dataset.dataset import Dataset
from yolojax.display.listener import Listener
from yolojax.display.page import Html, asset, figures, page, section, table, tag
from yolojax.formats import kinds
from yolojax.formats.classes import listed
from yolojax.formats.outputs import write_json, write_text
from yolojax.formats.tables import aligned
from yolojax.metrics import bootstrap
from yolojax.metrics.bootstrap import Difference
from yolojax.metrics.measures import ON_TRAINING

JSON_VERSION = 1
MOST_SHOWN, PICTURE_BYTES = 18, 1_800_000  # of each direction
_FOUND = 0.05  # the least AP that is no accident

Direction = Literal["worse", "better"]


@dataclass(frozen=True)
class Comparison(abc.ABC):
    """Two models' scores on the same images. Printing it gives the table and the verdict.

    Attributes:
        overall: The score of the `first` and the `second`, the `value` of their difference, its
            interval from `low` to `high`, and the `verdict`.
        classes: The same for each class that has examples, by its number.
    """

    style: ClassVar[str]

    weights: tuple[str, str]
    measure: str
    dataset: Dataset
    names: Sequence[str]
    overall: Difference
    classes: dict[int, Difference]

    @abc.abstractmethod
    def settings(self) -> dict[str, object]:
        """For the JSON: what the figures depend on."""

    @abc.abstractmethod
    def changed(self) -> list[dict[str, object]]:
        """For the JSON: the images that one model does better on, the largest change first."""

    @abc.abstractmethod
    def gallery(self, direction: Direction, listener: Listener) -> Html:
        """The page's section on those that went this way."""

    def rows(self) -> list[list[str]]:
        """The headings, each class that has examples, and then all together."""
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

    def __repr__(self) -> str:
        return f"{aligned(self.rows())}\n\n{self.conclusion()}"

    def conclusion(self) -> str:
        verdict, overall = self.overall.verdict, self.overall
        return (
            f"{verdict[0].upper()}{verdict[1:]}: {self.measure} changes by {overall.value:+.4f}"
            f" ({_interval(overall)}). The interval covers the choice of images, and not that of"
            f" the training's seed.{self._without_unknown_classes()}"
        )

    def _without_unknown_classes(self) -> str:
        """A class that one model has never learned can outweigh all the others."""
        pairs = {label: sorted((d.first, d.second)) for label, d in self.classes.items()}
        unknown = [label for label, (low, high) in pairs.items() if not low and high > _FOUND]
        rest = [d.value for i, d in self.classes.items() if i not in unknown]
        if not (unknown and rest):
            return ""
        return (
            f" Without {listed([self.names[i] for i in unknown])}, which only one of the models"
            f" finds, the classes change by {sum(rest) / len(rest):+.4f} on average."
        )

    def write_json(self, path: Path) -> None:
        def entry(d: Difference) -> dict[str, object]:
            interval = {"low": d.low, "high": d.high, "verdict": d.verdict}
            return {"difference": d.value, "a": d.first, "b": d.second, **interval}

        content = {
            "version": JSON_VERSION,
            **entry(self.overall),
            **self.settings(),
            "weights": self.weights,
            ON_TRAINING: self.dataset.is_trained_on,
            "left_out": self.dataset.left_out,
            "classes": [
                {"id": i, "name": self.names[i], **entry(d)} for i, d in self.classes.items()
            ],
            "changed": self.changed(),
        }
        write_json(path, content, kinds.COMPARISON)

    def write_page(self, path: Path, listener: Listener) -> None:
        overall, (headings, *rows) = self.overall, self.rows()
        first, second, source = map(os.path.abspath, (*self.weights, self.dataset.source))
        origin = (
            f"A is {first}, and B is {second}. Both were scored on the"
            f" {len(self.dataset):,} images of {source}."
        )
        tiles = [
            (f"{self.measure} of A", f"{overall.first:.4f}"),
            (f"{self.measure} of B", f"{overall.second:.4f}"),
            ("B - A", f"{overall.value:+.4f}"),
        ]
        directions: list[Direction] = (
            ["better", "worse"] if overall.low > 0 else ["worse", "better"]
        )
        content = page(
            "yolojax compare",
            tag("h1", "Did it get better?"),
            tag("p", origin, class_="note"),
            figures(tiles),
            section("Result", self.conclusion(), table(headings, rows), id="result"),
            *(self.gallery(direction, listener) for direction in directions),
            style=asset("yolojax.report", "pictures.css") + self.style,
            script=asset("yolojax.report", "pictures.js"),
        )
        write_text(path, content, kinds.PAGE)


def heading(count: int, direction: Direction) -> str:
    return f"{count:,} image{'s' * (count != 1)} got {direction}"


def _interval(difference: Difference) -> str:
    return f"{difference.low:+.4f} to {difference.high:+.4f}"
