"""Requests to stop: as a flag that training reads between iterations, or as an exception."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType


class Interrupted(Exception):
    """Training stopped on a signal, after saving."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class Terminated(BaseException):
    """Like `KeyboardInterrupt`, it can come at any line, so no `except Exception` may take it."""

    def __init__(self, number: int) -> None:
        self.number = number


@dataclass(eq=False)
class StopRequest:
    number: int | None = None

    def check(self) -> None:
        if self.number is not None:
            raise Interrupted(self.number)


_listening: list[StopRequest] = []


def check_for_stop() -> None:
    """For a long wait, which may or may not be inside `stop_requests`."""
    if threading.current_thread() is threading.main_thread():
        for request in _listening:
            request.check()


@contextlib.contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """A second Ctrl-C stops at once."""
    request = StopRequest()

    def handle(number: int, _: FrameType | None) -> None:
        if number == request.number == signal.SIGINT:
            raise KeyboardInterrupt
        request.number = number

    _listening.append(request)
    try:
        with _handling(handle, signal.SIGINT):
            yield request
    finally:
        _listening.remove(request)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal takes its course after the block, unless it is a second Ctrl-C."""
    with stop_requests() as request:
        yield
    if request.number is not None:
        signal.raise_signal(request.number)


def interruptible() -> contextlib.AbstractContextManager[None]:
    """Other signals then raise `Terminated`, as Ctrl-C raises its own, so files get closed."""

    def handle(number: int, _: FrameType | None) -> None:
        raise Terminated(number)

    return _handling(handle)


@contextlib.contextmanager
def _handling(handle: Callable[[int, FrameType | None], None], *others: int) -> Iterator[None]:
    """SIGTERM, a hang-up unless `nohup` ignores it, and `others`."""
    numbers = [*others, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handle) for number in numbers if in_main_thread}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
