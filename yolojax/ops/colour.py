"""Darknet's change of colour in floating point, which is the one that its classifiers get."""

import jax.numpy as jnp
from jax import Array


def distorted(
    planes: list[Array], hue: Array | float, saturation: Array, exposure: Array
) -> list[Array]:
    """Of red, green and blue, or of grey alone. `hue` is in turns. The result is not clamped."""
    if len(planes) != 3:
        return [plane * exposure for plane in planes]
    red, green, blue = planes
    value = jnp.maximum(jnp.maximum(red, green), blue)
    span = value - jnp.minimum(jnp.minimum(red, green), blue)
    turn = jnp.where(green >= blue, blue - red + 2 * span, red - green + 4 * span)
    turn = jnp.where((red >= green) & (red >= blue), green - blue, turn)
    sixths = turn / jnp.where(span > 0, span, 1) + 6 * hue
    lowered = ((2 - jnp.abs((sixths + first) % 6 - 2)).clip(0, 1) for first in (5, 3, 1))
    return [exposure * (value - saturation * span * share) for share in lowered]
