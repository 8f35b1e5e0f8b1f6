"""Compiling what a run will need later, beside whatever it is doing now."""

import contextlib
import functools
import math
from collections.abc import Iterator

from yolojax.inference.jax_evaluator import JaxEvaluator
from yolojax.runtime import memory
from yolojax.runtime.compilations import Lookahead
from yolojax.runtime.compute import cores
from yolojax.runtime.devices import Machine
from yolojax.steps import Variables
from yolojax.training.plan import Plan
from yolojax.training.trainer import Trainer

_COMPILER_BYTES_PER_LAYER = 16 * 2**20
_CORES_PER_COMPILER, _MOST_COMPILERS = 4, 3


def begin_scoring_step(evaluator: JaxEvaluator, plan: Plan) -> None:
    """It is compiled on the core that tracing the training step leaves idle."""
    if _can_compile(evaluator.machine, plan, at_once=2):
        evaluator.compilation(Variables.sorted_from(plan.start.weights))


@contextlib.contextmanager
def coming_sizes(trainer: Trainer, plan: Plan) -> Iterator[None]:
    """Meanwhile, the sizes of `random=` are compiled in the order in which they come."""
    machine, network = trainer.machine, trainer.network
    at_once = max(1, min(cores() // _CORES_PER_COMPILER, _MOST_COMPILERS))
    # On a CPU, the compiler's pieces can split the block that the step reuses.
    scratch = memory.scratch_bytes(trainer.compiled(network.multi_scale.largest))
    reserved = 2 * len(machine.devices) * scratch * machine.on_cpu
    sizes = network.multi_scale.coming(plan.iterations, trainer.seed)
    sizes = (size for size in sizes if size != network.multi_scale.largest)  # that one is done
    lookahead = Lookahead(
        (functools.partial(trainer.compilation, size) for size in sizes),
        lambda: _can_compile(machine, plan, at_once, reserved),
        at_once,
    )
    with contextlib.closing(lookahead):
        yield


def _can_compile(machine: Machine, plan: Plan, at_once: int, reserved: int = 0) -> bool:
    """Several processes must compile in step. Unless a card is deterministic, XLA chooses kernels
    by timing them: other work would spoil the timings, and the poor choices would be cached."""
    needed = at_once * _COMPILER_BYTES_PER_LAYER * len(plan.cfg.network.graph.layers) + reserved
    is_undisturbed = machine.processes == 1 and (machine.on_cpu or machine.deterministic)
    limit = plan.options.memory_limit if machine.on_cpu else None  # elsewhere it is the card's
    return is_undisturbed and needed < min(memory.host_bytes(), limit or math.inf)
