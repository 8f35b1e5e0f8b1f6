"""The ways to train a network. Code outside this package never asks which one it has.

A recipe has two halves. `Recipe` is what the host decides, and loads no JAX. `Objective` is what
happens inside the jitted steps.
"""

from yolojax.recipes.classifiers import DarknetClassifierRecipe, TunedClassifierRecipe
from yolojax.recipes.darknet import DarknetRecipe
from yolojax.recipes.recipe import Recipe
from yolojax.recipes.tuned import TunedRecipe
from yolojax.spec.graph import Graph

# By the value of `recipe` in `[net]`, which is the only place where a run stores its choice.
RECIPES: dict[str, Recipe] = {"darknet": DarknetRecipe(), "tuned": TunedRecipe()}
CLASSIFIER_RECIPES: dict[str, Recipe] = {
    "darknet": DarknetClassifierRecipe(),
    "tuned": TunedClassifierRecipe(),
}


def recipes_for(graph: Graph) -> dict[str, Recipe]:
    return CLASSIFIER_RECIPES if graph.classifies else RECIPES


def recipe_of(graph: Graph) -> Recipe:
    return recipes_for(graph)[graph.recipe]
