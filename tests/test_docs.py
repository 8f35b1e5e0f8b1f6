import importlib
import inspect
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, sets, succeed
from PIL import Image

import yolojax
from yolojax.cli.main import VERBS
from yolojax.dataset.synthetic import write_dataset
from yolojax.formats.weights import Weights, initial_arrays, write_weights
from yolojax.project.published import PUBLISHED
from yolojax.reviewing.server import ReviewServer


def test_the_key_reference_is_current():
    generated = runpy.run_path(str(ROOT / "docs/make_keys.py"))["page"]()
    assert (ROOT / "docs/keys.md").read_text("utf-8") == generated, "run python docs/make_keys.py"


@pytest.mark.parametrize("verb", VERBS)
def test_every_flag_is_in_the_manual(verb):
    manual = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    usage = importlib.import_module(f"yolojax.cli.{verb}").build_parser().format_usage()
    flags = set(re.findall(r"(?<=[ \[])--?\w[\w-]*", usage)) - {"-h"}
    assert {flag for flag in flags if not re.search(f"`{flag}[` ]", manual)} == set()


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\(([\w/.-]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page}: {target}"


def confirm_some(server):
    for number in range(min(5, len(server.editor.entries))):
        server.editor.save(number, server.editor.state(number) | {"confirmed": True})


@pytest.mark.long
def test_the_tutorial_runs_from_photos_to_a_deployed_model(tmp_path, monkeypatch):
    """Only the size and the length of the run differ from what the reader types."""
    monkeypatch.chdir(tmp_path)
    write_dataset(Path("drawn"), train=50, valid=200)
    shutil.copytree("drawn/obj", "photos", ignore=shutil.ignore_patterns("valid_*"))
    shutil.copytree("drawn/obj", "more-photos", ignore=shutil.ignore_patterns("train_*", "*.txt"))
    monkeypatch.setattr(ReviewServer, "serve_forever", confirm_some)
    shutil.copy("drawn/obj.names", "photos/classes.txt")
    Image.open("photos/train_0000.png").save("new.jpg")
    published = Weights(initial_arrays(PUBLISHED["yolov4-tiny.weights"].network, 0))
    write_weights(Path("yolov4-tiny.weights"), published)
    small = sets("net.width=64", "net.height=64", "net.batch=2", "net.subdivisions=1")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.S)
    commands = [shlex.split(line) for line in "".join(blocks).replace("\\\n", "").splitlines()]

    for _, verb, *words in (each for each in commands if each[0] == "yolojax"):
        shorter = {"init": small, "train": sets("net.max_batches=2")}.get(verb, [])
        succeed(verb, *words, *shorter)

    scored = Path("project/valid.txt").read_text().split()
    assert len(scored) == 10 and all("train_" in Path(image).name for image in scored)
    assert "the 10 images" in Path("compare.html").read_text()
    assert {each[0] for each in commands} == {"yolojax", "python3", "source", "pip", "python"}
    script = re.search(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text("utf-8"), re.S)
    Path(commands[-1][1]).write_text(script[1])
    subprocess.run([sys.executable, *commands[-1][1:]], check=True)
    assert all(map(Path.exists, map(Path, ("report.html", "detections/new.jpg", "detected.jpg"))))


@pytest.mark.parametrize(
    "name", [name for name in yolojax.__all__ if name[0].islower() and name != "compiler_options"]
)
def test_each_argument_of_a_public_function_is_explained(name):
    function = getattr(yolojax, name)
    explained = re.findall(r"^    (\w+): ", inspect.getdoc(function).split("Raises")[0], re.M)
    assert explained == list(inspect.signature(function).parameters)
