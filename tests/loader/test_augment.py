"""A painted rectangle and its box must still coincide after every geometric change."""

import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import CFG, network_of, planner_for
from hypothesis import given
from hypothesis import strategies as st

from yolojax.dataset import box_transforms
from yolojax.dataset.box_transforms import Crops, Moving
from yolojax.dataset.dataset import Dataset
from yolojax.loader import host_augment
from yolojax.loader.image_store import held_sizes
from yolojax.media.images import ImageFacts
from yolojax.metrics.nms import edges_of
from yolojax.spec.settings import Augmentation, Batching, Sampling

SIZE = (96, 128)
NETWORK = replace(network_of(CFG), batching=Batching(height=96, width=128, batch=16))
FRAMING = replace(
    network_of(CFG.replace("[net]", "[net]\nrecipe=tuned")),
    batching=NETWORK.batching,
)
SLOTS = np.arange(16)
seeds = st.integers(0, 2**31 - 1)
GEOMETRIES = {
    "flip": ({}, {"jitter": 0}),
    "jitter": ({"flip": False}, {"jitter": 0.3}),
    "zoom": ({"flip": False}, {"jitter": 0, "resize": 1.5}),
    "zoom out": ({"flip": False}, {"jitter": 0, "resize": 0.5}),
    "letter_box": ({"flip": False, "letter_box": True}, {"jitter": 0}),
    "all": ({"letter_box": True}, {"jitter": 0.3, "resize": 1.5}),
}


def dataset_of(sizes, boxes):
    facts = [ImageFacts(tuple(size), 1, 0) for size in sizes]
    boxes = [np.float32(rows).reshape(-1, 5) for rows in boxes]
    return Dataset("", images=[""] * len(facts), boxes=boxes, facts=facts)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_large_picture_is_padded_as_a_small_one_is(channels, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (301, 200, channels), np.uint8)
    sparse = host_augment.crop(pixels, [-40, -70, 9, -3], (17, 32), flip=False)
    monkeypatch.setattr(host_augment, "_SPARSE", 1000)
    np.testing.assert_array_equal(
        sparse, host_augment.crop(pixels, [-40, -70, 9, -3], (17, 32), False)
    )


def choose(dataset, seed, settings, sampling, slots=SLOTS, iteration=1, like=NETWORK):
    network = replace(like, augmentation=Augmentation(**settings), sampling=Sampling(**sampling))
    return planner_for(network, dataset, seed).choose(iteration, slots)


def samples(seed, settings, sampling, panes, like=NETWORK):
    """Of those with so many panes, each from another image: the pixels, the boxes and the labels.

    An image has a white rectangle on black, which takes a channel of its own in each sample.
    """
    draws = np.random.default_rng(seed)
    sizes, sides = draws.integers(130, 190, (40, 2)), draws.integers(25, 55, (40, 2))
    corners = draws.integers(0, sizes - sides)
    rows = np.c_[np.arange(40), ((corners + sides / 2) / sizes)[:, ::-1], (sides / sizes)[:, ::-1]]
    choices = choose(dataset_of(sizes.tolist(), rows), seed, settings, sampling, like=like)
    for row, images in enumerate(choices.panes.image.tolist()):
        if len(set(images := [n for n in images if n >= 0])) == len(images) == panes:
            sources = [np.zeros((*sizes[n], 4), np.uint8) for n in images]
            for channel, (source, n) in enumerate(zip(sources, images, strict=True)):
                source[(*map(slice, corners[n], corners[n] + sides[n]), channel)] = 255
            pixels, truths = (
                host_augment.augment_sample(choices, row, sources, Augmentation(**settings)),
                choices.truths[row],
            )
            yield pixels, truths[truths[:, 3] > 0], images


def assert_coincide(sample, bright=128, slack=1.5):
    pixels, truths, images = sample
    for channel, label in enumerate(images):
        rows, columns = np.nonzero(pixels[..., channel] >= bright)
        boxes = truths[truths[:, 0] == label, 1:]
        if len(rows) and len(boxes):
            painted = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            np.testing.assert_allclose(edges_of(boxes)[0] * (SIZE[::-1] * 2), painted, atol=slack)
        elif len(rows):  # only a sliver may lose its box, or in a mosaic one that spans the canvas
            assert min(np.ptp(rows), np.ptp(columns)) <= slack
        elif len(boxes):
            assert (boxes[0, 2:] * SIZE[::-1]).min() <= 2 * slack


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize(
    ("mixing", "panes"),
    [({}, 1), ({"mosaic": True}, 1), ({"mosaic": True, "mosaic_bound": True}, 4)],
)
def test_a_box_follows_its_rectangle(geometry, mixing, panes):
    settings, sampling = GEOMETRIES[geometry]
    made = [
        each for seed in range(10) for each in samples(seed, settings | mixing, sampling, panes)
    ]
    assert len(made) > 50
    for sample in made:
        assert_coincide(sample)


@given(seeds, st.sampled_from(list(GEOMETRIES)))
def test_an_unbounded_mosaic_has_the_same_pixels_and_boxes_that_hold_the_bounded_ones(
    seed, geometry
):
    settings, sampling = GEOMETRIES[geometry]
    both = (
        samples(seed, settings | {"mosaic": True, "mosaic_bound": bound}, sampling, 4)
        for bound in (True, False)
    )
    for (pixels, bounded, _), free in zip(*both, strict=True):
        np.testing.assert_array_equal(pixels, free[0])
        for label, inner in zip(bounded[:, 0], edges_of(bounded[:, 1:]), strict=True):
            for outer in edges_of(free[1][free[1][:, 0] == label, 1:]):
                assert ((outer - inner) * [1, 1, -1, -1] <= 1e-6).all()
        if geometry == "flip":  # without padding, no box reaches past its pane
            assert_coincide(free)


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize(
    ("mixing", "panes"), [({}, 1), ({"mixup": True}, 2), ({"mosaic": True}, 4)]
)
def test_a_framed_box_follows_its_rectangle(geometry, mixing, panes):
    settings, sampling = GEOMETRIES[geometry]
    made = [
        each for n in range(10) for each in samples(n, settings | mixing, sampling, panes, FRAMING)
    ]
    assert len(made) > 50
    assert np.mean([len(truths) for _, truths, _ in made]) > 0.98 * panes
    for pixels, truths, images in made:
        if len(truths) == panes:
            assert_coincide((pixels, truths, images), bright=64 if panes == 2 else 128)


def shares_shown(like, box, settings, sampling):
    """Of a square image's one box, for each pane of 800 samples; 0 if it has no truth."""
    dataset, shares = dataset_of([(1000, 1000)] * 50, [[n, *box] for n in range(50)]), []
    for seed in range(50):
        choices = choose(dataset, seed, settings, sampling, like=like)
        windows = 1 - (choices.panes.margins[..., :2] + choices.panes.margins[..., 2:]) / 1000
        for images, window, truths in zip(
            choices.panes.image, windows, choices.truths, strict=True
        ):
            for pane, image in enumerate(images):
                if image >= 0 and (images == image).sum() == 1:
                    area = truths[truths[:, 0] == image, 3:].prod(1).sum()
                    shares.append(area * window[pane].prod() / (box[2] * box[3]))
    return np.array(shares)


def test_framing_keeps_whole_what_darknets_mosaic_cuts_up():
    draws = (0.4, 0.6, 0.4, 0.4), {"mosaic": True, "mosaic_bound": True}, {"jitter": 0.3}
    assert (shares_shown(NETWORK, *draws) > 0.95).mean() < 0.3
    assert (shares_shown(FRAMING, *draws) > 0.95).mean() > 0.85


@pytest.mark.parametrize(
    ("side", "shown", "is_kept"),
    [(0.4, 0.26, True), (0.4, 0.24, False), (0.8, 0.2, True), (0.8, 0.19, False)],
)
def test_a_fragment_is_dropped_under_a_quarter_of_its_box_and_an_eighth_of_the_canvas(
    side, shown, is_kept
):
    edges = np.array([[[0], [0]], [[side * shown], [side]]])
    boxes = Moving(np.array([0]), np.array([0]), edges, np.array([side * side]))
    crops = Crops(np.full((1, 1, 2), 100), np.zeros((1, 1, 4), int), np.zeros((1, 1), bool))
    assert box_transforms.is_visible(boxes, crops).tolist() == [is_kept]


def test_framing_moves_nothing_if_the_cfg_asks_for_no_crop():
    dataset = dataset_of([(60, 120)] * 3, [[0, 0.5, 0.5, 1, 1], [0, 0.1, 0.8, 0.2, 0.1], []])
    panes = choose(dataset, 0, {"flip": False}, {"jitter": 0}, like=FRAMING).panes
    assert not (panes.margins.any() or panes.flip.any() or panes.hue.any())
    boxed = choose(dataset, 0, {"letter_box": True}, {"jitter": 0}, like=FRAMING).panes.margins
    np.testing.assert_array_equal(boxed[..., :2], boxed[..., 2:])


def test_the_last_fifth_of_a_framed_run_is_distorted_half_as_much():
    def most_cropped(iteration, seed):
        choices = choose(dataset_of([(1000, 1000)], [[]]), seed, {}, {}, SLOTS, iteration, FRAMING)
        return (choices.panes.margins[..., :2] + choices.panes.margins[..., 2:]).max()

    cropped = [max(most_cropped(iteration, seed) for seed in range(30)) for iteration in (4, 5)]
    assert cropped == pytest.approx([400, 200], rel=0.1)  # jitter=.2 on both sides, and half


def test_mixup_averages_two_images_and_keeps_both_boxes():
    made = [
        each for seed in range(8) for each in samples(seed, {"mixup": True}, {"jitter": 0.1}, 2)
    ]
    assert len(made) > 40
    for sample in made:
        assert sample[0].max() <= 128
        assert_coincide(sample, bright=64)


def test_padding_has_the_mean_colour_and_an_empty_crop_is_the_whole_image():
    source = np.array([[[0, 10, 20], [100, 30, 40]]], np.uint8)
    assert host_augment.crop(source, (-1, 0, 0, 0), (1, 3), False)[0, 0].tolist() == [50, 20, 30]
    margins = many({}, {"jitter": 2}).margins[:, 0]
    assert ((margins[:, :2].clip(0) + margins[:, 2:].clip(0)) < [100, 10]).all()
    assert 0.5 < (margins == 0).all(1).mean() < 0.9


def many(settings, sampling, size=(10, 100), boxes=()):
    """The panes of 4,000 samples of one image."""
    dataset = dataset_of([size], [boxes])
    panes = (choose(dataset, 0, settings, sampling, iteration=n).panes for n in range(1, 251))
    return host_augment.Panes(*map(np.concatenate, zip(*panes, strict=True)))


def test_the_draws_have_darknets_ranges_and_chances():
    settings = {
        "hue": 0.1,
        "saturation": 1.5,
        "exposure": 2,
        "blur": 9,
        "gaussian_noise": 5,
        "mosaic": True,
    }
    panes = many(settings, {"jitter": 0.2, "resize": 2}, (100, 1000), [0, 0.5, 0.5, 1, 1])
    lefts = panes.margins[panes.image[:, 1] < 0, 0, 0]
    assert (lefts.min(), lefts.max()) == pytest.approx((-200 - 500, 200 + 250), abs=30)
    assert (panes.hue.min(), panes.hue.max()) == (-18, 18)
    assert [*panes.scales.min((0, 1)), *panes.scales.max((0, 1))] == pytest.approx(
        [2 / 3, 0.5, 1.5, 2], abs=0.01
    )
    halves = panes.image[:, 1] < 0, panes.flip, panes.noise > 0, panes.scales < 1
    assert [each.mean() for each in halves] == pytest.approx([0.5] * 4, abs=0.03)
    sides = panes.blur[:, 0]
    assert [(sides == 1).mean(), (sides == 17).mean()] == pytest.approx([1 / 3] * 2, abs=0.03)
    assert set(sides) == {1, 5, 7, 9, 17}  # an eighth of the box, which padding shrinks


def test_colour_shifts_saturate():
    red = np.array([[[200, 0, 0]]], np.uint8)
    assert host_augment.shift_colour(red, -18, 1, 2).tolist() == [[[255, 0, 0]]]
    assert host_augment.shift_colour(red, 60, 1, 0.5).tolist() == [[[0, 100, 0]]]
    assert host_augment.shift_colour(red[..., :1], 18, 2, 0.5).tolist() == [[[100]]]


def test_blur_spares_the_boxes_and_noise_only_brightens():
    pixels = np.random.default_rng(0).integers(0, 200, (64, 64, 3), np.uint8)
    blurred = host_augment.blur(pixels, 17, np.array([[16, 16, 48, 48], [0, 0, 0, 0]]))
    np.testing.assert_array_equal(blurred[16:48, 16:48], pixels[16:48, 16:48])
    assert blurred[:12].std() < pixels.std() / 2
    added = host_augment.add_noise(pixels, 10, np.uint32(5)) - pixels.astype(int)
    assert added.min() == 0
    assert added.mean() == pytest.approx(10 / np.sqrt(2 * np.pi), rel=0.05)
    assert abs(np.corrcoef(added.ravel()[1:], added.ravel()[:-1])[0, 1]) < 0.03


def test_a_sample_follows_from_seed_iteration_and_slot_alone():
    boxes = [[[n, 0.5, 0.5, 0.1 * k, 0.3] for k in range(1, 7)] for n in range(9)]
    dataset, keys = dataset_of([(80, 90)] * 9, boxes), ({"mosaic": True, "blur": 3}, {"max": 5})
    whole, part = choose(dataset, 0, *keys), choose(dataset, 0, *keys, np.array([11, 2]))
    np.testing.assert_equal(
        [*part.panes, part.truths], [each[[11, 2]] for each in (*whole.panes, whole.truths)]
    )
    assert whole.truths.shape == (16, 5, 5)
    others = choose(dataset, 1, *keys), choose(dataset, 0, *keys, iteration=2)
    assert len({rows.tobytes() for each in (whole, *others) for rows in each.panes.margins}) == 48


def test_drawing_many_batches_at_once_changes_none_of_them():
    boxes = [[[n, 0.5, 0.5, 0.1 * k, 0.3] for k in range(1, 7)] for n in range(9)]
    keys = CFG.replace("[net]", "[net]\nmosaic=1\nblur=3").replace("[yolo]", "[yolo]\nrandom=1")
    network = network_of(re.sub("max_batches.*", "max_batches=1000", keys))
    planner = planner_for(network, dataset_of([(80, 90)] * 9, boxes), 0)
    iterations, slots = range(7, 63), np.array([1, 0])
    together = list(planner.in_turn(iterations, slots, {4}))
    np.testing.assert_equal(together, [planner.choose(n, slots, {4}) for n in iterations])
    assert len({each.size for each in together}) > 1


def test_a_large_photo_is_halved_while_the_closest_usual_crop_still_fills_the_input():
    dataset = dataset_of([(300, 9000), (1080, 1920), (3001, 4000)], [[]] * 3)
    assert held_sizes(NETWORK, dataset).tolist() == [[300, 9000], [1080, 1920], [188, 250]]
    zooming = replace(NETWORK, sampling=Sampling(jitter=0.3, resize=1.5))
    assert held_sizes(zooming, dataset)[2].tolist() == [376, 500]
