"""What the host must manage beside a fast GPU. None of it needs one."""

import contextlib
import ctypes
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from setups import DATA, bccd_for

from yolojax import steps
from yolojax.cfg.build import read_cfg
from yolojax.cli.main import main as yolojax
from yolojax.formats.metrics import read_rows
from yolojax.formats.weights import Weights, initial_arrays, write_weights
from yolojax.loader import augmenters
from yolojax.loader.image_store import ImageCache, ImageStore
from yolojax.loader.pool import ImagePool, PoolNeeds
from yolojax.runtime import memory
from yolojax.runtime.compute import Compute, cores
from yolojax.runtime.devices import Machine
from yolojax.runtime.process import prepare_process
from yolojax.training import loop
from yolojax.training.trainer import Trainer

LOOP_ITERATIONS = 3000
SCORED_IMAGES = 5000
STREAMED_BATCHES, SAMPLES_PER_SECOND = 160, 300
_PR_SET_PTRACER = 0x59616D61


def _run(*argv: object) -> None:
    """Its lines go to a file, as a job's would."""
    with (
        open("output.txt", "w") as log,
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
    ):
        status = yolojax(list(map(str, argv)))
    if status:
        raise SystemExit(Path("output.txt").read_text())


def training_loop(*overrides: str) -> str:
    """`yolojax train` on one core, from its first batch to its last file.

    The two jitted functions are still called with all their arguments, but compute nothing.
    """
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # or the stubs need a thread too
    sent, took, run = [], [], loop._Run.run

    def counted(function):
        def call(*arguments):
            sent.extend(
                each.nbytes for each in arguments if isinstance(each, np.ndarray | np.generic)
            )
            return function(*arguments)

        return call

    def step(state, hyper, images, truths, rate, key):
        metrics = steps.Metrics(truths[0, 0, 0, 0] + rate + 1, jnp.array(True), jnp.array(False))
        return state._replace(iteration=state.iteration + 1), metrics

    def timed(self):
        began = time.perf_counter()
        run(self)
        took.append(time.perf_counter() - began)

    no_step = counted(jax.jit(step, donate_argnums=0))
    no_pixels = jax.jit(lambda look, size, words, numbers, spared: numbers, static_argnums=(0, 1))
    settings = (f"--set={each}" for each in (f"net.max_batches={LOOP_ITERATIONS}", *overrides))
    with (
        mock.patch.object(Trainer, "compiled", lambda *_: no_step),
        mock.patch.object(memory, "scratch_bytes", lambda _: 0),
        mock.patch.object(augmenters, "render", counted(no_pixels)),
        mock.patch.object(loop._Run, "run", timed),
    ):
        _run(
            "train",
            "--cfg",
            "yolov4-tiny.cfg",
            "--data",
            DATA,
            "--backup",
            ".",
            "--loader",
            "device",
            *settings,
        )
    assert len(read_rows(Path("yolov4-tiny_metrics.jsonl"))) == LOOP_ITERATIONS
    rate, each = 64 * LOOP_ITERATIONS / took[0], sum(sent) / LOOP_ITERATIONS
    return f"{rate:,.0f} images/s on one core, sending {each / 1e6:.2f} MB an iteration"


def streaming() -> str:
    """py-spy samples who holds the GIL while BCCD's JPEGs pass through a pool that keeps none."""
    spy = shutil.which("py-spy", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if not spy:
        raise RuntimeError("this needs `pip install py-spy`")
    flags = "record", "--gil", "--nonblocking", "--format=raw", f"--rate={SAMPLES_PER_SECOND}"
    prepare_process(Compute())
    _, dataset = bccd_for("yolov4-tiny.cfg", ())
    sizes = np.array([each.size for each in dataset.facts])
    store = ImageStore(dataset, sizes, ImageCache(0, 3, True), print, 0)
    machine = Machine.of(Compute(workers=max(1, cores() - 1)))
    pool, draws = ImagePool(machine, PoolNeeds.of(sizes, 64), 0), np.random.default_rng(0)
    groups = [(None, draws.permutation(len(dataset))[:64]) for _ in range(STREAMED_BATCHES)]
    list(pool.stream(groups[:1], store.read, store.read_into))  # this compiles

    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_long(-1))  # let py-spy read this process
    command = [spy, *flags, "--output=stacks.txt", f"--pid={os.getpid()}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as sampler:
        sampler.stdout.readline()  # it has begun
        began = time.perf_counter()
        list(pool.stream(groups, store.read, store.read_into))
        pool.words.block_until_ready()
        seconds, images = time.perf_counter() - began, 64 * len(groups)
        sampler.send_signal(signal.SIGINT)
        sampler.communicate()
    samples = sum(int(line.split()[-1]) for line in Path("stacks.txt").read_text().splitlines())
    each = samples / SAMPLES_PER_SECOND / images
    return f"{each * 1e6:.0f} µs of the GIL for an image; {images / seconds:,.0f} images/s"


def scoring(*flags: str) -> str:
    """The heads are yolov4-tiny's, with COCO's 80 classes. The layers before them are few, since
    it is the detections that take the memory."""
    halving = "[convolutional]\nfilters=4\nsize=3\nstride=2\npad=1\nactivation=leaky\n"
    anchors = "anchors=10,14,23,27,37,58,81,82,135,169,344,319"
    heads = [
        f"[convolutional]\nfilters=255\nactivation=linear\n[yolo]\nmask={mask}\n{anchors}\nnum=6\nclasses=80\n"
        for mask in ("1,2,3", "3,4,5")
    ]
    net = "[net]\nwidth=416\nheight=416\nchannels=3\n"
    Path("net.cfg").write_text(
        f"{net}{4 * halving}{heads[0]}[route]\nlayers=3\n{halving}{heads[1]}"
    )
    write_weights(Path("net.weights"), Weights(initial_arrays(read_cfg("net.cfg").network, 0)))
    photos = sorted(DATA.parent.parent.glob("coco64/obj/*.jpg"))
    Path("valid.txt").write_text(
        "".join(f"{photos[n % len(photos)]}\n" for n in range(SCORED_IMAGES))
    )
    Path("obj.data").write_text("classes = 80\nvalid = valid.txt\n")
    began = time.perf_counter()
    _run(
        "eval",
        "--cfg",
        "net.cfg",
        "--data",
        "obj.data",
        "--weights",
        "net.weights",
        "--json",
        "score.json",
        *flags,
    )
    found = json.loads(Path("score.json").read_text())["detections"] / SCORED_IMAGES
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    took = f"{found:,.0f} detections an image, in {time.perf_counter() - began:.0f} s"
    return f"{peak / 1e9:.2f} GB at most, with {took}"
