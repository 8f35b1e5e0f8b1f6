"""Muon's Newton–Schulz iteration (Jordan et al., 2024), which evens out singular values."""

import collections
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from yolojax.ops.fusion import stored
from yolojax.ops.packing import Names

ROUNDS = 5
_NARROWEST = 128  # of the padded stacks
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315


def orthogonalised(stacks: dict[Names, Array]) -> dict[Names, Array]:
    """Each matrix of each stack with its singular vectors, and singular values of about 0.7 to 1.2.

    It iterates on Gram matrices, all of one size together. For kernels, which are far wider than
    they are tall, that is under half the arithmetic of `optax.contrib.muon`, in far fewer loops.
    """
    wide = {names: x if x.shape[1] <= x.shape[2] else x.mT for names, x in stacks.items()}
    results = {}
    with jax.default_matmul_precision("highest"):
        for group in _grouped(wide, lambda x: x.shape[1]):
            grams = jnp.concatenate([x @ x.mT for x in group.values()])
            for names, whiteners in _shared_out(_inverse_roots(grams), group):
                x = whiteners @ wide[names]
                results[names] = x if x.shape == stacks[names].shape else x.mT
    return results


def orthogonalised_padded(stacks: dict[Names, Array]) -> dict[Names, Array]:
    """`orthogonalised` for a GPU, where a small matrix costs its launches and not its arithmetic.

    Matrices are padded with zeros, which changes nothing, so that they form a few stacks.
    """
    tall = {names: x if x.shape[1] >= x.shape[2] else x.mT for names, x in stacks.items()}
    results = {}
    with jax.default_matmul_precision("highest"):
        for group in _grouped(tall, lambda x: (max(x.shape[2], _NARROWEST) - 1).bit_length()):
            shape = np.max([x.shape[1:] for x in group.values()], 0)
            whole = jnp.concatenate(
                [jnp.pad(x, [(0, k) for k in (0, *shape - x.shape[1:])]) for x in group.values()]
            )
            whole @= _inverse_roots(whole.mT @ whole, unroll=True).mT
            for names, padded in _shared_out(whole, group):
                x = padded[:, : tall[names].shape[1], : tall[names].shape[2]]
                results[names] = x if x.shape == stacks[names].shape else x.mT
    return results


def _grouped(stacks: dict[Names, Array], key: Callable[[Array], int]) -> list[dict[Names, Array]]:
    groups = collections.defaultdict[int, dict[Names, Array]](dict)
    for names, stack in stacks.items():
        groups[key(stack)][names] = stack
    return list(groups.values())


def _shared_out(whole: Array, group: dict[Names, Array]) -> Iterator[tuple[Names, Array]]:
    return zip(group, lax.split(whole, [len(x) for x in group.values()]), strict=True)


def _inverse_roots(grams: Array, unroll: bool = False) -> Array:
    identity = jnp.eye(grams.shape[1], dtype=grams.dtype)
    traces = jnp.diagonal(grams, 0, 1, 2).sum(1)[:, None, None] + 1e-20

    def factor(grams: Array) -> Array:
        return _LINEAR * identity + _CUBIC * grams + _QUINTIC * grams @ grams

    def refine(_: object, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        grams, last, product = carry
        grams = last @ grams @ last
        step = factor(grams)
        # They commute. Unless `step` is stored, XLA joins two products and must cut them apart.
        return grams, step, product @ (stored(step) if unroll else step)

    grams = grams / traces
    first = factor(grams)
    start = grams, first, first * lax.rsqrt(traces)
    return lax.fori_loop(1, ROUNDS, refine, start, unroll=unroll)[2]
