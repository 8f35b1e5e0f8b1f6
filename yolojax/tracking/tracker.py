"""Giving each object an id, by the method of ByteTrack (Zhang et al., 2022).

Sure detections are matched first. Faint ones can then keep a track alive, but start none. Motion is
measured in seconds and in the box's own size, so skipped frames need no tuning.
"""

import collections
import itertools
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment

from yolojax.metrics.nms import ScoredBoxes, overlap, selected

FAINTEST = 0.4  # of the threshold
_SECONDS_LOST, _STEPS_LOST = 1.5, 3  # how long a track is kept unseen, at most and at least
_SURE_IOU, _FAINT_IOU, _SAME_OBJECT, _OTHER_CLASS = 0.25, 0.45, 0.8, 0.7
_ECHO_SHARE, _ECHO_SCORE = 0.5, 0.7  # of the smaller box, and of the stronger score
# Standard deviations, in a box's sides: of a detection, of a new object's speed in one second, and
# of the change of its speed. The last two have a value for the centre and one for the size.
_NOISE = 0.08
_FIRST_SPEED, _ACCELERATION = np.array([5, 5, 0.2, 0.2]), np.array([1, 1, 0.2, 0.2])
_FARTHEST, _MOST_SIDES = 3, 3  # where a lost object is sought: in deviations, and in its own sides


@dataclass
class _Track:
    """A Kalman filter of constant speed for each of x, y, w and h."""

    box: np.ndarray
    seen_at: float
    speed: np.ndarray = field(default_factory=lambda: np.zeros(4))
    votes: collections.defaultdict[int, float] = field(
        default_factory=lambda: collections.defaultdict(float)
    )
    id: int = 0  # until it has been seen twice
    unseen: int = 0
    watched: float = 0  # the seconds for which it has been seen

    def __post_init__(self) -> None:
        # The variance of the box, its covariance with the speed, and the variance of the speed.
        self._spread = (_NOISE * self._sides) ** 2, np.zeros(4), (_FIRST_SPEED * self._sides) ** 2

    @property
    def label(self) -> int:
        return max(self.votes, key=self.votes.__getitem__)

    @property
    def _sides(self) -> np.ndarray:
        return np.tile(self.box[2:].clip(1e-4), 2)

    def is_alive(self, seconds: float) -> bool:
        """Its speed can be trusted for about as long as it has been watched."""
        trusted = min(2 * self.watched, _SECONDS_LOST)
        return self.unseen < _STEPS_LOST or seconds - self.seen_at < trusted

    def advance(self, seconds: float) -> None:
        (place, both, speed), drift = self._spread, (_ACCELERATION * self._sides) ** 2 * seconds
        self.box = self.box + seconds * self.speed * [1, 1, not self.unseen, not self.unseen]
        place = place + 2 * seconds * both + seconds**2 * (speed + drift / 3)
        self._spread = place, both + seconds * (speed + drift / 2), speed + drift
        self.unseen += 1

    def nearness(self, boxes: np.ndarray) -> np.ndarray:
        """Above 0 for each box that it could have moved to."""
        deviation = np.sqrt(self._spread[0] + (2 * _NOISE * self._sides) ** 2)
        reach = np.minimum(_FARTHEST * deviation, _MOST_SIDES * self._sides)
        return 1 - np.linalg.norm((boxes - self.box) / reach, axis=1)

    def correct(self, box: np.ndarray, seconds: float) -> None:
        (place, both, speed), error = self._spread, box - self.box
        total = place + (_NOISE * self._sides) ** 2
        self.box, self.speed = self.box + place / total * error, self.speed + both / total * error
        self._spread = (
            place - place**2 / total,
            both - place * both / total,
            speed - both**2 / total,
        )
        self.watched += (seconds - self.seen_at) / self.unseen
        self.seen_at, self.unseen = seconds, 0


class Tracker:
    """A detection above `thresh` is sure. It wants the others too, down to `FAINTEST` of that."""

    def __init__(self, thresh: float) -> None:
        self._thresh, self._ids = thresh, itertools.count(1)
        self._tracks: list[_Track] = []
        self._seconds: float | None = None

    def update(self, found: ScoredBoxes, seconds: float) -> tuple[ScoredBoxes, np.ndarray]:
        """The detections of one frame that belong to a track, and their ids.

        Each gets the class that its track has mostly had.
        """
        is_first, found = self._seconds is None, _one_for_each_object(found)
        self._tracks = [x for x in self._tracks if x.is_alive(seconds)]
        for track in self._tracks:
            track.advance(seconds - (self._seconds or 0))
        is_sure = (found.scores > self._thresh) & ~_is_an_echo(found)
        owners, self._seconds = self._matched(found, is_sure), seconds
        for row, track in owners.items():
            track.correct(found.boxes[row], seconds)
            track.id = track.id or next(self._ids)
        self._tracks = [track for track in self._tracks if track.id or track.unseen < 2]
        for row in np.flatnonzero(is_sure).tolist():
            if row not in owners:
                owners[row] = _Track(found.boxes[row].astype(float), seconds)
                owners[row].id = next(self._ids) if is_first else 0
                self._tracks.append(owners[row])
        for row, track in owners.items():
            track.votes[int(found.labels[row])] += float(found.scores[row])
        rows = np.array(sorted(row for row, track in owners.items() if track.id), int)
        labels = np.array([owners[row].label for row in rows], int)
        ids = np.array([owners[row].id for row in rows], int)
        return selected(found, rows)._replace(labels=labels), ids

    def _matched(self, found: ScoredBoxes, is_sure: np.ndarray) -> dict[int, _Track]:
        """By the row of each detection."""
        tracks, owners = self._tracks, dict[int, _Track]()
        if not (tracks and len(found.scores)):
            return owners
        is_alike = np.array([track.label for track in tracks])[:, None] == found.labels
        ious = overlap(np.array([track.box for track in tracks])[:, None], found.boxes)
        ious *= np.where(is_alike, 1, _OTHER_CLASS)
        nearness = is_alike * np.array([track.nearness(found.boxes) for track in tracks])
        is_known = np.array([[track.id > 0] for track in tracks])
        is_in_sight = np.array([[track.unseen == 1] for track in tracks])
        is_free = np.ones(ious.shape, bool)
        for merit, is_allowed in (
            (ious - _SURE_IOU, is_known & is_sure),
            (ious - _FAINT_IOU, is_known & is_in_sight & ~is_sure),
            (nearness, is_sure),
        ):
            merit = merit.clip(0) * (is_allowed & is_free)
            for place, row in zip(*linear_sum_assignment(merit, maximize=True), strict=True):
                if merit[place, row] > 0:
                    owners[int(row)] = tracks[place]
                    is_free[place], is_free[:, row] = False, False
        return owners


def _one_for_each_object(found: ScoredBoxes) -> ScoredBoxes:
    """NMS leaves a box for each class. They come best first."""
    is_beaten = np.triu(overlap(found.boxes[:, None], found.boxes) > _SAME_OBJECT, 1).any(0)
    return selected(found, np.flatnonzero(~is_beaten & (found.boxes[:, 2:] > 0).all(1)))


def _is_an_echo(found: ScoredBoxes) -> np.ndarray:
    """A much weaker box that largely covers another of its class is often the same object again."""
    boxes, labels, scores = found
    ious, areas = overlap(boxes[:, None], boxes), boxes[:, 2:].prod(1)
    shared = ious * (areas[:, None] + areas) / (1 + ious) / np.minimum(areas[:, None], areas)
    is_weaker = (scores < _ECHO_SCORE * scores[:, None]) & (labels == labels[:, None])
    return ((shared > _ECHO_SHARE) & is_weaker).any(0)
