"""The choice between the stock operations and their twins for each kind of device."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from jax import Array

from yolojax.ops import batchnorm, conv, orthogonal, pooling, pooling_sliced
from yolojax.ops.cpu import batchnorm as batchnorm_cpu
from yolojax.ops.cpu import batchnorm_planar, conv_planar, norm_and_pool
from yolojax.ops.cpu import conv as conv_cpu
from yolojax.ops.gpu import batchnorm as batchnorm_gpu
from yolojax.ops.gpu import conv as conv_gpu
from yolojax.ops.packing import Names

Lowering = Literal["stock", "cpu", "planar", "gpu"]
# Compiling each array's update takes a CPU longer than copying it in many iterations.
_LARGEST_PACKED_ON_A_CPU = 2**20


class Ops(NamedTuple):
    conv: Callable[[Array, Array, conv.ConvWindow], Array]
    batch_norm: Callable[[Array, Array, Array, str], tuple[Array, Array, Array]]
    bias_and_activate: Callable[[Array, Array, str], Array]
    max_pool: Callable[[Array, int, conv.Pair, conv.Pair], Array]
    orthogonalised: Callable[[dict[Names, Array]], dict[Names, Array]] = orthogonal.orthogonalised
    half: bool = False  # whether it computes in 16 bits; a CPU would gain nothing, and only rounds
    # Whether `batch_norm` leaves its statistics undivided, which saves two kernels a layer.
    sums_statistics: bool = False
    largest_packed: int = 0  # values in a kernel that the update joins with others
    norm_and_halve: Callable[[Array, Array, Array, str], tuple[Array, Array, Array]] | None = None


OPS: dict[Lowering, Ops] = {
    "stock": Ops(
        conv.conv, batchnorm.batch_norm, batchnorm.bias_and_activate, pooling.max_pool, half=True
    ),
    "gpu": Ops(
        conv_gpu.conv,
        batchnorm_gpu.batch_norm,
        batchnorm.bias_and_activate,
        pooling_sliced.max_pool,
        orthogonal.orthogonalised_padded,
        half=True,
    ),
    "cpu": Ops(
        conv_cpu.conv,
        batchnorm_cpu.batch_norm,
        batchnorm_cpu.bias_and_activate,
        pooling_sliced.max_pool,
        sums_statistics=True,
        largest_packed=_LARGEST_PACKED_ON_A_CPU,
        norm_and_halve=norm_and_pool.norm_and_halve,
    ),
    "planar": Ops(
        conv_planar.conv,
        batchnorm_planar.batch_norm,
        batchnorm_planar.bias_and_activate,
        pooling_sliced.max_pool,
        sums_statistics=True,
        largest_packed=_LARGEST_PACKED_ON_A_CPU,
    ),
}


def lowering_for(platform: str, separable: bool) -> Lowering:
    """A `separable` network is built mostly of depthwise and pointwise layers."""
    if platform != "cpu":
        return "gpu" if platform in ("gpu", "cuda", "rocm") else "stock"
    return "planar" if separable else "cpu"
