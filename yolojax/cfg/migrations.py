"""Cfgs that earlier releases stored. They are converted as they are read, here and nowhere else."""

import math
import re

from yolojax.cfg.sections import Section
from yolojax.formats.text import Entry

_VERSION, _SWEEPS_VERSION = "tuned_version", "tuned_version_of_sweep"
_DEFAULTS: dict[str, dict[str, float]] = {
    "1": {"tuned_box": 6, "tuned_augment": 0, "tuned_loaded_rate": 1, "tuned_first_rate": 1},
    "2": {"tuned_box": 6, "tuned_early_mosaic": 0, "tuned_epochs": 500},
}


def sweep_overrides(version: int) -> tuple[str, ...]:
    """A sweep in format 1 or 2 follows the tuned recipe of that number, unless its cfg has one."""
    return (f"net.{_SWEEPS_VERSION}={version}",) if str(version) in _DEFAULTS else ()


def migrate(net: Section) -> None:
    """Writes out the defaults that an earlier tuned recipe had. The first had one peak rate."""
    own, of_sweep = (
        net.entries.pop(key) if net.value(key) in _DEFAULTS else None  # any other is reported
        for key in (_VERSION, _SWEEPS_VERSION)
    )
    stated, length = own or of_sweep, net.value("max_batches") or ""
    if not (stated and net.value("recipe") == "tuned"):
        return
    keys = dict(_DEFAULTS[stated.value])
    if stated.value == "1" and re.fullmatch(r"[0-9]{1,10}", length):
        keys["tuned_rate"] = 1.6 / math.sqrt(max(int(length), 100))
    for key, value in keys.items():
        net.entries.setdefault(key, Entry(str(value), net.where))


def checkpoint_cfg(text: str) -> str:
    """Only a run of the first tuned recipe has saved neither a version nor `tuned_loaded`."""
    if re.search(f"^({_VERSION}|tuned_loaded)=", text, re.MULTILINE):
        return text
    return text.replace("[net]\n", f"[net]\n{_VERSION}=1\n", 1)
