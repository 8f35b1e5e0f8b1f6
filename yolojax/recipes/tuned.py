"""The tuned recipe on the host: its rate, its epochs, and the start that it gives each head."""

import functools
import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from yolojax.cfg.build import Cfg
from yolojax.cfg.decoding import keep_decoding
from yolojax.data.dataset import Dataset
from yolojax.data.tailoring import fit_anchors
from yolojax.diagnostics import Problems
from yolojax.formats.weights import Arrays
from yolojax.recipes.recipe import Outset, Recipe
from yolojax.recipes.tuned_tailoring import tailor
from yolojax.spec.graph import array_name
from yolojax.spec.hyper import Hyper, YoloHyper
from yolojax.spec.keys import fields_of
from yolojax.spec.network import Network
from yolojax.spec.schedule import Schedule

if TYPE_CHECKING:
    from yolojax.recipes.learning import Learning

TRAVEL = 1.6  # the peak rate, times the square root of the run's length
# With no loaded layer to spare, version 2 goes further, as far as this rate allows.
TRAVEL_FROM_SCRATCH, RATE_FROM_SCRATCH = 4.0, 0.08
CLOSING_DISTORTION = 0.5
REACH = 2  # scale_x_y: a centre can lie half a cell outside its own
FIRST_OBJECTNESS = -4.5
FIRST_KERNEL_SCALE = 0.1

_STILL_READ = {"max_batches", "anchors", "scale_x_y", "counters_per_class"}
_IGNORED = {*fields_of(Schedule), *fields_of(Hyper), *fields_of(YoloHyper)} - _STILL_READ | {
    "adam", "iou_loss", "iou_thresh_kind", "objectness_smooth", "focal_loss",
}  # fmt: skip


class TunedRecipe(Recipe):
    """docs/recipe.md describes it."""

    rate_key = "tuned_rate"
    divergence_fix = "lower tuned_rate"
    uses_dropout = False

    def learning(self) -> "Learning":
        from yolojax.recipes.tuned_learning import TunedLearning

        return TunedLearning()

    def rate(self, network: Network, iteration: int, seed: int) -> float:
        """Steps are largely noise, so the distance travelled grows as rate × √iterations."""
        last = network.schedule.max_batches
        peak = TRAVEL / math.sqrt(max(last, 100))
        if network.tuned.tuned_version > 1 and not network.hyper.tuned.tuned_loaded:
            peak = max(peak, min(TRAVEL_FROM_SCRATCH / math.sqrt(last), RATE_FROM_SCRATCH))
        peak = network.tuned.tuned_rate or peak
        rise = network.tuned.tuned_warmup * last
        if iteration <= rise:
            return peak * iteration / rise
        return peak * max(0, 1 - (iteration - rise) / (last + 1 - rise))

    def idle_keys(self) -> dict[str, str]:
        return dict.fromkeys(_IGNORED, "its own keys begin with tuned_, such as net.tuned_rate")

    def check(self, cfg: Cfg, problems: Problems, *, about_to_train: bool = True) -> None:
        super().check(cfg, problems, about_to_train=about_to_train)
        for section in cfg.head_sections().values():
            if section.name != "yolo":
                problem = f"the tuned recipe trains only [yolo] heads, not [{section.name}]"
                problems.error(section.where, problem, "use --recipe darknet", "untunable")
        for layer, section in zip(cfg.network.graph.layers, cfg.sections[1:], strict=True):
            if layer.burn_in_hold:
                problem = "burnin_update has no effect under the tuned recipe, which has no burn-in"
                fix = "dont_update=N holds a layer for N iterations"
                problems.warn(section.place("burnin_update"), problem, fix, "burnin-update")

    def fits_anchors(self, cfg: Cfg) -> bool:
        return bool(cfg.network.tuned.tuned_anchors)

    def prepare_cfg(self, cfg: Cfg, train: Dataset, outset: Outset) -> tuple[Cfg, list[str]]:
        """Untrained heads are fitted to the data. The others go on decoding as they learned to."""
        draft, notes, graph = cfg.draft(), [], cfg.network.graph
        trained = [index for index in graph.heads if index not in outset.untrained]
        if outset.learned:
            keep_decoding(outset.learned, cfg, draft, trained)
            if draft != cfg.sections:
                notes.append(
                    f"Took the trained heads' anchors and scale_x_y from {outset.learned.path}"
                )
        if outset.untrained and self.fits_anchors(cfg):
            declined = "Kept the anchors, since some of the heads that share them are trained"
            notes.append(declined if trained else fit_anchors(cfg, draft, train, seed=0))
        counts = np.bincount(train.labels(), minlength=graph.classes)
        for index, section in cfg.head_sections(draft).items():
            section.adjust("counters_per_class", ",".join(map(str, counts)))
            if index in outset.untrained:
                section.adjust("scale_x_y", REACH)
        notes += tailor(cfg, draft, train, outset)
        return cfg.revised(draft), notes

    def prepare_weights(self, weights: Arrays, network: Network, outset: Outset) -> Arrays:
        """An untrained slot starts as its anchor, with little objectness and every class alike."""
        weights = dict(weights)
        for index in outset.untrained:
            head, layer = network.graph.heads[index], network.graph.predictor(index)
            kernel, bias = (array_name(layer, name) for name in ("kernel", "bias"))
            if kernel in weights and len(weights[bias]) == head.filters:
                slot = [0, 0, 0, 0, FIRST_OBJECTNESS, *[-math.log(head.classes)] * head.classes]
                weights[bias] = np.tile(np.array(slot, np.float32), len(head.anchor_ids))
                weights[kernel] = weights[kernel] * np.float32(FIRST_KERNEL_SCALE)
        return weights

    def turns(self, images: int, seed: int, positions: np.ndarray) -> np.ndarray:
        """Shuffled epochs, each of which shows every image once."""
        epochs, places = np.divmod(positions, images)
        turns = np.empty_like(positions)
        for epoch in np.unique(epochs).tolist():
            turns[epochs == epoch] = _shuffled(images, seed, epoch)[places[epochs == epoch]]
        return turns

    def mixes_at(self, network: Network, iteration: int) -> bool:
        return iteration <= (1 - network.tuned.tuned_unmixed) * network.schedule.max_batches

    def distortion_at(self, network: Network, iteration: int) -> float:
        calm = self.frames_objects(network) and not self.mixes_at(network, iteration)
        return CLOSING_DISTORTION if calm else 1

    def frames_objects(self, network: Network) -> bool:
        return network.tuned.tuned_version > 1

    def closing_notes(self, effective_cfg: Path) -> list[str]:
        return [f"Use the weights with {effective_cfg}: it has the anchors that they learned"]


@functools.lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, 0, 1]).permutation(count)
