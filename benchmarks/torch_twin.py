"""A cfg's network in PyTorch, as the yardstick for speed. yolojax itself never imports PyTorch."""

import itertools
import sys

import torch
from setups import NETWORKS, overrides_for
from torch import nn
from torch.nn import functional

from yolojax.display.listener import Listener
from yolojax.project.model import read_model
from yolojax.project.sources import Sources
from yolojax.spec import classifier, joins, layers
from yolojax.spec.graph import Node
from yolojax.spec.heads import Head
from yolojax.spec.network import Network

_ACTIVATIONS = {
    "leaky": lambda: nn.LeakyReLU(0.1, inplace=True),
    "logistic": nn.Sigmoid,
    "mish": lambda: nn.Mish(inplace=True),
    "linear": nn.Identity,
}


def _module(node: Node) -> nn.Module:
    layer = node.layer
    if isinstance(layer, layers.Convolutional):
        normalised = layer.batch_normalize
        return nn.Sequential(
            nn.Conv2d(
                node.inputs[0].channels,
                layer.filters,
                layer.size,
                layer.strides,
                layer.margin,
                groups=layer.groups,
                bias=not normalised,
            ),
            nn.BatchNorm2d(layer.filters, momentum=0.01) if normalised else nn.Identity(),
            _ACTIVATIONS[layer.activation](),
        )
    if isinstance(layer, layers.Maxpool):
        return nn.MaxPool2d(layer.window, layer.strides, layer.margins[0])
    if isinstance(layer, layers.Avgpool):
        return nn.AdaptiveAvgPool2d(1)
    if isinstance(layer, classifier.Ending):
        return nn.Identity()
    if isinstance(layer, layers.Upsample | layers.Dropout | joins.Route | joins.Shortcut | Head):
        return nn.Identity()
    raise NotImplementedError(f"no PyTorch twin for {type(layer).__name__}")


class TorchTwin(nn.Module):
    """Dropout is left out, which favours PyTorch."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.nodes, self.outputs = network.nodes(), network.graph.outputs
        self.parts = nn.ModuleList(map(_module, self.nodes))
        self.to(memory_format=torch.channels_last)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        outputs = {-1: images}
        for node, part in zip(self.nodes, self.parts, strict=True):
            layer = node.layer
            x, *others = (outputs[source] for source in layer.sources(node.index))
            if isinstance(layer, joins.Route):
                slices = [each.chunk(layer.groups, 1)[layer.group_id] for each in (x, *others)]
                x = torch.cat(slices, 1) if others else slices[0]
            elif isinstance(layer, joins.Shortcut):
                x = sum(others, x)
            elif isinstance(layer, layers.Upsample):
                x = functional.interpolate(x, scale_factor=layer.stride)
            outputs[node.index] = part(x)
        return [outputs[index] for index in self.outputs]


class TorchTrainer:
    """Works on `images` random images that are on the device already. `half` means bfloat16."""

    def __init__(
        self, network: Network, device: str, images: int, compiled: bool = False, half: bool = False
    ) -> None:
        self.twin, self.subdivisions = TorchTwin(network).to(device), network.batching.subdivisions
        # CUDA graphs overwrite their results, so they cannot accumulate over subdivisions.
        mode = "reduce-overhead" if device == "cuda" and self.subdivisions == 1 else None
        forward = torch.compile(self.twin, dynamic=False, mode=mode) if compiled else self.twin
        self.forward = torch.autocast(device, torch.bfloat16, enabled=half)(forward)
        torch.backends.cudnn.benchmark = True
        self.optimizer = torch.optim.SGD(self.twin.parameters(), 1e-4, 0.9, weight_decay=5e-4)
        self.images = torch.rand(images, 3, *network.batching.size, device=device)
        self.images = self.images.contiguous(memory_format=torch.channels_last)

    def iterate(self) -> None:
        self.optimizer.zero_grad()
        for _ in range(self.subdivisions):
            sum(output.square().mean() for output in self.forward(self.images)).backward()
        self.optimizer.step()
        self._finish()

    def infer(self) -> None:
        self.twin.eval()
        with torch.no_grad():
            self.forward(self.images)
        self._finish()

    def _finish(self) -> None:
        if self.images.is_cuda:
            torch.cuda.synchronize()


if __name__ == "__main__":  # for `whole_runs.py`, so it must not import JAX
    name, device = sys.argv[1:]
    model = read_model(Sources(str(NETWORKS[name][0]), overrides=overrides_for(name)), Listener())
    trainer = TorchTrainer(model.network, device, NETWORKS[name][1])
    for iteration in itertools.count(1):
        trainer.iterate()
        print(f" {iteration}: done", flush=True)
