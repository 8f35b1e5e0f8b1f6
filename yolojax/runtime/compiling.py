"""Compiling the steps for a machine, once per process for each model and set of shapes."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.stages import Compiled
from jax.tree_util import PyTreeDef

from yolojax import steps
from yolojax.diagnostics import is_device_error, is_out_of_memory
from yolojax.model import Detector
from yolojax.ops import fusion
from yolojax.ops.lowering import Lowering
from yolojax.runtime import allocator, step_cache
from yolojax.runtime.compilations import Compilation
from yolojax.runtime.compute import cores
from yolojax.runtime.devices import Machine

_CPU_OPTIONS: dict[str, str | int] = {
    **fusion.COMPILER_OPTIONS,
    # XLA's older loop emitters vectorise these loops much better than its new ones.
    "xla_cpu_use_fusion_emitters": False,
    # Each part repeats work on the whole module, so there are only as many as can run at once.
    "xla_cpu_parallel_codegen_split_count": min(2 * cores(), 32),
    # Round to half precision where an accelerator would.
    "xla_allow_excess_precision": False,
}
# XLA then takes cuDNN's first suggestion, unless it finds one that some other run chose by timing.
_DETERMINISTIC: dict[str, str | int] = {
    "xla_gpu_exclude_nondeterministic_ops": True,
    "xla_gpu_per_fusion_autotune_cache_dir": "",
}
# What YNNPACK does best. Eigen does the rest: convolutions, and before JAX 0.12 the large matmuls
# of dense layers.
_WITH_DOTS = "REDUCE", "INDIVIDUAL_DOT"
_DENSE = _WITH_DOTS if jax.__version_info__ >= (0, 12) else ("REDUCE",)
_YNNPACK = {"cpu": _DENSE, "planar": _WITH_DOTS}
_LEVEL = "xla_backend_optimization_level"
_MOST_KEPT = 32  # in memory


class _Request(NamedTuple):
    step: Any
    model: Detector
    tree: PyTreeDef
    leaves: tuple[Any, ...]
    options: tuple[tuple[str, str | int], ...]
    matmuls: str | None  # their precision


_recent: dict[_Request, Compilation] = {}
_lock = threading.Lock()
_tracing = threading.Lock()  # it holds the GIL, so taking turns gets the first to XLA sooner


def compiler_options(model: Detector) -> dict[str, str | int]:
    """The XLA options that suit `model`, which is a `Model.module`, for `Lowered.compile`.

    They affect only speed and rounding, and make a GPU give the same bytes each time.
    """
    return dict(_options(model.lowering))


@functools.cache
def _options(lowering: Lowering) -> list[tuple[str, str | int]]:
    if lowering == "gpu":
        return [option for option in _DETERMINISTIC.items() if _known(*option, platform=None)]
    if lowering not in _YNNPACK:
        return []
    kinds = ",".join(f"LIBRARY_FUSION_TYPE_{kind}" for kind in _YNNPACK[lowering])
    wanted = _CPU_OPTIONS | {"xla_cpu_experimental_ynn_fusion_type": kinds}
    if _LEVEL not in os.environ.get("XLA_FLAGS", ""):
        wanted[_LEVEL] = 1  # it still vectorises, and compiles in two thirds of the time
    return [option for option in wanted.items() if _known(*option)]


def _known(name: str, value: Any, platform: str | None = "cpu") -> bool:
    """A later JAX may drop any option. With no `platform`, JAX's default one is asked."""
    try:
        with jax.default_device(platform):
            jax.jit(lambda: 0).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def train_step(machine: Machine, model: Detector, *arguments: object) -> Compilation:
    """The new state lies on the devices as the old one did."""
    return begin(machine, _replicating(machine.replicated), model, *arguments)


def begin(
    machine: Machine, step: Callable[..., object], model: Detector, *arguments: object
) -> Compilation:
    """Of a jitted step, for arguments that are arrays or their descriptions.

    The same request gets the same compilation, unless that has failed.
    """
    leaves, tree = jax.tree.flatten(described(arguments))
    options = [
        (name, value)
        for name, value in compiler_options(model).items()
        if machine.deterministic or name not in _DETERMINISTIC
    ]
    matmuls = jax.config.values["jax_default_matmul_precision"] if machine.tf32 else "highest"
    request = _Request(step, model, tree, tuple(leaves), tuple(options), matmuls)
    with _lock:
        known = _recent.pop(request, None)
        if known is None or known.failed:
            known = Compilation(functools.partial(_obtain, request, machine))
        _recent[request] = known
        if len(_recent) > _MOST_KEPT:
            del _recent[next(iter(_recent))]
        return known


def warmed_up(machine: Machine, obtain: Callable[[], Compiled]) -> Compiled:
    """On a card, a step finds its memory and cuDNN's engines only when it first runs.

    So it is run once, on zeros. If one from the disk fails, it is compiled again.
    """
    step = obtain()
    if machine.on_cpu or machine.processes > 1:
        return step
    try:
        _run_on_zeros(step)
    except Exception as error:
        if is_out_of_memory(error) or not is_device_error(error) or not step_cache.drop_loaded():
            raise
        with _lock:
            _recent.clear()
        return warmed_up(machine, obtain)
    return step


@functools.lru_cache(maxsize=_MOST_KEPT)  # once for each step
def _run_on_zeros(step: Compiled) -> None:
    zeros = jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), step.args_info[0])
    jax.block_until_ready(step(*zeros))


def described(tree: Any, sharding: jax.sharding.Sharding | None = None) -> Any:
    """Shapes, types and placements, which stay valid when a step uses the arrays up."""
    return jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding or a.sharding), tree
    )


@functools.cache
def _replicating(sharding: jax.sharding.Sharding) -> Callable[..., object]:
    return jax.jit(
        steps.train_step.__wrapped__,  # type: ignore[attr-defined]
        static_argnames="model",
        donate_argnames="state",
        out_shardings=sharding,
    )


def _obtain(request: _Request, machine: Machine, announce: Callable[[], None]) -> Compiled:
    step, model, tree, leaves, options, matmuls = request
    shapes = [(leaf.shape, str(leaf.dtype), leaf.sharding.spec) for leaf in leaves]
    identity = step.__name__, model, str(tree), shapes, options, matmuls
    # Several processes must all compile, or none: on GPUs they share the tuning of kernels.
    key = step_cache.key_for(identity, machine.devices) if machine.processes == 1 else None
    if key and (result := step_cache.load(key, machine.devices)):
        return result
    announce()
    with _tracing, jax.default_matmul_precision(matmuls):
        lowered = step.lower(model, *jax.tree.unflatten(tree, leaves))
    work = functools.partial(lowered.compile, dict(options))
    result = step_cache.compile_and_store(key, work) if key else work()
    allocator.release_freed()
    return result
