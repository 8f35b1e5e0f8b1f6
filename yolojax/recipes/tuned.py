"""The tuned recipe on the host: its rate, its epochs, and the start that it gives each head."""

import functools
import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from yolojax.cfg.build import Cfg
from yolojax.cfg.changes import keep_decoding
from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import Problems
from yolojax.formats.weights import Arrays
from yolojax.recipes.fit_cfg import fit_anchors
from yolojax.recipes.recipe import Recipe, StartInfo
from yolojax.recipes.redecoding import redecoded
from yolojax.recipes.tuned_cfg import fit_batch, fit_run, keep_start, usual_length
from yolojax.spec.graph import Graph, array_name
from yolojax.spec.hyper import Hyper, YoloHyper
from yolojax.spec.keys import fields_of
from yolojax.spec.network import Network
from yolojax.spec.schedule import Schedule
from yolojax.spec.settings import Size

if TYPE_CHECKING:
    from yolojax.recipes.objective import Objective

TRAVEL = 1.6  # the peak rate, times the square root of the run's length
# With no loaded layer to spare, it goes further, as far as this rate allows.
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

    def objective(self) -> "Objective":
        from yolojax.recipes.tuned_objective import TunedObjective

        return TunedObjective()

    def rate(self, network: Network, iteration: int, seed: int) -> float:
        """Steps are largely noise, so the distance travelled grows as rate × √iterations."""
        last = network.schedule.max_batches
        peak = TRAVEL / math.sqrt(max(last, 100))
        if not network.hyper.tuned.tuned_loaded:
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

    def fit_project(self, cfg: Cfg, train: Dataset, own_size: Size) -> Cfg:
        """It decodes as the weights will, so that Darknet can be given either cfg."""
        draft = cfg.draft()
        fit_batch(cfg, draft[0], train, own_size)
        for section in cfg.head_sections(draft).values():
            section.adjust("scale_x_y", REACH)
        return cfg.revised(draft)

    def usual_length(self, network: Network, train: Dataset) -> int:
        return min(usual_length(network, train), network.schedule.max_batches)

    def kept_heads(self, graph: Graph, start_info: StartInfo) -> list[int]:
        return [] if start_info.is_borrowed else super().kept_heads(graph, start_info)

    def prepare_cfg(self, cfg: Cfg, train: Dataset, start_info: StartInfo) -> tuple[Cfg, list[str]]:
        """Untrained and borrowed heads are fitted to the data. Others decode as they learned to."""
        draft, notes, graph = cfg.draft(), [], cfg.network.graph
        trained = self.kept_heads(graph, start_info)
        if start_info.learned:
            keep_decoding(start_info.learned, cfg, draft, trained)
            if draft != cfg.sections:
                notes.append(
                    f"Took the trained heads' anchors and scale_x_y from {start_info.learned.path}"
                )
        if len(trained) < len(graph.heads) and self.fits_anchors(cfg):
            declined = "Kept the anchors, since some of the heads that share them are trained"
            notes.append(declined if trained else fit_anchors(cfg, draft, train))
        counts = np.bincount(train.labels(), minlength=graph.classes)
        for index, section in cfg.head_sections(draft).items():
            section.adjust("counters_per_class", ",".join(map(str, counts)))
            if index not in trained:
                section.adjust("scale_x_y", REACH)
        keep_start(cfg, draft[0], start_info)
        notes += fit_run(cfg, draft, train, start_info)
        return cfg.revised(draft), notes

    def prepare_weights(self, weights: Arrays, network: Network, start_info: StartInfo) -> Arrays:
        """An untrained slot starts as its anchor, with little objectness and every class alike."""
        weights = dict(weights)
        if start_info.learned and start_info.is_borrowed:
            weights = redecoded(weights, start_info.learned.network, network)
        for index in start_info.untrained:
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
        return 1 if self.mixes_at(network, iteration) else CLOSING_DISTORTION

    def frames_objects(self, network: Network) -> bool:
        return True

    def closing_notes(self, effective_cfg: Path) -> list[str]:
        return [f"Use the weights with {effective_cfg}: it has the anchors that they learned"]


@functools.lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, 0, 1]).permutation(count)
