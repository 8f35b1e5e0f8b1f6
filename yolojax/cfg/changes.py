"""What differs between two cfgs, such as a checkpoint's and the one that resumes it."""

from yolojax.cfg.build import Cfg
from yolojax.cfg.sections import Section
from yolojax.spec.keys import Field, fields_of
from yolojax.spec.network import kind_of


def describe_changes(old: Cfg, new: Cfg) -> list[str]:
    """A phrase for each key whose meaning differs. Writing out a default changes nothing."""
    before, after = _values(old), _values(new)
    changes = []
    for key in before | after:
        (old_text, old_value), (new_text, new_value) = (
            each.get(key, (None, None)) for each in (before, after)
        )
        if old_value != new_value and (old_text or new_text):
            changes.append(f"{key} was {old_text or 'absent'}, now {new_text or 'absent'}")
    return changes


def _values(cfg: Cfg) -> dict[str, tuple[str | None, object]]:
    """Every key that can matter after the first iteration, with its text and its meaning."""
    return {
        f"layer {index} [{section.name}] {key}" if index >= 0 else f"net.{key}": (
            section.value(key),
            _meaning(section, key, field),
        )
        for index, section in enumerate(cfg.sections, -1)
        if (kind := kind_of(section.name, cfg.network.graph.classifies))
        for owner in kind.owners
        for key, field in fields_of(owner).items()
        if not key.startswith("dontload")
    }


def _meaning(section: Section, key: str, field: Field) -> object:
    text = section.value(key)
    return field.default if text is None else field.parse(text)
