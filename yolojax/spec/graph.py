"""The network's structure: hashable, so that it can be a static argument of the jitted steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from yolojax.spec.classifier import Connected, Ending
from yolojax.spec.heads import Head
from yolojax.spec.keys import Key, SpecError
from yolojax.spec.layers import Convolutional, Layer, Shape, Tensor, absolute


class LayerError(SpecError):
    """A `SpecError` that knows its layer."""

    def __init__(self, index: int, cause: SpecError) -> None:
        super().__init__(cause.problem, cause.fix, cause.key)
        self.index = index


@dataclass(frozen=True)
class Node:
    """A layer in its place, at one input size."""

    index: int
    layer: Layer
    inputs: tuple[Shape, ...]
    shape: Shape


# A row of truths can name so many unlabelled classes, in one of so many blocks: 24 bits of a float.
GAP_BITS, GAP_BLOCKS = 16, 256


def array_name(index: int, tensor: str) -> str:
    """The key of a layer's array in parameters, weights and checkpoints: `12.kernel`."""
    return f"{index}.{tensor}"


def split_name(name: str) -> tuple[int, str]:
    index, _, tensor = name.partition(".")
    return int(index), tensor


@dataclass(frozen=True, kw_only=True)
class Graph:
    layers: tuple[Layer, ...] = ()
    ignores: bool = False  # whether its truths can hold the boxes of `heads/ignoring.py`
    channels: Annotated[int, Key("3 for colour images, 1 for grey.")]
    label_gaps: Annotated[
        bool, Key("Training sets it if the [labels leave something out](labels.md).")
    ] = False
    adam: Annotated[bool, Key("Adam instead of SGD.")] = False
    recipe: Annotated[str, Key("`darknet`, or `tuned`, which reads the `tuned_` keys.")] = "darknet"

    @property
    def heads(self) -> dict[int, Head]:
        return {i: layer for i, layer in enumerate(self.layers) if isinstance(layer, Head)}

    @property
    def endings(self) -> dict[int, Ending]:
        """A classifier has these in place of heads."""
        return {i: layer for i, layer in enumerate(self.layers) if isinstance(layer, Ending)}

    @property
    def classifies(self) -> bool:
        return isinstance(self.layers[-1], Ending)

    @property
    def outputs(self) -> list[int]:
        """The layers whose inputs are the network's results: the heads, or the first ending."""
        return [*self.heads] or [min(self.endings)]

    @property
    def predictors(self) -> list[int]:
        return [self.predictor(output) for output in self.outputs]

    @property
    def classes(self) -> int:
        return next(x.classes for x in reversed(self.layers) if isinstance(x, Head | Ending))

    @property
    def frozen_below(self) -> int:
        """Layers before this one neither learn nor move their rolling statistics."""
        return max((i for i, layer in enumerate(self.layers) if layer.stopbackward == 1), default=0)

    @property
    def separable(self) -> bool:
        """Most of its convolutions that span pixels are depthwise, as in MobileNet."""
        spanning = [c for c in self.layers if isinstance(c, Convolutional) and c.size > 1]
        return 2 * sum(1 < layer.groups == layer.filters for layer in spanning) > len(spanning)

    def predictor(self, head: int) -> int:
        """The last layer with a kernel before an output. A head nearly always follows it."""
        before = (i for i in range(head) if isinstance(self.layers[i], Convolutional | Connected))
        return max(before, default=head)

    def owner(self, index: int) -> int:
        """The layer whose arrays layer `index` computes with."""
        layer = self.layers[index]
        while isinstance(layer, Convolutional) and layer.share_index is not None:
            index = absolute(layer.share_index, index)
            layer = self.layers[index]
        return index

    def nodes(self, height: int, width: int) -> list[Node]:
        """Every layer with its shapes, or a `LayerError` for the first that cannot have any."""
        shapes = {-1: Shape(height, width, self.channels)}
        nodes: list[Node] = []
        for index, layer in enumerate(self.layers):
            try:
                inputs = tuple(shapes[source] for source in layer.sources(index))
                nodes.append(Node(index, layer, inputs, layer.shape(*inputs)))
                self._check_links(nodes)
            except SpecError as error:
                raise LayerError(index, error) from None
            shapes[index] = nodes[-1].shape
        return nodes

    def _check_links(self, nodes: list[Node]) -> None:
        node = nodes[-1]
        for source in node.layer.sources(node.index):
            if source >= 0 and isinstance(self.layers[source], Head):
                problem = f"layer {node.index} reads the head at layer {source}"
                raise SpecError(problem, "route to a layer before that head")
        owner = nodes[self.owner(node.index)]
        if owner.layer.tensors(*owner.inputs) != node.layer.tensors(*node.inputs):
            problem = f"the weights of layer {owner.index} have other shapes than this layer needs"
            raise SpecError(problem, "match its filters, size, input and batch norm", "share_index")

    def tensors(self, height: int, width: int) -> Iterator[tuple[int, Tensor]]:
        """Every stored array with its layer, in the order of a `.weights` file."""
        for node in self.nodes(height, width):
            if self.owner(node.index) == node.index:
                yield from ((node.index, tensor) for tensor in node.layer.tensors(*node.inputs))
