"""Bounding a gradient on its way back."""

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_vjp
def clip_cotangent(x: Array, limit: Array) -> Array:
    """`x` itself, whose cotangent is then clamped to ± `limit`."""
    return x


clip_cotangent.defvjp(
    lambda x, limit: (x, limit),
    lambda limit, dy: (jnp.clip(dy, -limit, limit).astype(dy.dtype), None),
)
