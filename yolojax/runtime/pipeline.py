"""Loading ahead of the step, on a plain thread pool: decoding and OpenCV release the GIL."""

import collections
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    ahead: int | Callable[[], int],
    workers: int,
) -> Generator[Result, None, None]:
    """`map`, in order, with up to `ahead` results being made in the background. It may vary."""
    pool = ThreadPoolExecutor(workers, "loader")
    pending: collections.deque[Future[Result]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while len(pending) > (ahead() if callable(ahead) else ahead):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
