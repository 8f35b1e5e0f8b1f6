"""The devices of a job, and how arrays lie on them: images are split, all else is replicated."""

import functools
import re
from dataclasses import dataclass, field, replace
from typing import TypeVar

import jax
import numpy as np
from jax import Array, Device
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from yolojax.diagnostics import DOCTOR, refusal
from yolojax.model import Detector
from yolojax.ops.lowering import lowering_for
from yolojax.runtime.compute import Auto, Compute, Loader, cores, usual_workers
from yolojax.spec.graph import Graph
from yolojax.spec.settings import Precision

Tree = TypeVar("Tree")

# Turing cards without tensor cores, on which other trainers get NaNs in float16. Not the T4.
_BAD_AT_FLOAT16 = re.compile(r"GTX 16\d\d|\bT\d{3,4}\b")


@dataclass(frozen=True)
class Machine:
    """`devices` are those of every process of the run, in the order of the processes.

    `loader` says where images are resized and augmented.
    """

    devices: tuple[Device, ...]
    precision: Precision = "float32"
    workers: int = field(default_factory=usual_workers)
    loader: Loader = "host"
    tf32: bool = True
    deterministic: bool = True

    @classmethod
    def of(cls, compute: Compute) -> "Machine":
        """Under `--precision auto` it computes in float32, until `for_training` says otherwise."""
        devices = tuple(map(_find, compute.devices)) or (_default_device(),)
        if compute.cluster:
            devices = _of_every_process(devices if compute.devices else jax.local_devices())
        usual: Loader = "host" if devices[0].platform == "cpu" else "device"
        return cls(
            devices,
            "float32" if compute.precision == "auto" else compute.precision,
            compute.workers or usual_workers(),
            usual if compute.loader == "auto" else compute.loader,
            compute.tf32,
            compute.deterministic,
        )

    def for_training(self, precision: Precision | Auto) -> "Machine":
        fastest = fastest_precision(self.local().devices[0])
        return replace(self, precision=fastest if precision == "auto" else precision)

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def capability(self) -> float:
        """That of this process's oldest NVIDIA card, or 0 for any other device."""
        return min(map(_capability, self.local().devices))

    @functools.cached_property
    def processes(self) -> int:
        return len({device.process_index for device in self.devices})

    @property
    def can_stop_alone(self) -> bool:
        """Several processes can stop only together, between iterations."""
        return self.processes == 1

    @property
    def process(self) -> int:
        """This one's number. Process 0 writes the files."""
        return jax.process_index() if self.processes > 1 else 0

    def local(self) -> "Machine":
        """This process's own devices."""
        if self.processes == 1:
            return self
        count = len(self.devices) // self.processes
        return replace(self, devices=self.devices[self.process * count :][:count])

    def share(self, count: int) -> range:
        """This process's part of `count` images."""
        return range(*(count * (self.process + end) // self.processes for end in (0, 1)))

    def model(self, graph: Graph, together: int = 1) -> Detector:
        """With the operations that are fastest here."""
        lowering = lowering_for(self.devices[0].platform, graph.separable)
        return Detector(graph, lowering, self.precision, together)

    @functools.cached_property
    def replicated(self) -> NamedSharding:
        return NamedSharding(Mesh(np.array(self.devices), ("images",)), PartitionSpec())

    def split(self, axis: int) -> NamedSharding:
        return NamedSharding(self.replicated.mesh, PartitionSpec(*[None] * axis, "images"))

    def replicate(self, tree: Tree) -> Tree:
        """Every process gives the same values. An array that is there already is not copied."""
        own = self.local()

        def place(value: Array | np.ndarray) -> Array:
            if isinstance(value, Array) and not value.is_fully_addressable:
                array = value
            else:
                # On a CPU, JAX would use NumPy's own memory, which a step must not overwrite.
                source = value if isinstance(value, Array) else np.array(value, order="C")
                array = jax.device_put(source, own.replicated)
            if array.sharding == self.replicated:
                return array
            parts = [shard.data for shard in array.addressable_shards]
            return jax.make_array_from_single_device_arrays(array.shape, self.replicated, parts)

        return jax.tree.map(place, tree)

    def scatter(self, share: np.ndarray, axis: int) -> Array:
        """Start the transfer of this process's share of an array that is split along `axis`."""
        if self.processes == 1:
            return jax.device_put(share, self.split(axis))
        return jax.make_array_from_process_local_data(self.split(axis), share)

    def send(self, share: np.ndarray | Array, axis: int) -> np.ndarray | Array:
        """Like `scatter`, for the argument of a step. The share may be on the devices already."""
        if len(self.devices) == 1:
            return share  # the call itself transfers it, with less Python
        if isinstance(share, np.ndarray):
            return self.scatter(share, axis)
        parts = [
            shard.data
            for shard in jax.device_put(share, self.local().split(axis)).addressable_shards
        ]
        shape = [*share.shape[:axis], share.shape[axis] * self.processes, *share.shape[axis + 1 :]]
        return jax.make_array_from_single_device_arrays(tuple(shape), self.split(axis), parts)

    def gather(self, content: bytes) -> list[bytes]:
        """What each process gave. All must call it, and it waits for them."""
        if self.processes == 1:
            return [content]
        lengths = multihost_utils.process_allgather(np.int32(len(content)))
        padded = np.frombuffer(content.ljust(max(lengths.max(), 1)), np.uint8)
        rows = multihost_utils.process_allgather(padded)
        return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]

    def largest(self, number: float) -> int:
        """Of every process's number. All must call it."""
        return max(map(int, self.gather(b"%d" % number)))

    def __str__(self) -> str:
        own = self.local().devices
        if self.on_cpu:
            parts = [f"CPU, {cores()} cores" + (f" as {len(own)} devices" if len(own) > 1 else "")]
        else:
            numbers = ",".join(str(device.local_hardware_id) for device in own)
            parts = [f"{own[0].platform.upper()} {numbers}", own[0].device_kind]
        parts += [f"in each of {self.processes} processes"] if self.processes > 1 else []
        return ", ".join(parts)

    def describe_precision(self) -> str:
        if self.precision == "float32" and self.tf32 and self.capability >= 8:
            return "float32, as TF32 (--no-tf32 turns that off)"
        return self.precision


def fastest_precision(device: Device) -> Precision:
    """bfloat16 needs no loss scaling, but NVIDIA's cards have it only from Ampere (8.0) on.

    float16 gains little before the tensor cores of Volta (7.0).
    """
    if device.platform == "cpu":
        return "float32"
    capability = _capability(device)
    if not 0 < capability < 8:
        return "bfloat16"
    return "float32" if capability < 7 or _BAD_AT_FLOAT16.search(device.device_kind) else "float16"


def _capability(device: Device) -> float:
    """An NVIDIA card's compute capability, or 0 for any other device."""
    text = str(getattr(device, "compute_capability", ""))
    return float(text) if re.fullmatch(r"\d+\.\d+", text) else 0


def _default_device() -> Device:
    chosen = jax.config.values["jax_default_device"]
    return chosen if isinstance(chosen, Device) else jax.local_devices(backend=chosen)[0]


def _find(wanted: int | str | Device) -> Device:
    if isinstance(wanted, str):
        try:
            return jax.local_devices(backend=wanted)[0]
        except RuntimeError:
            fix = f'use "cpu", "gpu", a number or a jax.Device; if it should be there, {DOCTOR}'
            raise refusal("device", f"JAX has no {wanted!r} device", fix) from None
    if not isinstance(wanted, int):
        return wanted
    try:
        present = jax.local_devices()
    except RuntimeError as error:  # none of the GPUs that were named exists
        raise refusal(
            f"--devices {wanted}", str(error), f"check the numbers, or {DOCTOR}"
        ) from None
    # A GPU keeps its number when others are hidden.
    numbered = {d.local_hardware_id if d.platform == "gpu" else n: d for n, d in enumerate(present)}
    if wanted not in numbered:
        problem = f"there is no {present[0].platform.upper()} device {wanted}"
        raise refusal("--devices", problem, f"choose from {', '.join(map(str, numbered))}")
    return numbered[wanted]


def _of_every_process(own: tuple[Device, ...] | list[Device]) -> tuple[Device, ...]:
    counts = multihost_utils.process_allgather(np.int32(len(own))).tolist()
    if len(set(counts)) > 1:
        problem = f"the processes have different numbers of devices: {counts}"
        raise refusal("--devices", problem, "give each the same number")
    ids = multihost_utils.process_allgather(np.array([device.id for device in own], np.int32))
    by_id = {device.id: device for device in jax.devices()}
    return tuple(by_id[number] for number in ids.ravel().tolist())
