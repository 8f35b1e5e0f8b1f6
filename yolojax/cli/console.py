"""Printing. Darknet's lines and results go to standard output, the rest to standard error."""

import contextlib
import logging
import os
import re
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from types import TracebackType
from typing import Self, TextIO

from rich.console import Console as Terminal
from rich.progress import BarColumn, MofNCompleteColumn, Progress, Task, TaskID, TextColumn
from rich.text import Text

from yolojax.diagnostics import Diagnostic, InputError
from yolojax.display.listener import IterationFigures, Listener, iteration_line
from yolojax.formats import kinds, outputs
from yolojax.metrics.accuracy import AnyScore
from yolojax.metrics.measures import FLATTERED

_SECONDS_BEFORE_A_BAR = 1.0
_SECONDS_PER_PIPED_NOTE = 10.0
_SECONDS_PER_WAITING_NOTE = 30.0
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def write_line(text: str, stream: TextIO) -> None:
    """Never fails: a closed pipe or terminal must not end a run."""
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(
            _CONTROL.sub("?", text).encode(encoding, "backslashreplace").decode(encoding) + "\n"
        )
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _CountColumn(MofNCompleteColumn):
    def render(self, task: Task) -> Text:
        return Text() if task.total is None else super().render(task)


class Console(Listener):
    """Progress bars on a terminal, plain lines in a pipe or a notebook."""

    def __init__(self) -> None:
        self._terminal = sys.stdout.isatty()
        self._bars: Progress | None = None
        self._training: TaskID | None = None
        self._shown: IterationFigures | None = None
        self._headline = ""
        self._log: Path | None = None

    def __enter__(self) -> Self:
        outputs.notes.addFilter(self._show_record)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if isinstance(error, InputError | OSError):  # `main` prints it
            self._copy(str(error))
        outputs.notes.removeFilter(self._show_record)
        self._training = None
        self._close_bars()

    def _show_record(self, record: logging.LogRecord) -> bool:
        self.note(record.getMessage())
        return False

    def copy_to(self, log: Path) -> None:
        """Every line from now on, with Darknet's for each iteration even if a bar is shown."""
        outputs.write_bytes(log, kinds.MARK + b"\n", kinds.LOG)
        self._log = log

    def _copy(self, text: str) -> None:
        try:
            if self._log:
                outputs.append_text(self._log, f"{text}\n")
        except OSError as error:
            log, self._log = self._log, None
            self.note(f"{log}: warning: the log ends here: {error.strerror}")

    def say(self, text: str) -> None:
        self._write(text, sys.stdout)

    def note(self, text: str) -> None:
        self._write(text, sys.stderr)

    def warn(self, diagnostic: Diagnostic) -> None:
        self.note(str(diagnostic))

    def score(self, score: AnyScore) -> None:
        self._headline = f"  {score.measure.name} {score.headline:.3f}"
        if score.on_training_images:
            self.say(FLATTERED.format(score.measure.name))
        self.say("\n".join(score.lines()))
        if score.loss is not None:
            self.say(f" validation loss = {score.loss:f}")
        if self._shown:
            self.iteration(self._shown)

    def iteration(self, report: IterationFigures) -> None:
        if not self._terminal:
            self.say(iteration_line(report))
            return
        if report is not self._shown:
            self._copy(iteration_line(report))
        self._shown = report
        figures = (
            f"loss {report.average_loss:.3f}{self._headline} "
            f" {report.images_per_second:.1f} images/s"
            f"  {report.time_left} left"
        )
        bars = self._open_bars()
        if self._training is None:
            self._training = bars.add_task("", total=report.max_batches, figures="")
        bars.update(self._training, completed=report.iteration, figures=figures)

    def track(self, steps: Sequence[int], label: str) -> Iterator[int]:
        """Silent unless the loop turns out to be long."""
        task, shown = None, time.monotonic()
        try:
            for done, step in enumerate(steps):
                waited, share = time.monotonic() - shown, 100 * done // len(steps)
                if task is not None:
                    self._open_bars().update(task, completed=share)
                elif self._terminal and waited > _SECONDS_BEFORE_A_BAR:
                    task = self._open_bars().add_task(label, total=100, figures="")
                elif waited > _SECONDS_PER_PIPED_NOTE:
                    self.note(f"{label}: {share}%")
                    shown = time.monotonic()
                yield step
        finally:
            self._remove(task)

    def waiting(self, label: str) -> Generator[None, None, None]:
        task, began, notes = None, time.monotonic(), 0
        try:
            while True:
                waited = time.monotonic() - began
                if self._terminal and waited > _SECONDS_BEFORE_A_BAR:
                    bars = self._open_bars()
                    task = bars.add_task(label, total=None, figures="") if task is None else task
                    bars.update(task, figures=f"{waited:.0f} s")
                elif waited > _SECONDS_PER_WAITING_NOTE * (notes + 1):
                    self.note(f"{label}: {waited:.0f} s so far")
                    notes += 1
                yield
        finally:
            self._remove(task)

    def _remove(self, task: TaskID | None) -> None:
        if task is not None and self._bars:
            self._bars.remove_task(task)
            self._close_bars()

    def _write(self, text: str, stream: TextIO) -> None:
        text = self.as_shown(text)
        self._copy(text)
        if self._bars and stream.isatty():
            printable = _CONTROL.sub("?", text).encode(errors="backslashreplace").decode()
            with contextlib.suppress(OSError, UnicodeError):
                self._bars.console.out(printable, highlight=False)
        else:
            write_line(text, stream)

    def _open_bars(self) -> Progress:
        if self._bars is None:
            self._bars = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(bar_width=16),
                _CountColumn(),
                TextColumn("{task.fields[figures]}", markup=False),
                console=Terminal(),
                refresh_per_second=2,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bars.start()
        return self._bars

    def _close_bars(self) -> None:
        if self._bars and self._training is None:
            with contextlib.suppress(OSError):
                self._bars.stop()
            self._bars = None
