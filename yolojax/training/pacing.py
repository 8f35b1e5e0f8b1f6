"""How fast a run goes, how far ahead of the device to work, and whether the device has to wait."""

import collections
from dataclasses import dataclass, field

from yolojax.diagnostics import Diagnostic, Location
from yolojax.display.listener import Listener
from yolojax.runtime.devices import Machine
from yolojax.spec.settings import Size

MOST_STEPS_AHEAD = 8
SECONDS_AHEAD = 0.1  # enough for the host to pause, and no delay that a user feels after Ctrl-C
STEPS_PER_TIMING = 500
SECONDS_PER_LOOK = 5.0
FEWEST_ITERATIONS_PER_LOOK = 10
MOST_WAITING = 0.25
_PACE_SPAN = 50  # iterations


@dataclass
class Pacer:
    """Now and then a step runs alone, with its batch ready, and is timed. Whatever an iteration
    takes beyond that, the device has spent waiting: for decoding, for a transfer or for Python."""

    machine: Machine
    remedy: str
    listener: Listener
    pace: float = 0.0  # recent seconds per iteration; 0 until one has been timed

    _launched: collections.Counter[Size] = field(default_factory=collections.Counter)
    _alone: dict[Size, float] = field(default_factory=dict)
    _paced: int = 0
    _busy: list[float] = field(default_factory=list)  # in each iteration since the last look
    _warned: bool = False
    _elapsed: float = 0.0

    @property
    def steps_ahead(self) -> int:
        """A CPU has no idle time to fill, and a queued step would double the wait after Ctrl-C."""
        if self.machine.on_cpu and self.machine.loader == "host":
            return 0
        if self.machine.processes > 1 or not self.pace:  # all processes must stop at the same step
            return 1
        return max(1, min(int(SECONDS_AHEAD / self.pace), MOST_STEPS_AHEAD))

    def is_first(self, size: Size) -> bool:
        """The first step at a size also loads kernels, so its time says nothing of the others'."""
        return not self._launched[size]

    def launch(self, size: Size) -> bool:
        """Count a step, and say whether it must run alone."""
        earlier = self._launched[size]
        self._launched[size] += 1
        return not self.steps_ahead or earlier < 3 or earlier % STEPS_PER_TIMING == 0

    def time_alone(self, size: Size, seconds: float) -> None:
        self._alone[size] = seconds

    def see(self, size: Size, seconds: float) -> None:
        """An iteration's whole time. Warns once."""
        self._paced += 1
        self.pace += (seconds - self.pace) / min(self._paced, _PACE_SPAN)
        if self._warned:
            return
        self._elapsed += seconds
        self._busy.append(self._alone[size])
        if self._elapsed < SECONDS_PER_LOOK or len(self._busy) < FEWEST_ITERATIONS_PER_LOOK:
            return
        share = 1 - sum(self._busy) / self._elapsed
        if share > MOST_WAITING:
            problem = f"the device waits for data {share:.0%} of the time"
            self.listener.warn(Diagnostic(Location("loader"), problem, self.remedy, "warning"))
            self._warned = True
        self._busy, self._elapsed = [], 0.0
