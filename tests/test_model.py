"""Layer kinds and per-layer keys that Darknet's reference cases do not reach."""

import typing

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import CFG, HEAD, NET, network_of
from networks import EXAMPLES

from yolojax import optimizer, steps
from yolojax.formats.weights import Weights, initial_arrays, read_weights, write_weights
from yolojax.model import Detector
from yolojax.ops.activations import ACTIVATIONS
from yolojax.ops.lowering import OPS
from yolojax.ops.packing import Packing
from yolojax.recipes import recipe_of
from yolojax.spec.layers import ActivationName
from yolojax.spec.network import CLASSIFIER_SECTIONS, HEAD_SECTIONS, SECTION_KINDS

CONV = "[convolutional]\nfilters=4\nactivation=linear\n"
NORMED = CONV + "batch_normalize=1\n"
IMAGES = np.random.default_rng(0).random((2, 8, 8, 3), np.float32)
SMALL = NET.replace("=32", "=8")


def outputs_of(text, changes=(), **options):
    network = network_of(SMALL + text + HEAD)
    variables = steps.Variables.of(initial_arrays(network, 0) | dict(changes))._asdict()
    model = Detector(network.graph, "cpu")
    outputs, _ = model.apply(
        variables, IMAGES, method="all_outputs", mutable="batch_stats", **options
    )
    return [np.asarray(output) for output in outputs]


def test_the_examples_and_activations_are_complete():
    assert {*EXAMPLES, *HEAD_SECTIONS, *CLASSIFIER_SECTIONS, "net"} == set(SECTION_KINDS)
    assert set(ACTIVATIONS) == set(typing.get_args(ActivationName))


@pytest.mark.parametrize("kind", EXAMPLES)
def test_a_kind_has_its_declared_shapes_and_weights(kind, tmp_path):
    gate = "[convolutional]\nfilters=1\n" if kind == "scale_channels" else ""
    network = network_of(f"{SMALL}{CONV}{gate}[{kind}]\n{EXAMPLES[kind]}\n{HEAD}")
    model = Detector(network.graph, "cpu")
    outputs, variables = jax.eval_shape(
        lambda: model.init_with_output(jax.random.key(0), IMAGES, method="all_outputs")
    )
    assert [output.shape[1:] for output in outputs] == [node.shape for node in network.nodes()]

    arrays = initial_arrays(network, 0)
    declared = variables["params"] | variables.get("batch_stats", {})
    assert {n: a.shape for n, a in declared.items()} == {n: a.shape for n, a in arrays.items()}
    write_weights(tmp_path / "w", Weights(arrays))
    np.testing.assert_equal(read_weights(str(tmp_path / "w"), network).arrays, arrays)


def test_antialiasing_blurs_the_full_size_result():
    x, blurred, *_ = outputs_of(CONV + "[maxpool]\nsize=1\nstride=2\nantialiasing=1\n")
    weights = np.outer([1, 2, 1], [1, 2, 1])[..., None] / 16
    np.testing.assert_allclose(blurred[0, 1, 2], (x[0, 1:4, 3:6] * weights).sum((0, 1)), atol=1e-6)


@pytest.mark.parametrize(
    ("normalization", "shares"),
    [("none", (3, 1)), ("relu", (0.75, 0.25)), ("softmax", (0.8808, 0.1192))],
)
def test_a_weighted_shortcut_takes_the_previous_layers_weight_first(normalization, shares):
    text = f"{CONV}{CONV}[shortcut]\nfrom=0\nweights_type=per_feature\n"
    text += f"weights_normalization={normalization}\n"
    other, previous, total, *_ = outputs_of(
        text, {"2.weights": np.array([[3.0], [1.0]], np.float32)}
    )
    np.testing.assert_allclose(total, shares[0] * previous + shares[1] * other, atol=3e-4)


def test_a_route_to_the_layer_before_a_dropout_sees_the_dropped_values():
    text = CONV + "[dropout]\nprobability=.5\n[route]\nlayers=0\n"
    _, dropped, routed, *_ = outputs_of(text, train=True, rngs={"dropout": jax.random.key(0)})
    assert 0.4 < (routed == 0).mean() < 0.6
    np.testing.assert_array_equal(routed, dropped)


def changes_by_iteration(text, iterations=1):
    """For each iteration, the names of the arrays that it moved. There is no decay."""
    network = network_of(SMALL + "decay=0\nburn_in=3\n" + text + HEAD)
    arrays = {n: a + n.endswith("variance") for n, a in initial_arrays(network, 0).items()}
    model, hyper = Detector(network.graph, "cpu"), steps.on_device(network.hyper)
    state = steps.initial_state(model, steps.Variables.of(arrays))
    batch = (IMAGES[None] * 255).astype(np.uint8), np.full((1, 2, 1, 5), 0.4, np.float32)
    for _ in range(iterations):
        state, _ = steps.train_step(
            model, state, hyper, *batch, np.float32(0.01), jax.random.key(0)
        )
        before, arrays = (
            arrays,
            {n: np.array(a) for part in state.variables for n, a in part.items()},
        )
        yield {name for name in arrays if not np.array_equal(arrays[name], before[name])}


def layers(names):
    return {int(name.split(".")[0]) for name in names}


def test_stopbackward_freezes_the_layers_below_even_through_a_route():
    (moved,) = changes_by_iteration(f"{NORMED}{NORMED}stopbackward=1\n[route]\nlayers=0,1\n")
    assert moved == {"1.mean", "1.variance", "3.bias", "3.kernel"}


def test_timed_keys_hold_a_layer_for_their_iterations():
    text = f"{CONV}stopbackward=2\n{CONV}dont_update=1\n{CONV}burnin_update=1\n"
    assert list(map(layers, changes_by_iteration(text, 3))) == [{3}, {1, 3}, {0, 1, 2, 3}]


def test_train_only_bn_onlyforward_and_a_zero_layer_rate():
    text = f"{CONV}onlyforward=1\n{NORMED}train_only_bn=1\n{CONV}learning_rate=0\n"
    (moved,) = changes_by_iteration(text)
    assert moved == {"1.bias", "1.scale", "1.mean", "1.variance", "3.bias", "3.kernel"}


def test_adam_and_clip_follow_darknets_formula():
    network = network_of(f"{SMALL}adam=1\ndecay=.1\neps=.5\n{CONV}clip=.25\n{HEAD}")
    params = {"0.bias": jnp.array([2.0]), "0.kernel": jnp.array([0.2, -0.2])}
    chain = (
        recipe_of(network.graph)
        .objective()
        .chain(network.graph, network.hyper, 4, OPS["stock"], Packing({}, str))
    )
    state = chain.init(params)
    bias, first, second = 2.0, 0.0, 0.0
    for n, summed in enumerate([3.0, -1.0], 1):
        gradients = {"0.bias": jnp.array([summed]), "0.kernel": jnp.array([-50.0, 50.0])}
        params, state = optimizer.update(
            network.graph, network.hyper, params, state, gradients, 4, 0.1, n
        )
        delta = -summed - 0.1 * 4 * bias
        first, second = 0.9 * first + 0.1 * delta, 0.999 * second + 0.001 * delta**2
        bias += 0.1 * first / (1 - 0.9**n) / ((second / (1 - 0.999**n)) ** 0.5 + 0.5)
    assert params["0.bias"].item() == pytest.approx(bias, rel=1e-5)
    assert params["0.kernel"].tolist() == [0.25, -0.25]
    restored = optimizer.restore(chain.init(params), optimizer.named(state))
    assert jax.tree.all(jax.tree.map(np.array_equal, restored, state))


def test_changing_a_traced_number_traces_nothing():
    def lowered(text):
        network = network_of(text)
        model = Detector(network.graph, "cpu")
        state = steps.initial_state(model, steps.Variables.of(initial_arrays(network, 0)))
        batch = np.zeros((2, 2, 32, 32, 3), np.uint8), np.zeros((2, 2, 16, 5), np.float32)
        arguments = state, steps.on_device(network.hyper), *batch, np.float32(0), jax.random.key(0)
        return steps.train_step.trace(model, *arguments).jaxpr

    changed = CFG.replace("hue", "momentum=.5\ndecay=.1\nhue").replace("6,6", "7,5")
    assert lowered(changed + "iou_thresh=.2\nmax_delta=3\nscale_x_y=2\njitter=0\n") is lowered(CFG)
