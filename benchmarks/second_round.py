"""What a second round gains: classes that survive, and label faults that `eval --review` finds."""

import argparse
import collections
import contextlib
import csv
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from setups import SHARED

import yolojax
from yolojax.cli.main import main
from yolojax.metrics.nms import overlap
from yolojax.runtime.compute import Compute
from yolojax.runtime.process import prepare_process

CFG, BACKBONE = SHARED / "models/yolo-fastest-bccd.cfg", SHARED / "models/yolo-fastest-1.1.conv.109"
ITERATIONS, FAULTS_OF_A_KIND, ROWS_READ = 400, 10, 60


def copied(name: str, folder: str) -> Path:
    shutil.copytree(SHARED / "data" / name, folder, copy_function=shutil.copyfile)
    for each in (Path(folder), Path(folder, "obj")):
        each.chmod(0o755)
    return Path(folder).absolute()


def label_files(folder: Path, split: str) -> list[Path]:
    return [
        (folder / line).with_suffix(".txt")
        for line in (folder / f"{split}.txt").read_text().split()
    ]


def rows_of(path: Path) -> np.ndarray:
    return np.array(path.read_text().split(), float).reshape(-1, 5)


def write_rows(path: Path, rows: np.ndarray) -> None:
    np.savetxt(path, rows, "%d %f %f %f %f")


def trained(data: Path, weights: Path, iterations: int, recipe: str, seed: int) -> yolojax.Run:
    schedule = {"net.max_batches": iterations, "net.burn_in": iterations // 10}
    backup = data / f"{recipe}-{weights.stem}-{iterations}-{seed}"
    return yolojax.train(
        CFG, data / "obj.data", weights, backup=backup, overrides=schedule, adapt=True,
        recipe=recipe, seed=seed,
    )  # fmt: skip


def new_class(name: str, recipe: str, seeds: int) -> None:
    """Train without the last class, and then with it for half as long."""
    whole, fewer = copied(name, "whole"), copied(name, "fewer")
    names = (fewer / "obj.names").read_text().splitlines()[:-1]
    (fewer / "obj.names").write_text("\n".join(names))
    (fewer / "obj.data").write_text("train = train.txt\nvalid = valid.txt\nnames = obj.names\n")
    for path in label_files(fewer, "train") + label_files(fewer, "valid"):
        write_rows(path, (rows := rows_of(path))[rows[:, 0] < len(names)])
    scores = collections.defaultdict(list)
    for seed in range(seeds):
        first = trained(fewer, BACKBONE, ITERATIONS, recipe, seed)
        for title, weights, iterations in (
            ("from the first round", first.weights, ITERATIONS // 2),
            ("from the backbone", BACKBONE, ITERATIONS),
        ):
            run = trained(whole, weights, iterations, recipe, seed)
            score = yolojax.evaluate(run.cfg, whole / "obj.data", run.weights).map
            print(f"seed {seed}, {iterations} iterations {title}: {score:.3f}", flush=True)
            scores[title].append(score)
    for title, each in scores.items():
        print(f"{name}, {recipe}, {title}: mean mAP@0.50 {statistics.mean(each):.3f}")


class Fault(NamedTuple):
    reason: str
    file: Path
    row: int
    box: np.ndarray  # as it was


def plant(folder: Path, seed: int) -> Iterator[Fault]:
    """One in each of some images. A misplaced box moves by 30 to 60% of its size, both ways."""
    draws, classes = np.random.default_rng(seed), len((folder / "obj.names").read_text().split())
    files = [path for path in label_files(folder, "train") if len(rows_of(path))]
    reasons = ["missing label", "misplaced box", *["wrong class"] * (classes > 1)]
    for reason, place in zip(
        reasons * FAULTS_OF_A_KIND, draws.permutation(len(files)), strict=False
    ):
        rows = rows_of(files[place])
        box = rows[row := draws.integers(len(rows)), 1:].copy()
        if reason == "missing label":
            rows = np.delete(rows, row, 0)
        elif reason == "wrong class":
            rows[row, 0] = (rows[row, 0] + draws.integers(1, classes)) % classes
        else:  # inwards, so that it stays in the picture
            rows[row, 1:3] += np.where(box[:2] < 0.5, 1, -1) * draws.uniform(0.3, 0.6, 2) * box[2:]
        write_rows(files[place], rows)
        yield Fault(reason, files[place], row + 1, box)


def place_in_list(fault: Fault, listed: list[dict[str, str]]) -> int | None:
    """Of the first row that names the faulty label, or that points at its object."""
    for place, row in enumerate(listed):
        if Path(row["file"]).name == fault.file.name:
            is_named = fault.reason != "missing label" and row["row"] == str(fault.row)
            if is_named or overlap(np.array([row[key] for key in "xywh"], float), fault.box) > 0.5:
                return place
    return None


def faults(name: str, recipe: str, seeds: int) -> None:
    for seed in range(seeds):
        planted = list(plant(folder := copied(name, f"faulty-{seed}"), seed))
        run = trained(folder, BACKBONE, ITERATIONS, recipe, seed)
        files = ["--data", folder / "obj.data", "--weights", run.weights, "--review", "list.csv"]
        assert not main(["eval", "--split", "train", *map(str, files)])
        with open("list.csv", newline="") as file:
            listed = list(csv.DictReader(file))[:ROWS_READ]
        found = [fault.reason for fault in planted if place_in_list(fault, listed) is not None]
        print(
            f"{name}, {recipe}, seed {seed}: {len(found)} of {len(planted)} faults are in the first"
            f" {ROWS_READ} rows: {dict(collections.Counter(found))}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["new-class", "faults"])
    parser.add_argument("--data", default="bccd", choices=["bccd", "kangaroo", "cards"])
    parser.add_argument("--recipe", default="tuned", choices=["darknet", "tuned"])
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--keep", metavar="DIR", help="work there, and leave the files")
    args = parser.parse_args()
    prepare_process(Compute())
    with tempfile.TemporaryDirectory() as folder:
        Path(args.keep or folder).mkdir(exist_ok=True)
        with contextlib.chdir(args.keep or folder):
            (faults if args.part == "faults" else new_class)(args.data, args.recipe, args.seeds)
