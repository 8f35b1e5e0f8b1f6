"""How a long piece of work tells its caller what is happening."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from yolojax.diagnostics import Diagnostic
from yolojax.display.darknet_lines import IterationFigures
from yolojax.scoring.measures import AnyScore


class Listener:
    """Ignores all that it is told; the subclasses print or log. Any thread may call `warn`."""

    _shown_as: Mapping[str, str] = MappingProxyType({})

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

    def score(self, score: AnyScore, names: Sequence[str]) -> None:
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
