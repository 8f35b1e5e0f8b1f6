"""Getting a run ready for its first iteration: its compiled steps, and its source of batches."""

from dataclasses import replace
from typing import NamedTuple

from yolojax.display.listener import Listener
from yolojax.inference.jax_evaluator import JaxEvaluator
from yolojax.loader.batches import BatchSource
from yolojax.runtime.devices import Machine
from yolojax.training import precompile
from yolojax.training.loaders import LoaderBuilder, LoaderCache
from yolojax.training.memory import fit_to_memory
from yolojax.training.plan import Plan
from yolojax.training.trainer import Trainer


class Equipment(NamedTuple):
    plan: Plan  # with the subdivisions that fit
    trainer: Trainer
    source: BatchSource
    evaluator: JaxEvaluator | None


def equip(plan: Plan, machine: Machine, listener: Listener, reuse: LoaderCache) -> Equipment:
    if plan.valid:
        precompile.begin_scoring_step(_evaluator(plan, machine, listener), plan)
    loaders = LoaderBuilder(plan, machine, listener, reuse)
    fit = fit_to_memory(plan, machine, listener, loaders.wanted_bytes())
    plan, trainer = replace(plan, cfg=fit.cfg), fit.trainer
    together = f", with {trainer.together} mini-batches together" if trainer.together > 1 else ""
    listener.note(f"Training in {machine.describe_precision()}{together}")
    source = loaders.source(fit)
    evaluator = (
        _evaluator(plan, machine, listener, *loaders.scoring_bytes(fit)) if plan.valid else None
    )
    return Equipment(plan, trainer, source, evaluator)


def _evaluator(
    plan: Plan, machine: Machine, listener: Listener, staying: int = 0, room: int = 0
) -> JaxEvaluator:
    """In float32 whatever the training's precision, as the saved weights will be scored."""
    assert plan.valid
    return JaxEvaluator(
        plan.cfg.network,
        plan.valid,
        plan.difficult,
        plan.options.map_settings,
        plan.options.sources.tolerance.bad,
        listener,
        replace(machine, precision="float32"),
        with_loss=True,
        staying_bytes=staying,
        room_bytes=room,
        names=plan.names,
        top=plan.top,
    )
