"""Cfgs that earlier releases stored. They are converted as they are read, here and nowhere else."""

import math
import re

from yolojax.cfg.sections import Section
from yolojax.formats.text import Entry

_VERSION = "tuned_version"
_SECOND = {"tuned_box": 6.0, "tuned_mosaic": 0}
_FIRST = _SECOND | {"tuned_augment": 0, "tuned_loaded_rate": 1, "tuned_first_rate": 1}


def sweep_overrides(version: int) -> tuple[str, ...]:
    """The trials of a sweep in format 1 or 2 all follow the tuned recipe of that number."""
    return (f"net.{_VERSION}={version}",) if version <= 2 else ()


def migrate(net: Section) -> None:
    """Writes out the defaults that an earlier tuned recipe had. The first had one peak rate."""
    stated, length = net.entries.pop(_VERSION, None), net.value("max_batches") or ""
    if not (stated and net.value("recipe") == "tuned"):
        return
    keys = dict(_FIRST if stated.value == "1" else _SECOND)
    if stated.value == "1" and re.fullmatch(r"[0-9]{1,10}", length):
        keys["tuned_rate"] = 1.6 / math.sqrt(max(int(length), 100))
    for key, value in keys.items():
        net.entries.setdefault(key, Entry(str(value), stated.where))


def checkpoint_cfg(text: str) -> str:
    """Only a run of the first tuned recipe has saved neither a version nor `tuned_loaded`."""
    if re.search(f"^({_VERSION}|tuned_loaded)=", text, re.MULTILINE):
        return text
    return text.replace("[net]\n", f"[net]\n{_VERSION}=1\n", 1)
