"""Every figure about GPUs: a card's own speed, modelled steps, and the host's share of the work.

With a card it gives the first kind, within eight minutes. Without one it gives the others.
`gpu_model.py` says what the model needs, and the rest needs `pip install torch py-spy`.
Each figure comes from a process of its own, and is added to a file as soon as it is known.
"""

import argparse
import contextlib
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from setups import GPU_STEPS, SHARED, describe_machine

from yolojax.runtime.nvidia import card_memory

CARD_SECONDS = 470
HERE = Path(__file__).resolve().parent


class Job(NamedTuple):
    """`function` is `module.name`, and returns the text to report."""

    label: str
    function: str
    arguments: tuple[object, ...] = ()


ImageSampler = list[Job]  # two of its jobs run at once, so a timed job is a stage of its own


def card_stages(rehearsal: bool) -> list[ImageSampler]:
    """In order of worth, in case the time runs out. The stages share one compilation cache."""

    def run(label: str, network: str, iterations: int, *flags: str) -> Job:
        arguments = network, iterations, rehearsal, *flags
        return Job(f"{network}, {label}", "gpu_card.whole_run", arguments)

    free = "--no-deterministic"
    return [
        [Job("doctor", "gpu_card.doctor"), Job("Darknet's steps", "gpu_card.reference_steps")],
        [run("Darknet's usual job, from cold", "yolov4-tiny", 6000, "--map-every=1000")],
        [run("deterministic", "yolov4-tiny", 300)],
        [Job("yolov4-tiny in PyTorch eager", "gpu_card.pytorch", (False, rehearsal))],
        [
            run("compiling", "Yolo-Fastest", 3),
            run("compiling, not deterministic", "Yolo-Fastest", 3, free),
            run("compiling, not deterministic", "yolov4-tiny", 3, free),
        ],
        [run("not deterministic", "yolov4-tiny", 300, free)],
        [run("deterministic", "Yolo-Fastest", 300)],
        [run("not deterministic", "Yolo-Fastest", 300, free)],
        [Job("yolov4-tiny with torch.compile", "gpu_card.pytorch", (True, rehearsal))],
        [run("streaming", "yolov4-tiny", 300, "--cache=0")],
    ]


OTHER_STAGES: dict[str, list[ImageSampler]] = {
    "host": [
        [Job("The loop with no step", "gpu_host.training_loop")],
        [Job("The same with mosaic", "gpu_host.training_loop", ("net.mosaic=1",))],
        [Job("Streaming", "gpu_host.streaming")],
    ],
    "scoring": [
        [
            Job("Scoring 5,000 images, untrained", "gpu_host.scoring", ("--loader=device",)),
            Job("The same with --coco", "gpu_host.scoring", ("--coco",)),
        ]
    ],
    "model": [
        [
            Job(f"{name} for an absent {card}", "gpu_model.describe_step", (name, card))
            for card in ("H100", "T4")
            for name in GPU_STEPS
        ]
    ],
}


def perform(job: Job, environment: dict[str, str], deadline: float | None) -> tuple[bool, str]:
    """In a new process and folder. At the deadline it is killed, with all that it started."""
    seconds = None if deadline is None else deadline - time.monotonic()
    if seconds is not None and seconds <= 0:
        return False, "no time was left"
    command = [sys.executable, __file__, "--job", json.dumps([job.function, job.arguments])]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process,
    ):
        try:
            out, errors = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            return False, "the time ran out"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return (False, errors[-2000:]) if process.returncode else (True, out.strip())


def report(stages: list[ImageSampler], results: Path, cache: str, deadline: float | None) -> bool:
    """Whether every job worked."""
    path = os.pathsep.join([str(HERE.parent), os.environ.get("PYTHONPATH", "")])
    alone = {"PYTHONPATH": path, "XDG_CACHE_HOME": cache, "YOLOJAX_SHARED": str(SHARED.resolve())}
    sharing = alone | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

    def record(job: Job, environment: dict[str, str]) -> bool:
        began = time.monotonic()
        worked, text = perform(job, environment, deadline)
        seconds = round(time.monotonic() - began)
        row = {"job": job.label, "worked": worked, "result": text, "seconds": seconds}
        with results.open("a") as file:
            file.write(json.dumps(row) + "\n")
        print(f"{job.label} ({seconds} s): {'' if worked else 'FAILED: '}{text}", flush=True)
        return worked

    outcomes = []
    with ThreadPoolExecutor(2) as lanes:
        for sampler in stages:
            environment = sharing if len(sampler) > 1 else alone
            outcomes += lanes.map(record, sampler, [environment] * len(sampler))
    return all(outcomes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=["card", *OTHER_STAGES])
    parser.add_argument("--rehearse", action="store_true", help="run the card's jobs briefly")
    parser.add_argument("--out", type=Path, default=Path("gpu.jsonl"), help="the file to add to")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if args.job:
        module, _, name = args.job[0].partition(".")
        print(getattr(importlib.import_module(module), name)(*args.job[1]))
        return 0
    began, worked = time.monotonic(), True
    print(describe_machine(), flush=True)
    parts = args.parts or (["card"] if args.rehearse or card_memory(0) else list(OTHER_STAGES))
    with tempfile.TemporaryDirectory() as cache:
        if "card" in parts:
            deadline = None if args.rehearse else began + CARD_SECONDS
            worked = report(card_stages(args.rehearse), args.out, cache, deadline)
        os.environ["JAX_PLATFORMS"] = "cpu"
        others = [sampler for part in parts for sampler in OTHER_STAGES.get(part, [])]
        worked &= report(others, args.out, cache, None)
    print(f"This took {time.monotonic() - began:.0f} s. The figures are in {args.out}")
    return 0 if worked else 1


if __name__ == "__main__":
    sys.exit(main())
