"""Training a cfg on a data set."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from yolojax.diagnostics import Diagnostic, Location
from yolojax.display.listener import Listener, WarningsOnly
from yolojax.formats.classes import listed
from yolojax.formats.metrics import Record, read_rows
from yolojax.metrics.measures import measure_in
from yolojax.runtime.server import parse_address
from yolojax.runtime.startup import starter
from yolojax.training.options import TrainingOptions
from yolojax.training.plan import plan_training
from yolojax.workflows.arguments import Given, compute_from, options_from, sources_from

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
        scores = [row[measure.key] for row in self.metrics if row.get(measure.key) is not None]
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
    plan = plan_training(options, listener)
    files = plan.files
    if plan.finished:
        done = plan.start.progress.iteration
        problem = f"this run is already finished, at iteration {done}: see {files.weights('final')}"
        fix = f"raise {'max_batches' if done == plan.last else '--patience'} to train further"
        listener.warn(Diagnostic(Location(str(files.folder)), problem, fix, "warning"))
    else:
        machine = starter(options.compute, listener, training=True)()
        from yolojax.training import loop

        files, stop = loop.train(
            plan, machine, WarningsOnly(listener) if machine.process else listener
        )
        if not options.compute.owns_process:
            stop.check()  # the caller's program would go on after a signal that came late
    best = files.weights("best") if files.weights("best").exists() else None
    rows = read_rows(files.metrics)
    return Run(files.effective_cfg, files.weights("final"), best, rows, plan.names)
