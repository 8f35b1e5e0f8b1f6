"""The wall time of a sweep of eight short trials, over that of their iterations and evaluations.

A sweep of one trial first does the compiling. Each timed sweep is then a whole command in the same
process: checking, reading the data, the store, every trial's files and the results.
"""

import argparse
import contextlib
import io
import tempfile
import time
from pathlib import Path
from unittest import mock

from setups import SHARED, describe_machine, spread

from yolojax.cli.main import main as yolojax
from yolojax.dataset.synthetic import write_dataset
from yolojax.formats.metrics import read_rows
from yolojax.inference.jax_evaluator import JaxEvaluator

RATES = "net.learning_rate=0.0005,0.001,0.002,0.004"


def sweep(*words: object) -> float:
    began = time.perf_counter()
    with contextlib.redirect_stdout(log := io.StringIO()), contextlib.redirect_stderr(log):
        code = yolojax(["sweep", *map(str, words)])
    if code:
        raise SystemExit(log.getvalue())
    return time.perf_counter() - began


def timed(out: Path, flags: list[object]) -> tuple[float, float]:
    """The wall time, and the part of it in iterations and in evaluations of the whole list."""
    evaluate, evaluations = JaxEvaluator.evaluate, []

    def clocked(*arguments: object) -> object:
        began = time.perf_counter()
        score = evaluate(*arguments)
        if arguments[2:] != ([0],):  # the trial of the evaluation is overhead
            evaluations.append(time.perf_counter() - began)
        return score

    with mock.patch.object(JaxEvaluator, "evaluate", clocked):
        wall = sweep(*flags, "--out", out, "--grid", RATES, "--grid", "net.momentum=0.9,0.95")
    rows = [row for path in out.glob("*/*_metrics.jsonl") for row in read_rows(path)]
    assert len(evaluations) == 8, "a trial failed"
    return wall, sum(row.get("seconds", 0) for row in rows) + sum(evaluations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", choices=("demo", "Yolo-Fastest"), default="demo")
    parser.add_argument("--iterations", type=int, default=30, help="per trial")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if args.network == "demo":
            write_dataset(folder, train=600, valid=100)
            flags = ["--cfg", "demo.cfg", "--data", folder / "obj.data"]
        else:
            flags = ["--cfg", SHARED / "models/yolo-fastest-bccd.cfg"]
            flags += ["--weights", SHARED / "models/yolo-fastest-1.1.conv.109"]
            flags += ["--data", SHARED / "data/bccd/obj.data"]
        flags += ["--set", f"net.max_batches={args.iterations}"]
        first = sweep(*flags, "--out", folder / "first", "--grid", "net.momentum=0.9")
        rounds = [timed(folder / f"round-{number}", flags) for number in range(args.rounds)]
    print(describe_machine())
    print(f"{args.network}, {args.iterations} iterations a trial; compiling and one: {first:.1f} s")
    print("eight trials, s:", spread([wall for wall, _ in rounds], 2))
    print("their iterations and evaluations, s:", spread([work for _, work in rounds], 2))
    print("ratio:", spread([wall / work for wall, work in rounds], 3))


if __name__ == "__main__":
    main()
