"""Training a cfg on a data set."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolojax.cfg.edits import has_chosen_length
from yolojax.dataset.scan_cache import ScanCache
from yolojax.diagnostics import Diagnostic, Location, refusal
from yolojax.display.listener import Listener, ProgressOnly, WarningsOnly
from yolojax.formats.classes import listed
from yolojax.formats.metrics import Record, read_rows, trained_scores
from yolojax.metrics.measures import measure_in
from yolojax.runtime.server import parse_address
from yolojax.runtime.startup import starter
from yolojax.training.options import TrainingOptions
from yolojax.training.plan import Plan, plan_training
from yolojax.workflows.arguments import Given, compute_from, options_from, sources_from

if TYPE_CHECKING:
    from yolojax.runtime.devices import Machine
    from yolojax.training.loaders import LoaderCache

_GIB = 2**30


@dataclass(frozen=True)
class Run:
    """A finished training run.

    Attributes:
        cfg: The effective cfg, which is the one to use with the weights.
        weights: The `_final.weights` file.
        best: The weights that scored highest, or None if the run never scored.
        metrics: The lines of the metrics file: a dict for each iteration and each evaluation.
        names: The name of each class.
    """

    cfg: Path
    weights: Path
    best: Path | None
    metrics: list[Record]
    names: list[str]

    def __repr__(self) -> str:
        measure, done = (
            measure_in(self.metrics),
            self.metrics[-1]["iteration"] if self.metrics else 0,
        )
        scores = trained_scores(self.metrics, measure.key)
        lines = [f"A run of {done:,} iterations", f"Weights: {self.weights}", f"Cfg: {self.cfg}"]
        lines.append(f"Classes: {listed(self.names)}")
        if scores:
            lines.append(f"{measure.title}: {scores[-1]:.4f} at the end, {max(scores):.4f} at best")
        return "\n".join(lines)


def training_options(given: Given, **more: Any) -> TrainingOptions:
    sources, subdivisions = sources_from(given), given.get("subdivisions")
    if subdivisions not in (None, "auto"):
        overrides = *sources.overrides, f"net.subdivisions={subdivisions}"
        sources = replace(sources, overrides=overrides)
    limit, cache, serve = (given.get(name) for name in ("memory_limit", "cache", "serve"))
    derived = {
        "sources": sources,
        "compute": compute_from(given),
        "fit_subdivisions": subdivisions == "auto",
        "memory_limit": limit and int(limit * _GIB),
        "cache_bytes": cache and int(cache * _GIB),
        "serve": None if serve is None else parse_address(str(serve)),
    }
    return options_from(TrainingOptions, given, **derived | more)


def train(options: TrainingOptions, listener: Listener) -> Run:
    """The files are checked before JAX loads. Raises `Interrupted` after a signal, once saved."""
    start, reuse = starter(options.compute, listener, training=True), None
    if options.minutes:
        options, reuse = _within_minutes(options, start, listener)
    plan = plan_training(options, listener)
    files = plan.files
    if plan.finished:
        done = plan.start.progress.iteration
        problem = f"this run is already finished, at iteration {done}: see {files.weights('final')}"
        fix = f"raise {'max_batches' if done == plan.last else '--patience'} to train further"
        listener.warn(Diagnostic(Location(str(files.folder)), problem, fix, "warning"))
    else:
        machine = start()
        from yolojax.training import loop

        files, stop = loop.train(
            plan, machine, WarningsOnly(listener) if machine.process else listener, reuse
        )
        if not options.compute.owns_process:
            stop.check()  # the caller's program would go on after a signal that came late
    best = files.weights("best") if files.weights("best").exists() else None
    rows = read_rows(files.metrics)
    return Run(files.effective_cfg, files.weights("final"), best, rows, plan.names)


def _within_minutes(
    options: TrainingOptions, start: Callable[[], "Machine"], listener: Listener
) -> tuple[TrainingOptions, "LoaderCache | None"]:
    """The options with the length that fits, and the images that were decoded to find it."""
    assert options.minutes
    if options.epochs:
        raise refusal("--minutes", "--epochs sets the run's length too", "choose one")
    if options.compute.cluster:
        raise refusal("--minutes", "several hosts would each find another length", "use --epochs")
    deadline, scans = time.monotonic() + 60 * options.minutes, ScanCache()
    plan = plan_training(options, ProgressOnly(listener), scans)
    if has_chosen_length(plan.cfg):  # by --set, or by the run that is resumed
        return options, None

    def planned(length: int) -> Plan:
        return plan_training(replace(options, iterations=length), Listener(), scans)

    machine = start()
    from yolojax.training.loaders import LoaderCache
    from yolojax.training.time_limit import length_within

    listener.note("Compiling, and timing a few iterations")
    reuse = LoaderCache()
    length = length_within(deadline, plan, planned, machine, ProgressOnly(listener), reuse)
    listener.note(f"Took max_batches={length}, to end within --minutes {options.minutes:g}")
    return replace(options, iterations=length), reuse
