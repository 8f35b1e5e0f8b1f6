"""Convolution as XLA does it, which on a GPU means cuDNN."""

from typing import NamedTuple

from jax import Array, lax
from jaxtyping import Float

Pair = tuple[int, int]


class ConvWindow(NamedTuple):
    """How a kernel slides. Pairs are (down, across); padding is (before, after) for each."""

    strides: Pair = (1, 1)
    padding: tuple[Pair, Pair] = ((0, 0), (0, 0))
    dilation: int = 1
    groups: int = 1


def conv(
    x: Float[Array, "n h w c"], kernel: Float[Array, "kh kw depth filters"], window: ConvWindow
) -> Float[Array, "n out_h out_w filters"]:
    return lax.conv_general_dilated(
        x,
        kernel,
        window.strides,
        window.padding,
        rhs_dilation=(window.dilation, window.dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=window.groups,
    )
