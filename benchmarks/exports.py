"""What each export option costs Yolo-Fastest: size, mAP on coco64, and ONNX Runtime's time.

It also times `detect` with the plain file, from the command until its answer.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
from measures import milliseconds
from setups import SHARED, describe_machine

import yolojax
from yolojax.onnx.engine import session_of
from yolojax.onnx.metadata import read_onnx

OPTIONS = ["", "nms", "dynamic", "raw_heads", "half", "int8", "int8 half"]
STARTS = 9


def seconds_to_detect(model: Path, photo: Path) -> float:
    command = [sys.executable, "-m", "yolojax", "detect", photo, "--weights", model]
    began = time.perf_counter()
    subprocess.run(command, cwd=model.parent, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cfg", default="yolo-fastest-1.1.cfg")
    parser.add_argument("--weights", default=SHARED / "models/yolo-fastest-1.1.weights")
    parser.add_argument("--data", default=SHARED / "data/coco64/obj.data")
    parser.add_argument("--options", nargs="+", default=OPTIONS, help='"" is the plain file')
    args, photo = parser.parse_args(), min(SHARED.glob("data/coco64/obj/*.jpg"))
    describe_machine()
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.onnx") for number in range(len(args.options))]
        for path, words in zip(paths, args.options, strict=True):
            options = dict.fromkeys(words.split(), True)
            yolojax.export(args.cfg, args.weights, path, data=args.data, **options)
        size = read_onnx(str(paths[0])).size[::-1]
        pixels = cv2.dnn.blobFromImage(cv2.imread(str(photo)), 1 / 255, size, swapRB=True)
        times = milliseconds([session_of(str(path)) for path in paths], [pixels] * len(paths))
        for path, words, took in zip(paths, args.options, times, strict=True):
            score, kilobytes = yolojax.evaluate(None, args.data, path), path.stat().st_size / 1000
            print(f"{words or 'plain':10} {kilobytes:6.0f} kB  mAP {score.map:.4f}  {took:.1f} ms")
        starts = [seconds_to_detect(paths[0], photo) for _ in range(STARTS)]
        print(f"detect: {statistics.median(starts):.2f} s ({min(starts):.2f} to {max(starts):.2f})")


if __name__ == "__main__":
    main()
