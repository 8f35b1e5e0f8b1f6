"""A recipe that lies wholly in this file, to show that nothing else needs to know of it."""

import ast
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import CFG, ROOT, TRAIN, metrics, network_of, refuse, sets, succeed

from yolojax.formats.weights import initial_arrays, read_weights
from yolojax.recipes import RECIPES
from yolojax.recipes.objective import Objective
from yolojax.recipes.recipe import Recipe


class Push(Objective):
    """Its cost is the sum of the outputs, so a head's bias has a gradient of 1 from each cell."""

    def cost(self, attempt):
        return attempt.outputs[0].sum(), [jnp.ones_like(output) for output in attempt.outputs]

    def chain(self, graph, hyper, images, ops, packing):
        return optax.identity()

    def validation_terms(self, attempt):
        return jnp.full(len(attempt.truths), 7.0)

    def validation_loss(self, totals, images, mini_batch):
        return float(totals / images)


class Toy(Recipe):
    rate_key, divergence_fix = "recipe", "try another toy"

    def objective(self):
        return Push()

    def rate(self, network, iteration, seed):
        return iteration / 64_000

    def idle_keys(self):
        return {"momentum": "toys have none"}

    def prepare_weights(self, weights, network, heads):
        return weights | {"3.bias": weights["3.bias"] + 1}


@pytest.fixture
def toy(project, monkeypatch):
    monkeypatch.setitem(RECIPES, "toy", Toy())
    return *TRAIN, "--recipe", "toy"


def test_it_trains_scores_and_resumes(toy, stop_at):
    stop_at(2, *toy[-2:])
    assert "toys have none" in succeed(*toy, "--resume", "--map", *sets("net.momentum=.5")).err

    weights = read_weights("backup/net_final.weights", network := network_of(CFG)).arrays
    assert weights["3.bias"] == pytest.approx(1 - sum(range(1, 7)) / 1000)
    assert not np.array_equal(weights["0.kernel"], initial_arrays(network, 0)["0.kernel"])
    assert metrics()[-1]["val_loss"] == 7
    assert "recipe=toy" in Path("backup/net_effective.cfg").read_text()
    assert "pass --recipe toy" in refuse(*TRAIN, "--resume")


def test_an_unknown_recipe_is_refused(project):
    assert "'recipe=tunde' is unknown; did you mean tuned?" in refuse(
        *TRAIN, *sets("net.recipe=tunde")
    )


def test_no_code_outside_the_package_asks_which_recipe_it_has():
    for path in set(ROOT.glob("yolojax/**/*.py")) - set(ROOT.glob("yolojax/recipes/*.py")):
        if path.name == "migrations.py":  # it knows what earlier recipes stored
            continue
        nodes = list(ast.walk(ast.parse(path.read_text())))
        compared = (n for node in nodes if isinstance(node, ast.Compare) for n in ast.walk(node))
        assert not {n.value for n in compared if isinstance(n, ast.Constant)} & set(RECIPES), path
        modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        inside = {name for name in modules if name.startswith("yolojax.recipes.")}
        assert inside <= {
            f"yolojax.recipes.{name}" for name in ("recipe", "objective", "fit_cfg", "choices")
        }, path
