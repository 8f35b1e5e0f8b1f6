"""The keys of `[net]` that only the tuned recipe reads. Darknet ignores them."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from yolojax.spec.keys import Key


@dataclass(frozen=True, kw_only=True)
class TunedSettings:
    """The keys that stay on the host."""

    tuned_rate: Annotated[
        float | None,
        Key(
            "The peak rate; if absent, it follows from `max_batches`.",
            above=0,
            high=1,
        ),
    ] = None
    tuned_epochs: Annotated[
        int, Key("The usual length, which `init` and a bundled cfg take.", low=0, high=100_000)
    ] = 300
    tuned_warmup: Annotated[
        float, Key("Share of the run in which the rate rises.", low=0, below=1)
    ] = 0.1
    tuned_unmixed: Annotated[
        float, Key("Last share of the run, without mosaic or mixup.", low=0, high=1)
    ] = 0.2
    tuned_augment: Annotated[bool, Key("Give a long run mosaics and wider crops.")] = True
    tuned_early_mosaic: Annotated[
        bool, Key("Under `tuned_augment`, give a short run from trained weights mosaics too.")
    ] = True
    tuned_anchors: Annotated[bool, Key("Fit the anchors of untrained heads to the data.")] = True


class TunedHyper(NamedTuple):
    """The keys that reach the step as arrays."""

    tuned_slots: Annotated[int, Key("Slots that learn each truth.", low=1)] = 4
    tuned_box: Annotated[float, Key("Weight of the box loss; objectness has 1.", low=0)] = 12.0
    tuned_class: Annotated[float, Key("Weight of the class loss.", low=0)] = 1.0
    tuned_balance: Annotated[
        float, Key("A class weighs (largest count / its count) to this power.", low=0, high=1)
    ] = 0.5
    tuned_sharpness: Annotated[float, Key("Objectness aims at the IoU to this power.", above=0)] = (
        2.0
    )
    tuned_loaded: Annotated[
        int, Key("The layers before this one started from trained weights. A run writes it.", low=0)
    ] = 0
    tuned_loaded_rate: Annotated[
        float, Key("Factor on the rate of the last loaded layer.", above=0)
    ] = 0.4
    tuned_first_rate: Annotated[
        float, Key("Further factor on the rate of the first loaded layer.", above=0)
    ] = 0.3
    tuned_bias_rate: Annotated[float, Key("Factor on the rate of biases and scales.", low=0)] = 0.12
    tuned_head_rate: Annotated[
        float, Key("Factor on the rate of the kernel before a head.", low=0)
    ] = 0.5
