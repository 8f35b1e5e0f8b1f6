"""SAHI's sliced detection over our ONNX export. Needs `pip install sahi onnxruntime`."""

import os
from collections.abc import Callable

import cv2
import numpy as np
import onnxruntime
from sahi.models.base import DetectionModel
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction

from yolojax.metrics.darknet_map import NMS_THRESHOLD
from yolojax.metrics.nms import ScoredBoxes, boxes_of, edges_of, suppress

EXPONENT = 0.6  # of Yolo-Fastest's greedynms


class Exported(DetectionModel):
    """Each slice gets the NMS that ours do, so that only the slicing and the merging differ."""

    def load_model(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        self.model = onnxruntime.InferenceSession(self.model_path, options)

    def perform_inference(self, image: np.ndarray) -> None:
        *_, height, width = self.model.get_inputs()[0].shape
        blob = cv2.dnn.blobFromImage(image, 1 / 255, (width, height))
        (boxes,), (scores,) = self.model.run(["boxes", "scores"], {"images": blob})
        found = suppress(boxes, scores, self.confidence_threshold, NMS_THRESHOLD, EXPONENT)
        edges = edges_of(found.boxes).clip(0, 1) * (image.shape[1::-1] * 2)
        self._original_predictions = [found._replace(boxes=edges)]

    def _create_object_prediction_list_from_original_predictions(
        self, shift_amount_list: list, full_shape_list: list
    ) -> None:
        shift, shape = (np.ravel(each).tolist() for each in (shift_amount_list, full_shape_list))
        rows = zip(*(part.tolist() for part in self._original_predictions[0]), strict=True)
        self._object_prediction_list_per_image = [[
            ObjectPrediction(box, label, str(label), score=p, shift_amount=shift, full_shape=shape)
            for box, label, p in rows
        ]]  # fmt: skip


def sliced(path: str, tile: list[int], thresh: float, **merging: object) -> Callable:
    model = Exported(model_path=path, confidence_threshold=thresh, device="cpu")

    def detect(pixels: np.ndarray) -> ScoredBoxes:
        result = get_sliced_prediction(pixels, model, tile[1], tile[0], verbose=0, **merging)
        objects = sorted(result.object_prediction_list, key=lambda each: -each.score.value)
        edges = np.reshape([each.bbox.to_xyxy() for each in objects], (-1, 4))
        return ScoredBoxes(
            boxes_of(edges / (pixels.shape[1::-1] * 2)),
            np.array([each.category.id for each in objects], int),
            np.array([each.score.value for each in objects], np.float32),
        )

    return detect
