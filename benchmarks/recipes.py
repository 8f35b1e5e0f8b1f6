"""The recipes on three data sets, pretrained and from scratch. Prints docs/recipe.md's table.

Each run is added to `--results` as it ends, and is not repeated, so the suite can be run in parts,
or by several processes at once.
"""

import argparse
import itertools
import json
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from setups import SHARED, describe_machine

import yolojax
from yolojax.runtime.compute import Compute
from yolojax.runtime.process import prepare_process

SETS = ["bccd", "kangaroo", "cards"]
BATCH = 16  # of both networks
RECIPES = {
    "tuned": {"net.recipe": "tuned"},
    "darknet": {},
}


class Start(NamedTuple):
    cfg: Path
    weights: Path | None
    recipes: tuple[str, ...]
    epochs: int | None = None  # if not, the cfg's 400 iterations


SMALL = Path(__file__).with_name("small.cfg")
STARTS = {
    "backbone": Start(
        SHARED / "models/yolo-fastest-bccd.cfg",
        SHARED / "models/yolo-fastest-1.1.conv.109",
        ("tuned",),
    ),
    "whole": Start(
        SHARED / "models/yolo-fastest-bccd.cfg",
        SHARED / "models/yolo-fastest-1.1.weights",
        ("tuned",),
    ),
    "scratch": Start(SMALL, None, ("tuned", "darknet"), 300),
    "long": Start(SMALL, None, ("tuned",), 1200),
}


class Run(NamedTuple):
    start: str
    data: str
    recipe: str
    seed: int

    def scores(self, keep: Path | None) -> list[float]:
        """mAP at IoUs of 0.50 and 0.75."""
        start, data = STARTS[self.start], SHARED / "data" / self.data / "obj.data"
        images = len(data.with_name("train.txt").read_text().split())
        length = round(start.epochs * images / BATCH) if start.epochs else 400
        with tempfile.TemporaryDirectory() as folder:
            run = yolojax.train(
                start.cfg,
                data,
                start.weights,
                backup=Path(keep or folder, "-".join(map(str, self))),
                overrides={"net.max_batches": length} | RECIPES[self.recipe],
                adapt=True,
                seed=self.seed,
            )
            return [
                yolojax.evaluate(run.cfg, data, run.weights, iou_thresh=t).map for t in (0.5, 0.75)
            ]


def read_results(path: Path) -> dict[Run, list[float]]:
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {Run(*row["run"]): row["map"] for row in rows}


def print_table(results: dict[Run, list[float]]) -> None:
    print(f"| Start | Recipe | {' | '.join(SETS)} |\n" + "|---" * (2 + len(SETS)) + "|")
    for name, start in STARTS.items():
        for recipe in start.recipes:
            cells = []
            for data in SETS:
                seeds = [maps for run, maps in results.items() if run[:3] == (name, data, recipe)]
                means = (f"{statistics.mean(each):.3f}" for each in zip(*seeds, strict=True))
                cells.append(f"{' / '.join(means)} ({len(seeds)})" if seeds else "")
            print(f"| {name} | {recipe} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", nargs="*", choices=STARTS, default=list(STARTS))
    parser.add_argument("--data", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--results", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    parser.add_argument("--keep", type=Path, help="a folder for the runs' weights")
    args = parser.parse_args()
    prepare_process(Compute())
    print(describe_machine())
    for each in itertools.product(args.starts, args.data, args.recipes, args.seeds):
        run = Run(*each)
        if run.recipe in STARTS[run.start].recipes and run not in read_results(args.results):
            row = {"run": run, "map": [round(score, 4) for score in run.scores(args.keep)]}
            with args.results.open("a") as file:
                print(json.dumps(row), file=file)
    print_table(read_results(args.results))
