"""What NVIDIA's driver says of a card: how much of it is free, and whether JAX is missing it."""

import ctypes
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from yolojax.diagnostics import Diagnostic, Location
from yolojax.extras import install_line, pip_line

DRIVER_LIBRARY = "libcuda.so.1"
DRIVER_FILE = Path("/proc/driver/nvidia/version")
FIRST_CUDA_13_DRIVER = 580
FIRST_CUDA_13_CAPABILITY = 7.5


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


def unused_card() -> Diagnostic | None:
    """For when JAX sees only the CPU. Nothing is said if that is what the user asked for."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or os.environ.get("JAX_PLATFORMS") == "cpu" or not (extra := _extra()):
        return None
    problem = "this machine has an NVIDIA card, but JAX sees only the CPU"
    fix = f"run: {install_line(extra)}"
    if sys.platform == "win32":
        fix = "on Windows, JAX can use it only inside WSL2: install yolojax there"
    return Diagnostic(Location("yolojax"), problem, fix, "warning")


def stale_plugin() -> Diagnostic | None:
    """Colab comes with JAX and its CUDA plugin, and installing yolojax may upgrade JAX alone."""
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not (ours := _version("jaxlib")):
        return None
    for cuda in ("cuda13", "cuda12"):
        parts = {name: _version(name) for name in (f"jax-{cuda}-plugin", f"jax-{cuda}-pjrt")}
        if stale := [name for name, version in parts.items() if version not in (None, ours)]:
            problem = f"{stale[0]} {parts[stale[0]]} does not match jaxlib {ours}, so no GPU works"
            fix = "run: " + pip_line(f"jax[{cuda}]=={_version('jax')}")
            return Diagnostic(Location("yolojax"), problem, fix, "warning")
        if all(parts.values()):
            break
    return None


def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _extra() -> str | None:
    """CUDA 12 unless both the driver and the card are known to take 13."""
    answer = ""
    if program := shutil.which("nvidia-smi"):
        query = [program, "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
        try:
            answer = subprocess.run(query, capture_output=True, timeout=10).stdout.decode("latin-1")
        except (OSError, subprocess.TimeoutExpired):
            return None
    if card := re.search(r"(\d+)\.[\d.]+, (\d+\.\d+)", answer):
        recent = int(card[1]) >= FIRST_CUDA_13_DRIVER and float(card[2]) >= FIRST_CUDA_13_CAPABILITY
        return "cuda13" if recent else "cuda12"
    return (
        "cuda12" if DRIVER_FILE.exists() or re.search("NVIDIA (?!driver)|Tesla", answer) else None
    )
