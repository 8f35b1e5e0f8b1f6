"""Keeping a score honest: only images that the model has not learned from, labelled by a person."""

import os
from dataclasses import replace

from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import counted, refusal
from yolojax.display.listener import Listener
from yolojax.project.data import Data, training_paths
from yolojax.project.provenance import Provenance


def trained_among(images: Dataset, weights: str | None, data: Data | None) -> list[bool]:
    """Weights whose run left no record are taken to have learned from the data's training list."""
    known = Provenance.of(weights)
    if known.trained:
        return [each in known.trained.digests for each in images.digests]
    paths = set(map(os.path.realpath, training_paths(data) if data and not known.published else ()))
    return [os.path.realpath(image) in paths for image in images.images]


def held_out(images: Dataset, is_trained: list[bool], listener: Listener) -> Dataset:
    """If the model has learned from them all, they stay, and the score says so."""
    checked = [index for index in range(len(images)) if not images.record(index).by_model]
    if not checked:
        problem = "a model has made all these labels, so they can score nothing"
        raise refusal(images.source, problem, "confirm some with yolojax review")
    fresh = [index for index in checked if not is_trained[index]]
    reasons = {
        "that only a model has labelled": len(images) - len(checked),
        "that the model trains on too": len(checked) - len(fresh or checked),
    }
    for reason, count in reasons.items():
        if count:
            listener.note(f"The score leaves out {counted(count, 'image')} {reason}")
    return replace(images.subset(fresh or checked), is_trained_on=not fresh)
