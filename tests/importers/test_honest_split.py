"""Nothing like a validation image is trained on, and a model's own labels never validate."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from exports import Made, write
from helpers import CFG, check, succeed

from yolojax.dataset.synthetic import draw_sample, write_dataset

ROW = "0 0.5 0.5 0.2 0.2\n"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scene(seed, size=(240, 320)):
    """Clouds at several scales, as photos have."""
    draws = np.random.default_rng(seed)
    layers = (cv2.resize(draws.random((n, n, 3)), size[::-1]) for n in (4, 12, 40))
    return (85 * sum(layers)).astype(np.uint8)


def add(path, pixels):
    write(Path(path).with_suffix(".txt"), ROW)
    cv2.imwrite(path, pixels)


def film(name, seed, frames, folder="set"):
    """The camera pans, and an object crosses."""
    ground = scene(seed, (240, 480))
    for number in range(frames):
        frame = ground[:, 3 * number : 3 * number + 320].copy()
        cv2.circle(frame, (20 + 6 * number, 120), 20, (255, 255, 255), cv2.FILLED)
        add(f"{folder}/{name}_{number}.jpg", frame)


def families(images):
    return {Path(image).stem.partition("_")[0] for image in images}


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_share_is_the_one_asked_for(seed):
    for number in range(60):
        add(f"set/{number * 7919 % 1000:x}.jpg", scene(number, (60, 80)))
    made = Made("--seed", seed)
    assert len(made.valid) == 12
    assert "too few to trust" in made.said


def test_copies_stay_on_one_side_whatever_their_names():
    for number in range(25):
        pixels = scene(number)
        add(f"set/p{number}_a.jpg", pixels)
        add(f"set/more/p{number}_b.jpg", pixels)
        add(
            f"set/p{number}_small.png", cv2.resize(pixels, (160, 120), interpolation=cv2.INTER_AREA)
        )
        add(f"set/p{number}_flipped.jpg", (0.8 * pixels[:, ::-1]).astype(np.uint8))
    made = Made()
    assert families(made.train).isdisjoint(families(made.valid))
    assert len(made.valid) == 20


@pytest.mark.parametrize("videos", [2, 5])
def test_the_frames_of_a_video_stay_on_one_side(videos):
    for number in range(videos):
        film(f"clip{number}", number, 12)
    made = Made()
    assert (len(families(made.valid)), len(made.valid)) == (1, 12)


def test_of_one_video_the_end_is_held_out():
    film("frame", 0, 40)
    assert set(Made().valid) == {f"frame_{number}.jpg" for number in range(32, 40)}


def test_added_images_join_the_side_of_their_scene():
    for number in range(10):
        add(f"set/p{number}_a.jpg", scene(number))
        add(f"more/p{number}_b.jpg", scene(number)[::2, ::2])
    before = Made()
    after = Made("--add", source="more")
    assert set(before.valid) < set(after.valid)
    assert families(after.valid) == families(before.valid)


def test_overwriting_a_project_moves_no_image():
    for number in range(60):
        add(f"set/{number * 7919 % 1000:x}.jpg", scene(number, (60, 80)))
        if number == 19:
            before = Made()
    after = Made("--overwrite")
    assert set(before.valid) <= set(after.valid)
    assert set(before.train) <= set(after.train)
    assert len(after.valid) == 12


def test_a_copy_in_the_sets_own_validation_split_trains():
    for number in range(6):
        add(f"set/{'train' if number < 4 else 'val'}/{number}.jpg", scene(number))
    add("set/val/copy.jpg", cv2.resize(scene(0), (200, 150), interpolation=cv2.INTER_AREA))
    assert list(Made().valid) == ["val/4.jpg", "val/5.jpg"]


def test_an_image_without_labels_is_left_out_unless_it_is_a_background():
    for number in range(4):
        add(f"set/{number}.jpg", scene(number))
    Path("set/0.txt").unlink()
    assert "0.jpg" not in Made().all
    assert Made("--overwrite", "--backgrounds").all["0.jpg"] == []
    write("set/train.txt", "0.jpg\n1.jpg\n2.jpg\n")
    assert Made("--overwrite").all["0.jpg"] == []


@pytest.mark.parametrize("is_released", [False, True])
def test_a_models_labels_only_train_until_a_person_edits_them(is_released, fixed):
    succeed("init", "obj.data", "--out", "out", "--cfg", "net.cfg")
    Path("more").mkdir()
    for number in range(20):
        cv2.imwrite(f"more/{number:x}.jpg", scene(number))
    model = "--cfg", "net.cfg", "--weights", "fixed.weights", "--names", "obj.names"
    succeed("detect", "more", *model, "--save-labels", "--no-draw")
    if is_released:
        Path("more/yolojax.labels").unlink()
    shutil.copytree("out", "spare", symlinks=True)
    assert len(Made("--add", source="more").valid) == 6
    for number in range(10):
        write(f"more/{number:x}.txt", ROW)
    shutil.rmtree("out")
    shutil.copytree("spare", "out", symlinks=True)
    added = [Path(image).stem for image in Made("--add", source="more").valid][6:]
    assert len(added) == 2
    assert all(int(stem, 16) < 10 for stem in added)


def simple_picture(draws):
    """One shape on a plain ground."""
    pixels = np.full((64, 64, 3), draws.integers(0, 100, 3), np.uint8)
    (x, y), side, colour = (
        draws.integers(4, 36, 2),
        draws.integers(10, 24),
        draws.integers(130, 256, 3),
    )
    pixels[y : y + side, x : x + side] = colour
    return pixels


@pytest.mark.parametrize("draw", [simple_picture, lambda draws: draw_sample(draws).pixels])
def test_independent_simple_images_are_no_copies(draw):
    write_dataset(Path(), train=1, valid=1)
    write("net.cfg", CFG)
    draws = np.random.default_rng(0)
    for split in ("train", "valid"):
        paths = [f"obj/{split}{number}.png" for number in range(400)]
        for path in paths:
            add(path, draw(draws))
        write(f"{split}.txt", "\n".join(paths))
    assert "copy of" not in check().text


@pytest.mark.parametrize(("name", "frames"), [("small", range(10)), ("a", range(30, 40))])
def test_when_one_video_is_cut_the_copies_of_a_frame_go_with_it(name, frames):
    film("clip", 0, 40)
    for number in frames:
        add(f"set/{name}_{number}.jpg", cv2.imread(f"set/clip_{number}.jpg")[::2, ::2])
    made = Made()
    train, valid = (
        {int(Path(x).stem.partition("_")[2]) for x in xs} for xs in (made.train, made.valid)
    )
    assert max(train) < min(valid)
