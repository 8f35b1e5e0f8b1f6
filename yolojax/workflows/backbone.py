"""Training a detector's first layers as a classifier, and saving them as its backbone."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from yolojax.cfg.build import Cfg
from yolojax.cfg.classifier_fit import trunk_length, trunk_text
from yolojax.diagnostics import refusal
from yolojax.display.listener import Listener
from yolojax.extras import command_line
from yolojax.formats import kinds
from yolojax.formats.outputs import prepare_output, write_text
from yolojax.formats.weights import read_weights, write_weights
from yolojax.project.model import read_inputs, read_model
from yolojax.project.sources import Reading, Sources
from yolojax.tasks import CLASSIFICATION, DETECTION
from yolojax.workflows.arguments import Given, sources_from
from yolojax.workflows.init import InitOptions, init_project
from yolojax.workflows.train import train, training_options


def backbone(given: Given, listener: Listener) -> Path:
    if given["resume"] and given["overwrite"]:
        problem = "--resume keeps what is there, and --overwrite replaces it"
        raise refusal("--resume", problem, "choose one")
    detector = read_model(Sources(given["cfg"], task=DETECTION), listener).cfg
    layers, stem = given["layers"] or trunk_length(detector), Path(detector.path).stem
    text, folder = trunk_text(detector, layers), Path(os.path.abspath(given["out"]))
    cfg, data = folder / f"{stem}-trunk.cfg", folder / "obj.data"
    out = folder / f"{stem}.conv.{layers}"
    if out.exists():
        prepare_output(out, kinds.BACKBONE)
    if given["resume"] and cfg.is_file() and data.is_file():
        listener.note(f"Going on with the images that {data} lists; SOURCE is not read again")
    else:
        _init(given, cfg, text, listener)
    sources, reading = sources_from(given, cfg=str(cfg), data=str(data)), Reading()
    lists, trunk = read_inputs(replace(sources, task=CLASSIFICATION), reading)
    reading.conclude()
    assert trunk
    _check_same_trunk(detector, trunk.cfg, layers)
    own = {"backup": str(folder / "backup"), "map": lists.has("valid"), "becomes_latest": False}
    run = train(training_options(given, sources=sources, **own), listener)
    write_weights(out, read_weights(str(run.weights), trunk.network).below(layers), kinds.BACKBONE)
    listener.note(f"Saved the backbone as {out}. To train the detector from it, with its .data:")
    words = ["yolojax", "train", "--cfg", given["cfg"], "--data", "obj.data", "--weights", str(out)]
    listener.say(command_line(words))
    return out


def _init(given: Given, cfg: Path, text: str, listener: Listener) -> None:
    folder = cfg.parent
    if (folder / "obj.data").exists() and not cfg.exists():
        raise refusal(str(folder), "it holds another project", "give --out a new folder")
    if cfg.exists() and not given["overwrite"]:
        fix = "pass --resume to go on with it, or --overwrite to start again"
        raise refusal(str(folder), "it already holds a backbone's project", fix)
    with tempfile.TemporaryDirectory() as temporary:
        draft = Path(temporary, cfg.name)
        write_text(draft, text, kinds.CFG)
        listener.show_as(str(draft), str(cfg))
        init_project(replace(InitOptions.of(given), cfg=str(draft), fits_input=True), listener)


def _check_same_trunk(detector: Cfg, classifier: Cfg, layers: int) -> None:
    ours, theirs = (
        [(index, tensor) for index, tensor in each.network.tensors() if index < layers]
        for each in (detector, classifier)
    )
    if ours != theirs:
        problem = f"its first {layers} layers are not those of {detector.path}"
        raise refusal(classifier.path, problem, "start again with --overwrite, and no --resume")
