"""Loading a model with the images to score it on, which `eval` and `compare` share."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolojax.dataset.cleaning import BoxCleaner
from yolojax.diagnostics import refusal
from yolojax.display.listener import Listener
from yolojax.formats.classes import are_numbered
from yolojax.importers.archives import is_zip, unpacked
from yolojax.importers.collection import Collection
from yolojax.importers.reading import ImportOptions, read_sources
from yolojax.inference.loading import (
    LoadedModel,
    ScoringSets,
    Start,
    images_to_score,
    load_for_scoring,
    load_model,
)
from yolojax.project.data import Split
from yolojax.project.learned_classes import STATE_THEM
from yolojax.project.model import ModelFiles, read_inputs
from yolojax.project.sources import Reading, Sources
from yolojax.signals import interruptible

_LABEL_FILES = (".yaml", ".yml", ".json", ".xml", ".csv")


@contextlib.contextmanager
def opened_source(data: str | None, listener: Listener) -> Iterator[str | None]:
    """A zip's folder, for as long as the block lasts."""
    if data and is_zip(data):
        with interruptible(), unpacked(data, Path(tempfile.gettempdir()), listener) as folder:
            listener.show_as(folder, data)
            yield folder
    else:
        yield data


def load_with_images(
    sources: Sources, split: Split, reading: Reading, start: Start, **box_options: object
) -> tuple[LoadedModel, ScoringSets]:
    """`sources.data` is a `.data` file, or any labelled source that `init` reads."""
    source = str(sources.data)
    if not (os.path.isdir(source) or source.lower().endswith(_LABEL_FILES)):
        return load_for_scoring(sources, split, reading, start, **box_options)
    alone = replace(sources, data=None)
    _, own = read_inputs(alone, quiet := Reading(), runs_exports=True)
    quiet.problems.raise_if_failed()
    assert own
    own.task.check_box_options({f"--{k}": v for k, v in box_options.items()}, reading.problems)
    collection = _read_source(source, own, sources, reading)
    side = _side_to_score(collection, split, source)
    _, files = read_inputs(
        replace(alone, names=tuple(collection.names)), reading, runs_exports=True
    )
    images = collection.dataset(side, BoxCleaner(reading.problems, False, None))
    hard = [np.array(item.difficult, np.float32).reshape(-1, 5) for item in collection.part(side)]
    model, difficult = load_model(files, reading, start), replace(images, boxes=hard)
    return model, (images_to_score(images, split, sources.weights, None, reading), difficult)


def _read_source(source: str, model: ModelFiles, sources: Sources, reading: Reading) -> Collection:
    options = ImportOptions(
        sources=[source],
        format=model.task.import_format,
        spare_names=model.names,
        is_for_training=False,
        tolerance=sources.tolerance,
    )
    with reading.problems.collecting():
        collection = read_sources(options, None, reading.problems, reading.listener)
    reading.problems.raise_if_failed()
    if collection.is_order_ours and are_numbered(model.names):
        problem = (
            "these labels name their classes, and it is not known what the weights call theirs"
        )
        raise refusal(source, problem, STATE_THEM)
    return collection


def _side_to_score(collection: Collection, split: Split, source: str) -> str:
    """A source with no split of its own is scored whole."""
    if collection.part(split):
        return split
    if split != "valid":
        raise refusal(source, f"there is no {split} split", "leave out --split")
    return "train"
