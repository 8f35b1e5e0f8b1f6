"""How much memory a compiled step needs, and how much there is."""

import functools
import math
import mmap
import sys
from collections.abc import Iterator

import numpy as np
import psutil
from jax import Device
from jax.stages import Compiled

from yolojax.runtime import cgroups, nvidia
from yolojax.runtime.devices import Machine


def off_the_heap(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """For an array that is made between steps. On the heap it would split the block that a CPU's
    step has just freed, and the next step would need a second one."""
    length = max(math.prod(shape) * dtype.itemsize, 1)
    return np.ndarray(shape, dtype, mmap.mmap(-1, length, access=mmap.ACCESS_COPY))


def available_bytes(machine: Machine) -> int:
    """What the fullest device of any process could still allocate."""
    devices = machine.local().devices
    bounds = [bound for device in devices for bound in _bounds(device)]
    own = min(bounds) if bounds else host_bytes() // len(devices)
    return -machine.largest(-own)


def _bounds(device: Device) -> Iterator[int]:
    """JAX's limit may count memory that other programs hold, and some allocators give none."""
    stats = device.memory_stats() or {}
    limit, used = stats.get("bytes_limit"), stats.get("bytes_in_use", 0)
    if limit:
        yield limit - used
    # To the driver, all of JAX's pool is in use, so its figure is no bound without the pool's size.
    if device.platform == "gpu" and (not limit or "pool_bytes" in stats):
        card = card_bytes(device.local_hardware_id)
        if card:
            yield card[0] + stats.get("pool_bytes", used) - used


def card_bytes(number: int) -> tuple[int, int] | None:
    """A card's free and total memory. On an integrated one, what is free is the host's."""
    card = nvidia.card_memory(number)
    return (host_bytes(), card[1]) if card and nvidia.is_integrated(number) else card


def host_bytes() -> int:
    """What this process could still allocate. A container's limit and `ulimit -v` count."""
    limits = [psutil.virtual_memory().available, cgroups.free_bytes()]
    if sys.platform == "linux":
        process = psutil.Process()
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            limits.append(address_space - process.memory_info().vms)
    return int(min(limits))


@functools.lru_cache(maxsize=32)  # a sweep asks for every trial
def scratch_bytes(step: Compiled) -> int:
    """What a step allocates on each device, beyond its arguments."""
    stats = step.memory_analysis()
    if stats is None:
        return 0
    return int(stats.temp_size_in_bytes + stats.output_size_in_bytes - stats.alias_size_in_bytes)
