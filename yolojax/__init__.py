"""Darknet's YOLO training on JAX.

The public surface is the command line, the files that it writes, and the names in `__all__`
(docs/python.md). Every submodule is internal. Names load on first use, so importing this package
starts nothing and touches no device.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yolojax.api.model import Model, load
    from yolojax.api.projects import export, init
    from yolojax.api.results import Detections
    from yolojax.api.runs import Run, evaluate, train
    from yolojax.diagnostics import InputError
    from yolojax.importing.making import Project
    from yolojax.inference.shipping import Export
    from yolojax.runtime.compiling import compiler_options
    from yolojax.scoring.accuracy import Accuracy
    from yolojax.scoring.darknet_map import Score
    from yolojax.steps import TrainState, eval_step, train_step

__version__ = "0.1.0"
__all__ = [
    "Accuracy",
    "Detections",
    "Export",
    "InputError",
    "Model",
    "Project",
    "Run",
    "Score",
    "TrainState",
    "__version__",
    "compiler_options",
    "eval_step",
    "evaluate",
    "export",
    "init",
    "load",
    "train",
    "train_step",
]

_HOMES = {
    "api.model": ("Model", "load"),
    "api.projects": ("export", "init"),
    "api.results": ("Detections",),
    "api.runs": ("Run", "evaluate", "train"),
    "diagnostics": ("InputError",),
    "importing.making": ("Project",),
    "inference.shipping": ("Export",),
    "runtime.compiling": ("compiler_options",),
    "scoring.accuracy": ("Accuracy",),
    "scoring.darknet_map": ("Score",),
    "steps": ("TrainState", "eval_step", "train_step"),
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"yolojax.{module}"), name)
        raise AttributeError(f"module 'yolojax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
