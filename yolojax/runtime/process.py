"""Setting the process up for JAX. The commands call this; importing yolojax changes nothing."""

import contextlib
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import jax
from jax.experimental.compilation_cache import compilation_cache

from yolojax.diagnostics import refusal
from yolojax.runtime import allocator, cgroups, cluster, memory, nvidia
from yolojax.runtime.compute import Compute, cache_folder, cores, slurm_cards
from yolojax.runtime.devices import Machine

_GIB = 2**30
_MEMORY_SETTINGS = (
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
    "XLA_PYTHON_CLIENT_ALLOCATOR",
)
# How long a busy thread, such as the chart's, may keep the GIL from the one that feeds the device.
# Python's own 5 ms is a whole step on a fast card.
_SECONDS_PER_TURN = 0.0005


def prepare_process(compute: Compute, *, training: bool = False) -> Machine:
    """Call before the first computation."""
    allocator.keep_one_arena()
    if allocator.may_have_an_accelerator() and not any(map(os.environ.get, _MEMORY_SETTINGS)):
        _share_the_card(compute, training)
    enable_compilation_cache()
    if cgroups.cores() < (os.cpu_count() or 1):  # XLA would start a thread for every core
        os.environ.setdefault("NPROC", str(cores()))
    cv2.setNumThreads(1)  # the loader's own threads already fill the cores
    sys.setswitchinterval(_SECONDS_PER_TURN)
    numbers = _numbers(compute)
    if numbers:
        _expose(numbers)
    if compute.cluster:
        cluster.join(compute.cluster, numbers or slurm_cards())
    machine = Machine.of(compute)
    if machine.on_cpu:
        allocator.keep_freed_memory()
    return machine


def _numbers(compute: Compute) -> list[int]:
    return [device for device in compute.devices if isinstance(device, int)]


def _share_the_card(compute: Compute, training: bool) -> None:
    """JAX would take three quarters of a card at once, whatever the command and whoever is on it.

    Training takes what is free in one block, which cannot fragment. It leaves room for CUDA's own
    needs, and for an `eval` or `detect` beside it. Those take memory only as they need it,
    and so does training on an integrated GPU, whose memory the host needs too.
    """
    known = _numbers(compute) or (slurm_cards() if compute.cluster else [0])
    shares = []
    for free, total in filter(None, map(memory.card_bytes, known)):
        left = min(max(total / 10, _GIB), 4 * _GIB) if training else _GIB / 4
        shares.append(max(free - left, free / 2) / total)
    os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{min(shares, default=0.9):.4f}"
    at_once = training and not any(map(nvidia.is_integrated, known))
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "true" if at_once else "false"
    # On WSL2, the usual allocator can fail for any block of 4 GiB or more (openxla/xla#48979).
    if "microsoft" in platform.release().lower():
        os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "cuda_async"


def enable_compilation_cache() -> None:
    """Unless JAX has been given a folder for it already."""
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    try:
        folder = cache_folder()
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return  # no usable home folder: compile every time
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            # JAX's own limit of a second would leave out the functions that make pixels.
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@contextlib.contextmanager
def caching(folder: Path | None) -> Iterator[None]:
    """`enable_compilation_cache`, perhaps in another folder, and only for a while."""
    names = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
    before = {name: jax.config.values[name] for name in names}
    if folder:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            problem = f"the cache's folder cannot be made: {error.strerror}"
            raise refusal(str(folder), problem, "name another") from None
        jax.config.update(names[0], str(folder.absolute()))
    enable_compilation_cache()
    compilation_cache.reset_cache()  # JAX reads its settings once
    try:
        yield
    finally:
        for name, value in before.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()


def _expose(numbers: list[int]) -> None:
    """JAX then reserves nothing on other GPUs. Without a GPU, each core can stand for a device."""
    jax.config.update("jax_cuda_visible_devices", ",".join(map(str, numbers)))
    chosen_outside = "device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not chosen_outside:
        with contextlib.suppress(RuntimeError):  # JAX has started already
            jax.config.update("jax_num_cpu_devices", min(max(numbers) + 1, max(cores(), 2)))
