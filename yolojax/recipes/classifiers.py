"""Both recipes for a classifier, on the host. They keep their rates and their order of images."""

from pathlib import Path
from typing import TYPE_CHECKING

from yolojax.cfg.build import Cfg
from yolojax.data.dataset import Dataset
from yolojax.diagnostics import Problems
from yolojax.formats.weights import Arrays
from yolojax.recipes.darknet import DarknetRecipe
from yolojax.recipes.recipe import Outset
from yolojax.recipes.tuned import TunedRecipe
from yolojax.recipes.tuned_tailoring import tailor
from yolojax.spec.classifier import Softmax
from yolojax.spec.graph import Graph
from yolojax.spec.network import Network

if TYPE_CHECKING:
    from yolojax.recipes.learning import Learning

_FOR_DETECTORS = (
    "tuned_slots", "tuned_box", "tuned_class", "tuned_balance", "tuned_sharpness", "tuned_anchors",
    "tuned_augment",
)  # fmt: skip


def _has_softmax(graph: Graph) -> bool:
    return any(isinstance(ending, Softmax) for ending in graph.endings.values())


class DarknetClassifierRecipe(DarknetRecipe):
    divergence_fix = "lower learning_rate, or lengthen burn_in"

    def learning(self) -> "Learning":
        from yolojax.recipes.classifier_learning import DarknetClassifierLearning

        return DarknetClassifierLearning()

    def advice_from_scratch(self, graph: Graph) -> str:
        return super().advice_from_scratch(graph) * _has_softmax(graph)


class TunedClassifierRecipe(TunedRecipe):
    uses_dropout = True  # the large `[connected]` layers of some classifiers depend on it

    def learning(self) -> "Learning":
        from yolojax.recipes.classifier_learning import TunedClassifierLearning

        return TunedClassifierLearning()

    def idle_keys(self) -> dict[str, str]:
        idle = super().idle_keys() | dict.fromkeys(_FOR_DETECTORS, "only a detector reads it")
        del idle["label_smooth_eps"]
        return idle

    def check(self, cfg: Cfg, problems: Problems, *, about_to_train: bool = True) -> None:
        super().check(cfg, problems, about_to_train=about_to_train)
        if not _has_softmax(cfg.network.graph):
            problem = "the tuned recipe trains only classifiers that have a [softmax]"
            problems.error(cfg.sections[-1].where, problem, "use --recipe darknet", "untunable")

    def prepare_cfg(self, cfg: Cfg, train: Dataset, outset: Outset) -> tuple[Cfg, list[str]]:
        notes = tailor(cfg, draft := cfg.draft(), train, outset)
        return cfg.revised(draft), notes

    def prepare_weights(self, weights: Arrays, network: Network, outset: Outset) -> Arrays:
        return weights

    def closing_notes(self, effective_cfg: Path) -> list[str]:
        return []
