"""From the sections of a cfg to a checked `Network`."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from yolojax.cfg import checks
from yolojax.cfg.migrations import migrate
from yolojax.cfg.sections import Section, classifies, read_sections, render, sections_of_text
from yolojax.diagnostics import Location, Problems, did_you_mean, excerpt
from yolojax.spec.classifier import Ending
from yolojax.spec.graph import Graph
from yolojax.spec.joins import Shortcut
from yolojax.spec.keys import LARGEST_INT, REQUIRED, SpecError, fields_of
from yolojax.spec.layers import Layer
from yolojax.spec.network import (
    HEAD_SECTIONS,
    SECTION_KINDS,
    UNSUPPORTED_SECTIONS,
    Network,
    SectionKind,
    kind_of,
)
from yolojax.spec.other_names import ABSENT
from yolojax.spec.settings import Augmentation, Sampling, Suppression
from yolojax.spec.tiling import Tiling


@dataclass(frozen=True)
class Cfg:
    """A network with the text that it came from, for messages and for the effective cfg."""

    path: str
    sections: list[Section]
    network: Network

    def effective_text(self) -> str:
        """The cfg of the trained weights, which `dontload` would make Darknet misread."""
        kept = [
            replace(s, entries={k: e for k, e in s.entries.items() if not k.startswith("dontload")})
            for s in self.sections
        ]
        return render(kept)

    def draft(self) -> list[Section]:
        """A copy of the sections, to edit and then pass to `revised`."""
        return [replace(section, entries=dict(section.entries)) for section in self.sections]

    def revised(self, draft: list[Section]) -> "Cfg":
        """The cfg that `draft` describes. It is built only if something was edited."""
        return self if draft == self.sections else build_cfg(self.path, draft, Problems())

    def classes_place(self) -> Location:
        """The line that sets the number of classes."""
        graph = self.network.graph
        if not graph.classifies:
            return self.sections[max(graph.heads) + 1].place("classes")
        section = self.sections[graph.predictors[0] + 1]
        return section.place(count_key(section))

    def head_sections(self, draft: list[Section] | None = None) -> dict[int, Section]:
        """Each head's section, here or in a draft, by its layer's number."""
        return {index: (draft or self.sections)[index + 1] for index in self.network.graph.heads}


def count_key(section: Section) -> str:
    """The key that says how many values a layer with a kernel gives."""
    return "output" if section.name == "connected" else "filters"


def read_cfg(path: str, problems: Problems | None = None) -> Cfg:
    """Read a cfg exactly as written."""
    problems = Problems() if problems is None else problems
    return build_cfg(path, read_sections(path, problems), problems)


def cfg_from_text(text: str, path: str) -> Cfg:
    """A cfg that is stored inside another file, such as a checkpoint."""
    problems = Problems()
    return build_cfg(path, sections_of_text(text, path, problems), problems)


def build_cfg(path: str, sections: list[Section], problems: Problems) -> Cfg:
    """Raises with everything in `problems` if there is an error among them."""
    migrate(sections[0])
    checks.repair(sections, problems)
    is_classifier = classifies(sections)
    parsed = [parse_section(section, problems, is_classifier) for section in sections]
    if not (checks.check_outline(sections, problems) and all(parsed)):
        problems.raise_if_failed()
    network = _classifier(parsed) if is_classifier else _detector(sections, parsed)
    checks.check_network(network, sections, problems)
    problems.raise_if_failed()
    return Cfg(path, sections, network)


def known_keys(kind: SectionKind) -> list[str]:
    return [key for owner in kind.owners for key in fields_of(owner)]


def parse_section(section: Section, problems: Problems, in_classifier: bool = False) -> list[Any]:
    """An instance of each class that owns keys of this section, or [] if one cannot be made."""
    kind = kind_of(section.name, in_classifier)
    if kind is None:
        _refuse_section(section, problems)
        return []
    _check_other_keys(section, kind, problems)
    instances = [_instantiate(owner, section, problems) for owner in kind.owners]
    return [] if None in instances else instances


def _refuse_section(section: Section, problems: Problems) -> None:
    if section.name in UNSUPPORTED_SECTIONS or section.name in ABSENT:
        problem, fix = f"[{section.name}] layers are not supported", "use a cfg without them"
    elif section.name.startswith("depthwise"):
        problem = f"[{section.name}] is a layer of Darknet's forks"
        fix = "write [convolutional], with filters and groups both set to its input's channels"
    else:
        problem = f"unknown section {excerpt(f'[{section.name}]')}"
        fix = did_you_mean(section.name, SECTION_KINDS) or "remove it"
    problems.error(section.where, problem, fix, _capped(f"section-{section.name}", problems))


def _capped(kind: str, problems: Problems) -> str:
    """A file of nonsense gets a screenful of messages, not one per line."""
    return kind if len(problems) < 40 else "others"


def _check_other_keys(section: Section, kind: SectionKind, problems: Problems) -> None:
    known = known_keys(kind)
    for key, entry in section.entries.items():
        if key in kind.refused:
            if not _same_value(entry.value, kind.refused[key]):
                problem = f"{key}={entry.value} is not supported, and would change the results"
                problems.error(entry.where, problem, "remove it", f"unsupported-{key}")
        elif key not in known and key not in kind.inert:
            group = _capped(f"unknown-{key}", problems)
            fix = _key_hint(key, section, known) if group != "others" else ""
            problem = f"[{section.name}] has no key {excerpt(key)}"
            if entry.is_override:
                problems.error(entry.where, problem, fix or "see docs/keys.md")
            else:
                problems.warn(entry.where, f"{problem}, so it is ignored", fix, group)


def _key_hint(key: str, section: Section, known: list[str]) -> str:
    for name in ("net", "yolo"):
        if key in known_keys(SECTION_KINDS[name]):
            return "only a detector has it" if name == section.name else f"it belongs in [{name}]"
    return did_you_mean(key, known)


def _same_value(text: str, neutral: str | None) -> bool:
    try:
        return neutral is not None and (text == neutral or float(text) == float(neutral))
    except ValueError:
        return False


def _instantiate(owner: type, section: Section, problems: Problems) -> Any:
    values, whole = {}, True
    for key, field in fields_of(owner).items():
        entry = section.entries.get(key)
        if entry:
            try:
                values[field.attribute] = field.parse(entry.value)
            except SpecError as error:
                whole = False
                problem = f"{excerpt(f'{key}={entry.value}')} {error.problem}"
                problems.error(entry.where, problem, error.fix, _capped(problem, problems))
        elif field.default is REQUIRED:
            whole = False
            problem = f"[{section.name}] has no {key}="
            problems.error(section.where, problem, "add it", problem)
    return owner(**values) if whole else None


def _detector(sections: Sequence[Section], parsed: list[list[Any]]) -> Network:
    batching, graph, schedule, hyper, augmentation, tiling, tuned, tuned_hyper = parsed[0]
    heads = [p for s, p in zip(sections, parsed, strict=True) if s.name in HEAD_SECTIONS]
    _, _, sampling, *suppression = heads[-1]
    layers = tuple(_in_iterations(p[0], schedule.burn_in) for p in parsed[1:])
    return Network(
        graph=replace(graph, layers=layers, ignores=graph.label_gaps or bool(tiling.size)),
        hyper=hyper._replace(heads=tuple(head[1] for head in heads), tuned=tuned_hyper),
        batching=batching,
        schedule=schedule,
        augmentation=augmentation,
        sampling=sampling,
        suppression=suppression[0] if suppression else Suppression(),
        tuned=tuned,
        tiling=tiling,
    )


def _classifier(parsed: list[list[Any]]) -> Network:
    batching, graph, schedule, hyper, cropping, own, tuned, tuned_hyper = parsed[0]

    def holding(classes: int) -> Graph:
        layers = (_in_iterations(p[0], schedule.burn_in) for p in parsed[1:])
        return replace(graph, layers=tuple(_in_a_classifier(layer, classes) for layer in layers))

    classes = 0
    with contextlib.suppress(SpecError):  # which the checks report
        classes = holding(0).nodes(*batching.size)[-1].shape.channels
    return Network(
        graph=holding(classes),
        hyper=hyper._replace(classifier=own, tuned=tuned_hyper),
        batching=batching,
        schedule=schedule,
        augmentation=Augmentation(),
        sampling=Sampling(),
        suppression=Suppression(),
        tuned=tuned,
        tiling=Tiling(),
        cropping=cropping,
    )


def _in_a_classifier(layer: Layer, classes: int) -> Layer:
    if isinstance(layer, Shortcut):
        return replace(layer, any_size=True)
    return replace(layer, classes=classes) if isinstance(layer, Ending) else layer


def _in_iterations(layer: Layer, burn_in: int) -> Layer:
    """Count `burnin_update` in iterations, so that the step need not know the schedule."""
    held = max(min(layer.burnin_update * burn_in, LARGEST_INT) - 1, 0)
    return replace(layer, burn_in_hold=held, burnin_update=0)
