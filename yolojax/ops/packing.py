"""Many small arrays as a few long vectors, since each array costs kernels of its own."""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from yolojax.ops.fusion import stored

Tree = TypeVar("Tree")
Values = Any  # JAX's array or NumPy's, which stays what it is
Names = tuple[str, ...]


class Packing:
    """Joins the arrays of one `kind`, under the name of the first.

    By default each name is a kind of its own. An array of several axes stays apart if it has more
    than `largest` values. It applies to every dict in a tree, and each must have all or none of the
    names of a kind.
    """

    def __init__(
        self, like: Mapping[str, Values], kind: Callable[[str], Hashable] = str, largest: int = 0
    ) -> None:
        groups: dict[Hashable, dict[str, tuple[int, ...]]] = collections.defaultdict(dict)
        shapes = {name: array.shape * (array.ndim > 1) for name, array in like.items()}
        for name, array in sorted(like.items(), key=lambda item: (shapes[item[0]], item[0])):
            joins = array.ndim == 1 or array.size <= largest
            groups[(kind(name),) if joins else name][name] = array.shape
        self._groups = {next(iter(shapes)): shapes for shapes in groups.values()}

    def pack(self, tree: Tree) -> Tree:
        return _each_dict(self._pack, tree)

    def unpack(self, tree: Tree) -> Tree:
        return _each_dict(functools.partial(self._unpack, _split), tree)

    def unpack_for_good(self, tree: Tree) -> Tree:
        """For a CPU's results. XLA cannot cancel these cuts against a later `pack`, but since it
        learns their places only as it runs, all the pieces of one shape can share a kernel."""
        return _each_dict(functools.partial(self._unpack, _split_at_run_time), tree)

    def stacks(self, packed: dict[str, Array]) -> dict[Names, Array]:
        """Cheaper than `unpack`: a vector's arrays of one shape stay together, on a new axis."""
        stacks = {}
        for first, vector in packed.items():
            runs = self._runs(first)
            sizes = [len(names) * math.prod(shape) for names, shape in runs.items()]
            pieces = lax.split(vector.ravel(), sizes) if len(runs) > 1 else [vector]
            for (names, shape), piece in zip(runs.items(), pieces, strict=True):
                stacks[names] = piece.reshape(-1, *shape)
        return stacks

    def from_stacks(self, stacks: dict[Names, Array]) -> dict[str, Array]:
        return {
            first: jnp.concatenate([stacks[names].ravel() for names in self._runs(first)])
            if len(self._groups[first]) > 1
            else stacks[first,][0]
            for first, *_ in stacks
            if first in self._groups
        }

    def spread(self, first: str, value: Callable[[str], float]) -> np.ndarray:
        """For each place of a packed vector, the `value` of the name that it belongs to."""
        shapes = self._groups[first]
        values = np.array([*map(value, shapes)], np.float32)
        return values.repeat([*map(math.prod, shapes.values())])

    def _runs(self, first: str) -> dict[Names, tuple[int, ...]]:
        shapes = self._groups[first]
        return {tuple(run): shape for shape, run in itertools.groupby(shapes, shapes.__getitem__)}

    def _pack(self, arrays: dict[str, Values]) -> dict[str, Values]:
        packed = {}
        for first, shapes in self._groups.items():
            if len(shapes) > 1 and first in arrays:
                join = np.concatenate if isinstance(arrays[first], np.ndarray) else jnp.concatenate
                packed[first] = join([arrays[name].ravel() for name in shapes])
            elif first in arrays:
                packed[first] = arrays[first]
        return packed

    def _unpack(
        self, split: Callable[[Values, list[int]], list[Values]], arrays: dict[str, Values]
    ) -> dict[str, Values]:
        parts = dict(arrays)
        for first, shapes in self._groups.items():
            if len(shapes) > 1 and first in arrays:
                pieces = split(arrays[first], [math.prod(shape) for shape in shapes.values()])
                for (name, shape), piece in zip(shapes.items(), pieces, strict=True):
                    parts[name] = piece.reshape(shape)
        return parts


def _split(vector: Values, sizes: list[int]) -> list[Values]:
    if isinstance(vector, np.ndarray):
        return np.split(vector, np.cumsum(sizes)[:-1])
    return list(lax.split(vector, sizes))


def _split_at_run_time(vector: Values, sizes: list[int]) -> list[Values]:
    starts = stored([np.uint32(start) for start in itertools.accumulate(sizes[:-1], initial=0)])
    pairs = zip(starts, sizes, strict=True)
    return [lax.dynamic_slice(vector, [start], [size]) for start, size in pairs]


def kept_apart(tree: Tree) -> Tree:
    """With its vectors stored. If XLA fused their making with their cutting, it would have to copy
    every donated vector, or to cut each piece with a kernel of its own."""
    return jax.tree.map(lambda array: stored(array) if array.ndim == 1 else array, tree)


def _each_dict(function: Callable[[dict[str, Values]], Any], tree: Tree) -> Tree:
    def is_dict(node: object) -> bool:
        return isinstance(node, dict)

    return jax.tree.map(lambda x: function(x) if is_dict(x) else x, tree, is_leaf=is_dict)
