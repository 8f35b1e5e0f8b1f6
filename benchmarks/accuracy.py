"""Yolo-Fastest and Ultralytics' nano model, on the same splits and under one scorer.

`run` trains one, and adds it to `--results`. `repeat` trains each run of accuracy.jsonl that
`--results` lacks. `report` times their ONNX files, prints docs/accuracy.md's table and draws its
plot, which needs `pip install matplotlib`. Let the runs end first. None is trained twice.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from accuracy_report import draw, print_table
from measures import mean_aps, milliseconds
from setups import SHARED, describe_machine

import yolojax
from yolojax.metrics.darknet_map import SCORE_THRESHOLD
from yolojax.metrics.nms import ScoredBoxes, boxes_of
from yolojax.onnx.engine import session_of
from yolojax.runtime.compute import Compute
from yolojax.runtime.process import prepare_process

HERE = Path(__file__).resolve().parent
RECORDED = HERE / "accuracy.jsonl"
PEER = "yolo11n"
STARTS = {
    "yolo-fastest-1.1": {
        "backbone": SHARED / "models/yolo-fastest-1.1.conv.109",
        "whole": SHARED / "models/yolo-fastest-1.1.weights",
    },
    PEER: {"whole": Path("yolo11n.pt").absolute()},
}
PCB_CLASSES = ["open", "short", "mousebite", "spur", "copper", "pin-hole"]


class Run(NamedTuple):
    data: str
    network: str
    start: str
    size: str
    epochs: int
    recipe: str
    seed: int

    def folder(self, work: Path) -> Path:
        return work / "-".join(map(str, self))


def deep_pcb(clone: Path, folder: Path) -> Path:
    """Every third image of each of its lists, in Darknet's layout. Its pictures are 640x640."""
    folder.mkdir(parents=True, exist_ok=True)
    for split, name in (("train", "trainval.txt"), ("valid", "test.txt")):
        listed = []
        for line in (clone / "PCBData" / name).read_text().splitlines()[::3]:
            image, labels = (clone / "PCBData" / word for word in line.split())
            listed.append(folder / image.name)
            listed[-1].write_bytes(image.with_stem(f"{image.stem}_test").read_bytes())
            rows = np.loadtxt(labels, ndmin=2)
            rows = np.c_[rows[:, 4] - 1, boxes_of(rows[:, :4] / 640)]
            np.savetxt(listed[-1].with_suffix(".txt"), rows, "%d %.7f %.7f %.7f %.7f")
        (folder / f"{split}.txt").write_text("\n".join(map(str, listed)))
    (folder / "obj.names").write_text("\n".join(PCB_CLASSES))
    (folder / "obj.data").write_text("train=train.txt\nvalid=valid.txt\nnames=obj.names\n")
    return folder / "obj.data"


def train_ours(run: Run, project: yolojax.Project, images: list[str]) -> tuple[list, float]:
    """The detections in each of the images, and the seconds that training took."""
    weights = None if run.start == "scratch" else STARTS[run.network][run.start]
    began = time.perf_counter()
    done = yolojax.train(project.cfg, project.data, weights, seed=run.seed, progress=True)
    seconds, model = time.perf_counter() - began, yolojax.load(done.cfg, done.weights)
    yolojax.export(done.cfg, done.weights, project.data.with_name("model.onnx"))
    return [model.detect(image, thresh=SCORE_THRESHOLD).rows for image in images], seconds


def train_peer(run: Run, folder: Path, images: list[str], python: str) -> tuple[list, float]:
    model = f"{PEER}.yaml" if run.start == "scratch" else STARTS[PEER][run.start]
    words = model, *run.size.split("x"), run.epochs, run.seed, SCORE_THRESHOLD
    subprocess.run([python, HERE / "ultralytics_twin.py", *map(str, words)], cwd=folder, check=True)
    written = json.loads((folder / "found.json").read_text())
    found = [
        ScoredBoxes(np.reshape(boxes, (-1, 4)), np.array(labels, int), np.array(scores))
        for boxes, labels, scores in map(written["found"].get, images)
    ]
    return found, written["seconds"]


def race(run: Run, args: argparse.Namespace) -> None:
    if run in read_results(args.results):
        return
    folder, data = run.folder(args.work), SHARED / "data" / run.data / "obj.data"
    if run.data == "pcb":
        data = deep_pcb(args.pcb, folder.with_name(f"{folder.name}-source"))
    # The peer takes only the images and their split from its project.
    ours = {} if run.network == PEER else {"cfg": f"{run.network}.cfg", "recipe": run.recipe}
    project = yolojax.init(data, folder, size=run.size, epochs=run.epochs, overwrite=True, **ours)
    images = (folder / "valid.txt").read_text().splitlines()
    if ours:
        found, seconds = train_ours(run, project, images)
    else:
        found, seconds = train_peer(run, folder, images, args.peer_python)
    scores = mean_aps(found, list(map(Path, images)), len(project.names))
    row = run._asdict() | {"map": np.round(scores, 4).tolist(), "minutes": round(seconds / 60, 1)}
    with args.results.open("a") as file:
        print(json.dumps(row), file=file)


def read_results(path: Path) -> dict[Run, dict]:
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {Run(*(row[name] for name in Run._fields)): row for row in rows}


def report(args: argparse.Namespace) -> None:
    """A run whose ONNX file is gone keeps the latency that it has."""
    results = read_results(args.results)
    files = {run: run.folder(args.work) / "model.onnx" for run in results}
    sessions = {run: session_of(str(path)) for run, path in files.items() if path.is_file()}
    shapes = ((1, 3, *map(int, run.size.split("x")[::-1])) for run in sessions)
    photos = [np.random.default_rng(0).random(shape, np.float32) for shape in shapes]
    times = milliseconds(list(sessions.values()), photos, runs=3)
    for run, took in zip(sessions, times, strict=True):
        results[run]["ms"] = round(took, 1)
    args.results.write_text("".join(f"{json.dumps(row)}\n" for row in results.values()))
    print_table(list(results.values()))
    draw(list(results.values()), args.plot)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--results", type=Path, default=RECORDED)
    add("--work", type=Path, default="accuracy-runs", help="where each run keeps its files")
    add("--pcb", type=Path, default="DeepPCB", help="a clone of tangsanli5201/DeepPCB")
    add("--peer-python", default=sys.executable, help="that of Ultralytics' environment")
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("repeat")
    parts.add_parser("report").add_argument("--plot", type=Path, default="accuracy.png")
    add = parts.add_parser("run").add_argument
    add("data", choices=["aquarium", "bccd", "kangaroo", "cards", "pcb"])
    add("network", choices=STARTS)
    add("start", choices=["scratch", "backbone", "whole"])
    add("size", metavar="WxH")
    add("epochs", type=int)
    add("--recipe", choices=["tuned", "darknet"], default="tuned", help="the peer has its own")
    add("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.part == "repeat" and args.results == RECORDED:
        parser.error("repeat needs a --results file of your own")
    if args.part == "run" and args.start not in ("scratch", *STARTS[args.network]):
        parser.error(f"{args.network} has no {args.start} weights")
    args.work = args.work.absolute()
    prepare_process(Compute())
    print(describe_machine())
    if args.part == "report":
        report(args)
    elif args.part == "repeat":
        for run in read_results(RECORDED):
            race(run, args)
    else:
        run = Run(*(getattr(args, name) for name in Run._fields))
        race(run._replace(recipe="") if run.network == PEER else run, args)


if __name__ == "__main__":
    main()
