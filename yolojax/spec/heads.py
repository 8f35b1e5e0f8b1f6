"""The keys of a detection head that shape the computation. Its numbers are in `hyper`."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from yolojax.spec.keys import Key
from yolojax.spec.layers import MOST_CHANNELS, Layer

Overlap = Literal["iou", "giou", "diou", "ciou"]


@dataclass(frozen=True, kw_only=True)
class Head(Layer):
    """A slot is one anchor of one cell; it predicts a box, an objectness and the classes."""

    box_channels: ClassVar[int] = 4

    classes: Annotated[int, Key("Number of classes.", low=1, high=MOST_CHANNELS)] = 20
    num: Annotated[int, Key("Number of anchors in the list.", low=1, high=1000)] = 1

    @property
    def anchor_ids(self) -> tuple[int, ...]:
        """The anchors that this head predicts with."""
        return tuple(range(self.num))

    def own_anchors(self, listed: tuple[float, ...]) -> list[tuple[float, ...]]:
        """This head's widths and heights, out of the cfg's `anchors`."""
        return [listed[2 * each : 2 * each + 2] for each in self.anchor_ids]

    @property
    def filters(self) -> int:
        """The channels that the layer before must have."""
        return len(self.anchor_ids) * (self.box_channels + 1 + self.classes)


@dataclass(frozen=True, kw_only=True)
class MaskedHead(Head):
    """What `[yolo]` and `[Gaussian_yolo]` share."""

    mask: Annotated[tuple[int, ...], Key("The anchors of this head; all if absent.", low=0)] = ()
    iou_loss: Annotated[Literal["mse", Overlap], Key("The box loss.")] = "mse"
    iou_thresh_kind: Annotated[Overlap, Key("The measure that `iou_thresh` applies to.")] = "iou"
    objectness_smooth: Annotated[bool, Key("Aim objectness at the IoU.")] = False

    @property
    def anchor_ids(self) -> tuple[int, ...]:
        return self.mask or super().anchor_ids


@dataclass(frozen=True, kw_only=True)
class Yolo(MaskedHead):
    """The head of YOLOv3 and later."""

    new_coords: Annotated[bool, Key("Scaled-YOLOv4 boxes; the input must be logistic.")] = False
    focal_loss: Annotated[bool, Key("Focal loss on the classes.")] = False
    show_details: Annotated[bool, Key("0 prints the sum of squared deltas as the loss.")] = True


@dataclass(frozen=True, kw_only=True)
class GaussianYolo(MaskedHead):
    """A `[yolo]` head that also predicts the spread of each coordinate."""

    box_channels: ClassVar[int] = 8


@dataclass(frozen=True, kw_only=True)
class Region(Head):
    """The head of YOLOv2."""

    softmax: Annotated[bool, Key("Put the classes through a softmax.")] = False
    rescore: Annotated[bool, Key("Aim objectness at the IoU.")] = False
    bias_match: Annotated[bool, Key("Match truths to anchors, not to predictions.")] = False
    focal_loss: Annotated[bool, Key("Focal loss on the classes.")] = False
    classfix: Annotated[
        int,
        Key(
            "−1 aims all objectness at the IoU; 1 and 2 train near misses' classes.", low=-1, high=2
        ),
    ] = 0
