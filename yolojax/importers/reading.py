"""Reading a data set and a cfg, and checking them as training will. Nothing is written."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from yolojax.cfg.build import Cfg
from yolojax.cfg.bundled import find_cfg
from yolojax.cfg.edits import Adaptation
from yolojax.dataset.chunks import chunks, reading_pool
from yolojax.dataset.cleaning import BoxCleaner, is_visible
from yolojax.dataset.dataset import Dataset, Tolerance
from yolojax.diagnostics import Location, Problems, refusal
from yolojax.display.listener import Listener
from yolojax.formats.classes import are_numbered
from yolojax.formats.datafile import NameSource, read_names
from yolojax.importers import sources, splits
from yolojax.importers.class_folders import check_classes
from yolojax.importers.collection import Collection, Item
from yolojax.importers.drawing import draw
from yolojax.importers.joining import join
from yolojax.importers.normalize_boxes import Geometry, normalize_boxes
from yolojax.importers.numbered_labels import take_model_labels
from yolojax.media.images import ODDITIES, ImageError, inspect_image, read_orientation
from yolojax.project.model import read_project_cfg
from yolojax.recipes import recipe_of
from yolojax.spec.tiling import AUTO, OFF, Resolution
from yolojax.tasks import CLASSIFICATION, DETECTION, task_of
from yolojax.tiling.tile_size import fitted_to_tiles, with_derived_tile


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """docs/datasets.md explains each."""

    sources: Sequence[str]
    copied: Sequence[str] = ()  # the sources whose images cannot be linked to
    images: str | None = None
    names: NameSource | None = None
    spare_names: Sequence[str] = ()  # for numbered labels that have none
    format: str | None = None
    may_classify: bool = False  # whether a folder for each class counts without `format`
    sizes_from: str | None = None
    keep_difficult: bool = False
    backgrounds: bool = False
    fully_labelled: bool = False
    former_sides: Mapping[str, str] = field(default_factory=dict)  # by the digests of images
    is_for_training: bool = True  # or else only to be scored, with the split that it has
    valid_percent: float = 20.0
    seed: int = 0
    tolerance: Tolerance = field(default_factory=Tolerance)

    @property
    def draw(self) -> tuple[float, ...]:
        return self.seed, self.valid_percent


def read_sources(
    options: ImportOptions, project: Collection | None, problems: Problems, listener: Listener
) -> Collection:
    """All the sources as one, after the `project` that they extend."""
    wanted = read_names(options.names, problems) if options.names else []
    is_joined = bool(project) or len(options.sources) > 1
    earlier = list(project.items) if project else []
    sides = splits.of_sources(options.sources)
    whole = None if sides else project  # the sides of one data set are first joined to each other
    for source in options.sources:
        part = Collection(
            sources.list_source(source, options.images, problems), options.tolerance, problems
        )
        if is_joined:
            part.spare_names = wanted or (project.names if project else [])
        else:
            part.names, part.spare_names = wanted, list(options.spare_names)
        _read_source(source, part, sides.get(source), options, listener)
        for item in part.items:
            item.is_copied = source in options.copied
        if is_joined:
            whole = _joined(whole, part, source, wanted, options.fully_labelled or bool(sides))
    whole = whole or part
    if sides and project:
        whole = _joined(project, whole, options.sources[0], wanted, options.fully_labelled)
    if sides:
        splits.ensure_valid(whole)
    if options.is_for_training:
        settled = {id(item) for item in earlier}
        draw(whole, options.valid_percent, options.seed, settled, options.former_sides, listener)
    for item in whole.part(None):
        item.split = "train"
    _check_overlap(whole)
    if whole.task is CLASSIFICATION and whole.names:
        check_classes(whole, Location(options.sources[0]))
    for item in (item for item in whole.items if project and not os.path.exists(item.image)):
        fix = "restore it, or add its source again from where that is now"
        problems.warn(Location(item.image), "this link leads nowhere", fix, "dead-link")
    if whole.is_drawn:
        _limit_before_the_draw(whole, Location(options.sources[0]))
    return whole


def _joined(
    whole: Collection | None, part: Collection, source: str, wanted: list[str], is_complete: bool
) -> Collection:
    whole = whole or Collection(part.files, part.tolerance, part.problems, task=part.task)
    if whole.task != part.task:
        problem = "boxes and folders of classes cannot be joined"
        raise refusal(source, problem, "make a project for each kind")
    _check_named(source, part, whole)
    join(whole, part, wanted, is_complete)
    whole.settings = part.settings | whole.settings
    return whole


def _check_named(source: str, part: Collection, whole: Collection) -> None:
    lists = part.names, whole.names
    if (
        all(lists)
        and sum(map(are_numbered, lists)) == 1
        and set(part.names).isdisjoint(whole.names)
    ):
        problem = "classes are joined by name, and this or an earlier source has only numbers"
        raise refusal(source, problem, "put a classes.txt in it, or pass --names FILE")


def _read_source(
    source: str,
    collection: Collection,
    side: str | None,
    options: ImportOptions,
    listener: Listener,
) -> None:
    files, may_add_classes = collection.files, not collection.names
    kind, paths = sources.recognise_source(source, options.format, collection, options.may_classify)
    listener.note(f"Reading {source} as {kind.title}")
    next_door = kind.names_each_image and not (files.images or options.images)
    if next_door:
        sources.look_next_door(collection)
    kind.collect(paths, collection)
    if next_door:
        sources.report_next_door(collection)
    if collection.task is DETECTION:
        take_model_labels(collection, may_add_classes)
        splits.discount_class_folders(collection)
    _drop_repeats(collection)
    measured = _measure(collection, listener)
    normalize_boxes(measured, collection, options.sizes_from, options.keep_difficult)
    _check_lost(collection, Location(source))
    _check_unlabelled(collection, Location(source), options.backgrounds)
    splits.settle(collection, side)


def check_split(collection: Collection, split: str, resolution: Resolution | None) -> Dataset:
    """The split as training will use it, under the same limits, so that it is not refused later."""
    items, problems, tolerance = collection.part(split), collection.problems, collection.tolerance
    where = Location(collection.files.root)
    cleaner = BoxCleaner(problems, split == "train", resolution)
    dataset = collection.dataset(split, cleaner)
    if not collection.is_drawn:
        cleaner.check_share(Location(f"{where} ({split})"), tolerance.bad)
    if split == "train" and not (any(map(len, dataset.boxes)) or problems.errors):
        fix = "export the data set with its boxes"
        if any(item.difficult or item.record.ignored for item in items):
            fix = "all are marked as difficult or as crowds: pass --keep-difficult to use them"
        problems.error(where, "no training image has a box", fix)
    return dataset


def adapted_cfg(
    name: str,
    overrides: Sequence[str],
    collection: Collection | None,
    keeps_length: bool,
    problems: Problems,
    listener: Listener,
) -> Cfg:
    """`collection` is None if the data set could not be read; the cfg is checked all the same."""
    classes = len(collection.names) if collection else 0
    images = None if keeps_length else len(collection.part("train")) if collection else 0
    adaptation = Adaptation(classes or 1, images, is_saved=True)
    cfg, _ = read_project_cfg(find_cfg(name), overrides, adaptation, problems)
    recipe_of(cfg.network.graph).check(cfg, problems)
    if collection and collection.task != task_of(cfg.network):
        problem = f"the data set is for a {collection.task.name}, and this cfg is not"
        raise refusal(name, problem, "leave out --cfg")
    if classes and cfg.network.graph.classes != classes:
        problem = f"the data set has {classes} classes"
        problems.error(cfg.classes_place(), problem, "leave the count to init")
    if cfg.network.tiling.tile != OFF and collection and collection.part("train"):
        train = collection.every_training_box()
        if cfg.network.tiling.tile == AUTO:
            cfg = with_derived_tile(cfg, train, listener)
        cfg = fitted_to_tiles(cfg, train, not keeps_length, listener)
    return cfg


def _limit_before_the_draw(collection: Collection, where: Location) -> None:
    """The limit on empty boxes holds for the whole set, so that no seed decides it.

    Training will apply it to each list, so a list that has drawn too many is written without them.
    """
    whole, limit = BoxCleaner(Problems(), True, None), collection.tolerance.bad
    for items in map(collection.part, ("train", "valid")):
        rows = [pair for item in items for pair in item.rows]
        whole.clean(rows)
        empty = [pair for pair in rows if not is_visible(pair[1])]
        if 100 * len(empty) > limit * len(rows):
            BoxCleaner(collection.problems, True, None).clean(empty)
            for item in items:
                item.rows = [pair for pair in item.rows if is_visible(pair[1])]
    whole.problems = collection.problems
    whole.check_share(where, limit)


def _drop_repeats(collection: Collection) -> None:
    """An image may be described twice, as by `all.json` and `train.json`, but not differently."""
    first: dict[str, Item] = {}
    kept: dict[tuple[str, str | None], Item] = {}
    for item in sorted(collection.items, key=lambda item: item.split is None):
        other = first.setdefault(item.image, item)
        if _described(item) != _described(other):
            problem = f"{item.image} has other boxes in {other.where}"
            fix = "remove one, or give the right file or folder as the SOURCE"
            collection.problems.error(item.where, problem, fix, "two-annotations")
        if item.split or other is item:
            kept.setdefault((item.image, item.split), item)
    collection.items = list(kept.values())


def _described(item: Item) -> set[object]:
    return {box[1:] for box in item.annotation.boxes} if item.annotation else set()


def _measure(collection: Collection, listener: Listener) -> list[tuple[Item, Geometry]]:
    """Leaves only the items whose images can be read."""
    exif, items, measured = collection.tolerance.exif, collection.items, []

    def measure(item: Item) -> tuple[Geometry, list[str]] | ImageError:
        try:
            facts, oddities = inspect_image(item.image, exif)
            item.known_size, item.facts = facts.size, facts
            return Geometry(facts.size[::-1], read_orientation(item.image)), oddities
        except ImageError as error:
            return error

    with reading_pool() as pool:
        for chunk in chunks(items, listener.track, "Reading the images"):
            for item, found in zip(chunk, pool.map(measure, chunk), strict=True):
                if isinstance(found, ImageError):
                    problem = f"{item.image} {found}"
                    collection.lose(item.image, item.where, problem, "replace it", "bad-image")
                    continue
                measured.append((item, found[0]))
                for oddity in found[1]:  # an annotation's size says more about a rotation
                    if oddity != "rotated" or (exif and not item.annotation):
                        collection.problems.warn(Location(item.image), *ODDITIES[oddity], oddity)
    collection.items = [item for item, _ in measured]
    return measured


def _check_lost(collection: Collection, where: Location) -> None:
    lost, limit = len(collection.lost), collection.tolerance.bad
    listed = lost + len({item.image for item in collection.items})
    if not (listed or collection.problems.errors):
        problem, fix = "there are no images", "name their folder with --images"
        found = len(collection.files.images)
        if found:
            problem = f"the labels describe none of the {found} images here"
            fix = f"export them again, or if they are for other images, {fix}"
        collection.problems.error(where, problem, fix)
    if 100 * lost > limit * listed:
        problem = f"{lost} of {listed} images are missing or unreadable, over {limit:g}%"
        fix = "restore them, name their folder with --images, or raise --max-bad"
        collection.problems.error(where, problem, fix)


def _check_unlabelled(collection: Collection, where: Location, are_backgrounds: bool) -> None:
    """An image with no label file may be full of objects, but Darknet's lists mean a background."""
    problems, limit, told = collection.problems, collection.tolerance.unlabelled, set[str]()
    for split in (None, "train", "valid", "test"):
        items = collection.part(split)
        unlabelled = [item for item in items if not item.labelled]
        too_many = 100 * len(unlabelled) > limit * len(items)
        summary = f"{len(unlabelled)} of {len(items)} {f'{split} ' if split else ''}images"
        if too_many and split == "test":  # which is often published without its labels
            problems.warn(where, f"{summary} have no label file, so that split is left out")
            collection.items = [item for item in collection.items if item.split != split]
            continue
        for item in (item for item in unlabelled if item.image not in told):
            told.add(item.image)
            if item.is_listed and not are_backgrounds:
                problem = "the image has no label file, and counts as background"
                problems.warn(
                    Location(item.image), problem, "add one, empty if that is right", "unlabelled"
                )
            elif not are_backgrounds:
                problem = "the image has no label file, and is left out"
                fix = "label it, or pass --backgrounds if such images show no object"
                problems.warn(Location(item.image), problem, fix, "left-out")
        if too_many:
            fix = "add the labels, or raise --max-unlabelled"
            problems.error(where, f"{summary} have no label file", fix)
    if not are_backgrounds:
        collection.items = [item for item in collection.items if item.labelled or item.is_listed]


def _check_overlap(collection: Collection) -> None:
    trained = {item.image for item in collection.part("train")}
    for item in collection.part("valid"):
        if item.image in trained:
            problem = f"{item.image} is in both train and valid, so it cannot give a fair score"
            collection.problems.warn(item.where, problem, "keep it in one", "in-both")
