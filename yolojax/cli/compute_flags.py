"""The flags that choose the hardware, and starting JAX on it."""

import argparse
import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, get_args

from yolojax.cli.arguments import COUNT, Parser, address, number
from yolojax.diagnostics import Diagnostic, Location
from yolojax.display.listener import Listener
from yolojax.runtime.checks import checked_machine
from yolojax.runtime.compute import Cluster, Compute, Loader
from yolojax.spec.settings import Precision

if TYPE_CHECKING:
    from yolojax.runtime.devices import Machine


def device_numbers(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]{1,4}(,[0-9]{1,4})*", "".join(text.split())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of device numbers, such as 0,1")
    numbers = tuple(map(int, text.split(",")))
    if len(set(numbers)) < len(numbers):
        raise argparse.ArgumentTypeError(f"{text!r} names a device twice")
    return numbers


def _together(text: str) -> int | None:
    try:
        return None if text == "auto" else COUNT(text)
    except argparse.ArgumentTypeError as error:
        raise argparse.ArgumentTypeError(f"{error}, or auto") from None


def add_compute(parser: Parser, *, loads: bool = True, trains: bool = False) -> None:
    add = parser.add_argument_group("hardware").add_argument
    add("--devices", type=device_numbers, metavar="0,1", help="share the work among these (0)")
    add(
        "--precision",
        choices=("auto", *get_args(Precision)),
        help="of the convolutions (auto: 16 bits to train on a GPU, and otherwise float32)",
    )
    add("--workers", type=number(int, 0, 1024), metavar="N", help="loading threads (one per core)")
    if loads:
        text = "where images are resized and augmented (auto: on the device, unless it is a CPU)"
        add("--loader", choices=("auto", *get_args(Loader)), help=text)
    if trains:
        text = "mini-batches that a device runs in one pass (auto: 1 on a CPU, or as many as fit)"
        add("--together", type=_together, metavar="N|auto", help=text)
    for flag, text in (
        ("--tf32", "let a GPU round float32 convolutions to TF32 (on)"),
        ("--deterministic", "make a GPU give the same bytes for the same seed (on)"),
    ):
        add(flag, action=argparse.BooleanOptionalAction, default=True, help=text)


def add_cluster(parser: Parser) -> None:
    add = parser.add_argument_group("several hosts (found without flags under srun)").add_argument
    add("--coordinator", type=address, metavar="HOST:PORT", help="where process 0 listens")
    add("--num-processes", type=COUNT, metavar="N", help="how many take part")
    add("--process-id", type=number(int, 0), metavar="N", help="this one's number, from 0")


def cluster_from(args: argparse.Namespace, parser: Parser) -> Cluster | None:
    coordinator = args.coordinator and str(args.coordinator)
    given = coordinator, args.num_processes, args.process_id
    if args.num_processes == 1:
        return None
    if given[1:] == (None, None) and (slurm := Cluster.from_slurm()):
        return Cluster(coordinator, slurm.processes, slurm.process_id)
    if given == (None, None, None):
        return None
    if None in given:
        parser.error("--coordinator, --num-processes and --process-id go together")
    if args.process_id >= args.num_processes:
        parser.error(f"--process-id counts from 0, so it must be below {args.num_processes}")
    return Cluster(*given)


def compute_from(args: argparse.Namespace, cluster: Cluster | None = None) -> Compute:
    workers = None if args.workers is None else max(args.workers, 1)
    return Compute(
        args.devices or (),
        args.precision or "auto",
        workers,
        cluster,
        vars(args).get("loader") or "auto",
        vars(args).get("together"),
        args.tf32,
        args.deterministic,
    )


def warn_if_unused(args: argparse.Namespace, listener: Listener) -> None:
    """For a command that runs only exported models."""
    for flag in (flag for flag in ("devices", "precision") if vars(args)[flag]):
        problem = "it is not used, since an exported model runs as it is, on the CPU"
        listener.warn(Diagnostic(Location(f"--{flag}"), problem, "leave it out", "warning"))


def starter(
    compute: Compute, listener: Listener, *, training: bool = False
) -> Callable[[], "Machine"]:
    """`start_jax`, for work that checks its files first."""
    return functools.partial(start_jax, compute, listener, training=training)


def start_jax(compute: Compute, listener: Listener, *, training: bool = False) -> "Machine":
    def start(compute: Compute) -> "Machine":
        from yolojax.runtime.process import prepare_process

        return prepare_process(compute, training=training)

    if compute.cluster:
        listener.note(f"Waiting for all {compute.cluster.processes} processes")
    machine = checked_machine(start, compute, listener)
    precision = "" if training else f", in {machine.describe_precision()}"  # a run says its own
    listener.note(f"Device: {machine}{precision}")
    return machine
