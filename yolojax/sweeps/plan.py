"""All that is decided about a sweep before JAX starts. Nothing is written to its folder here."""

import functools
import hashlib
import itertools
import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from yolojax.cfg.bundled import find_cfg
from yolojax.cfg.sections import read_sections, render
from yolojax.dataset.scan_cache import ScanCache
from yolojax.diagnostics import Diagnostic, InputError, Problems, refusal
from yolojax.display.listener import Listener, NoRepeats
from yolojax.metrics.measures import MAP
from yolojax.project import downloads
from yolojax.project.model import read_inputs
from yolojax.project.resolving import with_weights_file
from yolojax.project.sources import Reading, Sources
from yolojax.recipes import recipe_of
from yolojax.spec.network import HEAD_SECTIONS, SECTION_ALIASES, Network
from yolojax.sweeps.ranking import Trial
from yolojax.sweeps.search import FILE_KEYS, Categorical, Dimension, Search, Setting
from yolojax.tasks import task_of
from yolojax.training.options import TrainingOptions
from yolojax.training.plan import Plan, plan_training

MOST_PROBES = 500
MOST_ERRORS = 20


class _WithoutNotes(NoRepeats):
    def note(self, text: str) -> None:
        """They were given when the sweep began."""


@dataclass(frozen=True)
class Sweep:
    """`training` is what every trial shares; its `seed` is the first of the seeds."""

    search: Search
    training: TrainingOptions
    out: Path
    storage: str | None = field(default=None, repr=False)  # it may hold a password
    take_over: bool = False
    scans: ScanCache = field(default_factory=ScanCache)

    @property
    def seeds(self) -> range:
        first = self.training.seed or 0
        return range(first, first + self.search.seeds)

    def sources(self, setting: Setting) -> Sources:
        values, shared = self.search.assignments(setting), self.training.sources
        swept = (f"{key}={value}" for key, value in values.items() if key not in FILE_KEYS)
        cfg, weights = values.get("cfg", shared.cfg), values.get("weights", shared.weights)
        return replace(shared, cfg=cfg, weights=weights, overrides=(*shared.overrides, *swept))

    def plan(self, trial: Trial, listener: Listener, *, resume: bool = True) -> Plan:
        options = replace(
            self.training,
            sources=self.sources(trial.setting),
            backup=str(self.out / trial.folder),
            seed=trial.seed,
            resume=resume,
            map=True,
            becomes_latest=False,
        )
        return plan_training(options, listener, self.scans)

    def files(self, key: str) -> list[str]:
        """Every cfg, or every weights file, that a trial may read."""
        for dimension in self.search.dimensions:
            if isinstance(dimension, Categorical) and key in dimension.keys:
                return sorted({v[dimension.keys.index(key)] for v in dimension.values.values()})
        return list(filter(None, [getattr(self.training.sources, key)]))

    def file_facts(self) -> dict[str, str]:
        """By content, so that a comment or a move changes nothing."""
        cfgs = [render(read_sections(find_cfg(name), Problems())) for name in self.files("cfg")]
        named = (with_weights_file(Sources(weights=x), Listener()) for x in self.files("weights"))
        paths = [downloads.find_weights(str(each.weights), Listener()) for each in named]
        return {
            "the cfg's content": " ".join(_digest(text) for text in cfgs),
            "the weights' content": " ".join(_file_digest(p, os.path.getmtime(p)) for p in paths),
        }

    def facts(self) -> dict[str, str]:
        """What must stay the same for trials to be comparable. Call `check_sweep` first."""
        search, training = self.search, self.training
        swept = zip(search.names, search.dimensions, strict=True)
        return self.file_facts() | {
            **{f"the search over {name}": str(dimension) for name, dimension in swept},
            "the training data": self.scans.describe(training=True),
            "the validation data": self.scans.describe(training=False),
            "the metric": search.metric,
            "--set": " ".join(training.sources.overrides),
            "--adapt": ("on" if training.sources.adapt else ""),
            "--weights-names": str(training.sources.weights_names or ""),
            "--clear": ("on" if training.clear else ""),
            "--seed": str(self.seeds[0]),
            "--map-every": str(training.map_every or ""),
            "--precision": training.compute.precision,
        }


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


@functools.cache
def _file_digest(path: str, _modified: float) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def check_sweep(sweep: Sweep, listener: Listener) -> Sweep:
    """Gives it its cfgs' measure. One `InputError` has what is wrong in any setting."""
    settings = _probes(sweep.search)
    networks: dict[Setting, Network] = {}
    errors: dict[str, Diagnostic] = {}
    planned: set[object] = set()
    planning = _WithoutNotes(listener) if any(sweep.out.glob("trial-*")) else listener
    for index in listener.track(range(len(settings)), "Checking the settings"):
        setting, sources = settings[index], sweep.sources(settings[index])
        try:
            told = listener if planned else Listener()  # the first plan gives fuller warnings
            networks[setting] = network = _checked_network(sources, told, sweep.scans)
            # Only these bear on whether the data and the weights suit a cfg.
            kind = sources.weights, network.graph, network.batching, network.schedule.max_batches
            if kind not in planned:
                planned.add(kind)
                sweep.plan(Trial(0, setting, sweep.seeds[0]), planning, resume=False)
        except InputError as error:
            for found in error.diagnostics:
                if found.severity == "error":
                    errors.setdefault(str(found), _blamed(found, setting, sweep))
                else:
                    listener.warn(found)
        if len(errors) >= MOST_ERRORS:
            break
    if errors:
        raise InputError({str(found): found for found in errors.values()}.values())
    _refuse_inert_keys(sweep.search, networks)
    if (
        sweep.search.metric == "val_loss"
        and len({recipe_of(n.graph) for n in networks.values()}) > 1
    ):
        problem = "the recipes' losses are on different scales"
        raise refusal("--metric val_loss", problem, "rank them by map or best_map")
    measures = {task_of(network).measure for network in networks.values()}
    if len(measures) > 1:
        raise refusal("--cfg", "classifiers and detectors cannot be ranked together", "sweep each")
    if sweep.search.measure not in (MAP, *measures):
        raise refusal("--metric", "a detector has no top-1 accuracy", "use map or best_map")
    measure = measures.pop().on(sweep.scans.scores_training_images)
    return replace(sweep, search=replace(sweep.search, measure=measure))


def _checked_network(sources: Sources, listener: Listener, scans: ScanCache) -> Network:
    """No image is looked at, unless the tile follows from the boxes."""
    reading = Reading(listener, scans=scans)
    _, model = read_inputs(sources, reading, training=True)
    if model:
        recipe_of(model.network.graph).check(model.cfg, reading.problems)
    reading.conclude()
    assert model
    return model.network


def _probes(search: Search) -> list[Setting]:
    """Every combination of a grid. Of a sampled search, those of its choices and ranges' ends."""
    if search.is_grid:
        return list(search.grid())
    values = [_telling_values(dimension) for dimension in search.dimensions]
    if math.prod(map(len, values)) <= MOST_PROBES:
        return list(itertools.product(*values))
    first = tuple(labels[0] for labels in values)
    return [(*first[:i], v, *first[i + 1 :]) for i, labels in enumerate(values) for v in labels]


def _telling_values(dimension: Dimension) -> list[str]:
    if isinstance(dimension, Categorical):
        return dimension.labels()
    numbers = dimension.low, dimension.low + (dimension.step or 0), dimension.high
    return list(dict.fromkeys(map(dimension.label, numbers)))


def _blamed(found: Diagnostic, setting: Setting, sweep: Sweep) -> Diagnostic:
    """Point at the `--grid` or the line of the search, since the user typed no such `--set`."""
    search = sweep.search
    values = search.assignments(setting)
    for dimension in search.dimensions:
        if any(found.where.file == f"--set {key}={values[key]}" for key in dimension.keys):
            return replace(found, where=dimension.where)
    in_cfg = os.path.basename(found.where.file) == os.path.basename(
        sweep.sources(setting).cfg or ""
    )
    if in_cfg or found.where.file.startswith("--set "):
        return replace(found, problem=f"with {search.describe(setting)}, {found.problem}")
    return found


def _refuse_inert_keys(search: Search, networks: dict[Setting, Network]) -> None:
    for index, dimension in enumerate(search.dimensions):
        if dimension.size < 2 or set(dimension.keys) & set(FILE_KEYS):
            continue
        problem = f"every value of {search.names[index]} would train the same way"
        fixes = [_idle_fix(key, each) for key in dimension.keys for each in networks.values()]
        if all(fixes):
            raise refusal(dimension.where, problem, f"this recipe ignores it: {fixes[0]}")
        alike: dict[object, set[Network]] = {}
        for setting, network in networks.items():
            alike.setdefault((setting[:index], setting[index + 1 :]), set()).add(network)
        if all(len(group) == 1 for group in alike.values()):
            fix = "remove it: this cfg ignores the key there, or a later key replaces it"
            raise refusal(dimension.where, problem, fix)


def _idle_fix(key: str, network: Network) -> str | None:
    """What to do instead, if the recipe ignores `key`, which is written as for `--set`."""
    section, _, name = key.partition(".")
    in_reach = SECTION_ALIASES.get(section, section) in ("net", *HEAD_SECTIONS) or (
        section.isdecimal() and int(section[:9]) in network.graph.heads
    )
    return recipe_of(network.graph).idle_keys().get(name) if in_reach else None
