"""Showing a run's progress to a Python caller: in a notebook, as text, and to a callback."""

import logging
import math
import sys
import time
from collections.abc import Callable, Generator
from typing import Any

from yolojax.diagnostics import Diagnostic
from yolojax.display.listener import IterationFigures, Listener, iteration_line
from yolojax.display.page import tag
from yolojax.formats.metrics import Record
from yolojax.metrics.accuracy import AnyScore

Callback = Callable[[Record], object]

_SECONDS_PER_BAR, _SECONDS_PER_LINE = 0.5, 10.0


_LOG = logging.getLogger("yolojax")


class Logged(Listener):
    def note(self, text: str) -> None:
        _LOG.info("%s", self.as_shown(text))

    def say(self, text: str) -> None:
        self.note(text)

    def warn(self, diagnostic: Diagnostic) -> None:
        _LOG.warning("%s", self.as_shown(str(diagnostic)))

    def iteration(self, report: IterationFigures) -> None:
        self.note(iteration_line(report))

    def score(self, score: AnyScore) -> None:
        self.note("\n".join(score.lines()))


class Printing(Logged):
    """For a job whose user must see what it says."""

    def say(self, text: str) -> None:
        print(text, flush=True)


def in_a_notebook() -> bool:
    """Without importing IPython, which a notebook has done already."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel")


class ProgressListener(Logged):
    """If it `shows`, a notebook gets one bar that changes, and a terminal a line now and then."""

    def __init__(self, shows: bool, callback: Callback | None) -> None:
        self._shows, self._callback, self._has_bar = shows, callback, in_a_notebook()
        self._latest: IterationFigures | None = None
        self._score, self._shown_at = "", -math.inf
        self._output: Any = None

    def logged(self, row: Record) -> None:
        if self._callback:
            self._callback(dict(row))

    def waiting(self, label: str) -> Generator[None, None, None]:
        self._show(label)
        yield from super().waiting(label)

    def iteration(self, report: IterationFigures) -> None:
        super().iteration(report)
        self._latest, pause = report, _SECONDS_PER_BAR if self._has_bar else _SECONDS_PER_LINE
        if time.monotonic() - self._shown_at > pause or report.iteration == report.max_batches:
            self._shown_at = time.monotonic()
            self._show()

    def score(self, score: AnyScore) -> None:
        super().score(score)
        self._score = f", {score.measure.name} {score.headline:.3f}"
        self._show()

    def _show(self, doing: str = "") -> None:
        if not self._shows:
            return
        latest, parts = self._latest, ([f"{doing}..."] if doing else [])
        if latest:
            done = f"Iteration {latest.iteration:,} of {latest.max_batches:,}"
            figures = f"loss {latest.average_loss:.3f}{self._score}, {latest.time_left} left"
            parts.insert(0, f"{done}: {figures}")
        if not self._has_bar:
            print(". ".join(parts), file=sys.stderr, flush=True)
            return
        bar = tag("progress", value=latest and latest.iteration, max=latest and latest.max_batches)
        content = {"text/html": tag("div", bar, " ", text := ". ".join(parts)), "text/plain": text}
        if self._output:
            self._output.update(content, raw=True)
        else:
            self._output = sys.modules["IPython"].display.display(
                content, raw=True, display_id=True
            )
