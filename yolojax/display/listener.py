"""How a long piece of work tells its caller what is happening."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from yolojax.diagnostics import Diagnostic
from yolojax.metrics.accuracy import AnyScore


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


def running_accuracy_line(number: int, first: int, within: int, top: int) -> str:
    """After the image of this number, from the counts so far."""
    return f"{number}: top 1: {first / (number + 1):f}, top {top}: {within / (number + 1):f}"


class Listener:
    """Ignores all that it is told; the subclasses print or log. Any thread may call `warn`."""

    _shown_as: Mapping[str, str] = MappingProxyType({})

    def say(self, text: str) -> None:
        """A result, where a note only says what is being done."""

    def note(self, text: str) -> None:
        pass

    def warn(self, diagnostic: Diagnostic) -> None:
        pass

    def track(self, steps: Sequence[int], label: str) -> Iterable[int]:
        return steps

    def waiting(self, label: str) -> Generator[None, None, None]:
        """For work of unknown length. The caller takes an item now and then, and closes it."""
        while True:
            yield

    def iteration(self, report: IterationFigures) -> None:
        pass

    def score(self, score: AnyScore) -> None:
        pass

    def logged(self, row: dict[str, Any]) -> None:
        """A line of the run's metrics. What this raises ends the run, after a save."""

    def show_as(self, temporary: str, name: str) -> None:
        """From now on, messages should give the user's `name` for a path of our making."""
        self._shown_as = {**self._shown_as, temporary: name}

    def as_shown(self, text: str) -> str:
        for temporary, name in self._shown_as.items():
            text = text.replace(temporary, name)
        return text

    def has_seen_enough(self) -> bool:
        """Asked after each evaluation in training. True ends the run there, with final weights."""
        return False


class NoRepeats(Listener):
    """A listener that drops repeats, for work that reads the same files several times."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._said: set[str] = set()

    def say(self, text: str) -> None:
        self._listener.say(text)

    def note(self, text: str) -> None:
        if self._is_new(text):
            self._listener.note(text)

    def warn(self, diagnostic: Diagnostic) -> None:
        if self._is_new(f"{diagnostic.where}: {diagnostic.problem}"):
            self._listener.warn(diagnostic)

    def track(self, steps: Sequence[int], label: str) -> Iterable[int]:
        return self._listener.track(steps, label)

    def waiting(self, label: str) -> Generator[None, None, None]:
        return self._listener.waiting(label)

    def _is_new(self, text: str) -> bool:
        is_new = text not in self._said
        self._said.add(text)
        return is_new


class WarningsOnly(Listener):
    """For every process of a run but the first, since a job's output often lands in one file."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def warn(self, diagnostic: Diagnostic) -> None:
        self._listener.warn(diagnostic)


class ProgressOnly(Listener):
    """For a trial of work whose notes and warnings will come when it is really done."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def track(self, steps: Sequence[int], label: str) -> Iterable[int]:
        return self._listener.track(steps, label)

    def waiting(self, label: str) -> Generator[None, None, None]:
        return self._listener.waiting(label)
