"""The jobs that run a network: training, scoring, comparing and sweeping."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Unpack

from yolojax.api.arguments import (
    BackboneArguments,
    File,
    InputSize,
    Overrides,
    RunArguments,
    as_list,
    given,
    public,
    with_model_first,
)
from yolojax.api.progress import Callback, Logged, Printing, ProgressListener, in_a_notebook
from yolojax.diagnostics import refusal
from yolojax.project.data import Split
from yolojax.report.differences import Comparison
from yolojax.runtime.compute import Auto
from yolojax.sweeps.search import bracketed
from yolojax.workflows import backbone as backbone_workflow
from yolojax.workflows import compare as compare_workflow
from yolojax.workflows import evaluate as evaluate_workflow
from yolojax.workflows import review as review_workflow
from yolojax.workflows import sweep as sweep_workflow
from yolojax.workflows import train as train_workflow
from yolojax.workflows.arguments import as_text, compute_from, sources_from
from yolojax.workflows.sweep import SweepResult
from yolojax.workflows.train import Run


@public
def train(
    cfg: File,
    data: File,
    weights: File | None = None,
    *,
    backup: File | None = None,
    recipe: str | None = None,
    size: InputSize | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    clear: bool = False,
    resume: bool = False,
    map: bool = False,
    map_every: int | None = None,
    patience: int | None = None,
    save_every: int | None = None,
    subdivisions: int | Auto | None = None,
    memory_limit: float | None = None,
    cache: float | None = None,
    show_images: bool = False,
    tensorboard: bool = False,
    serve: int | str | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    compilation_cache: bool | File = False,
    together: int | None = None,
    **options: Unpack[RunArguments],
) -> Run:
    """Train as `yolojax train` does, and write the same files.

    After Ctrl-C or another signal it saves, and then lets the signal take its course.

    Args:
        cfg: A Darknet cfg, or the name of a bundled one such as `"yolov4-tiny.cfg"`.
        data: A Darknet `.data` file.
        weights: Weights or a backbone to start from. A published name downloads by itself.
        backup: The output folder, instead of the one that the `.data` file names.
        recipe: `"darknet"` or `"tuned"`, in place of the cfg's.
        size: The network's input: `"640x480"`, `(640, 480)`, or 640 for a square.
        epochs: The run's length, as the times that it shows each image.
        minutes: Fit the whole schedule into this time, compiling included.
        seed: Fixes every random choice.
        clear: Start at iteration 0, whatever `weights` has seen.
        resume: Continue from the checkpoint in the output folder, if there is one.
        map: Score the validation list during training.
        map_every: Score at every multiple of this iteration. Implies `map`.
        patience: Stop after so many evaluations without a higher score. Implies `map`.
        save_every: Save the last weights and the checkpoint every so many iterations.
        subdivisions: In place of the cfg's. `"auto"` raises it until the run fits in memory.
        memory_limit: The GiB that the step may use.
        cache: The GiB for decoded images.
        show_images: Save the first augmented batches with their boxes.
        tensorboard: Write the metrics for TensorBoard too.
        serve: Show the chart in a browser, at this port or `"HOST:PORT"`.
        progress: Show how far the run is. The default is to do so only in a notebook.
        callback: Called with a dict for each iteration and each evaluation, as in `Run.metrics`.
            If it raises, the run is saved and ends.
        compilation_cache: Keep the compiled steps on disk, so that a later run starts sooner: in
            this folder, or if it is True, where the commands keep theirs.
        together: Mini-batches that a device runs in one pass: 1 on a CPU, or as many as fit.
    """
    asked = train_workflow.training_options(given(locals()))
    listener = ProgressListener(in_a_notebook() if progress is None else progress, callback)
    from yolojax.runtime.process import caching

    folder = None if isinstance(compilation_cache, bool) else Path(compilation_cache)
    with caching(folder) if compilation_cache else contextlib.nullcontext():
        return train_workflow.train(asked, listener)


@public
def evaluate(
    cfg: File | None = None,
    data: File | None = None,
    weights: File | None = None,
    *,
    split: Split = "valid",
    iou_thresh: float = 0.5,
    thresh: float = 0.25,
    points: int = 0,
    top: int | None = None,
    coco: bool = False,
    report: File | None = None,
    review: File | None = None,
    json: File | None = None,
    **options: Unpack[RunArguments],
) -> Any:
    """Score weights as `yolojax eval` does. Gives a `Score`, or a classifier's `Accuracy`.

    Args:
        cfg: The cfg that the weights were trained with. The default is the one their run saved.
        data: A Darknet `.data` file.
        weights: A whole `.weights` file, or an exported `.onnx`. The default is the latest run's.
        split: The list of the `.data` file to score.
        iou_thresh: The IoU above which a detection is right.
        thresh: The score above which precision, recall and F1 count a detection.
        points: The number of recall points, such as 11 or 101, or 0 for the area under the curve.
        top: The k of a classifier's top-k accuracy. The default is the `.data` file's, or 5.
        coco: Add COCO's AP, as `Score.coco`.
        report: A web page to write, with curves and mistakes.
        review: A CSV to write, with the labels that are likely to be wrong or missing.
        json: A file to write the results to, as the command does.
    """
    return evaluate_workflow.evaluate(
        evaluate_workflow.EvalOptions.of(with_model_first(given(locals()))), Logged()
    )


@public
def compare(
    first: File,
    second: File,
    data: File | None = None,
    *,
    cfg: File | Sequence[File] | None = None,
    split: Split = "valid",
    iou_thresh: float = 0.5,
    thresh: float | None = None,
    report: File | None = None,
    json: File | None = None,
    **options: Unpack[RunArguments],
) -> Comparison:
    """Say whether the second model is better than the first, as `yolojax compare` does.

    Args:
        first: A `.weights` or `.onnx` file, or the folder of a run.
        second: Another, such as the later one.
        data: A Darknet `.data` file.
        cfg: One for both models or one for each, if their runs did not save theirs. Likewise,
            a list for `weights_names` has a file for each model.
        split: The list of the `.data` file to score.
        iou_thresh: The IoU above which a detection is right.
        thresh: The score above which the page counts mistakes. The default is each model's best.
        report: A web page to write, with the images that changed.
        json: A file to write the results to, as the command does.
    """
    arguments = given(locals())
    arguments |= {name: as_list(arguments.get(name)) for name in ("cfg", "weights_names")}
    return compare_workflow.compare(arguments, Logged())


@public
def sweep(
    cfg: File | Sequence[File] | None,
    data: File,
    out: File,
    *,
    grid: Mapping[str, Sequence[object]] | None = None,
    search: File | None = None,
    weights: File | None = None,
    seeds: int | None = None,
    trials: int | None = None,
    minutes: float | None = None,
    metric: Literal["map", "best_map", "top1", "best_top1", "val_loss"] | None = None,
    prune: bool | None = None,
    recipe: str | None = None,
    seed: int = 0,
    map_every: int | None = None,
    clear: bool = False,
    storage: str | None = None,
    take_over: bool = False,
    together: int | None = None,
    **options: Unpack[RunArguments],
) -> SweepResult:
    """Train many settings and rank them, as `yolojax sweep` does. A second call goes on with it.

    Args:
        cfg: A cfg, or several to compare.
        data: A Darknet `.data` file.
        out: The sweep's folder, which workers can share.
        grid: The values to try for each key, such as `{"net.learning_rate": [0.001, 0.002]}`.
        search: A TOML file of choices, ranges and a budget.
        weights: The weights that every trial starts from.
        seeds: The number of trials for each setting.
        trials: The most settings to try.
        minutes: The training time to spend.
        metric: What to rank by. The default is mAP, or a classifier's top-1 accuracy.
        prune: Stop weak trials early.
        recipe: `"darknet"` or `"tuned"`, in place of the cfg's.
        seed: The first of the seeds.
        map_every: Score at every multiple of this iteration.
        clear: Start at iteration 0, whatever `weights` has seen.
        storage: The URL of a database for Optuna, instead of a file in `out`.
        take_over: Redo trials that were left unfinished in other folders.
        together: Mini-batches that a device runs in one pass: 1 on a CPU, or as many as fit.
    """
    arguments = given(locals())
    arguments |= {"cfg": as_list(arguments["cfg"]), "grid": []}
    for key, values in (grid or {}).items():
        if not isinstance(values, list | tuple | range):
            raise refusal("grid", f"{key} has no list of values", "use a list, such as [1, 2]")
        texts = (bracketed(as_text(value)) for value in values)
        arguments["grid"].append(f"{key}={','.join(texts)}")
    return sweep_workflow.sweep(arguments, Logged())


@public
def backbone(
    source: File | Sequence[File],
    cfg: File,
    out: File,
    *,
    layers: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    seed: int | None = None,
    recipe: str | None = None,
    overrides: Overrides | None = None,
    together: int | None = None,
    **options: Unpack[BackboneArguments],
) -> Path:
    """Train a detector's first layers as `yolojax backbone` does. Gives the backbone's file.

    Args:
        source: A folder or a `.zip` with a folder for each class, or a list of several.
        cfg: The detector's cfg.
        out: The folder to write.
        layers: How many layers to train. The default is all before the first head.
        resume: Continue from the checkpoint in the output folder, if there is one.
        overwrite: Replace the files of an earlier run in `out`.
        seed: Fixes every random choice.
        recipe: `"darknet"` or `"tuned"`, in place of the cfg's.
        overrides: Changes to the cfg, such as `{"net.max_batches": 2000}`.
        together: Mini-batches that a device runs in one pass: 1 on a CPU, or as many as fit.
    """
    return backbone_workflow.backbone(given(locals()), Logged())


@public
def review(
    cfg: File | None = None,
    data: File | None = None,
    weights: File | None = None,
    *,
    port: int = 0,
    **options: Unpack[RunArguments],
) -> None:
    """Serve the page of `yolojax review` and print its address. It returns when it is interrupted.

    Args:
        cfg: The model's cfg, if it does not know its own.
        data: A Darknet `.data` file, or a project's folder. The default is the latest run's.
        weights: The model that suggests boxes. The default is the latest run's, if it is of `data`.
        port: The port on this machine. The default is any free one.
    """
    arguments = given(locals())
    review_workflow.review(sources_from(arguments), compute_from(arguments), port, Printing())
