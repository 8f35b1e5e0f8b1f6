"""Several processes in one run: joining, stopping together, and noticing one that is gone."""

import contextlib
import os
import socket
import sys
import threading
from collections.abc import Iterator
from types import TracebackType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from yolojax.diagnostics import excerpt, refusal
from yolojax.runtime.compute import Cluster
from yolojax.runtime.devices import Machine
from yolojax.runtime.server import LOOPBACK
from yolojax.signals import StopRequest

SECONDS_TO_JOIN = 300
SECONDS_OF_SILENCE = 30
SECONDS_TO_LEAVE = 5

_someone_has_gone = threading.Event()


def join(cluster: Cluster, devices: list[int]) -> None:
    sys.excepthook = _report_and_leave
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM from us
    # On loopback, the coordinator has no reason to listen on every interface.
    local = (cluster.coordinator or "").startswith(("127.", "localhost:", "[::1]:"))
    if cluster.coordinator and cluster.process_id == 0:
        _check_port(cluster.coordinator)
    jax.distributed.initialize(
        cluster.coordinator,
        cluster.processes,
        cluster.process_id,
        devices or None,
        cluster_detection_method="slurm" if Cluster.from_slurm() else "deactivate",
        initialization_timeout=SECONDS_TO_JOIN,
        heartbeat_timeout_seconds=SECONDS_OF_SILENCE,
        coordinator_bind_address=cluster.coordinator if local else None,
    )


def _report_and_leave(
    kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    sys.__excepthook__(kind, error, trace)
    leave_after_failure(1)


def _check_port(coordinator: str) -> None:
    """JAX would abort on one that is taken."""
    try:
        socket.create_server((LOOPBACK, int(coordinator.rpartition(":")[2]))).close()
    except OSError as error:
        problem = f"{coordinator} cannot be listened on: {os.strerror(error.errno or 0)}"
        raise refusal("--coordinator", problem, "choose another port") from None


def leave_after_failure(status: int) -> None:
    """Ends the process, if it is one of several. JAX's own exit would wait for all the others,
    which may be dead, or be waiting for this one's next step."""
    if jax.distributed.is_initialized():
        if not _someone_has_gone.is_set():
            orderly = threading.Thread(target=jax.distributed.shutdown, daemon=True)
            orderly.start()
            orderly.join(SECONDS_TO_LEAVE)
        os._exit(status)


@contextlib.contextmanager
def noticing_losses(machine: Machine) -> Iterator[None]:
    """A process that dies shows up in the others as a failed collective."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if machine.processes == 1 or not any(w in str(error).lower() for w in ("gloo", "nccl")):
            raise
        _someone_has_gone.set()
        cause = excerpt(str(error).partition("\n")[0], 300)
        problem = f"another process of this run has gone, or cannot be reached ({cause})"
        raise refusal("yolojax", problem, "start them all again with --resume") from None


class StopVote:
    """A signal to any process stops all of them after the same iteration."""

    def __init__(self, machine: Machine, request: StopRequest) -> None:
        self._machine, self._request = machine, request
        self._vote: Array | int = 0

    def poll(self) -> int | None:
        """The signal's number. Call once per iteration: a vote is read one call after it is cast,
        so that nothing waits for it."""
        if self._machine.processes == 1:
            return self._request.number
        own = np.full(len(self._machine.local().devices), self._request.number or 0, np.int32)
        earlier, self._vote = self._vote, _largest(self._machine.scatter(own, 0))
        return int(earlier) or None


_largest = jax.jit(jnp.max)
