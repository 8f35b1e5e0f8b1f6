"""Darknet's own way to train, which follows the cfg's keys."""

from typing import TYPE_CHECKING

from yolojax.cfg.build import Cfg
from yolojax.cfg.training_checks import check_schedule
from yolojax.diagnostics import Problems
from yolojax.recipes.recipe import Recipe
from yolojax.spec.graph import Graph
from yolojax.spec.heads import Yolo
from yolojax.spec.keys import fields_of
from yolojax.spec.network import Network
from yolojax.spec.tuned_keys import TunedHyper, TunedSettings

if TYPE_CHECKING:
    from yolojax.recipes.objective import Objective


class DarknetRecipe(Recipe):
    rate_key = "learning_rate"
    divergence_fix = (
        "lower learning_rate, lengthen burn_in, set max_delta=5 in each head, or check the anchors"
    )

    def objective(self) -> "Objective":
        from yolojax.recipes.darknet_objective import DarknetObjective

        return DarknetObjective()

    def rate(self, network: Network, iteration: int, seed: int) -> float:
        return network.schedule.rate(iteration, seed)

    def idle_keys(self) -> dict[str, str]:
        return dict.fromkeys(fields_of(TunedSettings) | fields_of(TunedHyper), "add --recipe tuned")

    def check(self, cfg: Cfg, problems: Problems, *, about_to_train: bool = True) -> None:
        super().check(cfg, problems, about_to_train=about_to_train)
        check_schedule(cfg.network.schedule, cfg.sections[0], problems)

    def averaged(self, network: Network) -> range:
        return network.schedule.ema_span

    def first_scored(self, network: Network) -> int:
        return network.schedule.burn_in

    def advice_from_scratch(self, graph: Graph) -> str:
        tunable = all(isinstance(head, Yolo) for head in graph.heads.values())
        return "--recipe tuned learns faster from those" if tunable else ""
