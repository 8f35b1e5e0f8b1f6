"""What differs between two cfgs, above all in the keys that say what a head's outputs mean."""

from collections.abc import Collection

from yolojax.cfg.build import Cfg
from yolojax.cfg.sections import Section
from yolojax.spec.heads import Head
from yolojax.spec.hyper import HeadHyper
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


def differing_keys(learned: Cfg, cfg: Cfg, heads: Collection[int]) -> list[str]:
    """The keys by which any of `heads` would decode otherwise than it did under `learned`, unless
    `--set` chose them."""
    then, now = _decodings(learned), _decodings(cfg)
    keys = (
        key
        for index in heads
        for key, value in now[index].items()
        if index in then and then[index][key] != value and not _is_set(cfg.sections[index + 1], key)
    )
    return list(dict.fromkeys(keys))


def _is_set(head: Section, key: str) -> bool:
    return head.is_set(key) or (key == "anchors" and head.is_set("mask"))


def keep_decoding(learned: Cfg, cfg: Cfg, draft: list[Section], heads: Collection[int]) -> None:
    """Write into `draft` the anchors and `scale_x_y` that `heads` had under `learned`.

    `new_coords` is left alone, since the activation of the layer before would have to follow it.
    """
    then, now = _heads(learned), _heads(cfg)
    for index in then.keys() & heads:
        old, new = _anchor_keys(*then[index]), _anchor_keys(*now[index])
        for key in ("scale_x_y",) if _is_set(draft[index + 1], "anchors") else old:
            if old[key] != new[key]:
                text = learned.sections[index + 1].value(key)
                draft[index + 1].adjust(key, text or ",".join(f"{n:g}" for n in old[key]))


def _heads(cfg: Cfg) -> dict[int, tuple[Head, HeadHyper]]:
    pairs = zip(cfg.network.graph.heads.items(), cfg.network.hyper.heads, strict=True)
    return {index: (head, numbers) for (index, head), numbers in pairs}


def _anchor_keys(head: Head, numbers: HeadHyper) -> dict[str, tuple[float, ...]]:
    return {
        "anchors": numbers.anchors,
        "num": (head.num,),
        "mask": head.anchor_ids,
        "scale_x_y": (getattr(numbers, "scale_x_y", 1),),
    }


def _decodings(cfg: Cfg) -> dict[int, dict[str, object]]:
    return {
        index: {
            "anchors": head.own_anchors(numbers.anchors),
            "scale_x_y": getattr(numbers, "scale_x_y", 1),
            "new_coords": getattr(head, "new_coords", False),
            "softmax": getattr(head, "softmax", False),
        }
        for index, (head, numbers) in _heads(cfg).items()
    }
