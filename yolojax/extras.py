"""Optional features, whose libraries come with an extra of the package."""

import importlib.util
import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from yolojax.diagnostics import refusal

_MODULES = {"coco": "pycocotools", "ncnn": "ncnn", "onnx": "onnx", "tensorboard": "tensorboardX"}
_BARE = re.compile(r"[\w:\\/.-]+")


def install_line(extra: str) -> str:
    """For this interpreter. pip keeps a yolojax that is installed, and adds what it lacks."""
    checkout = Path(__file__).resolve().parents[1]
    if (checkout / "pyproject.toml").is_file():
        target = ["--editable", f"{checkout}[{extra}]"]
    else:
        target = [f"yolojax[{extra}]"]
    return pip_line(*target)


def pip_line(*arguments: str, verb: str = "install") -> str:
    program = sys.executable
    # PowerShell takes a quoted program for plain text, and cmd has no other way to keep a space.
    if sys.platform == "win32" and not _BARE.fullmatch(program):
        program = "python"
    return command_line([program, "-m", "pip", verb, *arguments])


def command_line(words: Iterable[str]) -> str:
    """Quoted for this system's shell: on Windows, for both cmd and PowerShell."""
    if sys.platform != "win32":
        return shlex.join(words)
    return " ".join(word if _BARE.fullmatch(word) else f'"{word}"' for word in words)


def require(extra: str, feature: str, modules: Iterable[str] = ()) -> None:
    """Call before any long work. `feature` is the flag or command that needs the extra."""
    for module in modules or [_MODULES[extra]]:
        if importlib.util.find_spec(module) is None:
            raise refusal(feature, f"{module} is not installed", f"run: {install_line(extra)}")
