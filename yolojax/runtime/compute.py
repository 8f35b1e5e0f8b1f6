"""What the user asks of the hardware. No JAX: the commands read this before they load it."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import platformdirs

from yolojax.runtime import cgroups
from yolojax.spec.settings import Precision

if TYPE_CHECKING:
    from jax import Device

MOST_WORKERS = 32

Auto = Literal["auto"]
Loader = Literal["host", "device"]


def cores() -> int:
    """Those that this process may use, and has the processor time to keep busy."""
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(own, cgroups.cores(), *_limits))


_limits: list[int] = []


def limit_cores(count: int) -> bool:
    """For the rest of the process. False if JAX, which asks the system, cannot be held to it."""
    _limits.append(count)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    return hasattr(os, "sched_setaffinity")


def usual_workers() -> int:
    return min(cores(), MOST_WORKERS)


@dataclass(frozen=True)
class Cluster:
    """This process's place among those of one run. With no `coordinator`, SLURM names it."""

    coordinator: str | None
    processes: int
    process_id: int

    @classmethod
    def from_slurm(cls) -> "Cluster | None":
        """Only under `srun` with several tasks: a batch script alone is one process."""
        tasks, rank = (os.environ.get(f"SLURM_{name}", "") for name in ("NTASKS", "PROCID"))
        if "SLURM_STEP_NODELIST" not in os.environ or not (tasks.isdecimal() and rank.isdecimal()):
            return None
        if os.environ.get("SLURM_STEP_NUM_TASKS", tasks) == "1":
            return None
        return cls(None, int(tasks), int(rank))


def slurm_cards() -> list[int]:
    """A task's own cards, where those are not the one of its local rank, which JAX would take.

    Under `--gpus-per-task` or `--gpu-bind` it sees only its own, numbered from 0.
    """
    visible, rank = (os.environ.get(name, "") for name in ("CUDA_VISIBLE_DEVICES", "SLURM_LOCALID"))
    if not (Cluster.from_slurm() and rank.isdecimal()) or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return []
    count = len(visible.split(",")) if visible not in ("", "-1", "NoDevFiles") else 0
    asked = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]
    if asked.isdecimal() and count in (0, int(asked)):
        return list(range(int(asked)))
    return [int(rank) % count] if count else []


@dataclass(frozen=True)
class Compute:
    """`devices` are this host's, by number, platform or JAX's own object; none means the first."""

    devices: "tuple[int | str | Device, ...]" = ()
    precision: Precision | Auto = "auto"
    workers: int | None = None
    cluster: Cluster | None = None
    loader: Loader | Auto = "auto"
    together: int | None = None  # mini-batches in one pass on each device; None chooses
    tf32: bool = True
    deterministic: bool = True
    owns_process: bool = False  # whether the whole process may be set up for it, as by a command

    @property
    def names_the_cpu(self) -> bool:
        return any(getattr(device, "platform", device) == "cpu" for device in self.devices)


def cache_folder() -> Path:
    """Where compiled steps and downloads are kept."""
    return platformdirs.user_cache_path("yolojax", appauthor=False)
