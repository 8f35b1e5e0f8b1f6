"""Any head, over a mini-batch."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Real

from yolojax.heads import classes
from yolojax.heads.gaussian import GaussianImage
from yolojax.heads.matching import Outcome, Truths
from yolojax.heads.region import RegionImage
from yolojax.heads.yolo import YoloImage
from yolojax.spec.graph import Graph
from yolojax.spec.heads import GaussianYolo, Head, Region, Yolo
from yolojax.spec.hyper import HeadHyper, Hyper, RegionHyper, YoloHyper
from yolojax.spec.settings import Size


def _image(
    head: Head, hyper: HeadHyper, size: Size, seen: Array, raw: Array
) -> YoloImage | RegionImage:
    match head, hyper:
        case Yolo() as yolo, YoloHyper() as numbers:
            return YoloImage(yolo, numbers, size, raw)
        case GaussianYolo() as gaussian, YoloHyper() as numbers:
            return GaussianImage(gaussian, numbers, size, raw)
        case Region() as region, RegionHyper() as region_numbers:
            return RegionImage(region, region_numbers, seen, raw)
    raise TypeError(f"{type(hyper).__name__} does not belong to {type(head).__name__}")


def decode(
    head: Head, hyper: HeadHyper, size: Size, raw: Float[Array, "n rows columns channels"]
) -> tuple[Float[Array, "n slots 4"], Float[Array, "n slots classes"]]:
    """Boxes as fractions of the network's input, and scores."""
    return jax.vmap(lambda one: _image(head, hyper, size, jnp.zeros(()), one).decode())(raw)


def outcomes(
    head: Head,
    hyper: HeadHyper,
    size: Size,
    seen: Real[Array, ""],
    raw: Float[Array, "n rows columns channels"],
    truths: Float[Array, "n truths 5"],
) -> Outcome:
    """Of each image."""
    each = jax.vmap(lambda one, rows: _image(head, hyper, size, seen, one).outcome(Truths.of(rows)))
    return each(raw, truths)


def delta(
    head: Head,
    hyper: HeadHyper,
    size: Size,
    seen: Real[Array, ""],
    raw: Float[Array, "n rows columns channels"],
    truths: Float[Array, "n truths 5"],
) -> tuple[Float[Array, "n rows columns channels"], Float[Array, ""]]:
    """The negative gradient that Darknet hands to the layer before, and the cost that it prints.

    The one is not the derivative of the other.
    """
    outcome = outcomes(head, hyper, size, seen, raw, truths)
    cost = outcome.cost.sum() + outcome.misfit.sum() / jnp.maximum(outcome.matches.sum(), 1)
    weight = hyper.delta_normalizer if isinstance(hyper, YoloHyper) else 1
    return weight * outcome.delta, cost


def decode_all(
    graph: Graph, hyper: Hyper, size: Size, outputs: list[Array]
) -> tuple[Float[Array, "n slots 4"], Float[Array, "n slots classes"]]:
    """`decode` for every head, with their slots one after another."""
    if graph.classifies:
        return classes.decode(graph, *outputs)
    parts = zip(graph.heads.values(), hyper.heads, outputs, strict=True)
    boxes, scores = zip(*(decode(head, h, size, raw) for head, h, raw in parts), strict=True)
    return jnp.concatenate(boxes, 1), jnp.concatenate(scores, 1)
