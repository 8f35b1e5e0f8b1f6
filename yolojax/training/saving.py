"""Writing a run's files in the background. A write that fails is a warning, and training goes on.

One thread writes them all, in the order in which they were asked for. So whenever a kill comes, the
files are as some earlier moment of the run would have left them.
"""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
from jax.typing import ArrayLike

from yolojax.cfg.fingerprint import fingerprint
from yolojax.diagnostics import Diagnostic, InputError, Location
from yolojax.display.draw import contact_sheet, write_picture
from yolojax.display.listener import Listener
from yolojax.formats import kinds
from yolojax.formats.checkpoint import Checkpoint, Progress, write_checkpoint
from yolojax.formats.metrics import History, read_rows
from yolojax.formats.outputs import may_replace, move, write_bytes, write_text
from yolojax.formats.trained_images import write_trained_images
from yolojax.formats.weights import Arrays, Weights, check_header, write_weights
from yolojax.loader.batches import Batch
from yolojax.project.latest_run import LatestRun, write_latest_run
from yolojax.project.run_files import Claim
from yolojax.runtime.background import BackgroundWorker
from yolojax.signals import Interrupted
from yolojax.training.chart import write_chart
from yolojax.training.plan import Plan
from yolojax.training.tensorboard import Board
from yolojax.training.trainer import Snapshot, Trainer

LONGEST_UNSAVED = 600.0
SECONDS_PER_CHART = 30.0
SECONDS_PER_LOG = 0.1
_SAVES = _PERIODIC, _NUMBERED, _BEST = "periodic", "numbered", "best"
FAILED_EVALUATION = "failed-evaluation"  # the code of its warning


class Saver:
    def __init__(
        self, plan: Plan, trainer: Trainer, listener: Listener, claim: Claim | None
    ) -> None:
        self.plan, self.trainer, self.listener, self._claim = plan, trainer, listener, claim
        self.files, self.history = plan.files, History(plan.files.metrics, list(plan.history))
        self.saved_iteration = plan.start.progress.iteration if plan.start.in_place else None
        self._origin = plan.origin(trainer.machine.precision, trainer.together)
        self._saved_at = self._charted_at = self._logged_at = time.monotonic()
        self._weights_at: int | None = None  # the iteration of the `_last` that we wrote
        self._is_described = False
        self.has_lost_best = False  # then the next score is the best that there are weights for
        self._failing: set[str] = set()
        self._board: Board | None = None
        self._boarded = len(self.history.rows)
        self._background = BackgroundWorker("saver")

    @contextlib.contextmanager
    def surviving(self, what: str, again: bool = True, code: str = "") -> Iterator[None]:
        """Turn the block's failure into a warning, which `again` repeats while it lasts."""
        try:
            yield
            self._failing.discard(what)
        except Interrupted:
            raise
        except Exception as error:
            if again or what not in self._failing:
                self.listener.warn(self._warning(what, error, code))
            self._failing.add(what)

    def _warning(self, what: str, error: Exception, code: str) -> Diagnostic:
        where, cause = Location(str(self.files.folder)), f"{type(error).__name__}: {error}"
        if isinstance(error, InputError):
            where, cause = error.diagnostics[-1].where, error.diagnostics[-1].problem
        elif isinstance(error, OSError) and error.strerror:
            where, cause = Location(str(error.filename or where)), error.strerror
        return Diagnostic(where, f"{what} failed: {cause}", "training goes on", "warning", code)

    def open(self) -> None:
        """Make way for this run, and write what describes it."""
        if self.plan.start.in_place:
            self._tidy_own_files()
        else:
            self._set_earlier_files_aside()
        self._describe(len(self.history.rows))

    def _describe(self, rows: int) -> None:
        files, sources = self.files, self.plan.options.sources
        saved = self.plan.start.saved if self.plan.start.in_place else None
        kind = kinds.unedited([saved.checkpoint.origin.cfg]) if saved else kinds.CFG
        write_text(files.effective_cfg, self.plan.cfg.effective_text(), kind)
        write_text(files.names, "".join(f"{name}\n" for name in self.plan.names), kinds.PLAIN)
        write_trained_images(files.trained, self.plan.trained)
        self._is_described = True
        self.history.begin_again(files.metrics)
        self.history.write(rows)
        if self.plan.options.tensorboard:
            with self.surviving("writing for TensorBoard"):
                self._close_board()
                self._board = Board(files.path("tensorboard"), self.history.rows[:rows])
                self._boarded = rows
        if not self.plan.options.becomes_latest:
            return
        with self.surviving("noting this run for a bare eval.py"):
            run = LatestRun(
                self.plan.data.path, str(files.folder), files.stem, sources.tolerance.exif
            )
            write_latest_run(run)

    def wait(self) -> None:
        """Until all that has been asked for is written."""
        self._flush_log()
        self._background.wait()

    def close(self) -> None:
        self._background.close()
        self._close_board()

    def _close_board(self) -> None:
        if self._board:
            with contextlib.suppress(OSError):
                self._board.close()

    def _tidy_own_files(self) -> None:
        (latest, previous), start = self.files.checkpoints, self.plan.start
        if start.saved and start.saved.path == previous and latest.exists():
            # Left in place, it would become the previous one at the next save.
            move(latest, self.files.path("checkpoint.damaged"), kinds.CHECKPOINT)
        if may_replace(self.files.page, kinds.PAGE):  # it would say that the run has ended
            self.files.page.unlink(missing_ok=True)
        final = self.files.weights("final")
        if self.plan.iterations and final.exists():
            # The run is being extended, so these are no longer the final weights.
            iteration = check_header(str(final)) // self._origin.images_per_update
            move(final, self.files.weights(iteration), kinds.PLAIN)

    def _set_earlier_files_aside(self) -> None:
        files, start, given = self.files, self.plan.start, self.plan.options.sources.weights
        copied = [Path(given)] if given else []
        if start.continues:
            copied.append(files.weights("best"))
        aside = files.set_aside(copied, start.progress.iteration if start.continues else 0)
        if aside:
            self.listener.note(f"The earlier run's files are kept in {aside}")
        if start.continues or files.weights("final").exists():
            # Or a --resume would find nothing to go on from.
            self.save(start.progress, self.trainer.snapshot())
            self.wait()
            if aside and self.saved_iteration is not None:
                files.weights("final").unlink(missing_ok=True)  # it would pass for this run's

    def wants(self, iteration: int, seconds_to_the_next: float) -> bool:
        """Whether to save this iteration. A periodic save is skipped while another is written."""
        overdue = time.monotonic() - self._saved_at + seconds_to_the_next > LONGEST_UNSAVED
        if self.plan.numbers_at(iteration):
            self._background.wait(_NUMBERED, leaving=1)  # each holds a copy of the state
        elif not (overdue or self.plan.saves_at(iteration)) or self._background.pending(*_SAVES):
            return False
        self._saved_at = time.monotonic()
        return True

    def log(self, iteration: int, **values: float) -> None:
        """A fast run's rows are written many at a time."""
        self.history.add(iteration, **values)
        if "loss" not in values or time.monotonic() - self._logged_at > SECONDS_PER_LOG:
            self._flush_log()

    def _flush_log(self) -> None:
        self._logged_at, rows = time.monotonic(), len(self.history.rows)
        self._background.submit("log", functools.partial(self._write_log, rows), replace=True)

    def save(self, progress: Progress, snapshot: Snapshot) -> None:
        kind = _NUMBERED if self.plan.numbers_at(progress.iteration) else _PERIODIC
        self._background.submit(
            kind, functools.partial(self._write, progress, snapshot, len(self.history.rows))
        )

    def save_best(self, progress: Progress) -> None:
        """The checkpoint learns of the new best first, so a resume never replaces it with worse."""
        snapshot, rows = self.trainer.snapshot(), len(self.history.rows)

        def work() -> None:
            self._write(progress, snapshot, rows)
            with self.surviving("saving the best weights"):
                self.write_weights("best", snapshot)
                self.has_lost_best = False

        self._background.submit(_BEST, work, replace=True)

    def write_weights(self, label: str | int, snapshot: Snapshot) -> None:
        seen = snapshot.iteration * self.trainer.network.batching.images
        version = 0, 2, fingerprint(self.plan.cfg.network)
        write_weights(self.files.weights(label), Weights(_on_host(snapshot.weights), seen, version))

    def _keep_folder(self, rows: int) -> None:
        """If the folder has been moved or emptied, begin it again, and ask for a save at once."""
        assert self._claim
        before = self.files
        if not self._is_described or (self._claim.is_held and before.effective_cfg.exists()):
            return
        unmounted = before.unmounted_drive()
        self._claim.renew()
        self.files = self._claim.files
        # A network drive may renumber its files, so the metrics say whose they are.
        found = read_rows(self.files.metrics)
        is_ours = self.files == before and found == self.history.rows[: len(found)]
        if not (is_ours and found):
            self.files.set_aside([], 0)
        elif before.effective_cfg.exists():
            return
        if not self.files.checkpoints[0].exists():
            self.saved_iteration, self._weights_at, self._saved_at = None, None, -math.inf
        self.has_lost_best = not self.files.weights("best").exists()
        self._describe(rows)
        problem = "this run's files, with any best weights, have been moved or deleted"
        fix = f"it goes on in {self.files.folder}"
        self.listener.warn(Diagnostic(Location(str(before.folder)), problem, fix, "warning"))
        if unmounted:
            self.listener.warn(unmounted)

    def _write_log(self, rows: int) -> None:
        with self.surviving("making the backup folder again", again=False):
            self._keep_folder(rows)
        with self.surviving("writing the metrics", again=False):
            self.history.write(rows)
        if self._board and rows > self._boarded:
            fresh, self._boarded = self.history.rows[self._boarded : rows], rows
            with self.surviving("writing for TensorBoard", again=False):
                self._board.add(*fresh)

    def _write(self, progress: Progress, snapshot: Snapshot, rows: int) -> None:
        """Whatever a kill between these writes leaves, `_last` has a checkpoint that matches it."""
        self._write_log(rows)
        iteration, weights, optimizer, ema = snapshot
        fresh = self._weights_at != iteration  # a new best changes only the checkpoint
        with self.surviving("saving the numbered or averaged weights"):
            if fresh and self.plan.numbers_at(iteration) and progress != self.plan.start.progress:
                self.write_weights(iteration, snapshot)
            if fresh and ema:
                self.write_weights("ema", snapshot._replace(weights=weights | ema))
        with self.surviving("saving the checkpoint"):
            # An average that has been applied must not seed another, if the run is extended.
            groups = weights, optimizer, ema if iteration in self.trainer.averaged else {}
            self._write_checkpoint(Checkpoint(progress, self._origin, *map(_on_host, groups)))
        with self.surviving("saving"):
            if fresh:
                self.write_weights("last", snapshot)
                self._weights_at = iteration

    def _write_checkpoint(self, checkpoint: Checkpoint) -> None:
        latest, previous = self.files.checkpoints
        is_newer = self.saved_iteration != checkpoint.progress.iteration
        write_checkpoint(latest, checkpoint, previous if is_newer else None)
        self.saved_iteration = checkpoint.progress.iteration

    def chart(self, *, now: bool = False) -> None:
        if now or time.monotonic() - self._charted_at > SECONDS_PER_CHART:
            self._charted_at = time.monotonic()
            self._background.submit("chart", self._write_chart, replace=True)

    def _write_chart(self) -> None:
        with self.surviving("drawing the chart", again=False):
            history = History(self.history.path, list(self.history.rows))
            write_chart(self.files.chart, history, self.files.stem, self.plan.last)
            for copy in self.plan.options.chart_copies:
                write_bytes(copy, self.files.chart.read_bytes(), kinds.PICTURE)

    def write_page(self, render: Callable[[], str]) -> None:
        if self._is_described:
            with self.surviving("writing the run's page", again=False):
                write_text(self.files.page, render(), kinds.PAGE)

    def show(self, batch: Batch) -> None:
        path, pictures = self.files.path(f"batch_{self.trainer.iteration}.jpg"), []
        images, truths = (np.asarray(part).reshape(-1, *part.shape[2:]) for part in batch)
        for pixels, rows in zip(images, truths, strict=True):
            pictures.append(
                self.plan.task.draw_sample(pixels, rows[rows[:, 3] > 0], self.plan.names)
            )
        with self.surviving("saving the augmented images"):
            write_picture(path, contact_sheet(pictures, math.ceil(math.sqrt(len(pictures)))))
            self.listener.note(f"Saved {path}")


def _on_host(arrays: Mapping[str, ArrayLike]) -> Arrays:
    return {name: np.asarray(array) for name, array in arrays.items()}


class IdleSaver(Saver):
    """For every process of a run but the first, which alone writes."""

    def _nothing(self, *_: object, **__: object) -> None:
        pass

    def wants(self, iteration: int, seconds_to_the_next: float) -> bool:
        return False

    open = wait = log = save = save_best = write_weights = chart = write_page = show = _nothing
