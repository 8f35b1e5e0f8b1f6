"""Start-up time and memory against the length of the list, and memory over a long run."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import psutil
from setups import describe_machine

from yolojax.dataset.synthetic import write_dataset

COUNTS, ITERATIONS, DISTINCT = (1_000, 10_000, 100_000), 2000, 100


def write_lists() -> None:
    """Every entry is its own pair of files, linked to one of a hundred to save the disk."""
    write_dataset(Path(), DISTINCT, 0)
    originals = sorted(Path("obj").glob("*.png"))
    for image in originals:
        cv2.imwrite(str(image.with_suffix(".jpg")), cv2.imread(str(image)))
    for number in range(max(COUNTS)):
        for suffix in (".jpg", ".txt"):
            os.link(originals[number % DISTINCT].with_suffix(suffix), f"obj/{number}{suffix}")
    for count in COUNTS:
        Path(f"{count}.txt").write_text("".join(f"obj/{n}.jpg\n" for n in range(count)))
        Path(f"{count}.data").write_text(f"train={count}.txt\nnames=obj.names\n")


def memory_by_iteration(count: int, iterations: int) -> Iterator[float]:
    """The training process's resident MiB as it reports each of the first `iterations`."""
    flags = ["--cfg", "demo.cfg", "--data", f"{count}.data", "--set", "net.max_batches=6000"]
    command = [sys.executable, "-m", "yolojax", "train", *flags]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(iterations):
                if not process.stdout.readline():
                    raise SystemExit(f"failed: {' '.join(command)}")
                yield process.memory_info().rss / 2**20
        finally:
            process.kill()


if __name__ == "__main__":
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_lists()
        list(memory_by_iteration(COUNTS[0], 1))  # warms the compilation cache
        for count in COUNTS:
            began = time.perf_counter()
            (memory,) = memory_by_iteration(count, 1)
            print(f"{count:,} images: {time.perf_counter() - began:.1f} s, {memory:.0f} MiB")
        memories = list(memory_by_iteration(COUNTS[0], ITERATIONS))
        for iteration in (100, 500, 1000, 1500, ITERATIONS):
            print(f"iteration {iteration}: {memories[iteration - 1]:.0f} MiB")
