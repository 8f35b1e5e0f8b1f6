"""Classifiers on 6,000 CIFAR-10 images: both recipes' accuracy, and the speed against PyTorch."""

import argparse
import contextlib
import re
import subprocess
import tarfile
import tempfile
from pathlib import Path

from setups import SHARED, describe_machine

import yolojax
from yolojax.display.listener import Listener
from yolojax.project.sources import Sources
from yolojax.runtime.compute import Compute
from yolojax.runtime.process import prepare_process
from yolojax.training.loaders import LoaderBuilder, LoaderCache
from yolojax.training.memory import fit_to_memory
from yolojax.training.options import TrainingOptions
from yolojax.training.plan import plan_training

CFG, DATA = SHARED / "models/cifar-small.cfg", "cifar.data"
# The cfg, its batch, and the iterations of one round.
TIMED = {
    "cifar-small": (CFG, 64, 50),
    "small-classifier": ("small-classifier.cfg", 64, 5),
    "darknet19": ("darknet19.cfg", 16, 1),
}


def accuracy(args: argparse.Namespace) -> None:
    prepare_process(Compute(), training=True)
    for recipe in args.recipes:
        for seed in args.seeds:
            run = yolojax.train(CFG, DATA, backup=f"{recipe}-{seed}", recipe=recipe, seed=seed)
            score = yolojax.evaluate(run.cfg, DATA, run.weights)
            row = [recipe, str(seed), f"{score.top1:.3f} / {score.topk:.3f}"]
            if args.darknet:
                command = args.darknet, "classifier", "valid", DATA, run.cfg, run.weights
                printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
                shares = re.findall(r"top \d+: ([\d.]+)", printed)[-2:]
                row.append("in Darknet " + " / ".join(f"{float(share):.3f}" for share in shares))
            print(f"| {' | '.join(row)} |", flush=True)


def speed(args: argparse.Namespace) -> None:
    """Ours includes loading, augmentation and the loss; PyTorch's does not."""
    from speed import ENDLESS, race
    from torch_twin import TorchTrainer

    machine = prepare_process(Compute(), training=True).for_training("float32")
    for name in args.networks:
        cfg, batch, count = TIMED[name]
        keys = f"net.batch={batch}", "net.subdivisions=1", f"net.max_batches={len(ENDLESS)}"
        options = TrainingOptions(sources=Sources(str(cfg), DATA, overrides=keys))
        plan = plan_training(options, listener := Listener())
        loaders = LoaderBuilder(plan, machine, listener, LoaderCache())
        fit = fit_to_memory(plan, machine, listener, loaders.wanted_bytes())
        theirs = TorchTrainer(plan.cfg.network, "cpu" if machine.on_cpu else "cuda", batch)
        with contextlib.closing(loaders.source(fit).batches(ENDLESS)) as batches:

            def ours(count: int = count, step: object = fit.trainer.step) -> object:
                return [step(next(batches)).metrics for _ in range(count)]

            def eager(count: int = count, iterate: object = theirs.iterate) -> object:
                return [iterate() for _ in range(count)]

            race(name, {"yolojax": ours, "PyTorch eager": eager}, batch * count, args.rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("part", choices=["accuracy", "speed"], help="speed needs `pip install torch`")
    add("--recipes", nargs="+", default=["darknet", "tuned"])
    add("--seeds", nargs="+", type=int, default=[0, 1])
    add("--darknet", type=lambda path: Path(path).absolute(), metavar="BINARY", help="score in it")
    add("--networks", nargs="+", choices=TIMED, default=list(TIMED))
    add("--rounds", type=int, default=9)
    args = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(SHARED / "data/cifar6k.tar.gz") as archive:
            archive.extractall(folder, filter="data")
        with contextlib.chdir(Path(folder, "cifar6k")):
            {"accuracy": accuracy, "speed": speed}[args.part](args)
