"""Running a sweep's trials, one after another, on what earlier ones compiled and decoded."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from yolojax.cfg.bundled import find_cfg
from yolojax.diagnostics import OUT_OF_MEMORY, Diagnostic, InputError, is_out_of_memory, refusal
from yolojax.display.listener import IterationFigures, Listener
from yolojax.display.svg_chart import thinned
from yolojax.formats.metrics import History, read_rows
from yolojax.metrics.accuracy import AnyScore
from yolojax.runtime.compute import Auto
from yolojax.runtime.devices import Machine
from yolojax.signals import StopRequest
from yolojax.spec.settings import Precision
from yolojax.sweeps.ranking import Trial, TrialResult
from yolojax.sweeps.search import Metric
from yolojax.sweeps.store import changes
from yolojax.sweeps.study import Study
from yolojax.training.loaders import LoaderCache
from yolojax.training.loop import train
from yolojax.training.plan import Plan
from yolojax.training.saving import FAILED_EVALUATION

POINTS_PER_CURVE = 100


class _Watcher(Listener):
    """Shows a trial's progress, and puts its scores to the pruner."""

    def __init__(self, trial: Trial, plan: Plan, study: Study, listener: Listener) -> None:
        self.trial, self.plan, self.study, self.listener = trial, plan, study, listener
        self.warning: Diagnostic | None = None
        self._done, self._value = plan.start.progress.iteration, math.nan
        self._best = max(plan.scores, default=0.0)
        self._bar: Iterator[int] = iter(listener.track(plan.iterations, f"Trial {trial.number}"))

    def close(self) -> None:
        self._bar = iter(())  # a generator that is dropped takes its bar away

    def warn(self, diagnostic: Diagnostic) -> None:
        self.warning = diagnostic
        self.listener.warn(diagnostic)

    def iteration(self, report: IterationFigures) -> None:
        self._done = report.iteration
        next(self._bar, None)

    def score(self, score: AnyScore) -> None:
        headline = score.headline
        self._best = max(self._best, headline)
        values = {"map": headline, "best_map": self._best, "val_loss": score.loss or 0.0}
        self._value = values[self.study.search.metric]

    def has_seen_enough(self) -> bool:
        if self._done == self.plan.last or not math.isfinite(self._value):
            return False
        return self.study.should_prune(self.trial, self._done, self._value, self.plan.last)


class Runner:
    """`stop` holds a signal that came too late to interrupt the latest trial."""

    def __init__(self, study: Study, machine: Machine, listener: Listener) -> None:
        self.study, self.sweep, self.machine, self.listener = study, study.sweep, machine, listener
        self.stop = StopRequest()
        self._files, self._lists = study.store.facts, self.sweep.scans.lists
        self._reuse = LoaderCache()
        self._shapes: set[object] = set()

    def run(self, trial: Trial) -> TrialResult:
        """A fault of the setting fails the trial. Any other is raised, and leaves it unfinished."""
        began, outcome, plan = time.monotonic(), TrialResult(), None
        files = self.sweep.file_facts()  # a cfg that has become unreadable is no trial's fault
        try:
            plan = self._plan(trial, files)
            outcome = self._train(trial, plan)
        except Exception as error:
            cause = self._fault_of_setting(error, trial)
            if not cause:
                raise
            outcome = TrialResult(state="failed", cause=cause)
        finally:
            if plan:
                outcome = _measured(outcome, plan, self.sweep.search.metric)
            seconds = round(trial.outcome.seconds + time.monotonic() - began, 3)
            outcome = replace(outcome, seconds=seconds)
            self.study.record(trial, outcome)
        return outcome

    def _plan(self, trial: Trial, now: dict[str, str]) -> Plan:
        """The labels are in memory, but the cfg, the weights and the `.data` are read again."""
        changed = changes({key: self._files[key] for key in now}, now)
        if not changed:
            plan = self.sweep.plan(trial, self.listener)
            if self.sweep.scans.lists == self._lists:
                return plan
        problem = (
            f"a file was changed during the sweep: {changed or self.sweep.training.sources.data}"
        )
        raise refusal(str(self.sweep.out), problem, "restore it, and run the command again")

    def _train(self, trial: Trial, plan: Plan) -> TrialResult:
        if plan.finished:
            return TrialResult(state="finished")
        network, precision = plan.cfg.network, cast(Precision | Auto, self._files["--precision"])
        if plan.options.compute.precision == "auto":
            plan = plan.with_precision(precision)
        shape = (network.graph, network.batching)
        if shape not in self._shapes:
            self._shapes.add(shape)
            height, width = network.batching.size
            self.listener.note(f"Compiling for trial {trial.number}, at {width}x{height}")
        else:  # an earlier trial has tried the evaluation
            plan = replace(plan, options=replace(plan.options, try_evaluation=False))
        watcher = _Watcher(trial, plan, self.study, self.listener)
        try:
            self.stop = train(plan, self.machine, watcher, self._reuse).stop
        finally:
            watcher.close()
        return _ending(plan, watcher.warning)

    def _fault_of_setting(self, error: Exception, trial: Trial) -> str:
        """Divergence, a lack of memory and a bad value all point at the cfg or its overrides."""
        if not isinstance(error, InputError):
            return OUT_OF_MEMORY if is_out_of_memory(error) else ""
        found, sources = error.diagnostics[-1], self.sweep.sources(trial.setting)
        places = find_cfg(sources.cfg or ""), *(f"--set {each}" for each in sources.overrides)
        if found.where.file not in places and not is_out_of_memory(error):
            return ""
        return "; ".join(filter(None, (found.problem, found.fix)))


def _ending(plan: Plan, warning: Diagnostic | None) -> TrialResult:
    """Training survives a failed evaluation or log with a `warning`, but has no result then."""
    last = (read_rows(plan.files.metrics) or [{}])[-1]
    if plan.task.measure.key in last:
        return TrialResult(state="finished" if last["iteration"] == plan.last else "pruned")
    if (
        warning
        and warning.where.file == str(plan.files.folder)
        and warning.code == FAILED_EVALUATION
    ):
        return TrialResult(state="failed", cause=warning.problem)
    problem = "the trial's last score is missing"
    raise refusal(str(plan.files.metrics), problem, "mend what the warnings above describe")


def _measured(outcome: TrialResult, plan: Plan, metric: Metric) -> TrialResult:
    """From the metrics file, which also covers what earlier workers did of the trial."""
    history = History(plan.files.metrics, read_rows(plan.files.metrics))
    scored = [row for row in history.rows if row.get(plan.task.measure.key) is not None]
    for row in scored:
        row["map"] = row[plan.task.measure.key]
    for row, best in zip(
        scored, itertools.accumulate((r["map"] for r in scored), max), strict=True
    ):
        row["best_map"] = best
    last = scored[-1] if scored else {}
    if outcome.state == "finished" and last.get(metric) is None:
        outcome = TrialResult(state="failed", cause=f"the final {metric} is not finite")
    return replace(
        outcome,
        value=last.get(metric),
        map=last.get("map"),
        best_map=last.get("best_map"),
        val_loss=last.get("val_loss"),
        iterations=history.rows[-1]["iteration"] if history.rows else 0,
        scores=thinned(*history.series(metric), POINTS_PER_CURVE),
        losses=thinned(*history.averaged_loss(), POINTS_PER_CURVE),
    )
