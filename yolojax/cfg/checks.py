"""Whether the values of a cfg, each fine alone, make sense together."""

import itertools

from yolojax.cfg.classifier_checks import check_classifier, check_ending
from yolojax.cfg.sections import Section, classifies
from yolojax.diagnostics import Location, Problems
from yolojax.formats.text import Entry
from yolojax.spec.graph import Graph, LayerError, Node
from yolojax.spec.heads import Head, Yolo
from yolojax.spec.hyper import HeadHyper, YoloHyper
from yolojax.spec.layers import Convolutional
from yolojax.spec.network import CLASSIFIER_SECTIONS, HEAD_SECTIONS, Network
from yolojax.spec.other_names import SYNONYMS
from yolojax.spec.settings import Sampling, Size
from yolojax.spec.tiling import LARGEST_TILE, MOST_OVERLAP, Tiling

MOST_WEIGHTS = 4 * 10**9
_ROOMY = (3 * 2**12,) * 2  # a size that every real network's stride divides


def repair(sections: list[Section], problems: Problems) -> None:
    """Rewrite values whose intent is clear, so that the effective cfg carries the repair too."""
    net = sections[0]
    for section, key in itertools.product(sections, SYNONYMS):
        theirs = section.value(key) or ""
        ours = SYNONYMS[key].get(theirs.lower())
        if ours:
            problem = f"{key}={theirs} is read as {ours}, though Darknet would misread it"
            problems.warn(section.place(key), problem, f"write {ours}", f"synonym-{theirs}")
            section.entries[key] = Entry(ours, section.place(key))
    for key in ("saturation", "exposure"):
        value = net.value(key)
        if value and "0" in value and not value.strip("0."):
            problem = f"{key}=0 would blank the images, so it is read as 1, which is off"
            problems.warn(net.place(key), problem, f"set {key}=1")
            net.entries[key] = Entry("1", net.place(key))
    heads = [section for section in sections if section.name in HEAD_SECTIONS]
    limits = [head.value("max") or str(Sampling.max) for head in heads]
    if len(set(limits)) > 1:
        problem = f"max= differs between heads ({', '.join(limits)}); the last holds for all"
        problems.warn(heads[-1].place("max"), problem, "give every head the same max=")
        for head in heads:
            head.entries["max"] = Entry(limits[-1], head.place("max"))


def check_outline(sections: list[Section], problems: Problems) -> bool:
    """One `[net]`, and at least one head, or else a classifier's ending."""
    repeats = [section for section in sections[1:] if section.name == "net"]
    for section in repeats:
        problems.error(section.where, "a second [net] section", "remove it", "second-net")
    if classifies(sections):
        return check_ending(sections, problems) and not repeats
    if not any(section.name in HEAD_SECTIONS for section in sections):
        problem = "there is no [yolo], [Gaussian_yolo] or [region] head, and no [softmax]"
        problems.error(sections[-1].where, problem, "use a whole detector or classifier cfg")
        return False
    if sections[0].value("cutmix") not in (None, "0"):
        where = sections[0].place("cutmix")
        problems.warn(where, "cutmix does nothing in a detector", "use mosaic=1")
    strays = [section for section in sections if section.name in CLASSIFIER_SECTIONS]
    for section in strays:
        problem = f"[{section.name}] layers are not supported in a detector"
        problems.error(section.where, problem, "use a cfg without them", f"stray-{section.name}")
    return not (repeats or strays)


def check_network(network: Network, sections: list[Section], problems: Problems) -> None:
    """What every use of a cfg needs."""
    graph = network.graph
    if graph.channels not in (1, 3):
        problem = f"channels={graph.channels} is not supported"
        problems.error(sections[0].place("channels"), problem, "use 3 for colour or 1 for grey")
        return
    for (index, head), hyper in zip(graph.heads.items(), network.hyper.heads, strict=True):
        _check_head(head, hyper, sections[index + 1], problems)
    if len({head.classes for head in graph.heads.values()}) > 1:
        places = {sections[i + 1].place("classes"): h.classes for i, h in graph.heads.items()}
        counts = ", ".join(f"{count} at {place}" for place, count in places.items())
        fix = "give every head the same classes=, or pass --adapt"
        problems.error(next(iter(places)), f"the heads' class counts differ: {counts}", fix)
    _check_overlap(network.tiling, sections[0], problems)
    nodes = _lay_out(graph, network.batching.size, sections, problems)
    for node in nodes:
        if isinstance(node.layer, Head):
            _check_head_input(node.layer, node, graph, sections, problems)
    if graph.classifies:
        check_classifier(network, nodes, sections, problems)
    if nodes and sum(tensor.size for _, tensor in network.tensors()) > MOST_WEIGHTS:
        problem = f"the network has over {MOST_WEIGHTS:,} weights, the limit"
        problems.error(sections[0].where, problem, "check its filters= and size= values")


def _check_overlap(tiling: Tiling, net: Section, problems: Problems) -> None:
    side = min(tiling.size or [LARGEST_TILE])
    if tiling.overlap(side) > MOST_OVERLAP * side:
        problem = (
            f"tile_overlap={tiling.tile_overlap:g} is over {MOST_OVERLAP:.0%} of a tile's side"
        )
        fix = "give a share, such as 0.2, or a number of pixels"
        problems.error(net.place("tile_overlap"), problem, fix)


def _check_head(head: Head, hyper: HeadHyper, section: Section, problems: Problems) -> None:
    where, values = section.place("anchors"), len(hyper.anchors)
    if values % 2:
        problems.error(
            where, f"anchors has {values} numbers, an odd count", "list width,height pairs"
        )
    elif values < 2 * head.num:
        problem = f"anchors has {values // 2} pairs, fewer than num={head.num}"
        problems.error(where, problem, f"add pairs, or set num={values // 2}")
    elif values > 2 * head.num:
        problem = (
            f"anchors has {values // 2} pairs, of which only the first num={head.num} are used"
        )
        problems.warn(where, problem, "raise num or remove the rest", "surplus-anchors")
    if max(head.anchor_ids) >= head.num:
        problem = f"mask has {max(head.anchor_ids)}, which is not below num={head.num}"
        problems.error(section.place("mask"), problem, f"use 0 to {head.num - 1}")
    if isinstance(hyper, YoloHyper) and len(hyper.counters_per_class) not in (0, head.classes):
        problem = f"{len(hyper.counters_per_class)} counters_per_class for classes={head.classes}"
        problems.error(section.place("counters_per_class"), problem, "give one count per class")


def _check_head_input(
    head: Head, node: Node, graph: Graph, sections: list[Section], problems: Problems
) -> None:
    before, section = sections[node.index], sections[node.index + 1]
    channels = node.inputs[0].channels
    if node.index == 0:
        problems.error(section.where, "a head cannot be the first layer", "put a network before it")
    elif channels != head.filters:
        problem = (
            f"filters={channels} does not fit the next [{section.name}]"
            f" (classes={head.classes}, {len(head.anchor_ids)} anchors)"
        )
        problems.error(before.place("filters"), problem, f"set filters={head.filters}")
    layer = graph.layers[node.index - 1]
    if isinstance(head, Yolo) and isinstance(layer, Convolutional):
        needed = "logistic" if head.new_coords else "linear"
        if head.new_coords != (layer.activation == "logistic"):
            problem = f"activation={layer.activation} does not suit new_coords={head.new_coords:d}"
            problems.warn(
                before.place("activation"), problem, f"set activation={needed}", "head-input"
            )


def network_stride(graph: Graph) -> int | None:
    """How much the deepest layer shrinks the image, or None if the layers join at no size."""
    try:
        nodes = graph.nodes(*_ROOMY)
    except LayerError:
        return None
    narrowest = min((n.shape.width for n in nodes if n.shape.width > 1), default=_ROOMY[1])
    return round(_ROOMY[1] / narrowest) or 1


def _lay_out(graph: Graph, size: Size, sections: list[Section], problems: Problems) -> list[Node]:
    try:
        nodes, failure = graph.nodes(*size), None
    except LayerError as error:
        nodes, failure = [], error
    # A classifier has no grid to keep in step, so any size at which its layers fit will do.
    stride = None if graph.classifies else network_stride(graph)
    sides = zip(("height", "width"), size, strict=True)
    uneven = {key: side for key, side in sides if stride and side % stride}
    for key, side in uneven.items():
        assert stride
        lower = max(side // stride, 1) * stride
        problem = f"{key}={side} is not a multiple of the network's stride, {stride}"
        fix = f"use {lower} or {lower + stride}"
        if failure:
            problem += f", so layer {failure.index} cannot be built"
        (problems.error if failure else problems.warn)(sections[0].place(key), problem, fix)
    if failure and not uneven:
        section = sections[failure.index + 1]
        links = [key for key in ("layers", "from", "share_index") if key in section.entries]
        where: Location = section.place(failure.key or next(iter(links), ""))
        problems.error(where, failure.problem, failure.fix)
    return nodes
