"""An exported model in ONNX Runtime, as a predictor's engine. No JAX."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolojax.cfg.build import cfg_from_text
from yolojax.diagnostics import excerpt, refusal
from yolojax.formats.classes import Places
from yolojax.metrics.darknet_map import NMS_THRESHOLD
from yolojax.onnx.metadata import OVERLAP, THRESHOLD, OnnxModel
from yolojax.onnx.ncnn import NcnnSession, is_ncnn
from yolojax.runtime.compute import cores, usual_workers
from yolojax.spec.network import Network


class _Row(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray

    def row(self, number: int) -> list[np.ndarray]:
        return [self.boxes, self.scores]


@dataclass(frozen=True)
class OnnxEngine:
    """`places` has the file's number for each class of `network`, unless they are the same.

    NMS in the graph is given our `threshold` and `most_overlap`, so that it drops nothing that is
    wanted. It is an error if boxes that score above `needed` may have found no row. `content`
    stands in for the file's.
    """

    export: OnnxModel
    network: Network
    places: Places | None
    threshold: float
    most_overlap: float = NMS_THRESHOLD
    needed: float = 1.0
    content: bytes | None = None
    count: int = 1  # a CPU gains nothing from a batch, and other tools may have fixed it at 1

    @property
    def workers(self) -> int:
        return usual_workers()

    def prepare(self) -> None:
        _ = self._session

    def launch(self, images: np.ndarray, targets: list[np.ndarray], threshold: float) -> _Row:
        session = self._session
        (given, *_), names = session.get_inputs(), [each.name for each in session.get_outputs()]
        dtype = np.float16 if given.type == "tensor(float16)" else np.float32
        try:
            inputs = {given.name: np.ascontiguousarray(images.transpose(0, 3, 1, 2), dtype)}
            boxes, scores = self._decoded(dict(zip(names, session.run(None, inputs), strict=True)))
        except MemoryError:
            raise
        except Exception as error:  # ONNX Runtime's own have no other base class
            raise self._failure("does not run as its metadata says", error) from None
        if self.export.thresh is not None and scores.max(1).min() > self.needed:
            problem = f"all {len(scores)} rows of its output are full, so objects are being lost"
            raise refusal(self.export.path, problem, "export it with a larger --max-detections")
        if self.places is not None:
            absent = np.full((len(scores), 1), self.export.task.absent_score)
            columns = [-1 if place is None else place for place in self.places]
            scores = np.hstack([scores, absent], dtype=np.float32)[:, columns]
        return _Row(boxes, scores)

    def _decoded(self, outputs: dict[str, np.ndarray]) -> Sequence[np.ndarray]:
        """One image's boxes, and a score for each of the file's classes."""
        classes = len(self.export.names)
        if self.export.has_raw_heads:
            size = np.array(self.network.batching.size[::-1], np.float32)
            raws = {name: raw.astype(np.float32) for name, raw in outputs.items()}
            decoded = self._decoder.run(["boxes", "scores"], raws | {"size": size})
            outputs = dict(zip(("boxes", "scores"), decoded, strict=True))
        scores = outputs["scores"][0].astype(np.float32)
        if "boxes" not in outputs:
            return np.zeros((1, 4), np.float32), scores.reshape(1, classes)
        if self.export.thresh is not None:
            scores = (outputs["labels"][0, :, None] == np.arange(classes)) * scores[:, None]
        boxes = outputs["boxes"][0].astype(np.float32)
        return boxes, scores.reshape(len(boxes), classes)

    @functools.cached_property
    def _session(self) -> Any:
        if is_ncnn(self.export.path) and not self.content:
            outputs = ["scores"] if self.network.graph.classifies else ["boxes", "scores"]
            return NcnnSession(Path(self.export.path), outputs)
        has_nms = self.export.thresh is not None
        constants = {THRESHOLD: self.threshold, OVERLAP: self.most_overlap} if has_nms else {}
        try:
            return session_of(self.content or self.export.path, constants, self.export.may_overflow)
        except MemoryError:
            raise
        except Exception as error:
            raise self._failure("cannot be loaded", error) from None

    @functools.cached_property
    def _decoder(self) -> Any:
        from yolojax.onnx.build import build_decoder

        network = cfg_from_text(self.export.cfg, self.export.path).network
        return session_of(build_decoder(network).SerializeToString())

    def _failure(self, what: str, error: Exception) -> Exception:
        problem = f"the model {what}: {excerpt(' '.join(str(error).split()), 300)}"
        return refusal(self.export.path, problem, "export it again")


_QUIET = 4  # ONNX Runtime's level for fatal errors; the others are raised too


def session_of(
    model: str | bytes, constants: dict[str, float] | None = None, widens: bool = False
) -> Any:
    """On the CPU. `constants` take the place of the file's own."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = cores(), _QUIET
    # Between runs, the cores are needed for decoding images and for NMS.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if widens:
        options.add_session_config_entry("session.x64quantprecision", "1")
    values = {
        name: onnxruntime.OrtValue.ortvalue_from_numpy(np.array([value], np.float32))
        for name, value in (constants or {}).items()
    }
    for name, value in values.items():
        options.add_initializer(name, value)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    session.borrowed = values  # which it does not copy
    return session
