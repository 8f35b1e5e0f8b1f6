"""The page that `--serve` shows during training, and that a run leaves behind."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from yolojax.display.listener import IterationFigures
from yolojax.display.page import Html, figures, join, page, section, table, tag
from yolojax.display.svg_chart import Axis, Point, Series, chart, thinned
from yolojax.formats.metrics import History
from yolojax.metrics.accuracy import AnyScore
from yolojax.metrics.measures import measure_in

MOST_POINTS = 600
SECONDS_PER_UPDATE = 2.0
SECONDS_TO_DELIVER = 1.0

# A request is always waiting, so the end reaches even a hidden tab, whose timers are slowed.
_SCRIPT = """
const live = document.getElementById("live");
const state = () => document.getElementById("state");
let shown = "";
(async () => {
  for (;;) {
    try {
      const response = await fetch("next");
      if (!response.ok) throw new Error();
      const text = await response.text();
      if (text !== shown) live.innerHTML = shown = text;
      document.title = live.querySelector("h1").textContent;
      if (!state().dataset.ended) continue;
    } catch {
      if (!state().dataset.ended) {
        state().textContent = "The run cannot be reached, so these figures may not be its last.";
        shown = "";
      }
    }
    await new Promise((resume) => setTimeout(resume, 2000));
  }
})();
"""
_STYLE = "#live { display: contents; } #state { margin: 0; overflow-wrap: anywhere; }"


@dataclass
class LivePage:
    """Training sets `latest` and `score`; the server's threads only read them."""

    title: str
    names: Sequence[str]
    max_batches: int
    history: History
    saved_as: Path
    latest: IterationFigures | None = None
    score: AnyScore | None = None
    _ending: str = ""
    _ended: threading.Event = field(default_factory=threading.Event)
    _watched_at: float | None = None

    @property
    def pages(self) -> dict[str, Callable[[], str]]:
        return {"/": self._first, "/live": self.content, "/next": self._next}

    def end(self, ending: str) -> None:
        """`ending` says how. If a browser is watching, it is given a moment to hear of it."""
        self._ending = ending
        self._ended.set()
        if self._watched_at and time.monotonic() - self._watched_at < 3 * SECONDS_PER_UPDATE:
            time.sleep(SECONDS_TO_DELIVER)

    def whole(self, script: str = "") -> str:
        return page(self.title, tag("div", self.content(), id="live"), style=_STYLE, script=script)

    def _first(self) -> str:
        self._watched_at = time.monotonic()
        return self.whole(_SCRIPT)

    def _next(self) -> str:
        self._watched_at = time.monotonic()
        self._ended.wait(SECONDS_PER_UPDATE)
        return self.content()

    def content(self) -> Html:
        ending = self._ending  # read first, so that the figures are no older
        state = tag(
            "p", ending or "The run is training.", id="state", data_ended=bool(ending) and 1
        )
        saved = f"Once the run ends and its server stops, this page is in {self.saved_as}"
        across = Axis("iteration", 0, self.max_batches)
        measure = measure_in(self.history.rows)
        scores = Series("", _thinned(*self.history.series(measure.key)), "red", dots=True)
        charts = [self._losses(across)]
        if scores.points:
            charts.append(
                section(measure.title, "", chart([scores], across, Axis(measure.name, 0, 1)))
            )
        return join([
            tag("h1", self.title), state, tag("p", saved, class_="note"),
            figures(self._figures(bool(ending))),
            tag("div", *charts, class_="columns"), self._classes(),
        ])  # fmt: skip

    def _losses(self, across: Axis) -> Html:
        series = (
            Series("training, averaged", _thinned(*self.history.averaged_loss())),
            Series("validation", _thinned(*self.history.series("val_loss")), "green", dots=True),
        )
        top = self.history.loss_ceiling()
        note = f"Losses above {top:.3g} are drawn at the top edge." if top else ""
        return section("Loss", note, chart(series, across, Axis("loss", high=top, log=True)))

    def _figures(self, has_ended: bool) -> list[tuple[str, str]]:
        done = max((row["iteration"] for row in self.history.rows[-1:]), default=0)
        pairs = [("Iteration", f"{done:,} of {self.max_batches:,}")]
        latest = self.latest
        if latest:
            pairs += [
                ("Average loss", f"{latest.average_loss:.4g}"),
                ("Rate", f"{latest.rate:.3g}"),
                ("Images/s", f"{latest.images_per_second:.1f}"),
                *([("Time left", latest.time_left)] if not has_ended else []),
            ]
        measure = measure_in(self.history.rows)
        scores = self.history.series(measure.key)[1]
        if scores:
            pairs += [
                (measure.title, f"{scores[-1]:.3f}"),
                (f"Best {measure.name}", f"{max(scores):.3f}"),
            ]
        return pairs

    def _classes(self) -> str:
        score = self.score
        if not score:
            return ""
        headings, cells = score.class_table()
        rows = ((name, *row) for name, row in zip(self.names, cells, strict=True))
        scored, _ = self.history.series(measure_in(self.history.rows).key)
        note = f"At iteration {max(scored, default=0):,}."
        return section("Latest evaluation", note, table(("Class", *headings), rows))


def _thinned(iterations: list[int], values: list[float]) -> list[Point]:
    return thinned(iterations, values, MOST_POINTS)
