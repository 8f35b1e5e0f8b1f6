"""Starting JAX, with the checks that the commands and the Python functions share."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from yolojax.diagnostics import InputError
from yolojax.display.listener import Listener
from yolojax.runtime import nvidia
from yolojax.runtime.compute import Compute

if TYPE_CHECKING:
    from yolojax.runtime.devices import Machine


def starter(
    compute: Compute, listener: Listener, *, training: bool = False
) -> Callable[[], "Machine"]:
    """For work that checks its files before it loads JAX. Each call gives the same machine."""

    @functools.cache
    def start() -> "Machine":
        if compute.cluster:
            listener.note(f"Waiting for all {compute.cluster.processes} processes")
        machine = _checked(compute, listener, training)
        precision = "" if training else f", in {machine.describe_precision()}"  # a run says its own
        listener.note(f"Device: {machine}{precision}")
        return machine

    return start


def _machine(compute: Compute, training: bool) -> "Machine":
    from yolojax.runtime.devices import Machine
    from yolojax.runtime.process import prepare_process

    if compute.owns_process:
        return prepare_process(compute, training=training)
    return Machine.of(compute)


def _checked(compute: Compute, listener: Listener, training: bool) -> "Machine":
    """Warns of an installation that may waste the card, and refuses one that cannot run on it."""
    if compute.names_the_cpu:
        return _machine(compute, training)
    conflict = nvidia.plugin_conflict()
    if conflict:  # first, since JAX may not even start with it
        listener.warn(replace(conflict, severity="warning"))
    machine = _machine(compute, training)
    if machine.on_cpu:
        unused = None if conflict else nvidia.unused_card()
        if unused:
            listener.warn(unused)
    else:
        unfit = nvidia.old_card(machine.capability)
        if unfit:
            raise InputError([unfit])
    return machine
