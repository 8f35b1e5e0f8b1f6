"""The part of `speed.py` that needs processes of its own: time to start, memory, and Darknet."""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from setups import NETWORKS, SUBDIVISIONS, bccd_for, overrides_for, spread

ITERATIONS, ROUNDS = 3, 3
_ITERATION_LINE = re.compile(r" \d+: ")


class Observed(NamedTuple):
    starting: float  # seconds until the first iteration begins
    pace: float  # seconds per iteration
    peak: float  # MiB of host memory


def observe(command: Sequence[object], **environment: str) -> Observed:
    """A process that prints a line like Darknet's after each iteration."""
    began, times = time.perf_counter(), []
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "errors": "replace"}
    with subprocess.Popen(list(map(str, command)), env=os.environ | environment, **options) as run:
        for _ in filter(_ITERATION_LINE.match, run.stdout):
            times.append(time.perf_counter() - began)
            if len(times) == ITERATIONS:
                break
        else:
            raise SystemExit(f"failed: {' '.join(run.args)}")
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{run.pid}/status").read_text())
        run.kill()
    pace = (times[-1] - times[0]) / (ITERATIONS - 1)
    return Observed(times[0] - pace, pace, int(peak[1]) / 1024)


def _write_files(name: str, subdivisions: int) -> list[str]:
    """BCCD under the cfg's own 80 classes, in files that Darknet reads too."""
    cfg, dataset = bccd_for(NETWORKS[name][0], overrides_for(name, subdivisions))
    Path("train.txt").write_text("".join(f"{os.path.abspath(image)}\n" for image in dataset.images))
    Path("obj.data").write_text("classes=80\ntrain=train.txt\nbackup=.\n")
    Path(f"{subdivisions}.cfg").write_text(cfg.effective_text())
    # PyTorch's side loads no images, so ours keeps none.
    flags = ["--cfg", f"{subdivisions}.cfg", "--data", "obj.data", "--cache", "0"]
    return [sys.executable, "-m", "yolojax", "train", *flags]


def compare(name: str, device: str, args: argparse.Namespace) -> None:
    darknet = args.darknet and os.path.abspath(args.darknet)
    theirs = [sys.executable, Path(__file__).resolve().with_name("torch_twin.py"), name, device]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        ours, doubled = (_write_files(name, n * SUBDIVISIONS) for n in (1, 2))
        cache = {"JAX_COMPILATION_CACHE_DIR": os.path.abspath("compiled")}
        cold = observe(ours, **cache)
        rounds = np.array([(observe(ours, **cache), observe(theirs)) for _ in range(ROUNDS)])
        (starting, pace, peak), (their_starting, _, their_peak) = rounds.transpose(1, 2, 0)
        print(
            f"  Seconds to the first iteration: cold cache {cold.starting:.0f},"
            f" warm {spread(starting, 1)}, PyTorch eager {spread(their_starting, 1)};"
            f" warm is {spread(starting / their_starting, 2)} times that\n"
            f"  Peak host memory, MiB: cold cache {cold.peak:.0f}, warm {spread(peak, 0)},"
            f" PyTorch eager {spread(their_peak, 0)};"
            f" warm is {spread(peak / their_peak, 2)} times that",
            flush=True,
        )
        observe(doubled, **cache)
        print(f"    warm, with twice the subdivisions: {observe(doubled, **cache).peak:.0f}")
        if darknet:
            files = "obj.data", f"{SUBDIVISIONS}.cfg"
            seconds = observe([darknet, "detector", "train", *files, "-dont_show"]).pace
            print(
                f"  Darknet's training: {NETWORKS[name][1] * SUBDIVISIONS / seconds:.1f} images/s;"
                f" ours is {spread(seconds / pace, 2)} times that"
            )
