"""Where a step's time goes: by layer and pass, by kind of kernel, and the slowest kernels."""

import argparse
import collections
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
from jax.stages import Compiled
from setups import NETWORKS, Setup, describe_machine, setup_for

from yolojax import steps
from yolojax.display.listener import Listener
from yolojax.loader.augmenters import BoxAugmenter
from yolojax.loader.batches import HostSource
from yolojax.runtime import compiling, memory
from yolojax.runtime.compute import Compute, usual_workers
from yolojax.runtime.process import prepare_process
from yolojax.training.start import from_scratch
from yolojax.training.trainer import Trainer

ROUNDS = 3


def trainer_for(setup: Setup, compute: Compute | None = None) -> Trainer:
    machine = prepare_process(compute := compute or Compute(), training=True)
    start, capacity = from_scratch(setup.network, 0), setup.planner.capacity
    machine = machine.for_training(compute.precision)
    return Trainer(setup.network, start, capacity, machine, Listener(), compute.together or 1)


def host_source(setup: Setup) -> HostSource:
    batching = setup.network.batching
    slots = np.arange(batching.images).reshape(batching.subdivisions, -1)
    return HostSource(BoxAugmenter(setup.planner), setup.store, slots, usual_workers())


def training(name: str) -> tuple[Compiled, Callable[[], object], int]:
    trainer = trainer_for(setup := setup_for(name))
    (batch,) = host_source(setup).batches(range(1, 2))
    step = trainer.compiled(trainer.next_size)
    return step, lambda: trainer.step(batch).metrics, setup.network.batching.images


def evaluation(name: str) -> tuple[Compiled, Callable[[], object], int]:
    trainer = trainer_for(setup_for(name))
    network, machine = trainer.network, trainer.machine
    images = machine.scatter(np.full((8, *network.batching.size, 3), 0.5, np.float32), 0)
    arguments = trainer.state.variables, machine.replicate(steps.on_device(network.hyper)), images
    step = compiling.begin(
        machine, steps.eval_step, machine.model(network.graph), *arguments
    ).result(Listener(), "")
    return step, lambda: step(*arguments), len(images)


def kernel_times(work: Callable[[], object]) -> Iterator[tuple[str, float]]:
    """Each run of a kernel, with its seconds per call of `work`."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for _ in range(ROUNDS):
                jax.block_until_ready(work())
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    events = [event for plane in trace.planes for line in plane.lines for event in line.events]
    started = {}
    for event in sorted(events, key=lambda event: event.start_ns):
        # On a CPU, a kernel that is handed to other threads is closed by an event of its own.
        name = event.name.removeprefix("end: ")
        since = event.start_ns if name == event.name else started.pop(name, event.start_ns)
        started[name] = event.end_ns
        yield name, max(event.end_ns - since, 0) / 1e9 / ROUNDS


def kernels(step: Compiled) -> dict[str, tuple[str, str]]:
    """Each kernel's shape, and the JAX operation that it came from."""
    found = {}
    for name, shape, rest in re.findall(r"%(\S+) = (\(.*?\)|\S+) (.*)", step.as_text()):
        if not rest.startswith(("while", "call", "conditional")):
            origin = re.search(r'op_name="([^"]*)"', rest)
            found[name] = shape.partition("{")[0], origin[1] if origin else ""
    return found


def report(name: str, scoring: bool, rows: int) -> None:
    began = time.perf_counter()
    step, work, images = (evaluation if scoring else training)(name)
    print(f"{name}: ready in {time.perf_counter() - began:.0f} s,", end=" ")
    print(f"{memory.scratch_bytes(step) / 2**20:.0f} MiB of scratch,", end=" ")
    seconds = []
    for _ in range(2 * ROUNDS):
        began = time.perf_counter()
        jax.block_until_ready(work())
        seconds.append(time.perf_counter() - began)
    print(f"{images / min(seconds):.1f} images/s at best")
    known, nodes = kernels(step), setup_for(name).network.nodes()
    tables = {title: collections.Counter() for title in ("layer", "kind", "kernel")}
    for kernel, spent in kernel_times(work):
        if kernel in known:
            shape, origin = known[kernel]
            place = "heads, update and unattributed"
            if layer := re.search(r"layer(\d+)", origin):
                node, way = (
                    nodes[int(layer[1])],
                    "backward" if "transpose(" in origin else "forward",
                )
                kind = type(node.layer).__name__
                place = f"{node.index} {kind} {node.inputs[0]} -> {node.shape} {way}"
            operation = "/".join(origin.rpartition("layer")[2].split("/")[1:][-2:])
            tables["layer"][place] += spent
            tables["kind"][f"{re.sub(r'[.0-9]+$', '', kernel)} {operation}"] += spent
            tables["kernel"][f"{kernel} {shape} {place} {operation}"] += spent
    for title, table in tables.items():
        print(f"\nms per image, by {title} ({1000 * table.total() / images:.1f} in all)")
        for label, spent in table.most_common(rows):
            print(f"{1000 * spent / images:7.2f}  {label}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("--eval", action="store_true", help="profile eval_step instead")
    parser.add_argument("--rows", type=int, default=25)
    args = parser.parse_args()
    print(describe_machine())
    report(args.network, args.eval, args.rows)
