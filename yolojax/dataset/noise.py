"""Random values that follow from a seed and a position. NumPy and JAX compute the same ones."""

import functools
import statistics
from typing import Any

import numpy as np

_BITS = 12


def scrambled(bits: Any) -> Any:
    """MurmurHash3's finaliser, over an array of uint32."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def noise_draws(seed: Any, positions: Any) -> Any:
    """An index into `noise_levels` for each position."""
    return scrambled(positions + seed) >> (32 - _BITS)


@functools.cache
def noise_levels(deviation: int) -> np.ndarray:
    """A normal's quantiles. Darknet holds the noise in unsigned bytes, so it only brightens."""
    normal = statistics.NormalDist(0, min(deviation, 127))
    levels = [normal.inv_cdf((n + 0.5) / 2**_BITS) for n in range(2**_BITS)]
    return np.round(levels).clip(0, 255).astype(np.uint8)
