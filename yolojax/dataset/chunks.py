"""Going through many files on a few threads, with progress shown."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Track = Callable[[Sequence[int], str], Iterable[int]]  # shows progress through a long loop

CHUNK = 256


def reading_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(8, os.cpu_count() or 1))


def chunks(items: Sequence[Item], track: Track, label: str) -> Iterator[Sequence[Item]]:
    for start in track(range(0, len(items), CHUNK), label):
        yield items[start : start + CHUNK]
