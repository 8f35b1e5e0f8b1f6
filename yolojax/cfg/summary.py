"""A network's layers as a table."""

from collections.abc import Iterator

from yolojax.spec.classifier import Connected, Ending
from yolojax.spec.graph import Node
from yolojax.spec.heads import Head
from yolojax.spec.layers import Convolutional, Layer, Pool
from yolojax.spec.network import SECTION_KINDS, Network

_SECTION_NAMES = {kind.owners[0]: name for name, kind in SECTION_KINDS.items()}


def section_name(layer: Layer) -> str:
    return _SECTION_NAMES[type(layer)]


def bflops(network: Network) -> float:
    return sum(node.layer.flops(*node.inputs) for node in network.nodes()) / 1e9


def layer_table(network: Network) -> Iterator[str]:
    row = "{:>5}  {:15}{:27}{:>14} -> {:<14}{:>7}"
    yield row.format("layer", "kind", "", "input", "output", "BFLOPS")
    for node in network.nodes():
        flops = node.layer.flops(*node.inputs) / 1e9
        shapes = str(node.inputs[0]), str(node.shape)
        kind = section_name(node.layer)
        yield row.format(
            node.index, kind, _detail(node), *shapes, f"{flops:.3f}" if flops else ""
        ).rstrip()
    yield f"Total BFLOPS {bflops(network):.3f}"
    yield f"Weights: {sum(tensor.size for _, tensor in network.tensors()):,}"


def _detail(node: Node) -> str:
    match layer := node.layer:
        case Convolutional():
            groups = f"/{layer.groups}" if layer.groups > 1 else ""
            return (
                f"{layer.filters}{groups}"
                f" {layer.size}x{layer.size}/{layer.strides[1]} {layer.activation}"
            )
        case Pool():
            return f"{layer.window}x{layer.window}/{layer.strides[1]}"
        case Connected():
            return f"{layer.output} {layer.activation}"
        case Ending():
            return f"{layer.classes} classes"
        case Head():
            return f"{layer.classes} classes, {len(layer.anchor_ids)} anchors"
    sources = layer.sources(node.index)
    return "" if sources == (node.index - 1,) else "from " + " ".join(map(str, sources))
