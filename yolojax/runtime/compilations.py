"""Compiling in threads, so that the caller can show progress, obey Ctrl-C, or go on training."""

import atexit
import contextlib
import threading
from collections.abc import Callable, Iterable

from jax.stages import Compiled

from yolojax import signals
from yolojax.display.listener import Listener

_SECONDS_PER_LOOK = 0.1
_NAME = "yolojax compiler"


class Compilation:
    """It begins at once. Nothing can cancel it, but a command may exit without it.

    `work` is given a function to call if it has to compile, rather than load from the cache.
    """

    def __init__(self, work: Callable[[Callable[[], None]], Compiled]) -> None:
        self._outcome: Compiled | Exception | None = None
        self._ended, self._compiling = threading.Event(), threading.Event()
        threading.Thread(target=self._run, args=[work], name=_NAME, daemon=True).start()

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    @property
    def failed(self) -> bool:
        return isinstance(self._outcome, Exception)

    def wait(self) -> None:
        self._ended.wait()

    def result(
        self, listener: Listener, label: str, *, note: str = "", stoppable: bool = True
    ) -> Compiled:
        """`note` is shown if there is a wait for the compiler.

        Unless it is `stoppable`, a request to stop is left for the caller to find.
        """
        if not self.ended:
            with contextlib.closing(listener.waiting(label)) as moments:
                for _ in moments:
                    ended = self._ended.wait(_SECONDS_PER_LOOK)
                    if note and self._compiling.is_set():
                        listener.note(note)
                        note = ""
                    if ended:
                        break
                    if stoppable:
                        signals.check_for_stop()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._outcome
        return self._outcome

    def _run(self, work: Callable[[Callable[[], None]], Compiled]) -> None:
        try:
            self._outcome = work(self._compiling.set)
        except Exception as error:
            self._outcome = error
        finally:
            self._ended.set()


class Lookahead:
    """Works through compilations that will be needed later, `at_once` at a time.

    It gives up when `has_room` is false or one fails. Whoever needs the rest then begins them.
    """

    def __init__(
        self,
        beginnings: Iterable[Callable[[], Compilation]],
        has_room: Callable[[], bool],
        at_once: int,
    ) -> None:
        self._beginnings, self._has_room = iter(beginnings), has_room
        self._lock = threading.Lock()
        for _ in range(at_once):
            threading.Thread(target=self._serve, name="lookahead", daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._beginnings = iter(())

    def _serve(self) -> None:
        while compilation := self._next():
            compilation.wait()
            if compilation.failed:
                self.close()

    def _next(self) -> Compilation | None:
        with self._lock:
            begin = next(self._beginnings, None)
            return begin() if begin and self._has_room() else None


def under_way() -> list[threading.Thread]:
    return [each for each in threading.enumerate() if each.name == _NAME]


@atexit.register
def _finish() -> None:
    """XLA would crash if Python ended around it."""
    for thread in under_way():
        thread.join()
