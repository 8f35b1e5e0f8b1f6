"""Finding out before the first iteration how a run fits its devices and their memory."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from yolojax.cfg.build import Cfg
from yolojax.cfg.edits import with_subdivisions
from yolojax.diagnostics import is_out_of_memory, refusal
from yolojax.display.listener import Listener
from yolojax.loader.batches import BATCHES_AHEAD
from yolojax.loader.choices import truth_capacity
from yolojax.runtime import memory
from yolojax.runtime.devices import Machine
from yolojax.spec.layers import Convolutional
from yolojax.spec.network import Network
from yolojax.training.pacing import MOST_STEPS_AHEAD
from yolojax.training.plan import Plan
from yolojax.training.trainer import Trainer

_GIB = 2**30
_USABLE, _USABLE_ON_A_CARD = 0.9, 0.95
_IMAGES_SHARE = 0.25  # of a card: what choosing `together` leaves for the images, if they need it
_SCRATCH_PER_OUTPUT = 2.2  # a step's scratch, over its convolutions' outputs, in the bundled cfgs
_LARGEST_ARRAY = 2**31 - 1  # values, for cuDNN


class _Budget(NamedTuple):
    """In bytes. `scratch` is close to proportional to the images in a pass; `fixed` is not."""

    scratch: float
    fixed: float
    room: float

    @property
    def spare(self) -> float:
        return self.room - self.fixed - self.scratch

    def shortfall(self, work: str) -> str:
        needed, room = (self.scratch + self.fixed) / _GIB, self.room / _GIB
        return f"{work} needs about {needed:.3g} GiB of memory, and there is room for {room:.3g}"


class Fit(NamedTuple):
    cfg: Cfg
    trainer: Trainer
    spare_bytes: int  # on each device, once the step has what it needs


def fit_to_memory(plan: Plan, machine: Machine, listener: Listener, image_bytes: int) -> Fit:
    """Compile the step at its largest size, with fewer images in a pass for as long as it must.

    Fewer mini-batches `together` change only the rounding. More `subdivisions` change batch norm,
    so they need the user's leave. `image_bytes` is what the images would like of the device.
    """
    cfg, devices, asked = plan.cfg, len(machine.devices), plan.options.compute.together
    _check_shareable(cfg, devices)
    capacity = truth_capacity(cfg.network, plan.train)
    image_bytes = machine.largest(image_bytes)  # or the processes could compile different steps
    together = first = _first_together(plan, machine, image_bytes)
    shortfall = ""
    while True:
        trainer = Trainer(cfg.network, plan.start, capacity, machine, listener, together)
        budget = _measure(plan, trainer)
        if budget.spare >= 0:
            break
        del trainer  # its state would count against the next one
        batching, (height, width) = cfg.network.batching, cfg.network.multi_scale.largest
        images = f"a mini-batch of {batching.mini_batch} at {width}x{height}"
        if together > 1:
            shortfall = shortfall or budget.shortfall(f"{together} times {images}")
            together = _at_most(
                together * (budget.room - budget.fixed) / budget.scratch, cfg.network, devices
            )
        else:
            shortfall = shortfall if cfg is not plan.cfg else budget.shortfall(images)
            cfg = _in_smaller_parts(cfg, devices, budget, shortfall)
    chosen = cfg.network.batching.subdivisions
    if plan.options.fit_subdivisions:
        listener.note(f"Using subdivisions={chosen}: {'it fits' if cfg is plan.cfg else shortfall}")
    elif cfg is not plan.cfg:
        fix = f"set subdivisions={chosen}, which fits, or pass --subdivisions auto"
        raise refusal(cfg.sections[0].place("subdivisions"), shortfall, fix)
    if asked and together < first:
        raise refusal(
            "--together", shortfall, f"pass --together {together}, which fits, or leave it out"
        )
    return Fit(cfg, trainer, int(budget.spare))


def _check_shareable(cfg: Cfg, devices: int) -> None:
    batching = cfg.network.batching
    if batching.images % devices:
        problem = f"{devices} devices cannot share a batch of {batching.images} images equally"
        step = math.lcm(devices, batching.subdivisions)
        fix = f"set batch={-(-batching.images // step) * step}"
        raise refusal(cfg.sections[0].place("batch"), problem, fix)


def _first_together(plan: Plan, machine: Machine, image_bytes: int) -> int:
    """The user's number, or a resumed run's own, or an estimate of how many fit."""
    network, devices, saved = plan.cfg.network, len(machine.devices), plan.start.saved
    wanted = plan.options.compute.together or (saved and saved.checkpoint.origin.together)
    if wanted:
        return _at_most(wanted, network, devices)
    if machine.on_cpu:
        return 1
    room = _room(plan, machine)
    room -= min(image_bytes, _IMAGES_SHARE * room) + _fixed_bytes(plan, network, machine)
    outputs = sum(values for values, is_convolution in _outputs(network) if is_convolution)
    each = _SCRATCH_PER_OUTPUT * outputs * (4 if machine.precision == "float32" else 2)
    state = 3 * plan.start.weight_bytes
    return _at_most((room - state) / (each * network.batching.mini_batch), network, devices)


def _at_most(together: float, network: Network, devices: int) -> int:
    """The largest number of mini-batches, up to `together`, that divides a device's own."""
    batching, largest = network.batching, max(values for values, _ in _outputs(network))
    own = batching.subdivisions // devices if batching.subdivisions % devices == 0 else 1
    most = min(together, _LARGEST_ARRAY / (largest * batching.mini_batch))
    return max((count for count in _divisors(own) if count <= most), default=1)


def _outputs(network: Network) -> Iterator[tuple[int, bool]]:
    """How many values each layer gives for one image, and whether it is a convolution."""
    for node in network.graph.nodes(*network.multi_scale.largest):
        yield math.prod(node.shape), isinstance(node.layer, Convolutional)


def _in_smaller_parts(cfg: Cfg, devices: int, budget: _Budget, shortfall: str) -> Cfg:
    batching, (scratch, fixed, room) = cfg.network.batching, budget

    def per_device(subdivisions: int) -> int:
        return batching.images // math.lcm(subdivisions, devices)

    now = per_device(batching.subdivisions)
    if now == 1 or fixed >= room:
        side = int(batching.width * math.sqrt(room / (scratch / now + fixed)))
        fix = f"no subdivisions is enough: try width={max(side // 32, 1) * 32}, and height alike"
        raise refusal(cfg.sections[0].place("width"), shortfall, fix)
    most = max(1, now * (room - fixed) / scratch)
    more = (count for count in _divisors(batching.images) if count > batching.subdivisions)
    return with_subdivisions(cfg, next(count for count in more if per_device(count) <= most))


def _divisors(number: int) -> list[int]:
    return [count for count in range(1, number + 1) if number % count == 0]


def _room(plan: Plan, machine: Machine) -> float:
    free = memory.available_bytes(machine)
    return plan.options.memory_limit or (_USABLE if machine.on_cpu else _USABLE_ON_A_CARD) * free


def _fixed_bytes(plan: Plan, network: Network, machine: Machine) -> int:
    """The batches that are queued, and the copies of the state that wait to be saved."""
    pixels = network.batching.images * math.prod(network.multi_scale.largest)
    batch = pixels * network.graph.channels // len(machine.devices)
    if machine.on_cpu:
        return (2 + BATCHES_AHEAD) * batch + 3 * plan.start.weight_bytes
    return (2 + MOST_STEPS_AHEAD) * batch + 6 * plan.start.weight_bytes


def _measure(plan: Plan, trainer: Trainer) -> _Budget:
    network, machine = trainer.network, trainer.machine
    room, fixed = _room(plan, machine), _fixed_bytes(plan, network, machine)
    try:
        scratch: float = memory.scratch_bytes(trainer.compiled(network.multi_scale.largest))
        if scratch + fixed <= room:
            trainer.warm_up()
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        # On a GPU, compiling and warming up use real buffers. All we learn is that it is too much.
        scratch = 2 * room
    return _Budget(machine.largest(scratch), fixed, room)
