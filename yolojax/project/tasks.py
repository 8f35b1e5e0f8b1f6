"""Telling a classifier's files from a detector's, before they are read in full."""

from typing import Literal

from yolojax.cfg.bundled import find_cfg
from yolojax.cfg.sections import classifies, read_sections
from yolojax.diagnostics import Problems, refusal
from yolojax.formats.datafile import DataFile
from yolojax.formats.shipped import Shipped
from yolojax.spec.network import HEAD_SECTIONS

Kind = Literal["detector", "classifier"]

USUAL_TOP = 5  # the k of top-k accuracy

_INSTEAD: dict[Kind, str] = {
    "detector": "use yolojax detector, or train, eval and detect, which take both kinds",
    "classifier": "use yolojax classifier, or train, eval and detect, which take both kinds",
}


def kind_of_cfg(cfg: str | None) -> Kind | None:
    """None if it cannot tell, which reading the cfg in full will explain."""
    with Problems().collecting():
        sections = read_sections(find_cfg(cfg), Problems()) if cfg else []
        if any(section.name in HEAD_SECTIONS for section in sections):
            return "detector"
        if classifies(sections):
            return "classifier"
    return None


def kind_of_export(shipped: Shipped) -> Kind:
    return "classifier" if shipped.classifies else "detector"


def kind_of_data(data: DataFile | None) -> Kind:
    keys = data.entries if data else {}
    is_for_classes = "labels" in keys and ("top" in keys or "names" not in keys)
    return "classifier" if is_for_classes else "detector"


def check_kind(found: Kind, wanted: Kind | None, file: str) -> None:
    if wanted not in (None, found):
        problem = f"this is for a {found}, and the command is for {wanted}s"
        raise refusal(file, problem, _INSTEAD[found])
