"""What `detect` writes fits what is there already: the classes, the labels and earlier outputs."""

import json
import shutil
from pathlib import Path

import pytest
from exports import coco, labelled, picture, voc, write
from helpers import refuse, succeed, write_video

MODEL = "--cfg", "net.cfg", "--weights", "fixed.weights", "--names", "model.txt"


@pytest.fixture(autouse=True)
def model(fixed):
    """It finds 64 dogs in any image."""
    Path("obj.names").unlink()
    write("model.txt", "cat\ndog\nfox\n")


def detect(*words, run=succeed):
    return run("detect", *words, *MODEL)


def ids_in(path):
    return {row.split()[0] for row in Path(path).read_text().splitlines()}


@pytest.mark.parametrize(
    ("listing", "content", "expected"),
    [
        ("obj.names", "dog\nfox\ncat\n", {"0"}),
        ("data.yaml", "names: [fox, cat, Dog]\n", {"2"}),
        ("obj.names", "dog\n", {"0"}),
        ("obj.names", "cat\n", set()),
    ],
)
def test_labels_get_the_ids_of_the_nearest_list(listing, content, expected):
    write(f"set/{listing}", content)
    picture("set/new/a.jpg")
    detect("set/new", "--save-labels")
    assert ids_in("set/new/a.txt") == expected


def test_labels_are_not_written_among_those_of_other_classes():
    write("set/obj.names", "car\n")
    labelled("set/new/a.jpg")
    picture("set/new/b.jpg")
    assert "other classes" in detect("set/new", "--save-labels", run=refuse)
    assert not Path("set/new/b.txt").exists()


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("images/a.xml", voc()),
        ("Annotations/a.xml", voc()),
        ("annotations/instances.json", coco(["a.jpg"])),
    ],
    ids=["beside", "apart", "coco"],
)
def test_an_image_with_labels_of_another_format_gets_none(path, content):
    picture("set/images/a.jpg")
    picture("set/images/b.jpg")
    write(f"set/{path}", content)
    detect("set/images", "--save-labels")
    assert {path.name for path in Path("set").rglob("?.txt")} == {"b.txt"}


def test_a_sources_crops_are_replaced_whole():
    picture("a.jpg")
    picture("b.jpg")
    detect("a.jpg", "b.jpg", "--save-crops")
    picture("detections/crops/dog/a_99.jpg")
    detect("a.jpg", "--save-crops", "--thresh", 0.9)
    assert [path.name for path in Path().glob("detections/crops/*/a_*")] == ["a_99.jpg"]
    assert len(list(Path().glob("detections/crops/*/b_*"))) == 64


@pytest.mark.parametrize("name", ["IMG_1.jpg", "clip.mp4"])
def test_namesakes_keep_a_drawing_each(name):
    for day in ("mon", "tue", "mon", "tue"):
        picture(f"{day}/IMG_1.jpg")
        write_video(f"{day}/clip.mp4", 2)
        detect(f"{day}/{name}")
    stem = Path(name).stem
    assert {path.stem for path in Path("detections").iterdir()} == {stem, f"{stem}-2"}


def frames_in(video):
    detect(video, "--no-draw", "--json", "found.json")
    return len(json.loads(Path("found.json").read_text()))


def test_a_video_is_known_by_its_content():
    write_video("clip.mp4", 3)
    assert frames_in(shutil.copy("clip.mp4", "clip.dav")) == 3


def test_the_shared_clip_is_a_video(shared):
    assert frames_in(next(shared.glob("faults/**/clip.3gp"))) == 4
