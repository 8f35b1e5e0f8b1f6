"""The checks around starting JAX, which the commands and the Python functions share."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from yolojax.diagnostics import InputError
from yolojax.display.listener import Listener
from yolojax.runtime import nvidia
from yolojax.runtime.compute import Compute

if TYPE_CHECKING:
    from yolojax.runtime.devices import Machine


def checked_machine(
    start: Callable[[Compute], "Machine"], compute: Compute, listener: Listener
) -> "Machine":
    """Warns of an installation that may waste the card, and refuses one that cannot run on it."""
    if compute.names_the_cpu:
        return start(compute)
    conflict = nvidia.plugin_conflict()
    if conflict:  # first, since JAX may not even start with it
        listener.warn(replace(conflict, severity="warning"))
    machine = start(compute)
    if machine.on_cpu:
        unused = None if conflict else nvidia.unused_card()
        if unused:
            listener.warn(unused)
    else:
        unfit = nvidia.old_card(machine.capability)
        if unfit:
            raise InputError([unfit])
    return machine
