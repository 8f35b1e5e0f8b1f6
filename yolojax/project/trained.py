"""What is on record about a trained model: the run that wrote it, and the cfg that it learned."""

import contextlib
import os
from collections.abc import Collection

from yolojax.cfg.build import Cfg, read_cfg
from yolojax.cfg.bundled import FOLDER
from yolojax.cfg.decoding import differing_keys
from yolojax.diagnostics import Location, Problems
from yolojax.formats.weights import resized
from yolojax.project.published import PUBLISHED
from yolojax.project.run_files import RunFiles
from yolojax.spec.keys import SpecError


def learned_cfg(weights: str, cfg: Cfg) -> Cfg | None:
    """The effective cfg of the run that wrote `weights`, or the one that they were published for,
    if its layers are those of `cfg` for some number of classes."""
    path = RunFiles.that_wrote(weights).effective_cfg
    if not path.is_file() and (published := PUBLISHED.get(os.path.basename(weights))):
        path = FOLDER / f"{published.cfg}.cfg"
    with Problems().collecting(), contextlib.suppress(SpecError):
        if path.is_file():
            learned = read_cfg(str(path))
            tensors = resized(learned.network, cfg.network.graph.classes).tensors()
            return learned if tensors == cfg.network.tensors() else None
    return None


def check_decoding(
    weights: str, learned: Cfg | None, cfg: Cfg, heads: Collection[int], problems: Problems
) -> None:
    """Warn if `cfg` would read the outputs of the trained `heads` otherwise than they learned."""
    if learned and (keys := differing_keys(learned, cfg, heads)):
        problem = (
            f"these weights were trained with other values of {' and '.join(keys)},"
            " so their detections will be off"
        )
        problems.warn(Location(weights), problem, f"use {learned.path}")
