"""Two classifiers on the same images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from yolojax.dataset.dataset import Dataset
from yolojax.display.listener import Listener
from yolojax.display.page import Html, section, tag
from yolojax.media.images import Pixels
from yolojax.metrics.bootstrap import accuracy_differences
from yolojax.metrics.measures import TOP1
from yolojax.report import pictures
from yolojax.report.class_report import STYLE, Answer, Answers, captioned
from yolojax.report.differences import MOST_SHOWN, PICTURE_BYTES, Comparison, Direction, heading

_Pair = tuple[Answer, Answer]


@dataclass(frozen=True, repr=False)
class ClassComparison(Comparison):
    style = STYLE

    changes: list[_Pair]  # of the images that only one is right about, the largest first

    @classmethod
    def of(
        cls,
        answers: Sequence[Answers],
        weights: tuple[str, str],
        dataset: Dataset,
        names: Sequence[str],
    ) -> "ClassComparison":
        first, second = (each.of for each in answers)
        pairs = [(first[number], second[number]) for number in sorted(first.keys() & second.keys())]
        right = np.array([(a.is_right, b.is_right) for a, b in pairs])
        differences = accuracy_differences(np.array([a.true for a, _ in pairs]), *right.T)
        changes = [(a, b) for a, b in pairs if a.is_right != b.is_right]
        changes.sort(key=lambda pair: -abs(pair[0].true_score - pair[1].true_score))
        return cls(
            weights, TOP1.on(dataset.is_trained_on).name, dataset, names, *differences, changes
        )

    def settings(self) -> dict[str, object]:
        return {"measure": TOP1.key}

    def changed(self) -> list[dict[str, object]]:
        return [
            {"image": self.dataset.images[a.number], "true": a.true, "a": a.chosen, "b": b.chosen}
            for a, b in self.changes
        ]

    def gallery(self, direction: Direction, listener: Listener) -> Html:
        def draw(pair: _Pair, image: str, pixels: Pixels) -> Html:
            said = (
                f"{letter}: {each.said(self.names)}"
                for letter, each in zip("AB", pair, strict=True)
            )
            return captioned(pixels, image, f"Labelled {self.names[pair[0].true]}", *said)

        changes = [pair for pair in self.changes if pair[1].is_right == (direction == "better")]
        chosen = ((pair[0].number, pair) for pair in changes[:MOST_SHOWN])
        drawn = pictures.drawn(chosen, draw, PICTURE_BYTES, self.dataset, listener)
        note = f"The {len(drawn)} whose score for the labelled class changed most." if drawn else ""
        body = tag("div", *(each for _, each in drawn), class_="pictures")
        return section(heading(len(changes), direction), note, body, id=direction)
