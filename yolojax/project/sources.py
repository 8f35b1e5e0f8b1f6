"""The files that the user has named, and the state of one pass over them."""

from dataclasses import dataclass, field

from yolojax.dataset.dataset import Tolerance
from yolojax.dataset.scan_cache import ScanCache
from yolojax.diagnostics import Problems
from yolojax.display.listener import Listener
from yolojax.formats.datafile import NameSource
from yolojax.tasks.task import Task


@dataclass(frozen=True)
class Sources:
    """The user's files, and how to read them."""

    cfg: str | None = None
    data: str | None = None
    weights: str | None = None
    names: NameSource | None = None
    overrides: tuple[str, ...] = ()
    adapt: bool = False
    tolerance: Tolerance = field(default_factory=Tolerance)
    weights_names: NameSource | None = None
    task: Task | None = None  # if the command takes only one kind of network
    top: int | None = None  # in place of the `.data` file's


@dataclass
class Reading:
    """Readers add what is wrong to `problems` and go on, so that one pass finds it all."""

    listener: Listener = field(default_factory=Listener)
    problems: Problems = field(default_factory=Problems)
    scans: ScanCache | None = None  # for lists that are read more than once

    def conclude(self) -> None:
        """Raise with every problem if there is an error, and otherwise pass the warnings on."""
        self.problems.raise_if_failed()
        for warning in self.problems.diagnostics:
            self.listener.warn(warning)
