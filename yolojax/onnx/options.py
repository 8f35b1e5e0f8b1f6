"""What the user asks of an export."""

from dataclasses import dataclass
from typing import Literal

from yolojax.metrics.darknet_map import NMS_THRESHOLD

USUAL_DETECTIONS, MOST_DETECTIONS = 300, 100_000
NEEDS = {"thresh": "nms", "max_detections": "nms", "calibration_images": "int8"}


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """docs/export.md explains each."""

    format: Literal["onnx", "ncnn"] = "onnx"
    nms: bool = False
    dynamic: bool = False
    raw_heads: bool = False
    half: bool = False
    int8: bool = False
    thresh: float = 0.25
    iou_thresh: float = NMS_THRESHOLD
    max_detections: int | None = None  # as many as the data calls for
    calibration_images: int = 100

    @property
    def rows(self) -> int:
        return self.max_detections or USUAL_DETECTIONS

    @property
    def rounds(self) -> bool:
        return self.half or self.int8

    @property
    def decodes(self) -> bool:
        return self.nms or not self.raw_heads
