"""Which images must stay on one side of a split: copies, variants, and the frames of one video."""

import collections
import itertools
import os
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from yolojax.dataset.chunks import Track
from yolojax.dataset.near_copies import Thumbnails
from yolojax.importers.collection import Item
from yolojax.importers.splits import photo_of
from yolojax.media.images import ImageFacts

_FEW_NAMES, _FEWEST_FRAMES = 10, 5
_A_VIDEO, _SOME_SHOTS = 0.8, 0.4  # of the neighbours in a numbered series, those that look alike


@dataclass(frozen=True)
class Scenes:
    """Each list has a value for each item. Those of one `photo` are the same picture."""

    names: list[str]
    photo: list[int]
    scene: list[int]
    copies: list[tuple[int, int]]

    @classmethod
    def of(cls, items: Sequence[Item], root: str, exif: bool, track: Track) -> "Scenes":
        paths, groups = [os.path.realpath(item.image) for item in items], _Groups(len(items))
        images = [(x.image, x.facts or ImageFacts(x.size(exif), 1, 0)) for x in items]
        thumbnails, names = Thumbnails(images, exif, track), _names(items, root)
        distinct = [index for index in range(len(items)) if not thumbnails.is_plain(index)]
        copies = groups.join_equal((index, items[index].image_digest()) for index in distinct)
        variants = (n for n, path in enumerate(paths) if ".rf." in path)
        groups.join_equal((index, photo_of(paths[index])) for index in variants)
        groups.join_equal(enumerate(paths))
        photo = groups.numbers()
        copies += thumbnails.pairs()
        for pair in copies:
            groups.join(*pair)
        videos: list[list[int]] = [[]]
        for series in _series(items, paths, photo):
            pairs = list(itertools.pairwise(series))
            alike = [pair for pair in pairs if thumbnails.are_consecutive(*pair)]
            share = len(alike) / len(pairs)
            for pair in pairs if share >= _A_VIDEO else alike * (share >= _SOME_SHOTS):
                groups.join(*pair)
            videos += [series] * (share >= _A_VIDEO)
        # The longest video may have to be cut, and a frame's copies must then go with it.
        longest = max(map(set, videos), key=len)
        frame_of = _nearest_frames(longest, copies, photo, thumbnails)
        names = [names[frame_of.get(each, index)] for index, each in enumerate(photo)]
        photo = [frame_of.get(each, each) for each in photo]
        return cls(names, photo, groups.numbers(), copies)


def _nearest_frames(
    frames: set[int], copies: list[tuple[int, int]], photo: list[int], thumbnails: Thumbnails
) -> dict[int, int]:
    """For each other photo that copies one of these."""
    both_ways = ((photo[a], photo[b]) for pair in copies for a, b in (pair, pair[::-1]))
    pairs = [
        (other, frame) for other, frame in both_ways if frame in frames and other not in frames
    ]
    return dict(sorted(pairs, key=lambda pair: thumbnails.likeness(*pair)))


def in_sequence(name: str) -> str:
    """A key that sorts 2 before 10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name)


def _names(items: Sequence[Item], root: str) -> list[str]:
    """Their names; but their folders if those tell them apart, as with `case07/image.png`."""
    names = [photo_of(item.image) for item in items]
    folders = [os.path.dirname(item.image).removeprefix(root) for item in items]
    return folders if len({*names}) < min(len({*folders}), _FEW_NAMES) else names


def _series(items: Sequence[Item], paths: Sequence[str], photo: Sequence[int]) -> list[list[int]]:
    """Those of one folder and one size, whose names differ only in their last number."""
    found = collections.defaultdict(list)
    for index in sorted(set(photo), key=lambda index: in_sequence(photo_of(paths[index]))):
        parts = re.fullmatch(r"(.*?)[0-9]+([^0-9]*)", photo_of(paths[index])[-300:], re.DOTALL)
        if parts:
            folder = os.path.dirname(paths[index])
            found[folder, items[index].known_size, *parts.groups()].append(index)
    return [series for series in found.values() if len(series) >= _FEWEST_FRAMES]


class _Groups:
    """Union and find."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def join(self, first: int, second: int) -> None:
        low, high = sorted((self._root(first), self._root(second)))
        self._parents[high] = low

    def join_equal(self, keys: Iterable[tuple[int, Hashable]]) -> list[tuple[int, int]]:
        """Gives the pairs that it has joined."""
        firsts: dict[Hashable, int] = {}
        pairs = [(firsts.setdefault(key, index), index) for index, key in keys]
        for pair in pairs:
            self.join(*pair)
        return [(first, second) for first, second in pairs if first != second]

    def numbers(self) -> list[int]:
        """For each, the first member of its group."""
        return list(map(self._root, range(len(self._parents))))

    def _root(self, index: int) -> int:
        while self._parents[index] != index:
            self._parents[index] = self._parents[self._parents[index]]
            index = self._parents[index]
        return index
