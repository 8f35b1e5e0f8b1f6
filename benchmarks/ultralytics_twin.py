"""Trains Ultralytics' nano model with its own defaults, for `accuracy.py`.

It runs in an environment of its own, with `pip install ultralytics onnx onnxslim`. In the working
directory it reads a project that `yolojax init` made, and writes `model.onnx` and `found.json`.
"""

import argparse
import json
import os
import shutil
import time
from pathlib import Path

os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": os.getcwd()}


def main() -> None:
    from ultralytics import YOLO, settings

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="yolo11n.yaml for random weights, or the path of a .pt")
    for name in ("width", "height", "epochs", "seed"):
        parser.add_argument(name, type=int)
    parser.add_argument("thresh", type=float)
    args = parser.parse_args()
    settings.update({"sync": False})
    names, shape = Path("obj.names").read_text().splitlines(), (args.height, args.width)
    data = {"path": os.getcwd(), "train": "train.txt", "val": "valid.txt", "names": names}
    Path("data.yaml").write_text(json.dumps(data))

    began = time.perf_counter()
    YOLO(args.model).train(
        data="data.yaml", imgsz=max(shape), epochs=args.epochs, seed=args.seed, device="cpu",
        cache="ram", val=False, plots=False, project=os.getcwd(), name="peer", exist_ok=True,
    )  # fmt: skip
    seconds, model, found = time.perf_counter() - began, YOLO("peer/weights/last.pt"), {}
    for image in Path("valid.txt").read_text().splitlines():
        boxes = model.predict(image, imgsz=max(shape), conf=args.thresh, verbose=False)[0].boxes
        found[image] = [part.tolist() for part in (boxes.xywhn, boxes.cls, boxes.conf)]
    shutil.move(model.export(format="onnx", imgsz=shape), "model.onnx")
    Path("found.json").write_text(json.dumps({"seconds": seconds, "found": found}))


if __name__ == "__main__":
    main()
