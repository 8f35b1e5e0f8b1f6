"""Cfgs that earlier releases stored. They are converted as they are read, here and nowhere else."""

import math
import re

from yolojax.cfg.sections import Section
from yolojax.formats.text import Entry

_VERSION = "tuned_version"
# For the trials of a sweep in format 1, which all follow the first tuned recipe.
FIRST_SWEEP_OVERRIDES = (f"net.{_VERSION}=1",)


def migrate(net: Section) -> None:
    """The first tuned recipe had one peak rate for all layers, and added no augmentation."""
    stated, length = net.entries.pop(_VERSION, None), net.value("max_batches") or ""
    if not (stated and stated.value == "1" and net.value("recipe") == "tuned"):
        return
    keys = {"tuned_augment": 0, "tuned_loaded_rate": 1, "tuned_first_rate": 1.0}
    if re.fullmatch(r"[0-9]{1,10}", length):
        keys["tuned_rate"] = 1.6 / math.sqrt(max(int(length), 100))
    for key, value in keys.items():
        net.entries.setdefault(key, Entry(str(value), stated.where))


def checkpoint_cfg(text: str) -> str:
    """Only a run of the first tuned recipe has saved neither a version nor `tuned_loaded`."""
    if re.search(f"^({_VERSION}|tuned_loaded)=", text, re.MULTILINE):
        return text
    return text.replace("[net]\n", f"[net]\n{_VERSION}=1\n", 1)
