"""NVIDIA's driver, cards and packages: what is there, and what cannot work together. No JAX."""

import ctypes
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from yolojax.diagnostics import Diagnostic, Location, Severity
from yolojax.extras import install_line, pip_line

DRIVER_LIBRARY = "libcuda.so.1"
CUDNN_LIBRARY = "libcudnn.so.9"
DRIVER_FILE = Path("/proc/driver/nvidia/version")
FIRST_CUDA_13_DRIVER = 580
TURING = 7.5  # CUDA 13 and cuDNN 9.11 run on no earlier compute capability
CUDNN_BEFORE_TURING = "nvidia-cudnn-cu12>=9.10.2,<9.11"
_CUDNN = {"cuda13": "nvidia-cudnn-cu13", "cuda12": "nvidia-cudnn-cu12"}  # by JAX's extra
_INTEGRATED = 18  # CU_DEVICE_ATTRIBUTE_INTEGRATED


class _Card(NamedTuple):
    """As `nvidia-smi` reports it."""

    driver: str
    capability: float

    @property
    def extra(self) -> str:
        recent = int(self.driver.partition(".")[0]) >= FIRST_CUDA_13_DRIVER
        return "cuda13" if recent and self.capability >= TURING else "cuda12"


def card_memory(number: int) -> tuple[int, int] | None:
    """The free and total bytes of a card, numbered as JAX will. None if the driver cannot say."""
    try:
        cuda = ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        return None
    card, context = ctypes.c_int(), ctypes.c_void_p()
    free, total, ref = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.byref
    # Each call gives 0 for success.
    if (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ref(card), number)
        or cuda.cuDevicePrimaryCtxRetain(ref(context), card)
    ):
        return None
    if not cuda.cuCtxPushCurrent_v2(context):
        cuda.cuMemGetInfo_v2(ref(free), ref(total))
        cuda.cuCtxPopCurrent_v2(ref(context))
    cuda.cuDevicePrimaryCtxRelease_v2(card)
    return (free.value, total.value) if total.value else None


def is_integrated(number: int) -> bool:
    """Whether a card's memory is the host's, as on a Jetson or a DGX Spark."""
    try:
        cuda = ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        return False
    card, answer = ctypes.c_int(), ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(card), number):
        return False
    cuda.cuDeviceGetAttribute(ctypes.byref(answer), _INTEGRATED, card)
    return bool(answer.value)


def versions() -> dict[str, str]:
    """Of the driver, JAX's CUDA packages and cuDNN. What is absent is left out."""
    card = _oldest_card()
    driver = {"driver": card.driver} if card else {}
    return driver | library_versions()


def library_versions() -> dict[str, str]:
    """`versions` without the driver's. "cuDNN" is the one in use, once JAX has loaded it."""
    names = [name for cuda, cudnn in _CUDNN.items() for name in (*_plugin(cuda), cudnn)]
    found = {name: _version(name) for name in names} | {"cuDNN": _loaded_cudnn()}
    return {name: version for name, version in found.items() if version}


def conflicts(capability: float | None = None) -> list[Diagnostic]:
    """Each known conflict, with the line that mends it. After an error no GPU can be relied on.

    `capability` is that of the card in use. The default is that of the machine's oldest.
    """
    if _cpu_is_asked_for():
        return []
    if capability is None:
        card = _oldest_card()
        capability = card.capability if card else 0
    # One line mends the plugins and cuDNN together.
    found = plugin_conflict() or old_card(capability)
    return [found] if found else []


def plugin_conflict() -> Diagnostic | None:
    """The conflicts that can keep JAX from starting at all."""
    plugins, jaxlib = _installed_plugins(), _version("jaxlib")
    if _cpu_is_asked_for() or not plugins:
        return None
    if len(plugins) > 1:
        extra = _extra()
        if not extra:
            return None  # without a card, neither is used
        problem = "JAX has both its CUDA 12 and CUDA 13 plugins, and takes one at random"
        return _conflict(problem, _only_plugin(extra))
    for name in _plugin(plugins[0]):
        version = _version(name)
        if jaxlib and version not in (None, jaxlib):
            problem = f"{name} {version} does not match jaxlib {jaxlib}, so no GPU works"
            extra = _extra()
            line = _only_plugin("cuda12" if extra == "cuda12" else plugins[0])
            return _conflict(problem, line, "error" if extra else "warning")
    return None


def unused_card() -> Diagnostic | None:
    """For when JAX sees only the CPU. Nothing is said if that is what the user asked for."""
    extra = None if _cpu_is_asked_for() else _extra()
    if not extra:
        return None
    plugins = _installed_plugins()
    if sys.platform == "win32":
        fix = "on Windows, JAX can use it only inside WSL2: install yolojax there"
    elif plugins:  # a second must not join it
        fix = f"run: {_only_plugin('cuda12' if 'cuda12' in plugins else extra)}"
    else:
        fix = f"run: {install_line(extra)}"
    problem = "this machine has an NVIDIA card, but JAX sees only the CPU"
    return Diagnostic(Location("yolojax"), problem, fix, "warning")


def old_card(capability: float) -> Diagnostic | None:
    """For a card that the installed CUDA or cuDNN has dropped."""
    plugins = _installed_plugins()
    if not (plugins and 0 < capability < TURING):
        return None
    unfit = f"cannot run on a card of compute capability {capability}"
    if "cuda13" in plugins:
        return _conflict(f"CUDA 13 {unfit}", _only_plugin("cuda12", capability))
    cudnn = _loaded_cudnn() or _version(_CUDNN["cuda12"]) or ""
    if [int(part) for part in re.findall(r"\d+", cudnn)[:2]] < [9, 11]:
        return None
    return _conflict(f"cuDNN {cudnn} {unfit}", _reinstall(CUDNN_BEFORE_TURING))


def _conflict(problem: str, line: str, severity: Severity = "error") -> Diagnostic:
    return Diagnostic(Location("yolojax"), problem, f"run: {line}", severity)


def _only_plugin(cuda: str, capability: float = 0) -> str:
    """The shell line that leaves JAX with this plugin alone, and a cuDNN that suits the card."""
    other = "cuda13" if cuda == "cuda12" else "cuda12"
    card, lines = _oldest_card(), []
    if other in _installed_plugins():
        lines.append(pip_line("--yes", *_plugin(other), verb="uninstall"))
    lines.append(pip_line(f"jax[{cuda}]=={_version('jax')}"))
    if 0 < (capability or (card.capability if card else 0)) < TURING:
        lines.append(_reinstall(CUDNN_BEFORE_TURING))
    elif all(map(_version, _CUDNN.values())):
        lines.append(_reinstall(f"{_CUDNN[cuda]}=={_version(_CUDNN[cuda])}"))
    return " && ".join(lines)


def _reinstall(cudnn: str) -> str:
    """CUDA 12's and 13's cuDNN write the same files, so pip's record may not be what is there."""
    forced = ["--force-reinstall", "--no-deps"] if _version(_CUDNN["cuda13"]) else []
    return pip_line(*forced, cudnn)


def _cpu_is_asked_for() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return hidden or os.environ.get("JAX_PLATFORMS") == "cpu"


def _plugin(cuda: str) -> tuple[str, str]:
    return f"jax-{cuda}-plugin", f"jax-{cuda}-pjrt"


def _installed_plugins() -> list[str]:
    return [cuda for cuda in _CUDNN if any(map(_version, _plugin(cuda)))]


def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _loaded_cudnn() -> str | None:
    """It may be the system's, or one that PyTorch loaded first. Asking loads nothing."""
    if sys.platform != "linux":
        return None
    try:
        number = ctypes.CDLL(CUDNN_LIBRARY, os.RTLD_NOLOAD).cudnnGetVersion()
    except (OSError, AttributeError):
        return None
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def _smi_report() -> str:
    program = shutil.which("nvidia-smi")
    if not program:
        return ""
    query = [program, "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, timeout=10).stdout.decode("latin-1")
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _oldest_card() -> _Card | None:
    rows = re.findall(r"(\d+\.[\d.]+), (\d+\.\d+)", _smi_report())
    return min((_Card(driver, float(capability)) for driver, capability in rows), default=None)


def _extra() -> str | None:
    """CUDA 12 unless both the driver and the cards are known to take 13. None without a card."""
    card = _oldest_card()
    if card:
        return card.extra
    present = DRIVER_FILE.exists() or re.search("NVIDIA (?!driver)|Tesla", _smi_report())
    return "cuda12" if present else None
