"""What the user asks of a training run."""

from dataclasses import dataclass, field
from pathlib import Path

from yolojax.metrics.darknet_map import MapSettings
from yolojax.project.sources import Sources
from yolojax.runtime.compute import Compute
from yolojax.runtime.server import Address


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """docs/commands.md explains each."""

    sources: Sources
    compute: Compute = field(default_factory=Compute)
    backup: str | None = None
    stem: str | None = None
    epochs: int | None = None
    minutes: float | None = None
    iterations: int | None = None  # the length that has been found to fit the minutes
    seed: int | None = None
    clear: bool = False
    resume: bool = False
    map: bool = False
    map_every: int | None = None
    map_epochs: int = 4
    map_settings: MapSettings = field(default_factory=MapSettings)
    patience: int | None = None
    save_every: int | None = None
    number_every: int | None = None
    fit_subdivisions: bool = False
    memory_limit: int | None = None
    cache_bytes: int | None = None
    show_images: bool = False
    chart_copies: tuple[Path, ...] = ()
    tensorboard: bool = False
    serve: Address | None = None
    becomes_latest: bool = True  # for a bare `eval.py`
    try_evaluation: bool = True  # before the first iteration
