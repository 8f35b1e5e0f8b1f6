"""Work in other threads: slow jobs in their order, and loading ahead of the step."""

import collections
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_NICENESS = 10  # on a core that it must share, it then takes about a tenth


class BackgroundWorker:
    """It gives way to the other threads. The work must handle its own failures."""

    def __init__(self, name: str) -> None:
        self._waiting: collections.deque[tuple[str, Callable[[], object]]] = collections.deque()
        self._doing: str | None = None
        self._change, self._closed = threading.Condition(), False
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def submit(self, kind: str, work: Callable[[], object], *, replace: bool = False) -> None:
        """With `replace`, any work of this kind that has not begun is dropped."""
        with self._change:
            if replace:
                self._waiting = collections.deque(job for job in self._waiting if job[0] != kind)
            self._waiting.append((kind, work))
            self._change.notify_all()

    def pending(self, *kinds: str) -> int:
        """How much work of these kinds, or of any, is not yet done."""
        with self._change:
            present = filter(None, [self._doing, *(kind for kind, _ in self._waiting)])
            return sum(not kinds or kind in kinds for kind in present)

    def wait(self, *kinds: str, leaving: int = 0) -> None:
        with self._change:
            self._change.wait_for(lambda: self.pending(*kinds) <= leaving)

    def close(self) -> None:
        """Drops the work that has not begun, and does not wait for the rest."""
        with self._change:
            self._waiting.clear()
            self._closed = True
            self._change.notify_all()

    def _serve(self) -> None:
        if sys.platform == "linux":  # where this reaches one thread alone
            with contextlib.suppress(OSError):
                os.nice(_NICENESS)
        while work := self._next():
            try:
                work()
            except Exception as error:  # so that nobody is left waiting
                threading.excepthook(
                    threading.ExceptHookArgs((type(error), error, error.__traceback__, None))
                )
            del work  # it may hold much memory

    def _next(self) -> Callable[[], object] | None:
        with self._change:
            self._doing = None
            self._change.notify_all()
            self._change.wait_for(lambda: self._waiting or self._closed)
            if self._closed:
                return None
            self._doing, work = self._waiting.popleft()
            return work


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
