"""The jobs of `gpu.py` that need a card. A rehearsal runs each briefly, on any device."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from setups import DATA, GPU_STEPS, setup_of

from yolojax.formats.metrics import read_rows

REFERENCE = Path(__file__).resolve().parents[1] / "tests/reference/training"
BOUNDS = {1: 0.005, 5: 0.05}  # of the distance from Darknet's update, after so many iterations
BATCH, REHEARSAL_BATCH, REHEARSAL_ITERATIONS = 64, 4, 3
REHEARSAL_FLAGS = "--loader=device", "--together=2", "--set=net.subdivisions=2"


def _yolojax(*argv: object) -> subprocess.CompletedProcess:
    command = [sys.executable, "-m", "yolojax", *map(str, argv)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout[-900:] + done.stderr[-1000:])
    return done


def doctor() -> str:
    return _yolojax("doctor").stdout


def reference_steps() -> str:
    """Darknet's five iterations of each stored case, in float32 without TF32."""
    from yolojax.cfg.build import read_cfg
    from yolojax.display.listener import Listener
    from yolojax.formats.checkpoint import Progress
    from yolojax.formats.weights import read_weights
    from yolojax.loader.batches import Batch
    from yolojax.runtime.compute import Compute
    from yolojax.runtime.process import prepare_process
    from yolojax.training.start import StartPoint
    from yolojax.training.trainer import Trainer

    machine = prepare_process(Compute(precision="float32", tf32=False), training=True)
    batches, worst = np.load(REFERENCE / "batches.npz"), dict.fromkeys(BOUNDS, 0.0)
    for cfg in sorted(REFERENCE.glob("*/net.cfg")):
        network = read_cfg(str(cfg)).network
        start = read_weights(str(cfg.with_name("start.weights")), network).arrays
        point, capacity = StartPoint(Progress(0, 0), start, ""), batches["boxes"].shape[2]
        trainer = Trainer(network, point, capacity, machine, Listener(), together=2)
        for images, boxes in zip(batches["images"], batches["boxes"], strict=True):
            done = trainer.step(Batch(images[trainer.slots], boxes[trainer.slots])).iteration
            if done in BOUNDS:
                darknet = read_weights(str(cfg.with_name(f"after-{done}.weights")), network).arrays
                ours, names = trainer.snapshot().weights, trainer.state.variables.params
                error = np.hstack([(ours[name] - darknet[name]).ravel() for name in names])
                change = np.hstack([(darknet[name] - start[name]).ravel() for name in names])
                share = np.linalg.norm(error) / np.linalg.norm(change)
                worst[done] = np.maximum(worst[done], share)  # it keeps a NaN
    text = ", ".join(f"{share:.3%} from its update after {n}" for n, share in worst.items())
    if not all(worst[n] <= bound for n, bound in BOUNDS.items()):
        raise SystemExit(text)
    return text


def whole_run(name: str, iterations: int, rehearsal: bool, *flags: str) -> str:
    """`yolojax train` with no flag for the hardware, from the command to its exit."""
    cfg, overrides, _ = GPU_STEPS[name]
    batch = REHEARSAL_BATCH if rehearsal else BATCH
    if rehearsal:
        iterations, flags = REHEARSAL_ITERATIONS, (*flags, *REHEARSAL_FLAGS)
    keys = *overrides, f"net.batch={batch}", f"net.max_batches={iterations}"
    files, began = ("--cfg", cfg, "--data", DATA, "--backup", "."), time.perf_counter()
    done = _yolojax("train", *files, *(f"--set={key}" for key in keys), *flags)
    whole = time.perf_counter() - began
    rows = read_rows(next(Path().glob("*_metrics.jsonl")))
    seconds = [row["seconds"] for row in rows if "seconds" in row]
    rate = batch / statistics.mean(seconds[min(10, iterations // 2) :])
    how = next(line for line in done.stderr.splitlines() if line.startswith("Training in"))
    scored = f", to an mAP of {rows[-1]['map']:.3f}" if "map" in rows[-1] else ""
    took = f"{iterations:,} iterations in {sum(seconds):.0f} s, and {whole:.0f} s in all"
    return f"{rate:,.0f} images/s; {took}{scored}. {how}"


def pytorch(compiled: bool, rehearsal: bool) -> str:
    """At its best: the whole batch at once in bfloat16, with no loader and no detection loss."""
    import torch
    from torch_twin import TorchTrainer

    batch, iterations = (REHEARSAL_BATCH, REHEARSAL_ITERATIONS) if rehearsal else (BATCH, 60)
    device = "cpu" if rehearsal and not torch.cuda.is_available() else "cuda"
    network = setup_of("yolov4-tiny.cfg", ["net.subdivisions=1"]).network
    trainer, seconds = TorchTrainer(network, device, batch, compiled, half=True), []
    for _ in range(iterations):
        began = time.perf_counter()
        trainer.iterate()
        seconds.append(time.perf_counter() - began)
    return f"{batch / statistics.median(seconds[iterations // 2 :]):,.0f} images/s"
