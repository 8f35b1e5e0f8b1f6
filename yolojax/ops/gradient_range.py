"""Keeping gradients in range: the loss scale for float16, and clipping a cotangent."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

# Darknet's deltas are summed over slots and images, not averaged, so they start large: the factor
# begins far below the usual 2¹⁵, and may fall below 1.
FIRST, LEAST, MOST = 2.0**4, 2.0**-12, 2.0**15
UPDATES_PER_DOUBLING = 200


class LossScale(NamedTuple):
    factor: Array
    streak: Array  # finite updates since the factor changed

    def after(self, finite: Array) -> "LossScale":
        streak = jnp.where(finite, self.streak + 1, 0) % UPDATES_PER_DOUBLING
        change = jnp.where(finite, jnp.where(streak == 0, 2.0, 1.0), 0.5)
        return LossScale(jnp.clip(self.factor * change, LEAST, MOST), streak)


@jax.custom_vjp
def clip_cotangent(x: Array, limit: Array) -> Array:
    """`x` itself, whose cotangent is then clamped to ± `limit`."""
    return x


clip_cotangent.defvjp(
    lambda x, limit: (x, limit),
    lambda limit, dy: (jnp.clip(dy, -limit, limit).astype(dy.dtype), None),
)
