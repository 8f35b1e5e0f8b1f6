"""The tuned recipe: its loss and update against arithmetic, and what it does to heads and files."""

import math
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    CFG,
    HEAD,
    NET,
    TRAIN,
    contents,
    edit,
    final_arrays,
    metrics,
    network_of,
    planner_for,
    refuse,
    sets,
    succeed,
    training_set,
)

from yolojax import optimizer, steps
from yolojax.cfg.build import read_cfg
from yolojax.formats.weights import initial_arrays, read_weights
from yolojax.model import Detector
from yolojax.ops.lowering import OPS
from yolojax.ops.packing import Packing
from yolojax.recipes import RECIPES
from yolojax.recipes.objective import LossInputs
from yolojax.recipes.tuned_loss import losses

TUNED = *TRAIN, "--recipe", "tuned"
EFFECTIVE = "backup/net_effective.cfg"
SLOTS, LN2 = 8 * 8 * 2, math.log(2)


def loss_of(text, raw, *truths):
    """For one 32×32 image, whose anchors are 6×6 and 10×10 on a grid of 4 pixels."""
    network, rows = network_of(text), np.zeros((1, 4, 5), np.float32)
    rows[0, : len(truths)] = np.reshape(truths, (-1, 5)) / [1, 32, 32, 32, 32]
    hyper = steps.on_device(network.hyper)

    def terms(raw):
        each, slots = losses(LossInputs(network.graph, hyper, (32, 32), [raw], jnp.array(rows), 0))
        return each[0], slots[0]

    raw = jnp.broadcast_to(jnp.array(raw, jnp.float32), (1, 8, 8, 2, 8)).reshape(1, 8, 8, 16)
    (loss, slots), gradient = jax.jit(jax.value_and_grad(terms, has_aux=True))(raw)
    assert np.isfinite(gradient).all()
    return float(loss), int(slots), np.asarray(gradient).reshape(8, 8, 2, 8)


@pytest.mark.parametrize(("head", "raw"), [("", 0.0), ("new_coords=1\n", 0.5)])
def test_the_loss_of_one_truth_by_hand(head, raw):
    text = CFG.replace("activation=linear", "activation=logistic") if head else CFG
    loss, slots, gradient = loss_of(text + head, raw, [1, 14, 18, 6, 6])
    # At scale_x_y=1 only the truth's own cell reaches it. Its anchors have IoUs of 1 and 0.36, and
    # every probability is ½, which costs ln 2 whatever its target.
    assert slots == 2
    assert loss == pytest.approx(SLOTS * LN2 + 2 * 3 * LN2 + 12 * (1 - 0.36), rel=1e-5)
    targets = 0.5 - gradient[..., 4:] / (4 if head else 1)
    np.testing.assert_allclose(targets[4, 3], [[1, 0, 1, 0], [0.36**2, 0, 1, 0]], atol=1e-5)
    np.testing.assert_allclose(targets[0, 0], [[0, 0.5, 0.5, 0.5]] * 2, atol=1e-6)


def test_a_truth_takes_its_best_four_of_the_slots_that_reach_it():
    _, slots, gradient = loss_of(CFG + "scale_x_y=2\n", 0, [0, 15.5, 16.5, 10, 10])
    assert slots == 4
    assert np.argwhere(gradient[..., 5]).tolist() == [[3, 3, 1], [3, 4, 1], [4, 3, 1], [4, 4, 1]]


def test_a_contested_slot_goes_to_the_better_fit_and_rare_classes_weigh_more():
    text = CFG + "counters_per_class=4,100,100\n"
    _, slots, gradient = loss_of(text, 0, [0, 14, 18, 6, 6], [2, 14, 18, 9, 9])
    assert slots == 2
    np.testing.assert_allclose(gradient[4, 3, :, 5:], [[-2.5, 2.5, 2.5], [0.5, 0.5, -0.5]], 1e-5)


def test_wild_outputs_and_an_empty_image_have_finite_gradients():
    assert loss_of(CFG, 200, [0, 31.9, 0.1, 0.2, 0.2])[1] == 2
    assert loss_of(CFG, 0)[:2] == (pytest.approx(SLOTS * LN2), 0)


@pytest.mark.parametrize("lowering", ["cpu", "gpu"])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_the_values(lowering):
    draws = np.random.default_rng(0)
    shapes = {"wide": (3, 6, 40), "tall": (2, 27, 6), "square": (1, 4, 4), "large": (1, 400, 130)}
    stacks = {(name,): draws.standard_normal(s, np.float32) * 1e-3 for name, s in shapes.items()}
    zeros = {("zero",): np.zeros((1, 6, 6), np.float32)}
    results = jax.jit(OPS[lowering].orthogonalised)(stacks | zeros)
    assert not results.pop(("zero",)).any()
    for names, stack in stacks.items():
        for matrix, result in zip(stack, results[names], strict=True):
            left, _, right = np.linalg.svd(matrix, full_matrices=False)
            values = left.T @ result @ right.T
            np.testing.assert_allclose(values, np.diag(np.diag(values)), atol=1e-3)
            assert 0.65 < np.diag(values).min() <= np.diag(values).max() < 1.25


def test_packing_kernels_of_one_shape_together_changes_no_update():
    layer = "[convolutional]\nbatch_normalize=1\nfilters=8\nactivation=leaky\n"
    graph = (network := network_of(CFG.replace("[maxpool]", 3 * layer + "[maxpool]"))).graph
    graph, draws = replace(graph, recipe="tuned"), np.random.default_rng(0)
    variables = steps.Variables.of(initial_arrays(network, 0))
    params = {n: a * np.float32(draws.uniform(0.1, 9)) for n, a in variables.params.items()}
    gradients = {n: 0 * a + draws.standard_normal(a.shape, np.float32) for n, a in params.items()}
    state = steps.initial_state(Detector(graph), variables).opt_state

    def updated(packing):
        weights, slots, summed = packing.pack((params, state, gradients))
        rest = 4, np.float32(0.1), np.int32(1), OPS["cpu"], packing
        hyper = steps.as_arrays(network.hyper)
        return packing.unpack(optimizer.update(graph, hyper, weights, slots, summed, *rest)[0])

    packing = optimizer.packing(graph, params, OPS["cpu"])
    assert ("1.kernel", "2.kernel", "3.kernel") in packing.stacks(packing.pack(params))
    together, apart = (jax.jit(updated, static_argnums=0)(p) for p in (packing, Packing(params)))
    for name, before in params.items():
        np.testing.assert_allclose(together[name] - before, apart[name] - before, atol=2e-5)


def test_the_rate_follows_from_the_length_of_the_run():
    short, long = (
        network_of(CFG.replace("max_batches=6", f"max_batches={n}\nburn_in=1000\ntuned_loaded=1"))
        for n in (400, 6400)
    )
    rates = [RECIPES["tuned"].rate(short, n, 0) for n in (20, 40, 400)]
    assert rates == pytest.approx([0.04, 0.08, 0.08 / 361])
    assert RECIPES["tuned"].rate(long, 640, 0) == pytest.approx(0.02)


@pytest.mark.parametrize(
    ("length", "loaded", "peak"),
    [(100, 0, 0.16), (1600, 0, 0.08), (10_000, 0, 0.04), (400, 1, 0.08), (10_000, 1, 0.016)],
)
def test_the_rate_is_higher_only_from_scratch(length, loaded, peak):
    keys = f"max_batches={length}\ntuned_loaded={loaded}"
    network = network_of(CFG.replace("max_batches=6", keys))
    assert RECIPES["tuned"].rate(network, length // 10, 0) == pytest.approx(peak)


def test_loaded_layers_take_smaller_steps_and_the_first_takes_the_smallest():
    layer = "[convolutional]\nbatch_normalize=1\nfilters=8\nactivation=leaky\n"
    network = network_of(NET.replace("[net]", "[net]\nrecipe=tuned") + 3 * layer + HEAD)
    graph, variables = network.graph, steps.Variables.of(initial_arrays(network, 0))
    params, state = variables.params, steps.initial_state(Detector(graph), variables).opt_state
    packing = optimizer.packing(graph, params, OPS["cpu"])
    draws = np.random.default_rng(0)
    gradients = {name: draws.standard_normal(a.shape, np.float32) for name, a in params.items()}

    @jax.jit
    def updated(hyper):
        weights, slots, summed = packing.pack((params, state, gradients))
        rest = 4, np.float32(1), np.int32(1), OPS["cpu"], packing
        return packing.unpack(optimizer.update(graph, hyper, weights, slots, summed, *rest)[0])

    def lengths(loaded):
        keys = {"tuned_loaded": loaded, "tuned_loaded_rate": 0.5, "tuned_first_rate": 1 / 16}
        hyper = network.hyper._replace(tuned=network.hyper.tuned._replace(**keys))
        after = updated(steps.as_arrays(hyper))
        return {name: np.linalg.norm(after[name] - params[name]) for name in params}

    fresh = lengths(0)
    for loaded, factors in ((2, [1 / 32, 1 / 8, 1, 1]), (4, [1 / 32, 1 / 16, 1 / 8, 1])):
        for name, length in lengths(loaded).items():
            factor = factors[int(name[0])] ** (1 if "kernel" in name else 0.5)
            assert length / fresh[name] == pytest.approx(factor, rel=1e-3), name


def test_each_epoch_shows_every_image_once_and_mosaic_stops_near_the_end(project):
    overrides = "net.recipe=tuned", "net.mosaic=1", "net.max_batches=12", "net.tuned_unmixed=.5"
    planner = planner_for(*training_set(*overrides))
    for epoch, mixed in ((range(1, 7), True), (range(7, 13), False)):
        images = np.vstack([planner.choose(n, np.arange(4)).panes.image for n in epoch])
        assert sorted(images[:, 0]) == list(range(24))
        assert (images[:, 1:] >= 0).any() == mixed


def test_it_resumes_exactly_and_keeps_the_file_layout(project, stop_at):
    succeed(*TUNED, "--map", "--backup", "undisturbed")
    stop_at(3, "--recipe", "tuned", "--map")
    assert "pass --recipe tuned" in refuse(*TRAIN, "--resume")
    assert "warning" not in succeed(*TUNED, "--map", "--resume").err
    np.testing.assert_array_equal(final_arrays(), final_arrays("undisturbed"))
    assert 0 < metrics()[-1]["val_loss"] < 2 * metrics()[0]["loss"]

    before, after = contents()[0].network, read_cfg(EFFECTIVE).network
    assert after.graph.layers == before.graph.layers
    assert after.hyper.heads[0].scale_x_y == 2
    assert after.hyper.heads[0].anchors != before.hyper.heads[0].anchors
    weights = read_weights("backup/net_final.weights", before).arrays
    assert weights["3.bias"][4] == pytest.approx(-4.5, abs=0.2)
    assert weights["0.variance"].min() > 1e-3  # settled, after only twelve mini-batches
    files = "--data", "obj.data", "--weights", "backup/net_final.weights"
    assert f"these weights from {EFFECTIVE}" in succeed("eval", "--cfg", "net.cfg", *files).err
    succeed(*TRAIN, "--backup", "later")
    assert f"with {EFFECTIVE} " in succeed("eval", *files[2:]).out


def test_two_devices_give_the_same_losses(project):
    succeed(*TUNED, "--backup", "one")
    succeed(*TUNED, "--devices", "0,1")
    one, two = (
        [row["loss"] for row in metrics(f"{f}/net_metrics.jsonl")] for f in ("one", "backup")
    )
    assert two == pytest.approx(one, rel=1e-3)


def test_trained_heads_keep_their_decoding(fixed):
    def decoding(path):
        head = read_cfg(path).network.hyper.heads[0]
        return head.anchors, head.scale_x_y

    still = sets("net.tuned_rate=1e-9")
    succeed(*TUNED, *still, "--weights", "fixed.weights")
    assert decoding(EFFECTIVE) == decoding("net.cfg")
    np.testing.assert_allclose(
        final_arrays()[-80:], np.fromfile("fixed.weights", "<f4")[-80:], atol=1e-6
    )

    succeed(*TUNED, "--backup", "first")
    succeed(*TUNED, "--weights", "first/net_final.weights", "--clear")
    assert decoding(EFFECTIVE) == decoding("first/net_effective.cfg") != decoding("net.cfg")


def test_a_default_that_the_weights_learned_is_kept_too(project):
    succeed(*TRAIN, "--backup", "first")  # its effective cfg has no scale_x_y
    edit("net.cfg", "[yolo]", "[yolo]\nscale_x_y=2")
    again = *TUNED, "--weights", "first/net_final.weights", "--clear"
    assert "anchors and scale_x_y from first/net_effective.cfg" in succeed(*again).err
    assert read_cfg(EFFECTIVE).network.hyper.heads[0].scale_x_y == 1
    succeed(*again, *sets("yolo.scale_x_y=2"))
    assert read_cfg(EFFECTIVE).network.hyper.heads[0].scale_x_y == 2


def test_burnin_update_holds_no_layer(project):
    held = sets("net.burn_in=100", "0.burnin_update=1")
    succeed(*TUNED, "--backup", "free")
    assert "burnin_update has no effect" in succeed(*TUNED, *held).err
    np.testing.assert_array_equal(final_arrays(), final_arrays("free"))


def test_the_anchor_fit_is_reported_when_it_is_declined_too(project):
    assert "Fitted 2 anchors" in succeed(*TUNED).err
    for path in Path("obj").glob("train_*.txt"):
        path.write_text("0 .5 .5 .25 .25\n")
    assert "since the boxes have fewer than 2 sizes" in succeed(*TUNED).err


def test_other_heads_are_refused_and_idle_keys_are_named(project):
    assert "learning_rate has no effect" in succeed(*TUNED, *sets("net.learning_rate=.1")).err
    assert "add --recipe tuned" in succeed(*TRAIN, *sets("net.tuned_box=1")).err
    edit("net.cfg", "[yolo]\nmask=0,1", "[region]")
    assert "net.cfg:26: error: the tuned recipe trains only [yolo] heads" in refuse(*TUNED)


def test_the_first_statistics_are_the_mini_batchs_own_even_in_a_shared_layer():
    layer = "[convolutional]\nfilters=3\nbatch_normalize=1\nactivation=linear\n"
    network = network_of(NET + layer + 2 * f"{layer}share_index=0\n" + HEAD)
    variables = steps.Variables.of(initial_arrays(network, 0))._asdict()
    images = jax.random.uniform(jax.random.key(0), (2, 32, 32, 3))
    outputs, changed = jax.jit(
        lambda: Detector(network.graph).apply(
            variables, images, True, momentum=1.0, mutable="batch_stats", method="all_outputs"
        )
    )()
    last = np.asarray(outputs[1] @ variables["params"]["0.kernel"][0, 0])
    np.testing.assert_allclose(
        changed["batch_stats"]["0.variance"], last.var((0, 1, 2), ddof=1), 1e-4
    )
