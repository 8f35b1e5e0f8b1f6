"""Both recipes for a classifier, on the host. They keep their rates and their order of images."""

from pathlib import Path
from typing import TYPE_CHECKING

from yolojax.cfg.build import Cfg
from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import Problems
from yolojax.formats.weights import Arrays
from yolojax.recipes.darknet import DarknetRecipe
from yolojax.recipes.recipe import StartInfo
from yolojax.recipes.tuned import TunedRecipe
from yolojax.recipes.tuned_cfg import keep_start
from yolojax.spec.classifier import Softmax
from yolojax.spec.graph import Graph
from yolojax.spec.network import Network

if TYPE_CHECKING:
    from yolojax.recipes.objective import Objective

_FOR_DETECTORS = (
    "tuned_slots", "tuned_box", "tuned_class", "tuned_balance", "tuned_sharpness", "tuned_anchors",
    "tuned_augment", "tuned_early_mosaic", "tuned_epochs",
)  # fmt: skip


def _has_softmax(graph: Graph) -> bool:
    return any(isinstance(ending, Softmax) for ending in graph.endings.values())


class DarknetClassifierRecipe(DarknetRecipe):
    divergence_fix = "lower learning_rate, or lengthen burn_in"

    def objective(self) -> "Objective":
        from yolojax.recipes.classifier_objective import DarknetClassifierObjective

        return DarknetClassifierObjective()

    def advice_from_scratch(self, graph: Graph) -> str:
        return super().advice_from_scratch(graph) * _has_softmax(graph)


class TunedClassifierRecipe(TunedRecipe):
    uses_dropout = True  # the large `[connected]` layers of some classifiers depend on it

    def objective(self) -> "Objective":
        from yolojax.recipes.classifier_objective import TunedClassifierObjective

        return TunedClassifierObjective()

    def idle_keys(self) -> dict[str, str]:
        idle = super().idle_keys() | dict.fromkeys(_FOR_DETECTORS, "only a detector reads it")
        del idle["label_smooth_eps"]
        return idle

    def check(self, cfg: Cfg, problems: Problems, *, about_to_train: bool = True) -> None:
        super().check(cfg, problems, about_to_train=about_to_train)
        if not _has_softmax(cfg.network.graph):
            problem = "the tuned recipe trains only classifiers that have a [softmax]"
            problems.error(cfg.sections[-1].where, problem, "use --recipe darknet", "untunable")

    def prepare_cfg(self, cfg: Cfg, train: Dataset, start_info: StartInfo) -> tuple[Cfg, list[str]]:
        draft = cfg.draft()
        keep_start(cfg, draft[0], start_info)
        return cfg.revised(draft), []

    def prepare_weights(self, weights: Arrays, network: Network, start_info: StartInfo) -> Arrays:
        return weights

    def closing_notes(self, effective_cfg: Path) -> list[str]:
        return []
