"""Darknet's YOLO training on JAX.

The public surface is the command line, the files that it writes, and the names in `__all__`
(docs/python.md). Every submodule is internal. Names load on first use, so importing this package
starts nothing and touches no device.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yolojax.api.model import Model, load
    from yolojax.api.projects import check, export, init
    from yolojax.api.runs import backbone, compare, evaluate, review, sweep, train
    from yolojax.diagnostics import InputError
    from yolojax.inference.detections import Detections
    from yolojax.metrics.accuracy import Accuracy
    from yolojax.metrics.darknet_map import Score
    from yolojax.report.differences import Comparison
    from yolojax.runtime.compiling import compiler_options
    from yolojax.steps import TrainState, eval_step, train_step
    from yolojax.workflows.export import Export
    from yolojax.workflows.init import Project
    from yolojax.workflows.sweep import SweepResult
    from yolojax.workflows.train import Run

__version__ = "0.1.0"
__all__ = [
    "Accuracy",
    "Comparison",
    "Detections",
    "Export",
    "InputError",
    "Model",
    "Project",
    "Run",
    "Score",
    "SweepResult",
    "TrainState",
    "__version__",
    "backbone",
    "check",
    "compare",
    "compiler_options",
    "eval_step",
    "evaluate",
    "export",
    "init",
    "load",
    "review",
    "sweep",
    "train",
    "train_step",
]
_HOMES = {
    "api.model": ("Model", "load"),
    "api.projects": ("check", "export", "init"),
    "api.runs": ("backbone", "compare", "evaluate", "review", "sweep", "train"),
    "diagnostics": ("InputError",),
    "inference.detections": ("Detections",),
    "metrics.accuracy": ("Accuracy",),
    "metrics.darknet_map": ("Score",),
    "report.differences": ("Comparison",),
    "runtime.compiling": ("compiler_options",),
    "steps": ("TrainState", "eval_step", "train_step"),
    "workflows.export": ("Export",),
    "workflows.init": ("Project",),
    "workflows.sweep": ("SweepResult",),
    "workflows.train": ("Run",),
}


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"yolojax.{module}"), name)
        raise AttributeError(f"module 'yolojax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
