"""What a cfg needs in order to train, beyond what it needs to detect."""

import itertools
import math

from yolojax.cfg.build import Cfg
from yolojax.cfg.checks import network_stride
from yolojax.cfg.classifier_checks import check_cropping
from yolojax.cfg.edits import usual_subdivisions
from yolojax.cfg.sections import Section
from yolojax.diagnostics import Problems
from yolojax.formats.text import read_lines
from yolojax.spec.graph import LayerError
from yolojax.spec.schedule import Schedule


def check_training(cfg: Cfg, problems: Problems, *, about_to_train: bool = True) -> None:
    """What every recipe needs. `batch=1` can detect, so it is an error only when about to train."""
    _check_batch(cfg, problems, about_to_train)
    report, fix = problems.error, "set max_batches to 2000 per class, and at least 6000"
    if cfg.network.cropping:  # Darknet's vgg-16.cfg has no length
        check_cropping(cfg.network, cfg.sections[0], problems)
        report, fix = report if about_to_train else problems.warn, "set it, or pass --adapt"
    if cfg.network.schedule.max_batches == 0:
        report(cfg.sections[0].place("max_batches"), "max_batches is absent or 0", fix)
    _check_sizes(cfg, problems)


def _check_batch(cfg: Cfg, problems: Problems, about_to_train: bool) -> None:
    net, batching = cfg.sections[0], cfg.network.batching
    if batching.batch == 1:
        fix = f"set batch=64 and subdivisions={usual_subdivisions(cfg.sections)}"
        if net.place("batch").line and (line := _training_batch_line(cfg)):
            fix = f"comment out the testing values and use the training ones at line {line}"
        report = problems.error if about_to_train else problems.warn
        report(net.place("batch"), "batch=1 is for testing and cannot train", fix)
    elif batching.images != batching.batch:
        problem = (
            f"batch={batching.batch} is not a multiple of subdivisions={batching.subdivisions},"
            f" so the effective batch is {batching.images}"
        )
        problems.warn(net.place("subdivisions"), problem, "choose a divisor of batch")


def _training_batch_line(cfg: Cfg) -> int | None:
    """The line of another `batch=` in [net], commented out or not."""
    for where, line in read_lines(cfg.path, "a cfg"):
        if where == cfg.sections[1].where:
            break
        key, _, value = "".join(line.split()).lstrip("#;").partition("=")
        if key == "batch" and value != "1":
            return where.line
    return None


def check_schedule(schedule: Schedule, net: Section, problems: Problems) -> None:
    """Whether Darknet's keys for the rate and the moving average make sense together."""
    last = schedule.max_batches
    if not last:
        return
    if schedule.learning_rate == 0:
        problems.error(net.place("learning_rate"), "learning_rate=0 learns nothing", "try 0.001")
    if schedule.burn_in > last:
        problem = (
            f"burn_in={schedule.burn_in} is beyond max_batches={last},"
            f" so the rate only reaches {schedule.rate(last):.3g}"
        )
        problems.warn(net.place("burn_in"), problem, f"set burn_in={last // 10}")
    if schedule.policy == "steps":
        _check_steps(schedule, net, problems)
    elif schedule.policy == "exp" and schedule.gamma <= 0:
        problems.error(net.place("gamma"), "policy=exp needs a positive gamma", "try gamma=0.999")
    elif not math.isfinite(schedule.rate(last)):
        problems.error(net.place("policy"), "the rate grows without bound", "use a factor below 1")
    if schedule.ema_alpha and not schedule.ema_span:
        problem = "ema_alpha does nothing unless max_batches is above 2000"
        problems.warn(net.place("ema_alpha"), problem, "remove it or train for longer")


def _check_steps(schedule: Schedule, net: Section, problems: Problems) -> None:
    steps, scales, last = schedule.steps, schedule.scales, schedule.max_batches
    usual = f"set steps={last * 8 // 10},{last * 9 // 10}"
    if not steps:
        problems.error(
            net.place("policy"), "policy=steps has no steps=", f"{usual} and scales=.1,.1"
        )
        return
    if len(scales) < len(steps):
        problem = f"there are {len(scales)} scales for {len(steps)} steps"
        problems.error(net.place("scales"), problem, "give one scale per step")
    elif len(scales) > len(steps):
        problem = (
            f"there are {len(scales)} scales for {len(steps)} steps; the rest never change the rate"
        )
        problems.warn(net.place("scales"), problem, "give one scale per step")
    late = [f"{step:.0f}" for step in steps if step > last]
    if late:
        effect = "never drop" if len(late) == len(steps) else "not drop there"
        problem = f"steps {','.join(late)} lie beyond max_batches={last}, so the rate will {effect}"
        problems.warn(net.place("steps"), problem, usual)
    for earlier, later in itertools.pairwise(steps):
        if later < earlier:
            problem = (
                "steps are out of order:"
                f" the rate's change at {later:.0f} waits until {earlier:.0f}"
            )
            problems.warn(net.place("steps"), problem, "sort them", "steps-order")


def _check_sizes(cfg: Cfg, problems: Problems) -> None:
    graph = cfg.network.graph
    if not cfg.network.sampling.random:
        return
    step, stride = cfg.network.batching.resize_step, network_stride(graph)
    if stride and step % stride == 0:
        return
    for height, width in cfg.network.multi_scale.sizes():
        try:
            graph.nodes(height, width)
        except LayerError as error:
            problem = f"random= will reach {width}x{height}, where {error.problem}"
            where = cfg.sections[max(graph.heads) + 1].place("random")
            problems.error(where, problem, f"set resize_step={stride or 32} in [net], or random=0")
            return
