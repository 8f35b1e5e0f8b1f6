"""3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016): a quarter of the products.

Each transform is one matmul by a Kronecker product, which XLA runs far faster than the many small
additions it stands for. The backward pass reuses the transformed input.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from yolojax.ops.fusion import gathered, stored, stored_in_order

TILE, PATCH = 4, 6
_BY_PIXEL = lax.GatherDimensionNumbers((0, 3), (0, 2), (0, 2))


def _both_axes(*rows: list[int | float]) -> np.ndarray:
    return np.kron(rows, rows).astype(np.float32)


_INPUT = _both_axes(
    [4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1],
)  # fmt: skip
_KERNEL = _both_axes(
    [1 / 4, 0, 0], [-1 / 6, -1 / 6, -1 / 6], [-1 / 6, 1 / 6, -1 / 6],
    [1 / 24, 1 / 12, 1 / 6], [1 / 24, -1 / 12, 1 / 6], [0, 0, 1],
)  # fmt: skip
_OUTPUT = _both_axes(
    [1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1],
)  # fmt: skip


def _transform(matrix: np.ndarray, x: Array) -> Array:
    return jnp.tensordot(np.ascontiguousarray(matrix), x, 1)


def _cut(x: Array, side: int) -> Array:
    """The square of `side` around each tile, zero outside the image: (side², n × tiles, c)."""
    offsets = np.arange(side) - (side - TILE) // 2
    rows, columns = (offsets[:, None] + np.arange(0, extent, TILE) for extent in x.shape[1:3])
    squares = gathered(x, rows[:, None, :, None], columns[None, :, None, :], images_at=2)
    return squares.reshape(side**2, -1, x.shape[3])


def _paste(squares: Array, shape: tuple[int, ...], side: int) -> Array:
    """The transpose of `_cut`: each pixel is the sum of what the squares over it hold."""
    (n, height, width), margin = shape[:3], (side - TILE) // 2
    down, across = -(-height // TILE), -(-width // TILE)
    squares = squares.reshape(side**2, n, down * across, -1)

    def sources(extent: int, tiles: int) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Along one axis: a pixel's own tile, then the neighbour whose margin reaches it."""
        tile, cell = np.divmod(np.arange(extent, dtype=np.int32), TILE)
        step = (cell >= TILE - margin).astype(np.int32) - (cell < margin)
        reached = (step != 0) & (tile + step >= 0) & (tile + step < tiles)
        own = tile, cell + margin, np.ones(extent, bool)
        return [own, (tile + step * reached, cell + margin - TILE * step, reached)][: 1 + margin]

    terms = []
    for rows, columns in itertools.product(sources(height, down), sources(width, across)):
        (row, i, tall), (column, j, wide) = (jnp.asarray(a)[:, None] for a in rows), columns
        places = stored(jnp.stack([i * side + j, row * across + column], -1))
        values = lax.gather(
            squares, places, _BY_PIXEL, (1, n, 1, squares.shape[3]), mode="promise_in_bounds"
        )
        terms.append(values * (tall & wide)[..., None] if margin else values)
    return stored_in_order(functools.reduce(jnp.add, terms))


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    data = _transform(_INPUT, _cut(stored(x), PATCH))
    # Tied to the data, or XLA transforms every layer's kernel at the start and holds them all.
    data, kernel = stored((data, kernel.reshape(9, *kernel.shape[2:])))
    tiles = _transform(_OUTPUT, data @ _transform(_KERNEL, kernel))
    return _paste(tiles, x.shape, TILE), (data, kernel)


def _backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    data, kernel = saved
    products, kernel = stored((_transform(_OUTPUT.T, _cut(stored(dy), TILE)), kernel))
    # Transforming the kernel again is cheaper than a matmul by a transposed one.
    taps = _transform(_KERNEL, stored_in_order(kernel.swapaxes(1, 2)))
    dx = _paste(_transform(_INPUT.T, products @ taps), dy.shape, PATCH)
    d_kernel = _transform(_KERNEL.T, jnp.einsum("ptc,pto->pco", data, products))
    return stored((dx, d_kernel.reshape(3, 3, *kernel.shape[1:])))


@jax.custom_vjp
def conv3x3(
    x: Float[Array, "n h w c"], kernel: Float[Array, "3 3 c filters"]
) -> Float[Array, "n h w filters"]:
    """Stride 1 and padding 1."""
    return _forward(x, kernel)[0]


conv3x3.defvjp(_forward, _backward)
