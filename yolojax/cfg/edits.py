"""Changes to a cfg in memory: the user's `--set`, and adapting it to a data set."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from yolojax.cfg.build import Cfg, build_cfg, count_key, parse_section
from yolojax.cfg.sections import Section, classifies, read_sections, sections_of_text
from yolojax.diagnostics import InputError, Location, Problems, did_you_mean
from yolojax.formats.text import Entry
from yolojax.spec.network import HEAD_SECTIONS, SECTION_ALIASES

ITERATIONS_PER_CLASS = 2000
FEWEST_ITERATIONS = 6000
CLASSIFIER_EPOCHS, FEWEST_CLASSIFIER_ITERATIONS = 100, 1000

_OVERRIDE = re.compile(r"(\w+)\.(\w+)=([^=#;\[\]]+)", re.ASCII)


@dataclass(frozen=True)
class Adaptation:
    """What a cfg is adapted to. Without a count of training `images`, its schedule stays."""

    classes: int
    images: int | None = None
    is_saved: bool = False  # as a new cfg, which must then be fit to train as it stands


def read_edited_cfg(
    path: str,
    overrides: Sequence[str],
    adaptation: Adaptation | None,
    problems: Problems,
    text: str = "",
) -> tuple[Cfg, list[str]]:
    """The cfg after `--set` and adapting, and each `key=value` that adapting wrote.

    A `text` stands in for the file's.
    An error that is in `problems` already, such as one in the data, does not stop these checks.
    If the cfg has errors of its own, they are added to `problems`, and an empty error is raised.
    """
    own = Problems()
    try:
        sections = sections_of_text(text, path, own) if text else read_sections(path, own)
        _apply_overrides(sections, overrides, own)
        written = _adapt(sections, adaptation, own) if adaptation else []
        return build_cfg(path, sections, own), written
    except InputError as error:
        own.extend(found for found in error.diagnostics if found not in own.diagnostics)
        raise InputError([]) from None
    finally:
        problems.extend(own.diagnostics)


def with_overrides(cfg: Cfg, overrides: Sequence[str]) -> Cfg:
    draft = cfg.draft()
    problems = Problems()
    _apply_overrides(draft, overrides, problems)
    problems.raise_if_failed()
    return cfg.revised(draft)


def with_subdivisions(cfg: Cfg, subdivisions: int) -> Cfg:
    """The same images per update, in more or fewer mini-batches."""
    batching, draft = cfg.network.batching, cfg.draft()
    if subdivisions != batching.subdivisions:
        for key, value in (("batch", batching.images), ("subdivisions", subdivisions)):
            draft[0].entries[key] = Entry(str(value), draft[0].place(key))
    return cfg.revised(draft)


def with_length(cfg: Cfg, iterations: int, flag: str) -> Cfg:
    """The whole schedule in so many iterations. Only `--set` outranks the `flag` that asks."""
    draft = cfg.draft()
    if not has_chosen_length(cfg):
        if iterations != cfg.network.schedule.max_batches:
            set_length(draft[0], iterations)
            shorten_burn_in(draft[0])
        draft[0].entries["max_batches"] = Entry(str(iterations), Location(flag))
    return cfg.revised(draft)


def has_chosen_length(cfg: Cfg) -> bool:
    return cfg.sections[0].is_set("max_batches")


def outranked(flag: str) -> str:
    return f"Ignored {flag}, since --set net.max_batches has the last word"


def _apply_overrides(sections: list[Section], overrides: Sequence[str], problems: Problems) -> None:
    """`SECTION.KEY=VALUE` changes every section of that name, or the layer of that number."""
    for override in overrides:
        where = Location(f"--set {override}")
        match = _OVERRIDE.fullmatch("".join(override.split()))
        if not match:
            problems.error(where, "expected SECTION.KEY=VALUE", "for example net.max_batches=6000")
            continue
        name, key, value = match.groups()
        targets = _select(sections, SECTION_ALIASES.get(name, name))
        if not targets:
            fix = did_you_mean(name, {section.name for section in sections})
            problems.error(
                where, f"the cfg has no section {name}", fix or "use net, yolo or a layer's number"
            )
        for section in targets:
            section.entries[key] = Entry(value, where)
        if key in ("classes", "mask", "num"):
            _fit_filters(sections)


def _select(sections: list[Section], name: str) -> list[Section]:
    if name.isdecimal():
        return sections[1:][int(name[:9]) :][:1]
    names = HEAD_SECTIONS if name == "yolo" else (name,)
    return [section for section in sections if section.name in names]


def _fit_filters(sections: list[Section]) -> None:
    for before, section in itertools.pairwise(sections):
        if section.name in HEAD_SECTIONS and before.name == "convolutional":
            # A head that does not parse is reported when the whole cfg is built.
            for head in parse_section(section, Problems())[:1]:
                before.adjust("filters", head.filters)


def _adapt(sections: list[Section], adaptation: Adaptation, problems: Problems) -> list[str]:
    before = [dict(section.entries) for section in sections]
    _adapt_classes(sections, adaptation.classes)
    if adaptation.is_saved:
        _leave_testing_mode(sections, problems)
    if adaptation.images is not None:
        adapt_schedule(sections, adaptation.classes, adaptation.images)
        if adaptation.is_saved:
            shorten_burn_in(sections[0])
    written = (
        f"{key}={entry.value}"
        for section, old in zip(sections, before, strict=True)
        for key, entry in section.entries.items()
        if entry != old.get(key)
    )
    dropped = (
        f"no {key}"
        for section, old in zip(sections, before, strict=True)
        for key in old.keys() - section.entries.keys()
    )
    return list(dict.fromkeys([*written, *dropped]))


def _adapt_classes(sections: list[Section], classes: int) -> None:
    if classifies(sections):
        for section in [s for s in sections if s.name in ("convolutional", "connected")][-1:]:
            section.adjust(count_key(section), classes)
    for section in _select(sections, "yolo"):
        section.adjust("classes", classes)
        counts = section.entries.get("counters_per_class")
        if counts and not counts.is_override and len(counts.value.strip(",").split(",")) != classes:
            del section.entries["counters_per_class"]
    _fit_filters(sections)


def adapt_schedule(sections: list[Section], classes: int, images: int) -> None:
    """Darknet's rule of thumb. It has none for a classifier, which gets a number of epochs."""
    net = sections[0]
    if not classifies(sections):
        set_length(net, max(FEWEST_ITERATIONS, ITERATIONS_PER_CLASS * classes, images))
        return
    batch = re.fullmatch(r"0*([1-9][0-9]{0,8})", net.value("batch") or "")
    hundreds = -(-CLASSIFIER_EPOCHS * images // (100 * int(batch[1] if batch else 1)))
    set_length(net, max(FEWEST_CLASSIFIER_ITERATIONS, 100 * hundreds))
    shorten_burn_in(net)


def set_length(net: Section, iterations: int) -> None:
    """`steps` follows `max_batches` even when that comes from `--set`."""
    net.adjust("max_batches", iterations)
    length = net.value("max_batches") or ""
    if net.value("policy") == "steps" and re.fullmatch(r"[0-9]{1,10}", length):
        chosen = net.entries.get("steps")
        net.adjust("steps", f"{int(length) * 8 // 10},{int(length) * 9 // 10}")
        if not (chosen and chosen.is_override):
            net.adjust("scales", ".1,.1")


def shorten_burn_in(net: Section) -> None:
    """To no larger a share of the run than Darknet's 1000 iterations of 6000."""
    texts = [net.value(key) or "" for key in ("burn_in", "max_batches")]
    if all(re.fullmatch(r"[0-9]{1,10}", text) for text in texts):
        net.adjust("burn_in", min(int(texts[0]), int(texts[1]) // 6))


def usual_subdivisions(sections: list[Section]) -> int:
    """Of a batch of 64. A classifier's images are smaller, so more fit into a mini-batch."""
    return 2 if classifies(sections) else 16


def _leave_testing_mode(sections: list[Section], problems: Problems) -> None:
    """Many of Darknet's own cfgs come with the values for training commented out."""
    net = sections[0]
    if net.value("batch") == "1" and not net.entries["batch"].is_override:
        net.adjust("batch", 64)
        net.adjust("subdivisions", usual_subdivisions(sections))
        problem = f"batch=1 cannot train, so batch=64 and subdivisions={net.value('subdivisions')}"
        problems.warn(net.place("batch"), f"{problem} are written", "change them with --set")
