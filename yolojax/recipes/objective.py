"""What a recipe decides inside the jitted steps: the cost, its cotangents, and the update."""

import abc
from typing import ClassVar, NamedTuple

import numpy as np
import optax
from jax import Array
from jaxtyping import Float

from yolojax.ops import batchnorm
from yolojax.ops.lowering import Ops
from yolojax.ops.packing import Packing
from yolojax.spec.graph import Graph
from yolojax.spec.hyper import Hyper
from yolojax.spec.layers import Layer
from yolojax.spec.settings import Size


class LossInputs(NamedTuple):
    """The network's outputs for some images, with all that is needed to judge them."""

    graph: Graph
    hyper: Hyper
    size: Size
    outputs: list[Array]  # the input of each head
    truths: Array  # images × rows × 5
    seen: Array  # the images trained on so far, these included


class Objective(abc.ABC):
    """Pure functions of traced arrays, apart from `validation_loss`."""

    largest_delta: ClassVar[float | None] = None  # at the output of a `[connected]` layer

    @abc.abstractmethod
    def cost(self, inputs: LossInputs) -> tuple[Float[Array, ""], list[Array]]:
        """A mini-batch's cost, and the cotangent of each output. Both are sums over the images."""

    @abc.abstractmethod
    def chain(
        self, graph: Graph, hyper: Hyper, images: int, ops: Ops, packing: Packing
    ) -> optax.GradientTransformation:
        """From the mean gradient over `images` to the direction that the rate then multiplies.

        The arrays of many layers come as one vector, under the name of the first. `packing` can cut
        them apart and join them again. The kernels before the heads share a vector with no others.
        """

    @abc.abstractmethod
    def validation_terms(self, inputs: LossInputs) -> Array:
        """A row of numbers for each image, which scoring adds up and hands to `validation_loss`."""

    @abc.abstractmethod
    def validation_loss(self, totals: np.ndarray, images: int, mini_batch: int) -> float:
        """The loss of a whole list, on the scale of the training loss."""

    def norm_momentum(self, mini_batches: Array) -> Array | float:
        """How far batch norm's rolling statistics move, after so many mini-batches."""
        return batchnorm.MOMENTUM

    def held(self, layer: Layer) -> int:
        """For how many iterations at the start a layer is left as it is."""
        return layer.dont_update
