"""The numbers that reach the jitted steps as arrays, so that changing one compiles nothing."""

import math
from typing import Annotated, NamedTuple

from yolojax.spec.classifier import ClassHyper
from yolojax.spec.keys import Key
from yolojax.spec.tuned_keys import TunedHyper


class YoloHyper(NamedTuple):
    anchors: Annotated[tuple[float, ...], Key("Width, height pairs in input pixels.", above=0)]
    scale_x_y: Annotated[float, Key("How far a centre can reach, in cells.", above=0)] = 1.0
    ignore_thresh: Annotated[float, Key("Above this IoU a slot is not background.")] = 0.5
    truth_thresh: Annotated[float, Key("Above this IoU a slot learns the truth.", low=0)] = 1.0
    iou_thresh: Annotated[float, Key("Anchors above this overlap learn a truth too.")] = 1.0
    iou_normalizer: Annotated[float, Key("Weight of the box delta.", low=0)] = 0.75
    obj_normalizer: Annotated[float, Key("Weight of the objectness delta.", low=0)] = 1.0
    cls_normalizer: Annotated[
        float, Key("Weight of the true class; acts only with `counters_per_class`.", low=0)
    ] = 1.0
    uc_normalizer: Annotated[float, Key("Weight of `[Gaussian_yolo]`'s spreads.", low=0)] = 1.0
    delta_normalizer: Annotated[float, Key("Weight of the whole head.", low=0)] = 1.0
    max_delta: Annotated[float, Key("Clips IoU box deltas and class weights.", above=0)] = math.inf
    label_smooth_eps: Annotated[float, Key("Label smoothing.", low=0, high=1)] = 0.0
    counters_per_class: Annotated[
        tuple[int, ...], Key("Boxes per class; rare classes then weigh more.", low=0)
    ] = ()


class RegionHyper(NamedTuple):
    anchors: Annotated[tuple[float, ...], Key("Width, height pairs in grid cells.", above=0)]
    thresh: Annotated[float, Key("Above this IoU a slot is not background.", low=0)] = 0.5
    coord_scale: Annotated[float, Key("Weight of the box delta.", low=0)] = 1.0
    object_scale: Annotated[float, Key("Weight of objectness at a truth.", low=0)] = 1.0
    noobject_scale: Annotated[float, Key("Weight of objectness elsewhere.", low=0)] = 1.0
    class_scale: Annotated[float, Key("Weight of the class delta.", low=0)] = 1.0


HeadHyper = YoloHyper | RegionHyper


class Hyper(NamedTuple):
    heads: tuple[HeadHyper, ...] = ()
    tuned: TunedHyper = TunedHyper()
    momentum: Annotated[float, Key("SGD momentum.", low=0, below=1)] = 0.9
    decay: Annotated[float, Key("Weight decay.", low=0)] = 0.0001
    B1: Annotated[float, Key("Adam's first-moment decay.", low=0, below=1)] = 0.9
    B2: Annotated[float, Key("Adam's second-moment decay.", low=0, below=1)] = 0.999
    eps: Annotated[float, Key("Adam's epsilon.", above=0)] = 1e-6
    classifier: ClassHyper | None = None
