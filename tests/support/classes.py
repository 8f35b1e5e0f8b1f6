"""A small classifier, and images of three classes that differ in colour."""

from pathlib import Path

import numpy as np
from PIL import Image

NAMES = ["ruby", "moss", "sky"]
NET = """[net]
batch=8
subdivisions=2
width=16
height=16
channels=3
learning_rate=0.02
max_batches=40
max_crop=20
angle=7
hue=.02
label_smooth_eps=.05
"""
CLASSIFIER = f"""{NET}[crop]
crop_width=14
crop_height=14
flip=1
[convolutional]
filters=8
size=3
stride=2
pad=1
activation=leaky
[dropout]
probability=.1
[connected]
output=3
activation=linear
[softmax]
[cost]
"""
FILES = "--cfg", "net.cfg", "--data", "obj.data"


def write_class_folders(root, count, names=NAMES, first=0, size=(24, 20)):
    """Each class has its channel raised, in the order of `NAMES`. Gives the paths."""
    paths = []
    for name in names:
        Path(root, name).mkdir(parents=True, exist_ok=True)
        label = NAMES.index(name) if name in NAMES else len(name)
        for number in range(first, first + count):
            pixels = np.random.default_rng([label, number]).integers(0, 100, (*size[::-1], 3))
            pixels[..., label % 3] += 150
            paths.append(f"{root}/{name}/{number:03}.png")
            Image.fromarray(pixels.astype(np.uint8)).save(paths[-1])
    return paths


def write_classifier_project():
    """With 24 + 12 images."""
    Path("train.txt").write_text("\n".join(write_class_folders("train", 8)))
    Path("valid.txt").write_text("\n".join(write_class_folders("valid", 4, first=8)))
    Path("labels.txt").write_text("\n".join(NAMES))
    keys = "classes=3", "train=train.txt", "valid=valid.txt", "labels=labels.txt", "top=2"
    Path("obj.data").write_text("\n".join(keys))
    Path("net.cfg").write_text(CLASSIFIER)
