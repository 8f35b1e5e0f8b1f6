"""yolojax against PyTorch: training, evaluation, loading, peak memory and time to start.

The contenders take turns, so that a busy machine slows them all. Needs `pip install torch`.
"""

import argparse
import contextlib
import functools
import time
from collections.abc import Callable

import jax
import numpy as np
import torch
import whole_runs
from layers import host_source, trainer_for
from setups import NETWORKS, Setup, describe_machine, setup_for, spread
from torch_twin import TorchTrainer

from yolojax import steps
from yolojax.display.listener import Listener
from yolojax.inference.forward import batch_size
from yolojax.loader.host_augment import augment_sample
from yolojax.runtime import compiling
from yolojax.runtime.compute import Compute, usual_workers
from yolojax.runtime.process import prepare_process

WARM_UP = 2
LOADER_ITERATIONS = 20
ENDLESS = range(1, 10**6)  # so that the loader is still working during the last round

Contenders = dict[str, Callable[[], object]]


def race(title: str, contenders: Contenders, images: int, rounds: int) -> None:
    """The first contender is ours. Each call handles `images`."""
    seconds = {name: [] for name in contenders}
    for _ in range(WARM_UP + rounds):
        for name, work in contenders.items():
            began = time.perf_counter()
            jax.block_until_ready(work())
            seconds[name].append(time.perf_counter() - began)
    ours, *_ = rates = images / np.array(list(seconds.values()))[:, WARM_UP:]
    print(f"  {title}, images/s")
    for place, (name, rate) in enumerate(zip(contenders, rates, strict=True)):
        ratio = f"; ours is {spread(ours / rate, 2)} times that" if place else ""
        print(f"    {name}: {spread(rate, 1)}{ratio}", flush=True)


def pytorch(name: str, device: str, method: str, images: int, compiled: bool) -> Contenders:
    contenders = {}
    for label in ("PyTorch eager", "torch.compile")[: 1 + compiled]:
        trainer = TorchTrainer(setup_for(name).network, device, images, label == "torch.compile")
        contenders[label] = getattr(trainer, method)
    return contenders


def training(name: str, device: str, args: argparse.Namespace) -> None:
    """Ours includes loading from disk, augmentation, dropout and the loss; PyTorch's does not."""
    trainer = trainer_for(setup := setup_for(name), Compute(precision=args.precision))
    batching = setup.network.batching
    theirs = pytorch(name, device, "iterate", batching.mini_batch, not args.no_compile)
    with contextlib.closing(host_source(setup).batches(ENDLESS)) as batches:
        ours = {"yolojax": lambda: trainer.step(next(batches)).metrics}
        race("Training", ours | theirs, batching.images, args.rounds)


def evaluation(name: str, device: str, args: argparse.Namespace) -> None:
    """Ours includes the transfer and the decoding of boxes. Neither includes NMS."""
    trainer = trainer_for(setup_for(name), Compute(precision=args.precision))
    network, machine, count = trainer.network, trainer.machine, batch_size(trainer.network)
    images = np.random.default_rng(0).random((count, *network.batching.size, 3), np.float32)
    # A variance of 0 would overflow, and arithmetic on infinities says nothing of real speed.
    stats = {key: value + 1 for key, value in trainer.state.variables.batch_stats.items()}
    variables = trainer.state.variables._replace(batch_stats=stats)
    arrays = variables, machine.replicate(steps.on_device(network.hyper))
    model = machine.model(network.graph)
    step = compiling.begin(
        machine, steps.eval_step, model, *arrays, machine.scatter(images, 0)
    ).result(Listener(), "")
    ours = {"yolojax": lambda: step(*arrays, machine.scatter(images, 0))}
    theirs = pytorch(name, device, "infer", count, not args.no_compile)
    race("Evaluation", ours | theirs, count, 2 * args.rounds)


class _Samples(torch.utils.data.Dataset):
    def __init__(self, name: str) -> None:
        self.name, self.batch = name, setup_for(name).network.batching.images

    @functools.cached_property
    def setup(self) -> Setup:
        """Made in each worker, since it holds a lock."""
        return setup_for(self.name)

    def __len__(self) -> int:
        return LOADER_ITERATIONS * self.batch

    def __getitem__(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        (network, planner, store), (iteration, slot) = self.setup, divmod(position, self.batch)
        choices = planner.choose(iteration + 1, np.array([slot]))
        sources = [store.read(image) for image in choices.panes.image[0] if image >= 0]
        return augment_sample(choices, 0, sources, network.augmentation), choices.truths[0]


def loader(name: str, _: str, args: argparse.Namespace) -> None:
    def pool(budget: int) -> Callable[[], int]:
        source = host_source(setup_for(name, budget))
        return lambda: sum(1 for _ in source.batches(range(1, 1 + LOADER_ITERATIONS)))

    samples = _Samples(name)
    theirs = torch.utils.data.DataLoader(
        samples,
        samples.batch,
        num_workers=usual_workers(),
        persistent_workers=True,
        multiprocessing_context="spawn",
        worker_init_fn=_one_thread,
    )
    contenders = {
        "yolojax": pool(2**32),
        "yolojax without its cache": pool(0),
        "PyTorch's DataLoader on our samples": lambda: sum(1 for _ in theirs),
    }
    race("Loader", contenders, len(samples), args.rounds)


def _one_thread(_: int) -> None:
    prepare_process(Compute())


PARTS = {
    "training": training,
    "evaluation": evaluation,
    "loader": loader,
    "runs": whole_runs.compare,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--precision", default="float32", help="ours; PyTorch stays in float32")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--darknet", metavar="BINARY", help="time Darknet's training too")
    args = parser.parse_args()
    machine = prepare_process(Compute(), training=True)
    print(f"{describe_machine()}; {machine}; JAX {jax.__version__}, PyTorch {torch.__version__}")
    print("Each figure is a median, with its range.")
    for name in args.networks:
        print(name, flush=True)
        for part in args.parts:
            PARTS[part](name, "cpu" if machine.on_cpu else "cuda", args)
