import pytest

from yolojax.dataset.path_classes import classes_of
from yolojax.diagnostics import Location, Problems
from yolojax.formats.text import Entry

NAMES = ["cat", "dog", "bobcat", "hot dog", "train", "n1", "n10"]


def read(*paths):
    entries = [Entry(path, Location("list", line)) for line, path in enumerate(paths, 1)]
    labels = classes_of(entries, NAMES, problems := Problems())
    return [NAMES[label] for label in labels], [str(each) for each in problems.diagnostics]


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("pets/cats/1.jpg", "cat"),  # Darknet's own result
        ("12_dog.png", "dog"),
        ("/home/catherine/dog/1.jpg", "dog"),
        ("/home/catherine/all/dog07.jpg", "dog"),
        ("bobcat/1.jpg", "bobcat"),
        ("bobcats/1.jpg", "bobcat"),
        ("food/hot dog 3.jpg", "hot dog"),
        ("cat/chasing a dog.jpg", "cat"),
        ("C:\\catalogue\\dog\\1.jpg", "dog"),
        ("n10_n123.jpg", "n10"),
    ],
)
def test_one_path(path, name):
    assert read(path) == ([name], [])


def test_shared_folders_count_last():
    assert read("cat/train/dog/1.jpg", "cat/train/train/1.jpg") == (["dog", "train"], [])
    assert read("/cat/all/1_dog.png", "/cat/all/2_cat.png") == (["dog", "cat"], [])
    assert read("train/1_dog.png", "train/2_cat.png") == (["dog", "cat"], [])
    assert read("val/dog/n1.png", "val/dog/n10.png") == (["dog", "dog"], [])
    assert read("dog/1.png", "dog/with a cat.png") == (["dog", "dog"], [])


def test_a_class_that_only_a_shared_folder_gives_is_refused():
    _, (error,) = read(*(f"/catherine/{name}/1.jpg" for name in ("dog", "n1", "wolf")))
    assert error.startswith("list:3: error: '/catherine/wolf/1.jpg' has cat only in the folders")


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("cat/dog/1.jpg", "names several classes: cat, dog"),
        ("cat_and_dog.jpg", "names several classes: cat, dog"),
        ("catsdogs/1.jpg", "names several classes: cat, dog"),
        ("wolf/1.jpg", "names none of the classes"),
        ("Dog/1.jpg", "the case must be that of 'dog'"),
    ],
)
def test_what_stays_unclear_is_refused(path, problem):
    _, (error,) = read("dog/1.jpg", path)
    assert error.startswith("list:2: error")
    assert problem in error
