"""How much memory a compiled step needs, and how much there is."""

import functools
import math
import mmap
import sys

import numpy as np
import psutil
from jax.stages import Compiled

from yolojax.runtime import cgroups
from yolojax.runtime.devices import Machine


def off_the_heap(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """For an array that is made between steps. On the heap it would split the block that a CPU's
    step has just freed, and the next step would need a second one."""
    length = max(math.prod(shape) * dtype.itemsize, 1)
    return np.ndarray(shape, dtype, mmap.mmap(-1, length, access=mmap.ACCESS_COPY))


def available_bytes(machine: Machine) -> int:
    """What the fullest device of any process could still allocate."""
    devices = machine.local().devices
    stats = list(filter(None, (device.memory_stats() for device in devices)))
    free = [each["bytes_limit"] - each["bytes_in_use"] for each in stats]
    own = min(free) if free else host_bytes() // len(devices)
    return -machine.largest(-own)


def host_bytes() -> int:
    """What this process could still allocate. A container's limit and `ulimit -v` count."""
    limits = [psutil.virtual_memory().available, cgroups.free_bytes()]
    if sys.platform == "linux":
        process = psutil.Process()
        if (address_space := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            limits.append(address_space - process.memory_info().vms)
    return int(min(limits))


@functools.lru_cache(maxsize=32)  # a sweep asks for every trial
def scratch_bytes(step: Compiled) -> int:
    """What a step allocates on each device, beyond its arguments."""
    stats = step.memory_analysis()
    if stats is None:
        return 0
    return int(stats.temp_size_in_bytes + stats.output_size_in_bytes - stats.alias_size_in_bytes)
