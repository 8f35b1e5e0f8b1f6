"""A run's state on the devices, and the compiled steps that advance it."""

import math
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Compiled
from jax.typing import ArrayLike

from yolojax import optimizer, steps
from yolojax.display.listener import Listener
from yolojax.formats.weights import Arrays
from yolojax.loader.batches import Batch
from yolojax.ops.gradient_range import LossScale
from yolojax.ops.lowering import OPS
from yolojax.recipes import recipe_of
from yolojax.runtime import compiling
from yolojax.runtime.compilations import Compilation
from yolojax.runtime.devices import Machine
from yolojax.runtime.memory import off_the_heap
from yolojax.spec.network import Network
from yolojax.spec.settings import Size
from yolojax.training.start import StartPoint

_SCALE_NAMES = [f"loss_scale/{name}" for name in LossScale._fields]


class Step(NamedTuple):
    """An iteration that has been handed to the devices. Reading `metrics` waits for it."""

    iteration: int
    rate: float
    metrics: steps.Metrics


class Snapshot(NamedTuple):
    """A copy of all that a checkpoint holds. Reading an array may wait for the device."""

    iteration: int
    weights: dict[str, ArrayLike]  # in file order
    optimizer: dict[str, ArrayLike]
    ema: dict[str, ArrayLike]


class Trainer:
    """`capacity` is the number of truth rows per image. Each device runs `together` mini-batches in
    one pass, or its part of one if there are too few to go round."""

    def __init__(
        self,
        network: Network,
        start: StartPoint,
        capacity: int,
        machine: Machine,
        listener: Listener,
        together: int = 1,
    ) -> None:
        self.network, self.machine, self._listener = network, machine, listener
        self.iteration, self.seed = start.progress.iteration, start.progress.seed
        self._names, self._capacity = list(start.weights), capacity
        self.together, batching = together, network.batching
        in_a_pass = together * math.gcd(batching.subdivisions, len(machine.devices))
        self._model = machine.model(network.graph, in_a_pass)
        places = np.arange(batching.images).reshape(-1, in_a_pass * batching.mini_batch)
        # The leading axes of a batch; and in this process's share, each image's place in the whole.
        self._leading, self.slots = places.shape, places[:, machine.share(places.shape[1])]
        self._recipe = recipe_of(network.graph)
        self.averaged = self._recipe.averaged(network)
        params = steps.Variables.sorted_from(start.weights).params
        self._packing = optimizer.packing(network.graph, params, OPS[self._model.lowering])
        saved = start.saved and start.saved.checkpoint
        with jax.default_device(machine.local().devices[0]):
            restored = self._restored(start.weights, saved.optimizer if saved else {})
            arrays = restored, steps.as_arrays(network.hyper), jax.random.PRNGKey(self.seed)
            self._described = compiling.described(arrays, machine.replicated)
            self.compilation(network.multi_scale.largest)  # while the arrays are being copied
            self.state, self._hyper, self._key = machine.replicate(arrays)
        self._ema = machine.replicate(
            saved.ema if saved and self.iteration in self.averaged else {}
        )
        self._compiled: dict[Size, Compiled] = {}

    def _restored(self, weights: Arrays, slots: Arrays) -> steps.TrainState:
        variables = steps.Variables.sorted_from(weights)
        state = steps.blank_state(self._model, variables, self.iteration)
        if state.loss_scale and _SCALE_NAMES[0] in slots:
            saved = (cast(jax.Array, slots[name]) for name in _SCALE_NAMES)
            state = state._replace(loss_scale=LossScale(*saved))
        opt_state = optimizer.restore(state.opt_state, slots)
        if self.machine.on_cpu:
            opt_state = steps.Packed(self._packing.pack(opt_state))
        return state._replace(opt_state=opt_state)

    def compilation(self, size: Size) -> Compilation:
        """Any thread may ask."""

        def batched(dtype: type, *shape: int) -> jax.ShapeDtypeStruct:
            shape = (*self._leading, *shape)
            return jax.ShapeDtypeStruct(shape, dtype, sharding=self.machine.split(1))

        images = batched(np.uint8, *size, self.network.graph.channels)
        truths = batched(np.float32, self._capacity, 5)
        rate = jax.ShapeDtypeStruct((), np.float32, sharding=self.machine.replicated)
        state, hyper, key = self._described
        return compiling.train_step(
            self.machine, self._model, state, hyper, images, truths, rate, key
        )

    def compiled(self, size: Size) -> Compiled:
        if size not in self._compiled:
            self._compiled[size] = self.compilation(size).result(
                self._listener,
                "Compiling",
                note=f"Compiling the training step for {size[1]}x{size[0]}, once",
                stoppable=self.machine.can_stop_alone,
            )
        return self._compiled[size]

    def warm_up(self) -> None:
        """Raises now what the largest step would raise later. The state does not change."""
        size = self.network.multi_scale.largest

        def obtain() -> Compiled:
            self._compiled.pop(size, None)
            return self.compiled(size)

        compiling.warmed_up(self.machine, obtain)

    @property
    def next_size(self) -> Size:
        return self.network.multi_scale.size(self.iteration + 1, self.seed)

    def step(self, batch: Batch) -> Step:
        """Returns at once: the transfer and the step run behind any earlier one."""
        rate = self._recipe.rate(self.network, self.iteration + 1, self.seed)
        images, truths = (self.machine.send(part, 1) for part in batch)
        alone = self.machine.processes == 1
        placed_rate = np.float32(rate) if alone else self.machine.replicate(np.float32(rate))
        self.state, metrics = self.compiled(self.next_size)(
            self.state, self._hyper, images, truths, placed_rate, self._key
        )
        for figure in metrics:
            figure.copy_to_host_async()
        self.iteration += 1
        self._average()
        return Step(self.iteration, rate, metrics)

    def _average(self) -> None:
        schedule, variables = self.network.schedule, self.state.variables
        if self.iteration in self.averaged:
            alpha = np.float32(schedule.ema_alpha if self._ema else 0)
            self._ema = steps.blend(self._ema or variables.params, variables.params, alpha)
        elif self._ema and self.iteration == self.averaged.stop:
            averaged = jax.tree.map(jnp.copy, self._ema)  # the next step donates these
            self.state = self.state._replace(variables=variables._replace(params=averaged))

    def snapshot(self) -> Snapshot:
        """On an accelerator it returns at once: the copy is made there, behind the queued steps."""
        _, variables, opt_state, scale = self.state
        live = variables.params | variables.batch_stats, opt_state, scale, self._ema
        if len(self.machine.devices) > 1:
            live = jax.tree.map(lambda array: array.addressable_data(0), live)
        copy = _copy_on_host if self.machine.on_cpu else _copy_on_device
        arrays, opt_state, scale, ema = copy(live)
        if isinstance(opt_state, steps.Packed):
            opt_state = self._packing.unpack(opt_state.slots)
        slots = optimizer.named(opt_state) | dict(zip(_SCALE_NAMES, scale or (), strict=False))
        return Snapshot(self.iteration, {name: arrays[name] for name in self._names}, slots, ema)


@jax.jit
def _copy_on_device(tree: Any) -> Any:
    return jax.tree.map(jnp.copy, tree)


def _copy_on_host(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    block = off_the_heap((sum(leaf.nbytes for leaf in leaves),), np.dtype(np.uint8))
    copies, offset = [], 0
    for values in map(np.asarray, leaves):
        copies.append(np.ndarray(values.shape, values.dtype, block, offset))
        copies[-1][...], offset = values, offset + values.nbytes
    return jax.tree.unflatten(structure, copies)
