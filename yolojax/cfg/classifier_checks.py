"""Whether a classifier's layers and keys make sense together."""

from yolojax.cfg.sections import Section
from yolojax.diagnostics import Problems
from yolojax.spec.classifier import Softmax
from yolojax.spec.graph import Node
from yolojax.spec.joins import Shortcut
from yolojax.spec.layers import MOST_CHANNELS
from yolojax.spec.network import ENDING_SECTIONS, Network

_ENDINGS = (["softmax"], ["cost"], ["softmax", "cost"])


def check_ending(sections: list[Section], problems: Problems) -> bool:
    """A network comes first, and then `[softmax]`, `[cost]`, or the one and then the other."""
    first = next(i for i, section in enumerate(sections) if section.name in ENDING_SECTIONS)
    name, where = sections[first].name, sections[first].where
    if first == 1:
        problems.error(where, f"[{name}] cannot be the first layer", "put a network before it")
    elif [section.name for section in sections[first:]] not in _ENDINGS:
        problem = f"[{name}] ends a classifier, but [{sections[-1].name}] comes after it"
        problems.error(where, problem, "end the cfg with one [softmax], one [cost], or both")
    else:
        return True
    return False


def check_classifier(
    network: Network, nodes: list[Node], sections: list[Section], problems: Problems
) -> None:
    """`nodes` is empty if the layers do not fit each other."""
    last = network.graph.layers[-1]
    if isinstance(last, Softmax) and last.noloss:
        problem = "with noloss=1 and no [cost] after it, nothing would be learned"
        problems.warn(sections[-1].place("noloss"), problem, "remove it")
    if network.graph.classes > MOST_CHANNELS:
        problem = f"its input has {network.graph.classes:,} values, too many to be classes"
        problems.error(sections[-1].where, problem, "put an [avgpool] before it")
    for node in nodes:
        if isinstance(node.layer, Shortcut) and len({shape[:2] for shape in node.inputs}) > 1:
            problem = (
                "this shortcut joins layers of different sizes, so their values are added in memory"
                " order, as in Darknet's release builds"
            )
            fix = "that can be trained, but weights from pjreddie's Darknet expect another sum"
            problems.warn(sections[node.index + 1].place("from"), problem, fix, "uneven-shortcut")


def check_cropping(network: Network, net: Section, problems: Problems) -> None:
    assert network.cropping
    _, largest = network.cropping.sides(network.batching.width)
    side = max(network.batching.size)
    if largest < side:
        problem = (
            f"images are scaled to at most {largest} pixels, so black borders will fill the rest of"
            f" the {side} in training, and not in scoring"
        )
        problems.warn(net.place("max_crop"), problem, f"set max_crop={side * 8 // 7}")
