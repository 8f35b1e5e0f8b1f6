"""The training loop."""

import collections
import contextlib
import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from yolojax.diagnostics import Diagnostic, InputError, Location, is_out_of_memory, refusal
from yolojax.display.listener import IterationFigures, Listener
from yolojax.formats.metrics import Record
from yolojax.inference.jax_evaluator import JaxEvaluator
from yolojax.loader.batches import Batch, BatchSource
from yolojax.metrics.accuracy import AnyScore
from yolojax.metrics.measures import ON_TRAINING, measure_in
from yolojax.project.run_files import Claim, RunFiles
from yolojax.runtime.cluster import StopVote, noticing_losses
from yolojax.runtime.devices import Machine
from yolojax.runtime.server import Address, serving
from yolojax.signals import Interrupted, StopRequest, Terminated, stop_requests
from yolojax.spec.settings import Size
from yolojax.training import precompile
from yolojax.training.agreement import check_agreement
from yolojax.training.divergence import DivergenceWatch
from yolojax.training.equipment import equip
from yolojax.training.live_page import LivePage
from yolojax.training.loaders import LoaderCache
from yolojax.training.pacing import Pacer
from yolojax.training.plan import Plan
from yolojax.training.saving import FAILED_EVALUATION, IdleSaver, Saver
from yolojax.training.trainer import Snapshot, Step, Trainer

BATCHES_SHOWN = 4


class RunResult(NamedTuple):
    files: RunFiles  # the plan's, unless another run took their folder
    stop: StopRequest  # it holds a signal that came as the run was finishing


def train(
    plan: Plan, machine: Machine, listener: Listener, reuse: LoaderCache | None = None
) -> RunResult:
    """Raises `Interrupted` after a signal, and `InputError` if the run cannot go on."""
    files, machine = plan.files, machine.for_training(plan.options.compute.precision)
    with noticing_losses(machine), contextlib.ExitStack() as held:
        check_agreement(plan, machine)
        listener.note(plan.start.summary)
        claim = None
        if machine.process == 0:
            warning = files.unmounted_drive()
            if warning:
                listener.warn(warning)
            claim = Claim(files, 3 * plan.start.weight_bytes)
            held.callback(claim.close)
            listener.note(f"Writing {files.stem}_* to {files.folder.absolute()}")
        plan, trainer, source, evaluator = equip(plan, machine, listener, reuse or LoaderCache())
        saver = (Saver if claim else IdleSaver)(plan, trainer, listener, claim)
        held.callback(saver.close)
        run = _Run(plan, trainer, source, evaluator, saver, listener)
        if plan.options.serve and machine.process == 0:
            _serve(plan.options.serve, run.live, held, listener)
        try:
            run.run()
        except BaseException as error:
            run.conclude(error)
            if trainer.together > 1 and is_out_of_memory(error):
                problem = f"out of memory, with {trainer.together} mini-batches together"
                fix = f"pass --together {trainer.together // 2}"
                raise refusal("--together", problem, fix) from error
            raise
        run.conclude(None)
        return RunResult(saver.files, run.stop)


def _serve(
    address: Address, live: LivePage, held: contextlib.ExitStack, listener: Listener
) -> None:
    try:
        address = held.enter_context(serving(address, live.pages))
    except OSError as error:
        problem = f"the live page cannot be served: {error.strerror}"
        fix = "training goes on without it; port 0 takes any that is free"
        listener.warn(Diagnostic(Location(str(address)), problem, fix, "warning"))
    else:
        listener.note(f"The live page is at http://{address}/")


def _metrics(score: AnyScore) -> Record:
    return score.metrics() | ({ON_TRAINING: True} if score.on_training_images else {})


class _Running(NamedTuple):
    step: Step
    size: Size
    is_typical: bool  # whether its time says anything about the iterations to come


class _Run:
    """`progress` is at the last iteration whose metrics were read; `running` holds any after it."""

    def __init__(
        self,
        plan: Plan,
        trainer: Trainer,
        source: BatchSource,
        evaluator: JaxEvaluator | None,
        saver: Saver,
        listener: Listener,
    ) -> None:
        self.plan, self.trainer, self.source, self.listener = plan, trainer, source, listener
        self.machine, self.progress = trainer.machine, plan.start.progress
        self.saver = saver
        self.evaluator, self.stop = evaluator, StopRequest()
        self.divergence = DivergenceWatch(plan.cfg, plan.recipe, listener)
        self.pacer = Pacer(self.machine, source.remedy, listener)
        self.running: collections.deque[_Running] = collections.deque()
        self.unsaved: dict[int, Snapshot] = {}  # of iterations whose metrics are yet to be read
        self.clock, self.told, self.is_heard = 0.0, len(saver.history.rows), True
        self.scores, self.enough = plan.scores, False
        at_the_start = (row for row in plan.history if not row["iteration"])
        self.before = next((row.get(plan.task.measure.key) for row in at_the_start), None)
        self.live = LivePage(
            plan.files.stem, plan.names, plan.last, self.saver.history, plan.files.page.absolute()
        )

    def run(self) -> None:
        first = self._first_score() if self.plan.options.try_evaluation else None
        self.saver.open()
        if first and not self.progress.iteration:
            self.saver.log(0, **_metrics(first))
        iterations = self.plan.iterations
        batches = self.source.batches(iterations)
        sizes = precompile.coming_sizes(self.trainer, self.plan)
        with stop_requests() as self.stop, contextlib.closing(batches), sizes:
            vote = StopVote(self.machine, self.stop)
            try:
                if self.plan.score_owed and iterations:
                    self._evaluate()
                for done in itertools.takewhile(lambda _: not self.enough, iterations):
                    self._launch(batches)
                    self._settle(self.pacer.steps_ahead)
                    if done < self.plan.last:
                        self._between_iterations(done, vote.poll())
                self._finish()
            except Exception as error:
                self._save_on_the_way_out(error)
                raise

    def _first_score(self) -> AnyScore | None:
        """Of weights that know the classes. With others, one image shows that scoring works."""
        if not self.evaluator:
            return None
        if not self.plan.scores_first:
            self.listener.note("Checking that scoring works")
            self.evaluator.evaluate(self.trainer.state.variables, [0])
            return None
        score = self.evaluator.evaluate(self.trainer.state.variables)
        self.listener.note(f"Before training, {score.measure.title} is {score.headline:.4f}")
        self.before = score.headline
        return score

    def conclude(self, error: BaseException | None) -> None:
        """Tell the live page how the run has ended, and leave a copy of it."""
        at = f"at iteration {self.progress.iteration:,}"
        if error is None and self.progress.iteration == self.plan.last:
            ending = f"The run finished {at}."
        elif error is None:
            ending = f"The run finished early, {at}, since its scores did not warrant going on."
        elif isinstance(error, Interrupted | KeyboardInterrupt | Terminated):
            ending = f"The run was stopped {at}. --resume goes on with it."
        elif self.divergence.skips and isinstance(error, InputError):
            ending = f"The run diverged, and ended {at}: {self.plan.recipe.divergence_fix}."
        else:
            ending = f"The run failed {at}; its terminal says why."
        self.live.end(ending)
        self.saver.write_page(self.live.whole)

    def _launch(self, batches: Iterator[Batch]) -> None:
        size = self.trainer.next_size
        is_typical, alone = not self.pacer.is_first(size), self.pacer.launch(size)
        if alone:
            self._settle()
            self.trainer.compiled(size)
        if not self.running:
            self.clock = time.perf_counter()
        batch = next(batches)
        step = self._step_alone(batch, size) if alone else self.trainer.step(batch)
        self.running.append(_Running(step, size, is_typical))
        count = self.trainer.iteration - self.plan.start.progress.iteration
        if self.plan.options.show_images and count <= BATCHES_SHOWN:
            self.saver.show(batch)

    def _step_alone(self, batch: Batch, size: Size) -> Step:
        """Timed from when its images are on the device."""
        images = batch.images
        if isinstance(images, np.ndarray):
            images = self.machine.local().scatter(images, 1)
        batch, began = batch._replace(images=images.block_until_ready()), time.perf_counter()
        step = self.trainer.step(batch)
        jax.block_until_ready(step.metrics)
        self.pacer.time_alone(size, time.perf_counter() - began)
        return step

    def _settle(self, ahead: int = 0) -> None:
        """Wait for all but the latest `ahead` steps, and report them."""
        while len(self.running) > ahead:
            (iteration, rate, metrics), size, is_typical = self.running.popleft()
            loss, began, self.clock = float(metrics.loss), self.clock, time.perf_counter()
            if is_typical:
                self.pacer.see(size, self.clock - began)
            self._record(iteration, loss, rate, self.clock - began)
            if not metrics.rescaled:
                self.divergence.see(iteration, bool(metrics.applied))
            self._save_if_due()
            self._tell()

    def _tell(self) -> None:
        """The listener hears of each new line of the metrics, until it fails."""
        while self.is_heard and self.told < len(rows := self.saver.history.rows):
            self.told, self.is_heard = self.told + 1, False
            self.listener.logged(rows[self.told - 1])
            self.is_heard = True

    def _save_if_due(self) -> None:
        # While updates fail, the weights are finite but suspect: the last good save stays.
        snapshot = self.unsaved.pop(self.progress.iteration, None)
        if snapshot and not self.divergence.skips:
            self.saver.save(self.progress, snapshot)

    def _between_iterations(self, done: int, signal: int | None) -> None:
        if self.saver.wants(done, self.pacer.pace * (1 + len(self.running))):
            self.unsaved[done] = self.trainer.snapshot()
            self._save_if_due()
        scoring = self.plan.scores_at(done)
        if scoring or signal:
            self._settle()
        if signal:
            raise Interrupted(signal)
        if scoring and not self.divergence.skips:
            self._evaluate()
        self.saver.chart()

    def _record(self, iteration: int, loss: float, rate: float, seconds: float) -> None:
        average = self.progress.average_loss
        if math.isfinite(loss):
            average = loss if average is None else 0.9 * average + 0.1 * loss
        self.progress = replace(self.progress, iteration=iteration, average_loss=average)
        self.saver.log(iteration, loss=loss, rate=rate, seconds=seconds)
        self.live.latest = IterationFigures(
            iteration=iteration,
            max_batches=self.plan.last,
            loss=loss,
            average_loss=math.nan if average is None else average,
            rate=rate,
            seconds=seconds,
            images_per_update=self.trainer.network.batching.images,
            pace=self.pacer.pace,
            epochs=self.plan.epochs_at(iteration),
        )
        self.listener.iteration(self.live.latest)

    def _evaluate(self) -> None:
        assert self.evaluator

        def until_stopped(count: int) -> Iterator[int]:
            for index in self.listener.track(range(count), "Scoring"):
                if self.machine.can_stop_alone:
                    self.stop.check()
                yield index

        with self.saver.surviving("the evaluation", code=FAILED_EVALUATION):
            score = self.evaluator.evaluate(
                self.trainer.state.variables, until_stopped(len(self.evaluator.valid))
            )
            metrics = _metrics(score)
            headline = metrics[self.plan.task.measure.key]
            if headline >= (self.progress.best_map or 0) or self.saver.has_lost_best:
                self.progress = replace(self.progress, best_map=headline)
                self.saver.save_best(self.progress)
            self.saver.log(self.progress.iteration, **metrics)
            self.live.score, self.scores = score, [*self.scores, headline]
            self.listener.score(score)
        self._tell()
        self.enough = self.plan.has_stalled(self.scores) or self.listener.has_seen_enough()

    def _finish(self) -> None:
        self._settle()
        final = self._save_final()
        done = self.progress.iteration
        if done < self.plan.last:
            best, score = self.saver.files.weights("best"), max(self.scores, default=0)
            name = measure_in(self.saver.history.rows).name
            advice = (
                f". For the best {name}, {score:.4f}, use --weights {best}" if best.exists() else ""
            )
            self.listener.note(f"Stopped early, at iteration {done}{advice}")
        elif self.evaluator:
            self._evaluate()
        if self.before is not None and self.scores:
            title = self.plan.task.measure.title
            self.listener.note(f"{title} went from {self.before:.4f} to {self.scores[-1]:.4f}")
        self.saver.chart(now=True)
        self.saver.wait()
        if self.machine.process == 0 and not final.exists():  # the folder went during the scoring
            final = self._save_final()
        for note in self.plan.recipe.closing_notes(self.saver.files.effective_cfg):
            self.listener.note(note)
        self.listener.note(f"Finished: {final}")

    def _save_final(self) -> Path:
        snapshot = self.trainer.snapshot()
        self.saver.save(self.progress, snapshot)
        self.saver.wait()
        final = self.saver.files.weights("final")
        try:
            self.saver.write_weights("final", snapshot)
        except OSError as error:
            problem = f"the final weights cannot be written: {error.strerror}"
            raise refusal(
                Location(str(final)), problem, "make room, then run again with --resume"
            ) from None
        return final

    def _save_on_the_way_out(self, error: Exception) -> None:
        """Whatever ended the run, keep what it learned, unless it diverged."""
        with contextlib.suppress(Exception):  # the first error is the one to report
            self._settle()
        self.saver.wait()
        diverged = self.divergence.skips and isinstance(error, InputError)
        progressed = (
            self.trainer.iteration == self.progress.iteration > self.plan.start.progress.iteration
        )
        # A step that failed for want of another process has taken the state with it.
        intact = self.machine.processes == 1 or isinstance(error, Interrupted | InputError)
        if (
            progressed
            and intact
            and not diverged
            and self.saver.saved_iteration != self.progress.iteration
        ):
            with self.saver.surviving("saving"):  # the device itself may be what failed
                self.saver.save(self.progress, self.trainer.snapshot())
        self.saver.chart(now=True)
        self.saver.wait()
        last = self.saver.files.weights("last")
        if self.saver.saved_iteration is not None and last.exists():
            elsewhere = f" --backup {last.parent}" if self.saver.files != self.plan.files else ""
            self.listener.note(
                f"Iteration {self.saver.saved_iteration} is saved in {last}."
                f" To continue, run the same command with --resume{elsewhere}"
            )
