"""Each lowering against its stock twin, in value and gradient; the rest against arithmetic."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from yolojax.model import Detector
from yolojax.ops import pooling, rearrange
from yolojax.ops.activations import ACTIVATIONS
from yolojax.ops.conv import ConvWindow
from yolojax.ops.lowering import OPS, lowering_for
from yolojax.ops.random_layers import dropout
from yolojax.runtime.compiling import compiler_options


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_twins(name, arrays, *static, tolerance=1e-4, lowerings=("cpu", "planar", "gpu")):
    def value_and_gradients(lowering):
        @functools.partial(jax.jit, compiler_options=compiler_options(Detector(None, lowering)))
        def both(*arrays):
            results, pull_back = jax.vjp(
                lambda *a: getattr(OPS[lowering], name)(*a, *static), *arrays
            )
            gradients = pull_back(jax.tree.map(lambda y: noise(*y.shape, seed=1), results))
            if name == "batch_norm" and OPS[lowering].sums_statistics:
                count = np.prod(arrays[0].shape[:3])
                results = results[0], results[1] / count, results[2] / count
            return results, gradients

        return jax.tree.leaves(both(*arrays))

    expected = value_and_gradients("stock")
    for lowering in lowerings:
        for ours, stock in zip(value_and_gradients(lowering), expected, strict=True):
            np.testing.assert_allclose(ours, stock, rtol=0, atol=tolerance * np.abs(stock).max())


@pytest.mark.parametrize(
    ("channels", "filters", "size", "strides", "margin", "dilation", "groups"),
    [
        (8, 6, 1, (1, 1), 0, 1, 1),  # matmul
        (8, 6, 1, (2, 2), 0, 1, 1),
        (4, 6, 1, (1, 1), 1, 1, 1),
        (32, 40, 3, (1, 1), 1, 1, 1),  # Winograd, on sides that 4 does not divide
        (3, 8, 3, (2, 2), 1, 1, 1),  # a stem
        (1, 4, 3, (1, 1), 1, 1, 1),
        (1, 1, 3, (1, 1), 1, 1, 1),
        (5, 7, 3, (2, 1), 0, 1, 1),
        (5, 7, 2, (3, 3), 1, 1, 1),
        (8, 16, 3, (5, 3), 1, 1, 1),  # some phases of the gradient have negative margins
        (4, 4, 7, (2, 2), 3, 1, 1),
        (4, 6, 3, (1, 1), 3, 3, 1),
        (4, 6, 3, (2, 2), 2, 2, 1),
        (6, 6, 3, (1, 1), 1, 1, 6),  # depthwise
        (6, 6, 5, (2, 2), 2, 1, 6),
        (6, 6, 3, (1, 1), 2, 2, 6),
        (6, 6, 3, (2, 2), 2, 2, 6),  # three of the four phases are never read
        (6, 6, 3, (3, 1), 1, 1, 6),
        (6, 6, 3, (1, 1), 14, 14, 6),  # taps that reach past the whole image
        (6, 6, 2, (2, 2), 0, 1, 6),
        (4, 8, 3, (2, 2), 1, 1, 4),  # depthwise, two filters each
        (8, 4, 3, (1, 1), 1, 1, 4),
        (12, 6, 3, (2, 2), 1, 1, 3),
        (12, 6, 1, (1, 1), 0, 1, 2),
    ],
)
def test_convolution(channels, filters, size, strides, margin, dilation, groups):
    arrays = noise(2, 10, 13, channels), noise(size, size, channels // groups, filters)
    assert_twins("conv", arrays, ConvWindow(strides, ((margin, margin),) * 2, dilation, groups))


@pytest.mark.parametrize(
    "activation", ["linear", "leaky", "mish", "swish", "logistic", "normalize_channels_softmax"]
)
def test_batch_norm(activation):
    assert_twins("batch_norm", (3 + 2 * noise(2, 5, 7, 6), noise(6), noise(6)[::-1]), activation)
    assert_twins("bias_and_activate", (noise(2, 5, 7, 6), noise(6)), activation)


@pytest.mark.parametrize(
    ("side", "size", "stride", "margins"),
    [
        (8, 2, 2, (0, 1)),
        (7, 2, 2, (0, 1)),
        (7, 2, 1, (0, 1)),
        (6, 5, 1, (2, 2)),
        (4, 13, 1, (6, 6)),
        (6, 3, 1, (0, 0)),
        (8, 3, 2, (1, 1)),
        (8, 2, 2, (1, 1)),
        (9, 2, 3, (0, 0)),
        (8, 5, 2, (2, 2)),
    ],
)
def test_max_pool_with_many_ties(side, size, stride, margins):
    assert_twins(
        "max_pool",
        [noise(2, side, side + 2, 3).round()],
        size,
        (stride, stride),
        margins,
        tolerance=1e-6,
        lowerings=["cpu"],
    )


def test_a_tie_sends_the_gradient_to_the_first_maximum_in_row_order():
    x = jnp.array([[0.0, 1.0], [1.0, 1.0]]).reshape(1, 2, 2, 1)
    gradient = jax.grad(lambda x: OPS["cpu"].max_pool(x, 2, (2, 2), (0, 1)).sum())(x)
    assert gradient.ravel().tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("channels", [1, 3])
def test_the_gpus_stem(channels):
    arrays, window = (
        (noise(2, 10, 12, channels), noise(3, 3, channels, 8)),
        ConvWindow((2, 2), ((1, 1),) * 2),
    )
    assert_twins("conv", arrays, window, lowerings=["gpu"])


@pytest.mark.parametrize("kind", [jnp.bfloat16, jnp.float16])
def test_the_gpus_operations_in_half_precision_only_round(kind):
    """With a mean of twenty deviations, which costs a variance from one pass the most digits."""
    x, dy = ((shift + noise(4, 16, 16, 6, seed=shift)).astype(kind) for shift in (20, 0))

    @functools.partial(jax.jit, static_argnums=0)
    def both(lowering, x, dy):
        def layers(x):
            y, _, variance = OPS[lowering].batch_norm(x, *jnp.asarray(noise(2, 6)), "mish")
            return y, variance

        (y, variance), pull_back = jax.vjp(layers, x)
        pooled, spread = jax.vjp(lambda x: OPS[lowering].max_pool(x, 3, (2, 2), (1, 1)), x)
        return y, variance, *pull_back((dy, variance)), pooled, *spread(dy[:, ::2, ::2])

    halves, wholes = both("gpu", x, dy), both("stock", np.float32(x), np.float32(dy))
    assert [each.dtype for each in halves] == [kind, jnp.float32, kind, kind, kind]
    for half, whole in zip(halves, wholes, strict=True):
        bound = 2 * float(jnp.finfo(kind).eps) * np.abs(whole).max()
        np.testing.assert_allclose(np.float32(half), whole, rtol=0, atol=bound)


def test_each_device_gets_its_own_operations():
    assert [lowering_for(platform, True) for platform in ("gpu", "tpu")] == ["gpu", "stock"]
    assert [lowering_for("cpu", separable) for separable in (False, True)] == ["cpu", "planar"]


def logistic(x):
    return 1 / (1 + math.exp(-x))


FORMULAS = {
    "linear": lambda x: x,
    "relu": lambda x: max(x, 0),
    "leaky": lambda x: max(x, 0.1 * x),
    "revleaky": lambda x: max(x, 0.1 * x),
    "relie": lambda x: max(x, 0.01 * x),
    "ramp": lambda x: max(x, 0) + 0.1 * x,
    "relu6": lambda x: min(max(x, 0), 6),
    "hardtan": lambda x: min(max(x, -1), 1),
    "tanh": math.tanh,
    "logistic": logistic,
    "loggy": lambda x: 2 * logistic(x) - 1,
    "swish": lambda x: x * logistic(x),
    "mish": lambda x: x * math.tanh(math.log1p(math.exp(x))),
    "hard_mish": lambda x: 0 if x <= -2 else x * x / 2 + x if x <= 0 else x,
    "gelu": lambda x: x / 2 * (1 + math.tanh(0.797885 * x + 0.035677 * x**3)),
    "elu": lambda x: x if x > 0 else math.expm1(x),
    "selu": lambda x: 1.0507 * (x if x > 0 else 1.6732 * math.expm1(x)),
    "lhtan": lambda x: 0.001 * x if x < 0 else 1 + 0.001 * (x - 1) if x > 1 else x,
    "plse": lambda x: 0.01 * (x + 4) if x < -4 else 1 + 0.01 * (x - 4) if x > 4 else x / 8 + 0.5,
    "stair": lambda x: math.floor(x / 2) + (x - math.floor(x)) * (math.floor(x) % 2),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_activation_and_its_slope(name):
    points, formula = [-60.3, -7.3, -2.6, -0.4, 0.3, 1.7, 5.2, 25.1, 95.5], FORMULAS[name]
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(ACTIVATIONS[name])))(jnp.array(points))
    np.testing.assert_allclose(values, [formula(x) for x in points], rtol=1e-4, atol=1e-5)
    differences = [(formula(x + 1e-5) - formula(x - 1e-5)) / 2e-5 for x in points]
    np.testing.assert_allclose(slopes, differences, rtol=1e-3, atol=1e-4)


def test_channel_normalisations():
    x = jnp.array([-1.0, 1.0, 3.0])
    np.testing.assert_allclose(ACTIVATIONS["normalize_channels"](x), [0, 0.25, 0.75], atol=1e-4)
    for name in ("normalize_channels_softmax", "normalize_channels_softmax_maxval"):
        np.testing.assert_allclose(ACTIVATIONS[name](x), np.exp(x) / np.exp(x).sum(), atol=1e-4)


def test_average_pool_leaves_the_padding_out():
    x = jnp.arange(4.0).reshape(1, 2, 2, 1)
    assert pooling.average_pool(x, 2, (1, 1), (0, 1)).ravel().tolist() == [1.5, 2, 2.5, 3]


def test_a_negative_upsample_sums_blocks():
    x = jnp.asarray(noise(1, 2, 3, 2))
    np.testing.assert_allclose(rearrange.upsample(rearrange.upsample(x, 3), -3), 9 * x, rtol=1e-6)


def test_space_to_depth_puts_each_offset_in_a_block_of_channels():
    x = noise(1, 4, 6, 3)
    expected = np.concatenate([x[:, dy::2, dx::2] for dy in (0, 1) for dx in (0, 1)], -1)
    np.testing.assert_array_equal(rearrange.space_to_depth(jnp.asarray(x), 2), expected)


def test_dropout_is_fair_and_independent():
    first, second = (
        np.asarray(dropout(jnp.ones(200_000), jax.random.bits(jax.random.key(seed), (2,)), 0.2))
        for seed in (0, 1)
    )
    assert set(first) == {0, 1.25}
    assert (first == 0).mean() == pytest.approx(0.2, abs=0.005)
    for other in (second, *(np.roll(first, shift) for shift in (1, 2, 8, 256))):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.01
