"""Choosing a run's batch source, and how much memory its images get."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from yolojax.diagnostics import Diagnostic, Location, is_out_of_memory, refusal
from yolojax.display.listener import Listener
from yolojax.loader.augmenters import augmenter_of
from yolojax.loader.batches import BatchSource, DeviceSource, HostSource
from yolojax.loader.image_store import ImageCache, ImageStore, held_sizes
from yolojax.loader.pool import ImagePool, PoolNeeds
from yolojax.runtime import memory
from yolojax.runtime.devices import Machine
from yolojax.tiling.sampler import Visits
from yolojax.training.memory import Fit
from yolojax.training.plan import Plan

_GIB = 2**30
_CACHE_SHARE, _LARGEST_USUAL_CACHE = 0.25, 4 * _GIB
_POOL_SHARE = 0.7  # of what the step leaves of a card; scoring and its images have the rest


Thing = TypeVar("Thing")


class LoaderCache:
    """Keeps one thing for each purpose, since they are large: decoded images, above all."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Hashable, Any]] = {}

    def get(self, purpose: str, key: Hashable, make: Callable[[], Thing]) -> Thing:
        """The thing that was made for this `key`, or else a new one in place of the old."""
        if not self.holds(purpose, key):
            self._kept[purpose] = key, make()
        return self._kept[purpose][1]

    def holds(self, purpose: str, key: Hashable) -> bool:
        """A thing that was made for another `key` is dropped."""
        if purpose in self._kept and self._kept[purpose][0] != key:
            del self._kept[purpose]
        return purpose in self._kept


class LoaderBuilder:
    """Made before the step is fitted to the memory, and asked for its `source` after."""

    def __init__(
        self, plan: Plan, machine: Machine, listener: Listener, reuse: LoaderCache
    ) -> None:
        self._plan, self._machine, self._listener, self._reuse = plan, machine, listener, reuse
        network = plan.cfg.network
        self._sizes = held_sizes(network, plan.train)
        panes = network.batching.images // machine.processes * network.panes
        self._visited = Visits(network, plan.train, self._sizes).most if network.tiling.size else 0
        self._needs = PoolNeeds.of(self._sizes, self._visited or panes)
        # Another network may need the memory that an earlier one left to the pool.
        shape = network.graph, network.batching, network.multi_scale.largest
        self._key: Hashable = shape, self._needs.group, plan.train.exif, self._sizes.tobytes()

    def wanted_bytes(self) -> int:
        """What the images would like to have of each device, beyond what they have there."""
        if self._machine.loader == "host" or self._reuse.holds("pool", self._key):
            return 0
        return self._needs.whole_bytes + self._needs.least_bytes(self._machine.workers)

    def source(self, fit: Fit) -> BatchSource:
        plan, machine, slots = self._plan, self._machine, fit.trainer.slots
        facts = zip(plan.train.facts, self._sizes.tolist(), strict=True)
        reduced = sum(each.size != tuple(held) for each, held in facts)
        if reduced:
            self._listener.note(
                f"Large images, {reduced} in all, are held at half their size or less, since the"
                " network's input cannot show more of their detail"
            )
        reading, most_lost = (
            (fit.cfg.network.graph.channels, plan.train.exif),
            plan.options.sources.tolerance.bad,
        )
        cache = self._reuse.get(
            "cache", reading, lambda: ImageCache(self._host_bytes(fit), *reading)
        )
        store = functools.partial(
            ImageStore,
            plan.train,
            self._sizes,
            warn=self._listener.warn,
            most_lost_percent=most_lost,
        )
        augmenter = augmenter_of(
            fit.cfg.network, plan.recipe, plan.train, self._sizes, plan.start.progress.seed
        )
        # Images that stay on the device need no place in the host's cache, and on a CPU the pool
        # takes that cache's memory.
        uncached = store(ImageCache(0, *reading))
        pool = None if machine.loader == "host" else self._pool(fit, uncached)
        if pool is None:
            return HostSource(augmenter, store(cache, recent=self._visited), slots, machine.workers)
        passing = uncached if machine.on_cpu else store(cache)
        return DeviceSource(augmenter, passing, slots, machine, pool)

    def scoring_bytes(self, fit: Fit) -> tuple[int, int]:
        """What the validation images may take of each device: those that stay, and all."""
        left = fit.spare_bytes - self._needs.least_bytes(self._machine.workers)
        room = max(0, int((1 - _POOL_SHARE) / 2 * left))
        return self._capped(fit, room), room

    def _pool(self, fit: Fit, store: ImageStore) -> ImagePool | None:
        """None, with a warning, if the device has no room for one."""
        least = min(self._needs.least_bytes(self._machine.workers), self.wanted_bytes())
        obstacle = f"the step leaves {fit.spare_bytes / _GIB:.3g}"
        if least <= fit.spare_bytes:
            try:
                return self._reuse.get("pool", self._key, lambda: self._filled_pool(fit, store))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                obstacle = "the device cannot allocate that"
        problem = f"one batch's images can take {least / _GIB:.3g} GiB, and {obstacle}"
        if self._plan.options.compute.loader == "device":
            raise refusal("--loader device", problem, "pass --loader host, or shrink the images")
        problem, fix = (
            f"{problem}, so the host augments them",
            "shrink the images, or lower --together",
        )
        self._listener.warn(Diagnostic(Location("loader"), problem, fix, "warning"))
        return None

    def _filled_pool(self, fit: Fit, store: ImageStore) -> ImagePool:
        room = _POOL_SHARE * (fit.spare_bytes - self._needs.least_bytes(self._machine.workers))
        pool = ImagePool(self._machine, self._needs, self._capped(fit, room))
        pool.fill(store.read, self._listener.track, store.read_into)
        count = len(self._sizes)
        self._listener.note(
            f"All {count} training images stay on the device"
            if pool.staying == count
            else f"{pool.staying} of the {count} training images stay on the device,"
            " and the others are sent as they are needed"
        )
        return pool

    def _capped(self, fit: Fit, room: float) -> int:
        """`--cache` bounds the images on a device too. A CPU's memory is the host's."""
        if self._machine.on_cpu or self._plan.options.cache_bytes is not None:
            room = min(room, self._host_bytes(fit))
        return max(0, int(room))

    def _host_bytes(self, fit: Fit) -> int:
        """For decoded images: unless the user says, a share of what the step leaves free."""
        options, machine, trainer = self._plan.options, self._machine, fit.trainer
        if options.cache_bytes is not None:
            return options.cache_bytes
        free = memory.host_bytes()
        if machine.on_cpu:
            step = trainer.compiled(trainer.network.multi_scale.largest)
            free = min(free, options.memory_limit or free)
            free -= len(machine.devices) * memory.scratch_bytes(step)
        return max(0, min(int(_CACHE_SHARE * free / machine.processes), _LARGEST_USUAL_CACHE))
