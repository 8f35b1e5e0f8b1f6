"""All that differs between a detector and a classifier. Other code holds a `Task`, and calls it."""

from yolojax.cfg.bundled import find_cfg
from yolojax.cfg.sections import classifies, read_sections
from yolojax.diagnostics import Problems
from yolojax.formats.datafile import DataFile
from yolojax.spec.network import HEAD_SECTIONS, Network
from yolojax.tasks.classification import ClassificationTask
from yolojax.tasks.detection import DetectionTask
from yolojax.tasks.task import Task

DETECTION, CLASSIFICATION = DetectionTask(), ClassificationTask()


def task_of(network: Network) -> Task:
    return CLASSIFICATION if network.graph.classifies else DETECTION


def task_of_cfg(cfg: str | None) -> Task | None:
    """Before the cfg is read in full. None if it cannot tell, which that reading will explain."""
    with Problems().collecting():
        sections = read_sections(find_cfg(cfg), Problems()) if cfg else []
        if any(section.name in HEAD_SECTIONS for section in sections):
            return DETECTION
        if classifies(sections):
            return CLASSIFICATION
    return None


def task_of_data(data: DataFile | None) -> Task:
    keys = data.entries if data else {}
    is_for_classes = "labels" in keys and ("top" in keys or "names" not in keys)
    return CLASSIFICATION if is_for_classes else DETECTION


def task_of_export(name: object) -> Task:
    """By the `task` in an export's metadata."""
    return CLASSIFICATION if name == CLASSIFICATION.export_name else DETECTION
