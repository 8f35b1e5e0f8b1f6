"""Writing an ONNX graph as ordinary arithmetic on `Value`s."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

Constant = float | np.ndarray


@dataclass
class Builder:
    """Names start with `scope`, so that a viewer shows which layer of the cfg a node is from.

    Real constants are stored as `dtype`. In a `dynamic` graph, no node knows the image's size.
    """

    scope: str = ""
    dtype: type = np.float32
    dynamic: bool = False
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

    def exact(self, values: np.ndarray, name: str = "") -> "Value":
        """A constant that stays in float32."""
        name = name or f"{self.scope}/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return Value(self, name)

    def _name(self, operand: "Value | Constant | None") -> str:
        if operand is None:
            return ""
        if isinstance(operand, Value):
            return operand.name
        whole = isinstance(operand, np.ndarray) and operand.dtype.kind == "i"
        name = f"{self.scope}/constant_{len(self.constants)}"
        array: np.ndarray = np.asarray(operand, np.int64 if whole else self.dtype)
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
        """`shape` is that of one image's values. The batch stays free, as may one more axis."""
        return self.then("Reshape", np.array([0 if -1 in shape else -1, *shape]))

    def cast(self, dtype: type) -> "Value":
        return self.then("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def side(self, axis: int) -> "Value":
        """The length of an axis, as a vector of one number."""
        return self.then("Shape").slice(0, axis, axis + 1)

    def named(self, name: str) -> "Value":
        self.builder.nodes.append(
            helper.make_node("Identity", [self.name], [name], f"{name}/named")
        )
        return Value(self.builder, name)


def concatenate(values: Sequence[Value | np.ndarray], axis: int) -> Value:
    first = next(each for each in values if isinstance(each, Value))
    return first.builder.add("Concat", values, axis=axis) if len(values) > 1 else first
