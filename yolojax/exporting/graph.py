"""Writing an ONNX graph as ordinary arithmetic on `Value`s."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

Constant = float | np.ndarray


@dataclass
class Builder:
    """Names start with `scope`, so that a viewer shows which layer of the cfg a node is from."""

    scope: str = ""
    nodes: list[NodeProto] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)

    def add(
        self, op: str, inputs: Sequence["Value | Constant | None"], **attributes: object
    ) -> "Value":
        """None is an optional input that is left out."""
        name = f"{self.scope}/{op}_{len(self.nodes)}"
        node = helper.make_node(op, [self._name(each) for each in inputs], [name], name)
        node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        self.nodes.append(node)
        return Value(self, name)

    def _name(self, operand: "Value | Constant | None") -> str:
        if operand is None:
            return ""
        if isinstance(operand, Value):
            return operand.name
        whole = isinstance(operand, np.ndarray) and operand.dtype.kind == "i"
        name = f"{self.scope}/constant_{len(self.constants)}"
        array = np.asarray(operand, np.int64 if whole else np.float32)
        self.constants.append(numpy_helper.from_array(array, name))
        return name


@dataclass(frozen=True)
class Value:
    """The output of a node. Arithmetic adds nodes, and a constant must be on the right."""

    builder: Builder
    name: str

    def then(self, op: str, *others: "Value | Constant | None", **attributes: object) -> "Value":
        return self.builder.add(op, [self, *others], **attributes)

    def __add__(self, other: "Value | Constant") -> "Value":
        return self.then("Add", other)

    def __sub__(self, other: "Value | Constant") -> "Value":
        return self.then("Sub", other)

    def __mul__(self, other: "Value | Constant") -> "Value":
        return self if isinstance(other, float) and other == 1 else self.then("Mul", other)

    def __truediv__(self, other: "Value | Constant") -> "Value":
        return self.then("Div", other)

    def clip(self, low: float, high: float) -> "Value":
        return self.then("Clip", low, high)

    def slice(self, axis: int, start: int, stop: int) -> "Value":
        return self.then("Slice", np.array([start]), np.array([stop]), np.array([axis]))

    def reshape(self, *shape: int) -> "Value":
        """`shape` is that of one image's values. The batch stays free."""
        return self.then("Reshape", np.array([-1, *shape]))


def concatenate(values: Sequence[Value], axis: int) -> Value:
    first, *rest = values
    return first.then("Concat", *rest, axis=axis) if rest else first
