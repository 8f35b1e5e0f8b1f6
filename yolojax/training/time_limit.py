"""`--minutes`: finding the length that fits, by timing a few iterations that are then thrown away.

The run itself is an ordinary one of that length, so it can be repeated and resumed exactly.
"""

import bisect
import contextlib
import math
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import jax

from yolojax.diagnostics import refusal
from yolojax.display.listener import Listener
from yolojax.loader.choices import truth_capacity
from yolojax.runtime.devices import Machine
from yolojax.spec.keys import LARGEST_INT
from yolojax.spec.settings import ITERATIONS_PER_SIZE
from yolojax.training.equipment import Equipment, equip
from yolojax.training.loaders import LoaderCache
from yolojax.training.plan import Plan
from yolojax.training.trainer import Step

TIMED_SHARE, LONGEST_TIMING = 0.1, 30.0  # of the time that is left, and in seconds
TIMED_ITERATIONS, TIMED_IMAGES = 200, 32  # at most
WARMING_ITERATIONS = 2


class Costs(NamedTuple):
    """In seconds."""

    iteration: float  # at the largest size
    scoring: float
    compiling: float

    def of_run(self, plan: Plan, iterations: int) -> float:
        """Under `random=`, an iteration's time follows its area, and each size has to compile."""
        scales = plan.cfg.network.multi_scale
        areas = [math.prod(size) / math.prod(scales.largest) for size in scales.sizes()]
        further_sizes = min(len(areas) - 1, iterations // ITERATIONS_PER_SIZE)
        scorings = math.ceil(iterations / plan.score_period) + plan.scores_first
        training = iterations * self.iteration * statistics.mean(areas)
        return training + scorings * self.scoring + further_sizes * self.compiling


def length_within(
    deadline: float,
    plan: Plan,
    planned: Callable[[int], Plan],
    machine: Machine,
    listener: Listener,
    reuse: LoaderCache,
) -> int:
    """The `max_batches` that ends at about `deadline`. `planned` gives `plan` with another length.

    A recipe can give a long run mosaics, which need another step. A CPU is timed with a short
    run's and a card with the cfg's, so that the step is seldom compiled twice.
    """
    done, machine = (
        plan.start.progress.iteration,
        machine.for_training(plan.options.compute.precision),
    )
    timed = planned(max(done + TIMED_ITERATIONS, 0 if machine.on_cpu else plan.last))
    length = done + _fitting(deadline, timed, machine, listener, reuse)
    if _capacity(found := planned(length)) != _capacity(timed):
        length = done + _fitting(deadline, found, machine, listener, reuse)
    return length


def _capacity(plan: Plan) -> int:
    return truth_capacity(plan.cfg.network, plan.train)


def _fitting(
    deadline: float, plan: Plan, machine: Machine, listener: Listener, reuse: LoaderCache
) -> int:
    began = time.monotonic()
    equipment = equip(plan, machine, listener, reuse)
    compiling, scoring = time.monotonic() - began, _scoring_seconds(equipment)
    span = min(TIMED_SHARE * (deadline - time.monotonic()), LONGEST_TIMING)
    costs = Costs(_iteration_seconds(equipment, span), scoring, compiling)
    left, counts = (
        deadline - time.monotonic(),
        range(1, LARGEST_INT - plan.start.progress.iteration),
    )
    count = bisect.bisect(counts, left, key=lambda count: costs.of_run(plan, count))
    if not count:
        raise refusal(
            "--minutes", "starting and compiling have left no time to train", "allow more"
        )
    return count


def _iteration_seconds(equipment: Equipment, span: float) -> float:
    """The host works one step ahead of the device, as in a run.

    Only the later half counts: while memory is first touched, a step can take four times as long.
    """
    plan, trainer, source, _ = equipment
    size, ends = trainer.next_size, list[float]()
    with contextlib.closing(source.batches(plan.iterations[:TIMED_ITERATIONS])) as batches:
        running: Step | None = trainer.step(next(batches))
        while running:
            is_enough = len(ends) > WARMING_ITERATIONS and ends[-1] - ends[0] > span
            batch = None if is_enough or trainer.next_size != size else next(batches, None)
            earlier, running = running, batch and trainer.step(batch)
            jax.block_until_ready(earlier.metrics)
            ends.append(time.monotonic())
    ends = ends[max(WARMING_ITERATIONS, len(ends) // 2) - 1 : -1]  # the last step ran alone
    return (ends[-1] - ends[0]) / (len(ends) - 1) if len(ends) > 1 else span


def _scoring_seconds(equipment: Equipment) -> float:
    evaluator, variables = equipment.evaluator, equipment.trainer.state.variables
    if not evaluator:
        return 0
    evaluator.evaluate(variables, [0])  # waits for the compiler
    count, began = min(TIMED_IMAGES, len(evaluator.valid)), time.monotonic()
    evaluator.evaluate(variables, range(count))
    return (time.monotonic() - began) * len(evaluator.valid) / count
