"""A step's time on an H100, modelled from XLA's compiled code. It needs no GPU.

XLA can compile for a card that it knows only from a description. The model charges each kernel
that the result launches, and each byte that those kernels read and write. It cannot see which
algorithm cuDNN picks for a convolution, so it ranks two versions of a step and is not a timing.

It needs `pip install --no-deps jax-cuda13-plugin jax-cuda13-pjrt` at JAX's own version, and
`CUDA_ROOT` naming a CUDA 13 folder that has `bin/ptxas` and `nvvm/libdevice`.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import topologies
from jax.stages import Compiled
from setups import GPU_STEPS, setup_of

from yolojax import compiler_options, steps
from yolojax.formats.weights import initial_arrays
from yolojax.runtime.devices import Machine
from yolojax.spec.network import Network

SECONDS_PER_KERNEL = 3.7e-6
BYTES_PER_SECOND = 2.7e12

_H100 = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "core_count": 132,
    "fpus_per_core": 128,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "cuda_compute_capability": "{ major: 9 }",
}
_T4 = _H100 | {
    "threads_per_core_limit": 1024,
    "core_count": 40,
    "fpus_per_core": 64,
    "shared_memory_per_block_optin": 64 * 1024,
    "shared_memory_per_core": 64 * 1024,
    "memory_bandwidth": 320_064_000_000,
    "l2_cache_size": 4 * 2**20,
    "clock_rate_ghz": 1.59,
    "device_memory_size": 15_828_320_256,
    "cuda_compute_capability": "{ major: 7 minor: 5 }",
}
CARDS = {"H100": (_H100, "bfloat16"), "T4": (_T4, "float16")}
_NO_KERNEL = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier")


class Kernel(NamedTuple):
    name: str
    kind: str  # cuDNN's or cuBLAS's call, or else the kind of fusion
    result: str
    origin: str  # the JAX operation that it came from
    launches: int
    bytes: int  # of all its launches

    @property
    def seconds(self) -> float:
        return self.launches * SECONDS_PER_KERNEL + self.bytes / BYTES_PER_SECOND


class _Instruction(NamedTuple):
    name: str
    result: str
    operation: str
    operands: list[str]
    attributes: str


def absent_card(name: str) -> tuple[jax.Device, ...]:
    """A device that can be compiled for. Raises `RuntimeError` without the CUDA plugin."""
    jax.devices()  # this loads the plugins
    card = " ".join(f"{key}: {value}" for key, value in CARDS[name][0].items())
    software = 'platform_name: "CUDA" dnn_version_info { major: 9 minor: 19 }'
    config = f"gpu_device_info {{ {card} }} {software} runtime_version {{ major: 13 }}"
    found = topologies.get_topology_desc(name, "cuda", target_config=config, topology="1x1x1")
    return tuple(found.devices)


def compiled_step(network: Network, capacity: int, together: int, card: str = "H100") -> Compiled:
    """The training step, just as a run would compile it for that card."""
    machine, batching = Machine(absent_card(card), CARDS[card][1]), network.batching
    model = machine.model(network.graph, together)
    state = steps.initial_state(model, steps.Variables.of(initial_arrays(network, 0)))
    fixed = state, steps.on_device(network.hyper), np.float32(0), jax.random.PRNGKey(0)
    state, hyper, rate, key = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=machine.replicated), fixed
    )
    leading = batching.subdivisions // model.together, model.together * batching.mini_batch
    images, truths = (
        jax.ShapeDtypeStruct((*leading, *shape), kind, sharding=machine.split(1))
        for kind, shape in ((np.uint8, (*batching.size, 3)), (np.float32, (capacity, 5)))
    )
    lowered = steps.train_step.lower(model, state, hyper, images, truths, rate, key)
    return lowered.compile(compiler_options(model) | {"xla_gpu_autotune_level": 0})


def describe_step(name: str, card: str) -> str:
    """The times are fitted to Hopper cards, so for a T4 it only shows that the step compiles."""
    cfg, overrides, together = GPU_STEPS[name]
    setup = setup_of(cfg, overrides)
    step = compiled_step(setup.network, setup.planner.capacity, together, card)
    found, scratch = kernels(step.as_text()), step.memory_analysis().temp_size_in_bytes
    launches, moved = sum(k.launches for k in found), sum(k.bytes for k in found)
    counts = f"{launches:,} kernels, {moved / 1e9:.1f} GB moved, {scratch / 2**30:.1f} GiB scratch"
    return f"{1e3 * sum(k.seconds for k in found):.2f} ms; {counts}" if card == "H100" else counts


def kernels(text: str) -> list[Kernel]:
    """From a compiled module's text. A kernel that reads a slice is charged its whole operand."""
    computations: dict[str, list[_Instruction]] = {}
    entry = ""
    for line in re.sub(r"/\*.*?\*/", "", text).splitlines():
        if opening := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
            current = computations.setdefault(opening[2], [])
            entry = opening[2] if opening[1] else entry
        elif parts := re.match(r" +(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(.*)", line):
            name, result, operation, operands, attributes = parts.groups()
            names = re.findall(r"%([^\s,]+)", operands)
            current.append(_Instruction(name, result, operation, names, attributes))
    return list(_launched(computations, entry, 1))


def _launched(
    computations: dict[str, list[_Instruction]], computation: str, times: int
) -> Iterator[Kernel]:
    sizes = {each.name: _bytes(each.result) for each in computations[computation]}
    for name, result, operation, operands, attributes in computations[computation]:
        if operation in ("while", "call"):
            rounds = _attribute(r'known_trip_count":\{"n":"(\d+)', attributes) or 1
            inner = _attribute(r"(?:body|to_apply)=%([^\s,]+)", attributes)
            yield from _launched(computations, inner, times * int(rounds))
        elif operation not in _NO_KERNEL:
            kind = _attribute(r'custom_call_target="(.*?)"', attributes) or name.rstrip(
                ".0123456789"
            )
            origin = _attribute(r'op_name="(.*?)"', attributes)
            moved = sum(sizes.get(each, 0) for each in (name, *operands))
            yield Kernel(name, kind, re.sub(r"\{.*?\}", "", result), origin, times, times * moved)


def _attribute(pattern: str, attributes: str) -> str:
    return found[1] if (found := re.search(pattern, attributes)) else ""


def _bytes(result: str) -> int:
    arrays = re.findall(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]", result)
    return sum(
        int(bits or 8) // 8 * math.prod(int(side) for side in sides.split(",") if side)
        for bits, sides in arrays
    )
