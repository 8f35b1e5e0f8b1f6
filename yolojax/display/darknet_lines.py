"""The lines that people's scripts parse, to the character as Darknet prints them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from yolojax.scoring.accuracy import Accuracy
from yolojax.scoring.darknet_map import Score
from yolojax.scoring.measures import AnyScore


@dataclass(frozen=True)
class IterationFigures:
    iteration: int
    max_batches: int
    loss: float
    average_loss: float
    rate: float
    seconds: float
    images_per_update: int
    pace: float  # recent seconds per iteration, or 0 while only the first has been timed
    epochs: float | None = None  # so far, which only a classifier's line shows

    @property
    def seconds_left(self) -> float:
        return (self.max_batches - self.iteration) * self.pace

    @property
    def images_per_second(self) -> float:
        return self.images_per_update / (self.pace or self.seconds)

    @property
    def time_left(self) -> str:
        if not self.pace and self.iteration < self.max_batches:
            return "-:--:--"
        minutes, seconds = divmod(round(self.seconds_left), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def iteration_line(report: IterationFigures) -> str:
    start = f" {report.iteration}: {report.loss:f}, {report.average_loss:f} avg loss,"
    if report.epochs is not None:
        start = f"{report.iteration}, {report.epochs:.3f}: {report.loss:f},"
        start += f" {report.average_loss:f} avg,"
    return (
        f"{start}"
        f" {report.rate:f} rate, {report.seconds:f} seconds,"
        f" {report.iteration * report.images_per_update} images,"
        f" {report.seconds_left / 3600:f} hours left"
    )


def score_lines(score: AnyScore, names: Sequence[str]) -> Iterator[str]:
    return (
        _accuracy_lines(score, names) if isinstance(score, Accuracy) else _map_lines(score, names)
    )


def running_accuracy_line(number: int, first: int, within: int, top: int) -> str:
    """After the image of this number, from the counts so far."""
    return f"{number}: top 1: {first / (number + 1):f}, top {top}: {within / (number + 1):f}"


def _accuracy_lines(score: Accuracy, names: Sequence[str]) -> Iterator[str]:
    """Darknet prints the last line alone. A line for each class would drown it during training."""
    for label, (name, tally) in enumerate(zip(names, score.tallies, strict=True)):
        if score.loss is None:
            yield (
                f"class_id = {label}, name = {name}, top 1 = {100 * tally.top1:.2f}%,"
                f" top {score.top} = {100 * tally.topk:.2f}% \t ({tally.images} images)"
            )
    for top, share in {1: score.top1, score.top: score.topk}.items():
        yield f" accuracy top{top} = {share:f} "


def _map_lines(score: Score, names: Sequence[str]) -> Iterator[str]:
    total, settings = score.total, score.settings
    yield f" detections_count = {score.detections}, unique_truth_count = {total.truths}  "
    for label, (name, ap, tally) in enumerate(zip(names, score.ap, score.tallies, strict=True)):
        yield (
            f"class_id = {label}, name = {name}, ap = {100 * ap:.2f}%   \t (TP = {tally.tp},"
            f" FP = {tally.fp}) "
        )
    yield ""
    yield (
        f" for conf_thresh = {settings.thresh:.2f}, precision = {total.precision:.2f},"
        f" recall = {total.recall:.2f}, F1-score = {total.f1:.2f} "
    )
    yield (
        f" for conf_thresh = {settings.thresh:.2f}, TP = {total.tp}, FP = {total.fp},"
        f" FN = {total.truths - total.tp}, average IoU = {100 * score.average_iou:.2f} % "
    )
    yield ""
    method = (
        f"{settings.points} Recall-points"
        if settings.points
        else "Area-Under-Curve for each unique Recall"
    )
    yield f" IoU threshold = {100 * settings.iou_thresh:2.0f} %, used {method} "
    yield (
        f" mean average precision (mAP@{settings.iou_thresh:.2f}) = {score.map:f},"
        f" or {100 * score.map:.2f} % "
    )
