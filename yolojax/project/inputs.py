"""Reading a cfg and a data set, and checking that they fit. No JAX, so bad input fails at once."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from yolojax.cfg.build import Cfg
from yolojax.cfg.bundled import find_cfg, is_bundled
from yolojax.cfg.edits import Adaptation, read_edited_cfg
from yolojax.data.census import census
from yolojax.data.dataset import (
    Dataset,
    Scanner,
    Tolerance,
    class_entries,
    is_clutter,
    list_entries,
)
from yolojax.data.label_paths import NAMES_FILE
from yolojax.data.paths import Locator
from yolojax.data.scans import Scans
from yolojax.data.small_objects import check_object_sizes
from yolojax.diagnostics import InputError, Location, Problems, did_you_mean, excerpt, refusal
from yolojax.display.listener import Listener
from yolojax.formats.class_names import Places, listed, numbered
from yolojax.formats.class_rows import NEVER, with_classes
from yolojax.formats.datafile import DataFile, read_datafile, read_names
from yolojax.formats.text import Entry, near_match
from yolojax.formats.weights import Weights, check_whole, read_weights
from yolojax.project import downloads
from yolojax.project.learned_classes import STATE_THEM, ClassChange, LearnedClasses
from yolojax.project.run_files import RunFiles
from yolojax.project.shipped_inputs import shipped_model, stand_in_cfg
from yolojax.project.tasks import (
    USUAL_TOP,
    Kind,
    check_kind,
    kind_of_cfg,
    kind_of_data,
    kind_of_export,
)
from yolojax.project.tile_settings import fitted_to_tiles, tiled_as, with_derived_tile
from yolojax.project.trained import check_decoding, learned_cfg
from yolojax.recipes import recipes_for
from yolojax.spec.network import Network
from yolojax.spec.tiling import AUTO, Resolution

Split = Literal["train", "valid", "test", "difficult"]


@dataclass(frozen=True)
class Sources:
    """The user's files, and how to read them."""

    cfg: str | None = None
    data: str | None = None
    weights: str | None = None
    names: str | None = None
    overrides: tuple[str, ...] = ()
    adapt: bool = False
    tolerance: Tolerance = field(default_factory=Tolerance)
    weights_names: str | None = None
    kind: Kind | None = None  # of the network, if the command takes only one
    top: int | None = None  # in place of the `.data` file's


def read_project_cfg(
    path: str, overrides: Sequence[str], adaptation: Adaptation | None, problems: Problems
) -> tuple[Cfg, list[str]]:
    """`read_edited_cfg`, and a check that the recipe that the cfg names exists."""
    cfg, written = read_edited_cfg(path, overrides, adaptation, problems)
    if (name := cfg.network.graph.recipe) not in (known := recipes_for(cfg.network.graph)):
        fix = did_you_mean(name, known) or f"use {', '.join(known)}"
        raise refusal(
            cfg.sections[0].place("recipe"), f"{excerpt(f'recipe={name}')} is unknown", fix
        )
    return cfg, written


def _identity(image: str) -> str:
    """`init` gives each list its own link to an image."""
    return os.path.realpath(image) if os.path.islink(image) else os.path.abspath(image)


class Inputs:
    """Reads all that it can, leaving None for what failed and the reasons in `problems`."""

    def __init__(
        self,
        sources: Sources,
        listener: Listener,
        *,
        training: bool = False,
        check_classes: bool = True,
        scans: Scans | None = None,
        runs_exports: bool = False,
    ) -> None:
        self.shipped = shipped_model(sources.weights, runs_exports)
        self.sources, self.listener, self.problems = sources, listener, Problems()
        self._scans, self._is_training, self._is_tiling_settled = scans, training, False
        self.data: DataFile | None = None
        self.cfg: Cfg | None = None
        self.is_adapted = False
        self._names: list[str] = []
        self._names_path: str | None = None
        self._counts: dict[Location, int] = {}  # of classes, by where they were read
        self._located: dict[str, str | None] = {}
        if sources.data:
            with self.problems.collecting():
                self.data = read_datafile(sources.data, self.problems)
        kind = kind_of_export(self.shipped) if self.shipped else kind_of_cfg(sources.cfg)
        kind = kind or sources.kind or kind_of_data(self.data)
        check_kind(kind, sources.kind, sources.cfg or "")
        self.classifies, self._sought = kind == "classifier", list[str]()
        if self.classifies:
            self._read_class_lists()
        else:
            self._read_names()
        self.learned = LearnedClasses(
            sources.weights, sources.weights_names, self.problems, listener, not self.classifies
        )
        with self.problems.collecting():
            if self.shipped:
                self.learned.record(self.shipped.names)
                self.cfg = stand_in_cfg(
                    self.shipped, sources.overrides, self.classes, self.problems
                )
            elif sources.cfg:
                self.cfg = self._read_cfg(find_cfg(sources.cfg), training)
        if check_classes:
            self._check_class_counts()
        count = self.classes or 0
        is_own = training or self._names  # a run must not record names that its data never gave
        names = self._names if is_own else self.learned.default_names(count)
        self.names = names or numbered(count)
        stated = self.data.count("top", self.problems) if self.data and self.classifies else None
        self.top = min(sources.top or stated or USUAL_TOP, max(count, 1))

    @property
    def classes(self) -> int | None:
        """The data's own word comes first, so that a wrong cfg is not blamed on the labels."""
        from_cfg = self.cfg.network.graph.classes if self.cfg else None
        return next(iter(self._counts.values()), from_cfg)

    def has(self, key: str) -> bool:
        return self.data is not None and key in self.data.entries

    def locate(self, key: str) -> str | None:
        """The file that a key of the `.data` names. Its absence is an error."""
        if self.data is None or key in self._located:
            return self._located.get(key)
        found, entry = None, self.data.entries.get(key)
        locator = Locator([self.data.path], self.problems)
        if entry is None and key == "test" and (found := self._test_list()):
            self.listener.note(f"There is no test key, so {found} is used")
        elif entry is None:
            self.problems.error(
                Location(self.data.path), f"there is no {key} key", f"add {key} = {key}.txt"
            )
        elif (found := locator.find(entry)) is None:
            hint = locator.find(Entry(f"{self.data.plain(key)}.txt", entry.where))
            problem = f"{key} = {excerpt(entry.value, 200)}: no such file ({locator.tried(entry)})"
            self.problems.error(
                entry.where, problem, near_match(hint.removesuffix(".txt") if hint else entry.value)
            )
        self._located[key] = found
        return found

    def _test_list(self) -> str | None:
        assert self.data
        path = os.path.join(os.path.dirname(self.data.path), "test.txt")
        return path if os.path.isfile(path) else None

    def dataset(
        self, split: Split, *, training: bool = False, labelled: bool = True
    ) -> Dataset | None:
        if self.data is None or (path := self.locate(split)) is None:
            return None
        if self.classifies and labelled and not self._sought:
            if not (self.has("labels") or self.has("names")):
                self.locate("labels")  # which reports it
            return None
        self.settle_tiling()
        resolution = self.cfg.network.resolution if self.cfg else None
        scanner = self._scanner(path, resolution, training, self.problems)
        with self.problems.collecting():
            errors = self.problems.errors
            if self._scans and labelled:
                dataset = self._scans.scan(scanner, self.listener.track)
            else:
                dataset = scanner.scan(self.listener.track, labelled)
            if labelled and split != "difficult" and self.problems.errors == errors:
                if self.cfg and training and self._is_training:
                    self.cfg = fitted_to_tiles(self.cfg, dataset, self.is_adapted, self.listener)
                self._check_boxes(dataset, training)
            return dataset
        return None

    def _scanner(
        self, path: str, resolution: Resolution | None, training: bool, problems: Problems
    ) -> Scanner:
        assert self.data
        homes, tolerance = [self.data.path], self.sources.tolerance
        sought = tuple(self._sought)
        return Scanner(path, homes, self.classes, resolution, training, tolerance, problems, sought)

    def settle_tiling(self, resumed: RunFiles | None = None) -> None:
        """May replace `cfg`. Reading a list or the weights does this too, if nothing has yet."""
        if self._is_tiling_settled or self.classifies or not self.cfg:
            return
        self._is_tiling_settled = True
        with self.problems.collecting():
            if resumed:
                self.cfg = tiled_as(resumed.effective_cfg, self.cfg, self.listener)
            is_anew = self._is_training and self.cfg.network.tiling.tile == AUTO
            if self.sources.weights and not (is_anew or self.shipped):
                earlier = RunFiles.that_wrote(self.sources.weights).effective_cfg
                self.cfg = tiled_as(earlier, self.cfg, self.listener)
            if self.cfg.network.tiling.tile == AUTO:
                self.cfg = with_derived_tile(self.cfg, self._any_labelled(), self.listener)

    def _any_labelled(self) -> Dataset | None:
        """The training list, or else the next best. Its problems are left to `dataset`."""
        self._scans = self._scans or Scans()
        for split in filter(self.has, ("train", "valid", "test")):
            assert self.data
            with (ignored := Problems()).collecting():
                if path := Locator([self.data.path], ignored).find(self.data.entries[split]):
                    scanner = self._scanner(path, None, split == "train", ignored)
                    return self._scans.scan(scanner, self.listener.track)
        return None

    def scoring_sets(self) -> tuple[Dataset | None, Dataset | None]:
        """The `valid` and `difficult` lists. As in Darknet, `train` can stand in for `valid`."""
        if self.data and not self.has("valid") and self.has("train"):
            measure = "the accuracy" if self.classifies else "mAP"
            problem = f"there is no valid key, so {measure} measures the training images"
            self.problems.warn(
                Location(self.data.path), problem, "add valid = a list of held-out images"
            )
            return self.dataset("train"), None
        has_hard = self.has("difficult") and not self.classifies
        return self.dataset("valid"), self.dataset("difficult") if has_hard else None

    def conclude(self) -> None:
        """Raise with every problem if there is an error, and otherwise pass the warnings on."""
        self.problems.raise_if_failed()
        for warning in self.problems.diagnostics:
            self.listener.warn(warning)

    def weights_file(self) -> str:
        """Downloads published weights, but not for a command that is about to be refused."""
        assert self.sources.weights
        if self.problems.errors and downloads.is_fetched(self.sources.weights):
            raise InputError([])
        return downloads.find_weights(self.sources.weights, self.listener)

    def for_detection(self) -> tuple[Network, Weights]:
        """Read the weights, which must be whole, give them the wanted classes, and `conclude`."""
        self.settle_tiling()
        if self.cfg and self.sources.weights:
            with self.problems.collecting():
                path, network = self.weights_file(), self.cfg.network
                weights = read_weights(path, network)
                fits = len(self.names) == network.graph.classes  # or that is reported
                if fits and (change := self.learned.change(weights, network, self.names)):
                    weights = with_classes(weights, network, change.places, NEVER)
                    self._report(change, network)
                check_whole(weights, path, network)
                learned, heads = (
                    learned_cfg(self.sources.weights, self.cfg),
                    self.cfg.network.graph.heads,
                )
                check_decoding(self.sources.weights, learned, self.cfg, heads, self.problems)
        self.conclude()
        assert self.cfg
        return self.cfg.network, weights

    def for_shipped(self) -> tuple[Network, Places | None]:
        """`for_detection` for an export, with the file's number of each class, if they differ."""
        assert self.shipped
        self.settle_tiling()
        change = None
        with self.problems.collecting():
            if self.cfg and (
                change := self.learned.change_of_export(self.shipped.names, self.names)
            ):
                self._report(change, self.cfg.network)
        self.conclude()
        assert self.cfg
        return self.cfg.network, change.places if change else None

    def _report(self, change: ClassChange, network: Network) -> None:
        where = Location(str(self.sources.weights))
        problem = f"these weights learned {change}, which are matched by name"
        if change.new:
            problem += f"; {listed(change.new)} cannot be detected"
        if len(change.new) == len(change.wanted):
            problem = f"these weights learned {change}, and none of {listed(change.wanted)}"
            raise refusal(where, problem, f"train them first, or if that is wrong, {STATE_THEM}")
        self.problems.warn(where, problem, STATE_THEM * bool(change.new and change.dropped))
        if change.dropped and any(
            getattr(h, "softmax", False) for h in network.graph.heads.values()
        ):
            problem = "under softmax, objects of the classes left out may be taken for the others"
            self.problems.warn(where, problem, "train on the new list, or name every class")

    def check_overlap(self, train: Dataset, valid: Dataset) -> None:
        trained = set(map(_identity, train.images))
        for image, position in zip(valid.images, valid.positions, strict=True):
            if _identity(image) in trained:
                problem = f"{image} is in both train and valid, which flatters the score"
                where = Location(valid.source, position if os.path.isfile(valid.source) else None)
                self.problems.warn(where, problem, "keep it in one", "in-both")

    def describe(self, split: str, dataset: Dataset) -> str:
        return dataset.describe(split, self.names)

    def _read_names(self) -> None:
        with self.problems.collecting():
            if path := self.sources.names or (
                self.locate("names") if self.has("names") else self._folder_names()
            ):
                self._names, self._names_path = read_names(path, self.problems), path
                self._counts[Location(path)] = len(self._names)
        if self.data and "classes" in self.data.counts:
            self._counts[self.data.entries["classes"].where] = self.data.counts["classes"]

    def _read_class_lists(self) -> None:
        """Paths are searched for the `labels`, and results show the `names`. Either can serve as
        both. Darknet's own lists for ImageNet go on beyond `classes`."""
        stated = self.data.counts.get("classes") if self.data else None
        located = [self.locate(key) for key in ("labels", "names") if self.has(key)]
        for path in dict.fromkeys(filter(None, [*located, self.sources.names])):
            with self.problems.collecting():
                names = read_names(path, self.problems)
                if stated and len(names) > stated:
                    problem = f"only the first {stated} of {len(names)} names are classes"
                    self.problems.warn(Location(path), problem, "check the .data file's classes")
                self._names, self._names_path = names[:stated], path
                self._sought = self._sought or self._names
                self._counts[Location(path)] = len(self._names)
        if self.data and stated:
            self._counts[self.data.entries["classes"].where] = stated

    def _folder_names(self) -> str | None:
        """Roboflow puts the names inside each split's folder."""
        if not self.data or not (
            entry := self.data.entries.get("train") or self.data.entries.get("valid")
        ):
            return None
        folder = Locator([self.data.path], Problems()).find(entry)  # `locate` reports on it later
        path = os.path.join(folder or "", "_darknet.labels")
        return path if folder and os.path.isfile(path) else None

    def _read_cfg(self, path: str, training: bool) -> Cfg:
        adaptation = None
        adapts = self.sources.adapt or is_bundled(path)
        if self.classes and (adapts or (not training and self._has_other_classes(path))):
            adaptation = Adaptation(self.classes, self._listed_images() if training else None)
            self.is_adapted = True
        cfg, written = read_project_cfg(path, self.sources.overrides, adaptation, self.problems)
        if written:
            self.listener.note(
                f"Adapted {os.path.basename(path)} to the data: {', '.join(written)}"
            )
        return cfg

    def _has_other_classes(self, path: str) -> bool:
        """Whether the cfg is for another number of classes, which can be matched by name."""
        with Problems().collecting():
            if self.sources.weights and self._names:
                cfg, _ = read_edited_cfg(path, self.sources.overrides, None, Problems())
                count = cfg.network.graph.classes
                return count != self.classes and self.learned.include_any(self._names, count)
        return False

    def _listed_images(self) -> int:
        with Problems().collecting():  # the scan reports a bad list
            if path := self.locate("train"):
                entries = (class_entries if self.classifies else list_entries)(path)
                return sum(not is_clutter(entry) for entry in entries)
        return 0

    def _check_class_counts(self) -> None:
        counts = dict(self._counts)
        if self.cfg:
            counts[self.cfg.classes_place()] = self.cfg.network.graph.classes
        if len(set(counts.values())) < 2:
            return
        problem = "the class counts differ: " + ", ".join(
            f"{n} in {where}" for where, n in counts.items()
        )
        *_, where = counts
        adaptable = bool(self.cfg and where.line)  # not a count that came from --set
        if self.sources.adapt and self.cfg and counts[where] == self.classes:
            self.problems.warn(where, problem, f"the {self.classes} names are used")
        else:
            self.problems.error(
                where,
                problem,
                "make them agree" + ", or pass --adapt to fit the cfg to the names" * adaptable,
            )

    def _check_boxes(self, dataset: Dataset, training: bool) -> None:
        where, labels = Location(dataset.source), dataset.labels()
        if not len(labels):
            fix = "check the label files: CVAT, for one, exports polygons as empty files"
            (self.problems.error if training else self.problems.warn)(
                where, "no image has a box", fix
            )
        elif self.cfg and not self.classifies:
            check_object_sizes(self.cfg.network, dataset, self.problems)
        if not (training and len(labels)):
            return
        example = "image" if self.classifies else "box"
        for label in sorted(set(range(len(self.names))) - set(labels.tolist())):
            problem = f"class {label} ({self.names[label]}) has no training {example}"
            place = Location(self._names_path, label + 1) if self._names_path else where
            self.problems.warn(place, problem, "add examples or remove the class", "empty-class")
        if self.classifies:
            return
        self._check_labelimg_names(dataset)
        if self.cfg:
            self._check_crowding(dataset, self.cfg)

    def _check_labelimg_names(self, dataset: Dataset) -> None:
        for folder in dict.fromkeys(map(os.path.dirname, dataset.images)) if self._names else ():
            path = os.path.join(folder, NAMES_FILE)
            with Problems().collecting():
                if os.path.isfile(path) and read_names(path, Problems()) != self._names:
                    problem = (
                        f"labelImg's class list differs from {self._names_path}, which is used"
                    )
                    self.problems.warn(
                        Location(path), problem, "check the order of the names", "classes-txt"
                    )

    def _check_crowding(self, dataset: Dataset, cfg: Cfg) -> None:
        limit, (*_, most, panes) = cfg.network.sampling.max, census(cfg.network, dataset)
        if most * panes > limit:
            one, mixed = "an image", f", and {panes} images are mixed into one"
            if cfg.network.tiling.size:
                one, mixed = "a tile", f", and a window can reach into {panes} tiles"
            problem = f"{one} has {most} boxes{mixed * (panes > 1)}, so max={limit} can cut some"
            where = cfg.sections[max(cfg.network.graph.heads) + 1].place("max")
            self.problems.warn(where, problem, f"set max={most * panes} in every head")
