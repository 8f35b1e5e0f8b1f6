"""Checking a device: a short training run on it, against the same in plain float32 on the CPU."""

import importlib.metadata
import platform
import statistics
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import numpy as np

from yolojax import __version__
from yolojax.dataset.synthetic import write_dataset
from yolojax.diagnostics import Diagnostic, InputError, Location, refusal
from yolojax.display.listener import IterationFigures, Listener
from yolojax.formats import kinds
from yolojax.formats.checkpoint import read_checkpoint
from yolojax.formats.outputs import write_text
from yolojax.formats.weights import Arrays
from yolojax.model import Detector
from yolojax.project.sources import Sources
from yolojax.runtime import nvidia
from yolojax.runtime.compute import Compute
from yolojax.runtime.devices import Machine
from yolojax.runtime.startup import starter
from yolojax.spec.graph import Graph
from yolojax.training.loop import train
from yolojax.training.options import TrainingOptions
from yolojax.training.plan import Plan, plan_training

COMPARED_ITERATIONS, WARM_UP_ITERATIONS, TIMED_ITERATIONS = 3, 10, 50
TOLERANCES = {"float32": 0.01, "tf32": 0.1, "float16": 0.1, "bfloat16": 0.25}
_IMAGES, _MINI_BATCH, _SUBDIVISIONS_PER_DEVICE = 32, 4, 4
_LIBRARIES = "jax", "jaxlib", "flax", "optax", "numpy"

# Without decay, an array moves only by its gradient. Without the colour keys, the two loaders give
# equal pixels.
_NORMED = "[convolutional]\nbatch_normalize=1\npad=1"
_CFG = f"""[net]
width=64
height=64
channels=3
learning_rate=0.0001
momentum=0.9
decay=0
{_NORMED}
filters=16
size=3
stride=2
activation=mish
{_NORMED}
filters=32
size=3
stride=2
activation=mish
{_NORMED}
filters=32
size=3
activation=mish
[maxpool]
size=2
stride=2
{_NORMED}
filters=32
groups=32
size=3
activation=mish
{_NORMED}
filters=32
size=1
activation=leaky
[upsample]
stride=2
[route]
layers=-1,2
[convolutional]
filters=16
size=1
activation=linear
[yolo]
mask=0,1
anchors=12,12, 20,20
classes=3
num=2
jitter=0.1
ignore_thresh=0.7
"""


@dataclass(frozen=True)
class TrainingCheck:
    """How the device trained. An error is a share of the change that the CPU made to an array."""

    precision: str
    operations: str
    loader: str
    together: int
    errors: dict[str, float]  # by array, such as `3.kernel`
    tolerance: float
    images_per_second: float

    @property
    def worst(self) -> str:
        return max(self.errors, key=self.errors.__getitem__)


@dataclass(frozen=True)
class DoctorReport:
    """`device` is None if JAX could not start on it, and `comparison` if it could not train."""

    versions: dict[str, str]
    device: str | None
    comparison: TrainingCheck | None
    problems: tuple[Diagnostic, ...]

    @property
    def passed(self) -> bool:
        return all(problem.severity != "error" for problem in self.problems)


def doctor(compute: Compute, listener: Listener) -> DoctorReport:
    """Whatever goes wrong, from starting JAX on, is in the report."""
    problems, device, comparison = nvidia.conflicts(), None, None
    try:
        machine = starter(compute, Listener(), training=True)()
        device = str(machine)
        unused = nvidia.unused_card() if machine.on_cpu else None
        if unused:
            problems.append(replace(unused, severity="error"))
        with tempfile.TemporaryDirectory(prefix="yolojax-doctor-") as folder:
            comparison = _compare(Path(folder), compute, machine, listener, problems)
    except InputError as error:
        problems += error.diagnostics
    except (
        Exception
    ) as error:  # a broken plugin raises many kinds, and the versions matter most then
        problems.append(Diagnostic(Location("yolojax"), f"{type(error).__name__}: {error}"))
    if comparison and comparison.errors[comparison.worst] > comparison.tolerance:
        problem = f"the device's numbers are wrong, above all for {comparison.worst}"
        fix = "try --precision float32 --no-tf32, and send both reports with a bug"
        problems.append(Diagnostic(Location("yolojax"), problem, fix))
    distinct = {str(problem): problem for problem in problems}
    return DoctorReport(_versions(), device, comparison, tuple(distinct.values()))


def _versions() -> dict[str, str]:
    system = {"yolojax": __version__, "Python": platform.python_version()}
    libraries = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return system | {"system": platform.platform()} | libraries | nvidia.versions()


class _PlainMachine(Machine):
    """With JAX's stock operations, so that on a CPU too the check has two sides."""

    def model(self, graph: Graph, together: int = 1) -> Detector:
        return Detector(graph, "stock", self.precision, together)


class _Recorder(Listener):
    def __init__(self, problems: list[Diagnostic]) -> None:
        self.problems = problems
        self.seconds: list[float] = []

    def warn(self, diagnostic: Diagnostic) -> None:
        self.problems.append(diagnostic)

    def iteration(self, report: IterationFigures) -> None:
        self.seconds.append(report.seconds)


def _compare(
    folder: Path, compute: Compute, machine: Machine, listener: Listener, problems: list[Diagnostic]
) -> TrainingCheck:
    write_text(folder / "doctor.cfg", _CFG, kinds.CFG)
    data = write_dataset(folder, _IMAGES, 1)
    subdivisions = _SUBDIVISIONS_PER_DEVICE * len(machine.devices)
    batch = _MINI_BATCH * subdivisions

    def plan(name: str, compute: Compute, iterations: int) -> Plan:
        keys = {"batch": batch, "subdivisions": subdivisions, "max_batches": iterations}
        overrides = tuple(f"net.{key}={value}" for key, value in keys.items())
        sources = Sources(str(folder / "doctor.cfg"), str(data), overrides=overrides)
        options = TrainingOptions(
            sources=sources, compute=compute, backup=str(folder / name), becomes_latest=False
        )
        return plan_training(options, Listener())

    listener.note("Training a small network on the device")
    checked = plan("device", compute, COMPARED_ITERATIONS)
    found = read_checkpoint(train(checked, machine, _Recorder(problems)).files.checkpoints[0])
    timer = _Recorder(problems)
    train(plan("timed", compute, WARM_UP_ITERATIONS + TIMED_ITERATIONS), machine, timer)

    listener.note("Training it again in plain float32 on the CPU")
    plain = Compute(devices=(_cpu(),), precision="float32", loader="host", together=1)
    ending = train(plan("cpu", plain, COMPARED_ITERATIONS), _PlainMachine.of(plain), Listener())
    expected = read_checkpoint(ending.files.checkpoints[0])

    machine = machine.for_training(compute.precision)
    is_tf32 = machine.precision == "float32" and machine.tf32 and not machine.on_cpu
    return TrainingCheck(
        precision=machine.describe_precision(),
        operations=machine.model(checked.cfg.network.graph).lowering,
        loader=machine.loader,
        together=found.origin.together or 1,
        errors=_errors(checked.start.weights, found.weights, expected.weights),
        tolerance=TOLERANCES["tf32" if is_tf32 else machine.precision],
        images_per_second=batch / statistics.mean(timer.seconds[WARM_UP_ITERATIONS:]),
    )


def _cpu() -> jax.Device:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        problem = "it hides the CPU, which the device is compared with"
        raise refusal("JAX_PLATFORMS", problem, "add cpu to it, as in cuda,cpu") from None


def _errors(start: Arrays, found: Arrays, expected: Arrays) -> dict[str, float]:
    """Array by array, so that a large one cannot hide a wrong gradient in a small one."""
    errors = {}
    for name, array in expected.items():
        error = np.linalg.norm(found[name] - array) / np.linalg.norm(array - start[name])
        errors[name] = float(np.nan_to_num(error, nan=np.inf))
    return errors
