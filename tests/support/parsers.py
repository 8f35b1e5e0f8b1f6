"""Each reader of users' files, with a sample. Whatever the bytes, only `InputError` may escape.

`python tests/support/parsers.py NAME -max_total_time=600` fuzzes one. That needs `atheris`.
"""

import contextlib
import io
import os
import re
import sys
import tempfile
import zipfile
from pathlib import Path

from yolojax.dataset.paths import locate
from yolojax.formats import kinds
from yolojax.formats.datafile import read_names
from yolojax.project.model import read_inputs
from yolojax.project.sources import Reading

if __name__ == "__main__":
    import atheris

    atheris.instrument_imports(include=["yolojax"]).__enter__()

from exports import CORNERS, coco, voc
from helpers import CFG, REFERENCE, ROOT, network_of
from other_formats import WRITERS

from yolojax.cfg.build import read_cfg
from yolojax.cfg.summary import layer_table
from yolojax.cfg.training_checks import check_training
from yolojax.dataset.dataset import Scanner, Tolerance
from yolojax.diagnostics import Problems
from yolojax.display.listener import Listener
from yolojax.formats.outputs import write_text
from yolojax.formats.weights import read_weights
from yolojax.importers.archives import unpacked
from yolojax.importers.collection import Collection
from yolojax.importers.file_index import SourceFiles
from yolojax.importers.formats import FORMATS
from yolojax.importers.normalize_boxes import Geometry, normalize_boxes
from yolojax.project.sources import Sources
from yolojax.spec.tiling import Resolution
from yolojax.sweeps.search_file import read_search

NETWORK = network_of(CFG)


def cfg(problems):
    found = read_cfg("input.txt", problems)
    check_training(found, problems)
    list(layer_table(found.network))
    write_text(Path("effective.cfg"), found.effective_text(), kinds.CFG)
    assert read_cfg("effective.cfg").network.hyper == found.network.hyper


def data(problems):
    reading = Reading(problems=problems)
    file = read_inputs(Sources(data="input.txt"), reading)[0].file
    for key in ("train", "valid") if file else ():
        locate(file, key, problems)
    reading.conclude()


def names(problems):
    read_names("input.txt", problems)


def search(problems):
    found = read_search("input.txt", problems)
    problems.raise_if_failed()
    found.check(problems)
    assert all(str(dimension) and dimension.size >= 1 for dimension in found.dimensions)


def scan(source, problems):
    return Scanner(source, [], 3, Resolution((32, 32)), True, Tolerance(), problems).scan(
        Listener().track
    )


def labels(problems):
    (boxes,) = scan("one.list", problems).boxes
    assert ((boxes[:, 0] >= 0) & (boxes[:, 0] < 3)).all()
    assert ((boxes[:, 1:] > 0) & (boxes[:, 1:] <= 1)).all()


def described(name):
    def parser(problems):
        content = Path("input.txt").read_bytes()
        for pattern in FORMATS[name].sign.patterns:
            re.search(pattern, content)
        files = SourceFiles(os.getcwd(), [], [os.path.abspath("input.ppm")])
        collection = Collection(files, Tolerance(), problems)
        FORMATS[name].collect([os.path.abspath("input.txt")], collection)
        frames = [(item, Geometry((100, 50), 6)) for item in collection.items]
        normalize_boxes(frames, collection, None, keep_difficult=False)
        for item in collection.items:
            assert all(abs(value) <= 2 for _, row in item.rows for value in row[1:])
        assert all(name and "\n" not in name for name in collection.names) or problems.errors

    return parser


def archive(_):
    with unpacked("input.txt", Path.cwd(), Listener()) as folder:
        assert os.listdir(os.path.dirname(folder)) == ["zip"]


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr(zipfile.ZipInfo("a/b.txt"), "0 .5 .5 .5 .5", zipfile.ZIP_DEFLATED)
        file.writestr(zipfile.ZipInfo("c.txt"), "cat")
    return content.getvalue()


def sample(writer):
    return next(writer({"input.ppm": [("cat", CORNERS)]}, (100, 50)))[1].encode()


PARSERS = {
    **{name: (described(name), sample(writer)) for name, writer in WRITERS.items()},
    "zip": (archive, zipped()),
    "voc": (
        described("voc"),
        b'<?xml version="1.0" encoding="latin-1"?>' + voc(filename="input.ppm").encode(),
    ),
    "coco": (described("coco"), coco(["input.ppm"], segmentation=[[1, 2, 3, 4]]).encode()),
    "yaml": (
        described("ultralytics"),
        b'path: .\ntrain: [one.list]\nval: "a/b" # c\nnc: 2\nnames:\n  0: &a cat\n  1: *a\n',
    ),
    "cfg": (cfg, (REFERENCE / "training/leaky-ciou-steps/net.cfg").read_bytes()),
    "data": (
        data,
        b'classes = 1\ntrain = one.list\nvalid="C:\\x\\one.list" # c\nnames=one.list\nsavelast=5\n',
    ),
    "search": (
        search,
        (ROOT / "configs/sweep.toml").read_bytes().partition(b"\n")[2] + b"net.steps=[[1,2],[3]]",
    ),
    "names": (names, "dog\ncat\ntraffic light\ncarré\n".encode()),
    "list": (
        lambda problems: scan("input.txt", problems),
        b"one.ppm\n./data/ONE.ppm\nC:\\a\\one.ppm\n",
    ),
    "labels": (
        labels,
        b"0 0.5 0.5 0.2 0.2\n1 0,5 0,5 0,1 0,1\n2 .1 .1 .9 .1 .9 .8 .2 .7\n1 .5 .5 .1 .1 7\n",
    ),
    "weights": (
        lambda problems: read_weights("input.txt", NETWORK),
        bytes([0] * 4 + [2] + [0] * 1583),
    ),
}


def prepare_folder():
    for name in ("input.ppm", "one.ppm"):
        Path(name).write_bytes(b"P6 1 1 255 abc")
    Path("one.list").write_text("input.ppm")


def parse(name, content):
    """The diagnostics, which must all be printable."""
    Path("input.txt").write_bytes(content)
    problems = Problems()
    with problems.collecting():
        PARSERS[name][0](problems)
    return [str(found) for found in problems.diagnostics]


if __name__ == "__main__":
    name = sys.argv[1]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        prepare_folder()
        os.mkdir("corpus")
        Path("corpus/sample").write_bytes(PARSERS[name][1])
        options = ["-timeout=10", f"-artifact_prefix={tempfile.gettempdir()}/", *sys.argv[2:]]
        atheris.Setup([sys.argv[0], "corpus", *options], lambda content: parse(name, content))
        atheris.Fuzz()
