"""Everything that a cfg says, and which class owns each section's keys."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from yolojax.spec import classifier, heads, joins, layers
from yolojax.spec.classifier import ClassHyper, Cropping
from yolojax.spec.graph import Graph, Node
from yolojax.spec.hyper import Hyper, RegionHyper, YoloHyper
from yolojax.spec.layers import Tensor
from yolojax.spec.schedule import Schedule
from yolojax.spec.settings import Augmentation, Batching, MultiScale, Sampling, Suppression
from yolojax.spec.tiling import Resolution, Tiling
from yolojax.spec.tuned_keys import TunedHyper, TunedSettings


@dataclass(frozen=True)
class Network:
    """Changing `graph` recompiles; the rest is free unless it changes the batch's shape.

    Only a classifier has `cropping`, which takes the place of `augmentation` and `sampling`.
    """

    graph: Graph
    hyper: Hyper
    batching: Batching
    schedule: Schedule
    augmentation: Augmentation
    sampling: Sampling
    suppression: Suppression
    tuned: TunedSettings
    tiling: Tiling
    cropping: Cropping | None = None

    @property
    def panes(self) -> int:
        """The most source images in one sample."""
        return (self.cropping or self.augmentation).panes

    @property
    def resolution(self) -> Resolution:
        return Resolution(self.batching.size, self.tiling.size)

    @property
    def multi_scale(self) -> MultiScale:
        return MultiScale(self.batching, self.sampling.random, self.schedule.max_batches)

    def nodes(self) -> list[Node]:
        return self.graph.nodes(*self.batching.size)

    def tensors(self) -> list[tuple[int, Tensor]]:
        return list(self.graph.tensors(*self.batching.size))


@dataclass(frozen=True)
class SectionKind:
    """`inert` keys change nothing. `refused` keys would, unless they have the value
    given for them (None: any value would)."""

    owners: tuple[type, ...]
    inert: tuple[str, ...] = ()
    refused: dict[str, str | None] = field(default_factory=dict)


def _off(names: str) -> dict[str, str | None]:
    return dict.fromkeys(names.split(), "0")


_ALWAYS_INERT = (
    "loss_scale", "augment_speed", "sequential_subdivisions", "seq_scales", "optimized_memory",
    "workspace_size_limit_MB", "use_cuda_graph", "show_receptive_field", "max_chart_loss",
    "contrastive_jit_flip", "contrastive_color", "try_fix_nan", "max_epochs",
)  # fmt: skip
_NET = SectionKind(
    (Batching, Graph, Schedule, Hyper, Augmentation, Tiling, TunedSettings, TunedHyper),
    inert=(
        "inputs", "angle", "aspect", "min_crop", "max_crop", "label_smooth_eps", "cutmix",
        *_ALWAYS_INERT,
    ),
    refused={"time_steps": "1"} | _off(
        "track contrastive unsupervised dynamic_minibatch adversarial_lr attention"
        " weights_reject_freq equidistant_point badlabels_rejection_percentage"
        " num_sigmas_reject_badlabels"
    ),
)  # fmt: skip
CLASSIFIER_NET = SectionKind(
    (Batching, Graph, Schedule, Hyper, Cropping, ClassHyper, TunedSettings, TunedHyper),
    inert=("inputs", "letter_box", "gaussian_noise", "mosaic_bound", *_ALWAYS_INERT),
    refused=_NET.refused | {"tile": "off"},
)
_STREAMS = ("stream", "wait_stream")
_TRACKING = (
    "track_history_size",
    "sim_thresh",
    "dets_for_track",
    "dets_for_show",
    "track_ciou_norm",
)

SECTION_KINDS = {
    "net": _NET,
    "convolutional": SectionKind(
        (layers.Convolutional,),
        inert=(*_STREAMS, "angle"),
        refused=_off(
            "xnor binary bin_output cbn flipped sway rotate stretch stretch_sway"
            " assisted_excitation coordconv grad_centr reverse dot"
        ),
    ),
    "maxpool": SectionKind(
        (layers.Maxpool,), ("pad", "out_channels"), _off("maxpool_depth maxpool_zero_nonmax")
    ),
    "local_avgpool": SectionKind((layers.LocalAvgpool,), refused=_off("antialiasing")),
    "avgpool": SectionKind((layers.Avgpool,)),
    "route": SectionKind((joins.Route,), _STREAMS),
    "shortcut": SectionKind((joins.Shortcut,)),
    "sam": SectionKind((joins.Sam,)),
    "scale_channels": SectionKind((joins.ScaleChannels,)),
    "upsample": SectionKind((layers.Upsample,)),
    "reorg": SectionKind((layers.Reorg,), refused=_off("reverse")),
    "reorg3d": SectionKind((layers.Reorg3d,), refused=_off("reverse")),
    "dropout": SectionKind(
        (layers.Dropout,), ("dropblock_size_abs", "dropblock_size_rel"), _off("dropblock")
    ),
    "batchnorm": SectionKind((layers.Batchnorm,)),
    "activation": SectionKind((layers.Activate,)),
    "empty": SectionKind((layers.Empty,)),
    "yolo": SectionKind(
        (heads.Yolo, YoloHyper, Sampling, Suppression),
        _TRACKING,
        {"map": None, "embedding_layer": None},
    ),
    "Gaussian_yolo": SectionKind(
        (heads.GaussianYolo, YoloHyper, Sampling, Suppression),
        refused={"map": None, "yolo_point": "center"},
    ),
    "region": SectionKind(
        (heads.Region, RegionHyper, Sampling),
        ("absolute", "log", "sqrt", "mask_scale"),
        {"coords": "4", "tree": None, "map": None},
    ),
    "connected": SectionKind((classifier.Connected,)),
    "crop": SectionKind((classifier.Crop,)),
    "softmax": SectionKind((classifier.Softmax,), refused={"tree": None, "spatial": "0"}),
    "cost": SectionKind((classifier.Cost,), refused=_off("ratio")),
}
HEAD_SECTIONS = ("yolo", "Gaussian_yolo", "region")
ENDING_SECTIONS = ("softmax", "cost")
CLASSIFIER_SECTIONS = ("connected", "crop", *ENDING_SECTIONS)
SECTION_ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "max": "maxpool",
    "avg": "avgpool",
    "local_avg": "local_avgpool",
    "silence": "empty",
    "conn": "connected",
    "soft": "softmax",
}
UNSUPPORTED_SECTIONS = (
    "local", "detection", "contrastive", "normalization", "lrn", "rnn", "gru", "lstm", "conv_lstm",
    "history", "crnn", "implicit", "implicit_add", "implicit_mul",
)  # fmt: skip


def is_classifier(sections: Iterable[str]) -> bool:
    """From the names of a cfg's sections."""
    names = set(sections)
    return names.isdisjoint(HEAD_SECTIONS) and not names.isdisjoint(ENDING_SECTIONS)


def kind_of(section: str, classifies: bool) -> SectionKind | None:
    return CLASSIFIER_NET if classifies and section == "net" else SECTION_KINDS.get(section)
