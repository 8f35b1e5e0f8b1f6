"""How long the commands take to start, with an empty cache and a warm one, beside another checkout.

A start lasts from the command until its first iteration begins. Run it with each JAX of interest.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from setups import DATA, SHARED, describe_machine

from yolojax.formats.metrics import read_rows

HERE = Path(__file__).resolve().parents[1]
FASTEST = SHARED / "models/yolo-fastest-1.1"
# Two passes, as in any cfg with subdivisions, but few images, so that an iteration is soon over.
SMALL = "net.batch=2", "net.subdivisions=2"
NETWORKS = {
    "Yolo-Fastest": (SHARED / "models/yolo-fastest-bccd.cfg", ()),
    **{path.stem: (path.name, SMALL) for path in sorted(HERE.glob("configs/yolo*.cfg"))},
}
RANDOM = "yolov3-tiny.cfg", (*SMALL, "net.max_batches=200")


def _yolojax(checkout: Path, *argv: object) -> subprocess.Popen:
    """The working directory holds the cache."""
    places = {"PYTHONPATH": str(checkout), "XDG_CACHE_HOME": os.path.abspath("cache")}
    command = [sys.executable, "-m", "yolojax", *map(str, argv)]
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, env=os.environ | places, text=True, **quiet)


def _train(checkout: Path, cfg: object, overrides: tuple[str, ...]) -> subprocess.Popen:
    files = "--cfg", cfg, "--data", DATA, "--backup", tempfile.mkdtemp(dir=".")
    return _yolojax(checkout, "train", *files, *(f"--set={each}" for each in overrides))


def _metrics(run: subprocess.Popen) -> Path | None:
    return next(Path(run.args[run.args.index("--backup") + 1]).glob("*_metrics.jsonl"), None)


def to_first_iteration(checkout: Path, name: str, recipe: str) -> float:
    cfg, overrides = NETWORKS[name]
    began = time.perf_counter()
    with _train(checkout, cfg, (*overrides, f"net.recipe={recipe}")) as run:
        while not _metrics(run):  # the last thing that a run writes before it iterates
            if run.poll() is not None:
                raise SystemExit(f"failed: {' '.join(run.args)}")
            time.sleep(0.05)
        took = time.perf_counter() - began
        run.kill()
    return took


def to_first_detection(checkout: Path) -> float:
    photo, began = next(SHARED.glob("data/coco64/obj/*.jpg")), time.perf_counter()
    files = "--cfg", f"{FASTEST}.cfg", "--weights", f"{FASTEST}.weights"
    with _yolojax(checkout, "detect", photo, *files) as run:
        run.communicate()
    if run.returncode:
        raise SystemExit(f"failed: {' '.join(run.args)}")
    return time.perf_counter() - began


def standing_still(checkout: Path) -> str:
    """Under `random=1`: the time between the first iteration and the last that is in none."""
    with _train(checkout, *RANDOM) as run:
        times = [time.perf_counter() for line in run.stdout if line.split(":")[0].strip().isdigit()]
    whole = times[-1] - times[0]
    seconds = [row["seconds"] for row in read_rows(_metrics(run)) if "seconds" in row]
    return f"{whole - sum(seconds[1:]):.0f} s of {whole:.0f}"


def main() -> None:
    parts = ["train", "detect", "random"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="to take turns with")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--recipes", nargs="+", default=["darknet", "tuned"])
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    checkouts = {"this": HERE} | ({"the other": args.beside.resolve()} if args.beside else {})

    def twice(measure, *arguments):
        return lambda root: "cold {:.1f} s, warm {:.1f} s".format(
            *(measure(root, *arguments) for _ in range(2))
        )

    jobs = {
        f"{name}, {recipe}": twice(to_first_iteration, name, recipe)
        for name in args.networks * ("train" in args.parts)
        for recipe in args.recipes
    }
    if "detect" in args.parts:
        jobs["Detecting in one photo"] = twice(to_first_detection)
    if "random" in args.parts:
        jobs["Standing still under random=1"] = standing_still
    print(describe_machine())
    for title, job in jobs.items():
        for label, checkout in checkouts.items():
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                print(f"{title}, {label} checkout: {job(checkout)}", flush=True)


if __name__ == "__main__":
    main()
