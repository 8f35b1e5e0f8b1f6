"""Check that the device trains correctly, and print a report to paste into a bug."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.workflows.arguments import compute_from

if TYPE_CHECKING:
    from yolojax.workflows.doctor import DoctorReport


def build_parser() -> Parser:
    parser = Parser("yolojax doctor", __doc__)
    arguments.add_compute(parser, trains=True)
    return parser


def run(argv: Sequence[str], console: Console) -> int:
    compute = compute_from(vars(build_parser().parse(argv)))
    from yolojax.workflows.doctor import doctor

    report = doctor(compute, console)
    console.say("\n".join(_lines(report)))
    return 0 if report.passed else 1


def _lines(report: "DoctorReport") -> Iterator[str]:
    yield "Versions: " + ", ".join(f"{name} {number}" for name, number in report.versions.items())
    yield f"Device:   {report.device or 'none'}"
    found = report.comparison
    if found:
        yield (
            f"Training: {found.precision}, {found.operations} operations,"
            f" {found.loader} loader, together {found.together}"
        )
        yield (
            f"Error:    {found.errors[found.worst]:.3%} from plain float32 on the CPU,"
            f" in {found.worst}; {found.tolerance:.0%} is allowed"
        )
        yield f"Speed:    {found.images_per_second:,.0f} images/s, on a small network"
    yield from map(str, report.problems)
    yield "Passed" if report.passed else "Failed"
