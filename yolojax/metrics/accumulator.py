"""The judged detections of a whole list, in bounded memory.

A barely trained network gives tens of thousands of false positives for each image. AP needs only to
know how many of them rank above each hit. So they wait in a temporary file, in sorted pages, and
are counted once the last hit is known. The result is exact, ties included.
"""

import tempfile
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

import numpy as np

from yolojax.metrics.darknet_map import MATCH, MapSettings, Score, Tally, average_precision
from yolojax.metrics.nms import best_first

Tables = dict[str, np.ndarray]
Exchange = Callable[[Tables], list[Tables]]  # gives every process's tables, in their order

ROWS_PER_PAGE = 2**21

# `ahead` counts the false positives that rank above a hit on its own page.
_HIT = np.dtype([("label", "i4"), ("score", "f4"), ("page", "i8"), ("ahead", "i8")])


class _Page(NamedTuple):
    number: int
    ends: np.ndarray  # of each class's scores


class APAccumulator:
    """Of equal scores, the earlier image's ranks first. `process` numbers this share of a list."""

    def __init__(self, classes: int, settings: MapSettings, process: int = 0) -> None:
        self._classes, self._settings, self._process = classes, settings, process
        self._rows: list[np.ndarray] = []
        self._waiting, self._hits = 0, [np.empty(0, _HIT)]
        self._pages: list[_Page] = []
        self._latest = np.empty(0, np.float32)  # the last page, which never goes to the file
        self._file: IO[bytes] | None = None
        self._totals = {
            name: np.zeros(classes, int) for name in ("truths", "detections", "tp", "fp")
        }
        self._totals["iou"] = np.zeros(())

    def add(self, matches: np.ndarray, truths: np.ndarray) -> None:
        """One image's `darknet_map.match`, and its truths."""
        self._totals["truths"] += self._count(truths[:, 0].astype(int))
        self._rows.append(matches)
        self._waiting += len(matches)
        if self._waiting >= ROWS_PER_PAGE:
            self._turn_page()

    def close(self) -> None:
        """After the last image. A full disk shows here, and not between `score`'s exchanges."""
        if self._rows or not self._pages:
            self._turn_page()
        if self._file:
            self._file.flush()

    def score(self, exchange: Exchange = lambda own: [own]) -> tuple[Score, list[np.ndarray]]:
        """The score, and for each class the precision at each of its hits. Call it once."""
        precisions = []
        for ahead in self.false_positives_ahead(exchange):
            ranks = np.arange(1, len(ahead) + 1)
            precisions.append(ranks / (ranks + ahead))
        shares = exchange(self._totals)
        totals = {name: np.sum([each[name] for each in shares], 0) for name in self._totals}
        counts = zip(*(totals[name].tolist() for name in ("truths", "tp", "fp")), strict=True)
        tallies, points = [Tally(*each) for each in counts], self._settings.points
        ap = [
            average_precision(p, t.truths, points) for p, t in zip(precisions, tallies, strict=True)
        ]
        iou = float(totals["iou"] / max(totals["tp"].sum() + totals["fp"].sum(), 1))
        return Score(self._settings, int(totals["detections"].sum()), ap, tallies, iou), precisions

    def false_positives_ahead(self, exchange: Exchange = lambda own: [own]) -> list[np.ndarray]:
        """For each class, how many rank above each of its hits, best first. It uses the file up."""
        self.close()
        shares = exchange({"hits": np.concatenate(self._hits)})
        hits = np.concatenate([each["hits"] for each in shares])
        hits = hits[np.lexsort((-hits["score"], hits["label"]))]
        ends = np.searchsorted(hits["label"], np.arange(self._classes + 1))
        elsewhere = exchange({"ahead": self._ahead_on_other_pages(hits, ends)})
        ahead = hits["ahead"] + np.sum([each["ahead"] for each in elsewhere], 0)
        return np.split(ahead, ends[1:-1])

    def _count(self, labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels, minlength=self._classes)

    def _turn_page(self) -> None:
        rows, self._rows, self._waiting = _joined(self._rows), [], 0
        shown = rows.compress(rows["score"] > self._settings.thresh)
        self._totals["detections"] += self._count(rows["label"])
        self._totals["tp"] += self._count(shown["label"][shown["hit"]])
        self._totals["fp"] += self._count(shown["label"][~shown["hit"]])
        self._totals["iou"] += shown["iou"].sum(dtype=float)

        labels, scores, hit = (rows[name][~rows["excused"]] for name in ("label", "score", "hit"))
        order, short = best_first(scores), labels.astype(np.min_scalar_type(self._classes))
        order = order[np.argsort(short[order], kind="stable")]  # which is quick for short numbers
        labels, scores, hit = labels[order], scores[order], hit[order]
        page = _Page((self._process << 32) + len(self._pages), self._count(labels[~hit]).cumsum())
        hits = np.empty(hit.sum(), _HIT)
        hits["label"], hits["score"], hits["page"] = labels[hit], scores[hit], page.number
        hits["ahead"] = (
            np.flatnonzero(hit) - np.arange(len(hits)) - np.append(0, page.ends)[labels[hit]]
        )
        if self._pages:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(self._latest.data)
        self._latest = -scores[~hit]  # rising, for `searchsorted`
        self._pages.append(page)
        self._hits.append(hits)

    def _read_pages(self) -> Iterator[tuple[_Page, np.ndarray]]:
        if self._file:
            with self._file:
                self._file.seek(0)
                for page in self._pages[:-1]:
                    yield page, np.frombuffer(self._file.read(4 * page.ends[-1]), np.float32)
        yield self._pages[-1], self._latest

    def _ahead_on_other_pages(self, hits: np.ndarray, ends: np.ndarray) -> np.ndarray:
        ahead = np.zeros(len(hits), int)
        for page, scores in self._read_pages():
            for label, own in enumerate(np.split(scores, page.ends[:-1])):
                span = slice(ends[label], ends[label + 1])
                part = hits[span]
                above, with_ties = (
                    own.searchsorted(-part["score"], side) for side in ("left", "right")
                )
                later, earlier = part["page"] > page.number, part["page"] < page.number
                ahead[span] += above * earlier + with_ties * later
        return ahead


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """As bytes, since NumPy would copy records one field at a time."""
    return np.concatenate([np.empty(0, np.uint8), *(p.view(np.uint8) for p in parts)]).view(MATCH)
