"""Training and scoring from Python, with the files and results of the commands."""

import contextlib
import os
import signal
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from yolojax.api import arguments
from yolojax.api.arguments import Devices, File, Logged, Overrides, Tile
from yolojax.api.progress import Callback, Progress, in_a_notebook
from yolojax.diagnostics import Diagnostic, Location, pointing_to_doctor, refusal
from yolojax.formats.metrics import Record, read_rows
from yolojax.formats.shipped import is_onnx
from yolojax.inference.loading import load_evaluation
from yolojax.project.inputs import Inputs
from yolojax.project.latest_run import without_cfg
from yolojax.runtime.compute import Auto, Loader
from yolojax.runtime.process import caching
from yolojax.runtime.signals import Interrupted
from yolojax.scoring.darknet_map import MapSettings
from yolojax.spec.keys import LARGEST_INT
from yolojax.spec.settings import Precision
from yolojax.training import loop
from yolojax.training.options import TrainingOptions
from yolojax.training.plan import plan_training


@dataclass(frozen=True)
class Run:
    """A finished training run.

    Attributes:
        cfg: The effective cfg, which is the one to use with the weights.
        weights: The `_final.weights` file.
        best: The weights that scored highest, or None if the run never scored.
        metrics: The lines of the metrics file: a dict for each iteration and each evaluation.
    """

    cfg: Path
    weights: Path
    best: Path | None
    metrics: list[Record]


@pointing_to_doctor
def train(
    cfg: File,
    data: File,
    weights: File | None = None,
    *,
    backup: File | None = None,
    weights_names: File | None = None,
    overrides: Overrides | None = None,
    adapt: bool = False,
    recipe: str | None = None,
    tile: Tile = None,
    tile_overlap: float | None = None,
    seed: int | None = None,
    clear: bool = False,
    resume: bool = False,
    map: bool = False,
    map_every: int | None = None,
    patience: int | None = None,
    device: Devices = None,
    precision: Precision | Auto = "auto",
    loader: Loader | Auto = "auto",
    together: int | None = None,
    tf32: bool = True,
    deterministic: bool = True,
    progress: bool | None = None,
    callback: Callback | None = None,
    compilation_cache: bool | File = False,
) -> Run:
    """Train as `yolojax train` does, and write the same files.

    After Ctrl-C or another signal it saves, and then lets the signal take its course.

    Args:
        cfg: A Darknet cfg, or the name of a bundled one such as `"yolov4-tiny.cfg"`.
        data: A Darknet `.data` file.
        weights: Weights or a backbone to start from. A published name downloads by itself.
        backup: The output folder, instead of the one that the `.data` file names.
        weights_names: The names that `weights` learned, if their run did not save them.
        overrides: Changes to the cfg, such as `{"net.max_batches": 2000}`.
        adapt: Fit your own cfg's classes, filters and schedule to the data, in memory.
        recipe: `"darknet"` or `"tuned"`. The default is the cfg's, and otherwise Darknet's.
        tile: See large pictures in tiles: `"640x480"`, `(640, 480)`, `"auto"` or `"off"`.
        tile_overlap: What neighbouring tiles have in common: a share, or a number of pixels.
        seed: Fixes every random choice. The default is 0, or a resumed run's own.
        clear: Start at iteration 0, whatever `weights` has seen.
        resume: Continue from the checkpoint in the output folder, if there is one.
        map: Score the validation list during training.
        map_every: Score at every multiple of this iteration. Implies `map`.
        patience: Stop after so many evaluations without a higher score. Implies `map`.
        device: `"cpu"`, `"gpu"`, a number, a `jax.Device`, or a list of numbers or devices.
        precision: `"float32"`, `"bfloat16"` or `"float16"`, for the convolutions. `"auto"` is a
            resumed run's own, or else 16 bits on a GPU and float32 on a CPU.
        loader: `"host"` or `"device"`: where images are augmented. `"auto"` is the host on a CPU.
        together: How many mini-batches a device runs in one pass. The default is 1 on a CPU, and
            otherwise as many as fit.
        tf32: Let a GPU round float32 convolutions to TF32.
        deterministic: Make a GPU give the same bytes for the same seed.
        progress: Show how far the run is. The default is to do so only in a notebook.
        callback: Called with a dict for each iteration and each evaluation, as in `Run.metrics`.
            If it raises, the run is saved and ends.
        compilation_cache: Keep the compiled steps on disk, so that a later run starts sooner: in
            this folder, or if it is True, where the commands keep theirs.

    Raises:
        InputError: A file or an argument is wrong, or the run has diverged.
    """
    arguments.check_range(0, LARGEST_INT, seed=seed)
    arguments.check_range(1, LARGEST_INT, map_every=map_every, patience=patience, together=together)
    compute = arguments.compute(device, precision, loader)
    overrides = arguments.with_keys(overrides, recipe=recipe, tile=tile, tile_overlap=tile_overlap)
    options = TrainingOptions(
        sources=arguments.sources(
            overrides, adapt, cfg=cfg, data=data, weights=weights, weights_names=weights_names
        ),
        compute=replace(compute, together=together, tf32=tf32, deterministic=deterministic),
        backup=os.fspath(backup) if backup else None,
        seed=seed,
        clear=clear,
        resume=resume,
        map=map,
        map_every=map_every,
        patience=patience,
    )
    listener = Progress(in_a_notebook() if progress is None else progress, callback)
    plan = plan_training(options, listener)
    files = plan.files
    try:
        if plan.finished:
            problem = f"this run is already finished, at iteration {plan.start.progress.iteration}"
            fix = "to train again, raise max_batches or choose another folder"
            listener.warn(Diagnostic(Location(str(files.folder)), problem, fix, "warning"))
        else:
            folder = None if isinstance(compilation_cache, bool) else Path(compilation_cache)
            with caching(folder) if compilation_cache else contextlib.nullcontext():
                files, request = loop.train(plan, arguments.machine(options.compute), listener)
            request.check()
    except Interrupted as stop:
        signal.raise_signal(stop.number)
        raise KeyboardInterrupt from None  # the caller's own handler has returned
    best = files.weights("best") if files.weights("best").exists() else None
    return Run(files.effective_cfg, files.weights("final"), best, read_rows(files.metrics))


@pointing_to_doctor
def evaluate(
    cfg: File | None,
    data: File,
    weights: File,
    *,
    weights_names: File | None = None,
    overrides: Overrides | None = None,
    adapt: bool = False,
    tile: Tile = None,
    tile_overlap: float | None = None,
    split: Literal["train", "valid", "test"] = "valid",
    iou_thresh: float = 0.5,
    thresh: float = 0.25,
    points: int = 0,
    top: int | None = None,
    device: Devices = None,
    precision: Precision = "float32",
    tf32: bool = True,
) -> Any:
    """Score weights on the validation list, as `yolojax eval` does.

    Args:
        cfg: The cfg that the weights were trained with, or None for an exported model.
        data: A Darknet `.data` file.
        weights: A whole `.weights` file, or an exported `.onnx`.
        weights_names: The names that `weights` learned, if their run did not save them.
        overrides: Changes to the cfg, such as `{"net.width": 608}`.
        adapt: Fit your own cfg's classes and filters to the data, in memory.
        tile: See large pictures in tiles: `"640x480"`, `(640, 480)`, `"auto"` or `"off"`.
        tile_overlap: What neighbouring tiles have in common: a share, or a number of pixels.
        split: The list of the `.data` file to score.
        iou_thresh: The IoU above which a detection is right.
        thresh: The score above which precision, recall and F1 count a detection.
        points: The number of recall points, such as 11 or 101, or 0 for the area under the curve.
        top: The k of a classifier's top-k accuracy. The default is the `.data` file's, or 5.
        device: `"cpu"`, `"gpu"`, a number, a `jax.Device`, or a list of numbers or devices.
        precision: `"float32"`, `"bfloat16"` or `"float16"`, for the convolutions.
        tf32: Let a GPU round float32 convolutions to TF32.

    Returns:
        A detector's `Score`, with Darknet's mAP, or a classifier's `Accuracy`.

    Raises:
        InputError: A file or an argument is wrong.
    """
    arguments.check_range(0, 1, iou_thresh=iou_thresh, thresh=thresh)
    arguments.check_range(1, LARGEST_INT, top=top)
    arguments.check_range(2, 10**6, points=points or None)
    overrides = arguments.with_keys(overrides, tile=tile, tile_overlap=tile_overlap)
    sources = arguments.sources(
        overrides, adapt, cfg=cfg, data=data, weights=weights, weights_names=weights_names
    )
    if is_onnx(sources.weights):
        sources = without_cfg(sources, Logged())
    elif not cfg:
        raise refusal("cfg", "weights need their cfg", "pass the run's _effective.cfg")
    evaluator, variables = load_evaluation(
        Inputs(replace(sources, top=top), Logged(), runs_exports=True),
        MapSettings(iou_thresh, thresh, points),
        lambda: arguments.machine(replace(arguments.compute(device, precision), tf32=tf32)),
        split,
    )
    return evaluator.evaluate(variables)
