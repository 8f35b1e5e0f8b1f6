"""Train many settings of a cfg in one process, and rank them."""

import argparse
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yolojax.cli import arguments, compute_flags
from yolojax.cli.arguments import COUNT, Parser, number
from yolojax.cli.console import Console
from yolojax.diagnostics import InputError, Location, Problems, refusal
from yolojax.display.columns import aligned
from yolojax.display.listener import NoRepeats
from yolojax.runtime.signals import Interrupted
from yolojax.sweep.outcome import findings
from yolojax.sweep.plan import Sweep, check_sweep
from yolojax.sweep.ranking import Standing
from yolojax.sweep.search import METRICS, MOST_SEEDS, Search, choices, parse_grid
from yolojax.sweep.search_file import read_search
from yolojax.sweep.tables import ranking, tally
from yolojax.training.options import TrainingOptions

ROWS_SHOWN = 30


def build_parser() -> Parser:
    parser = Parser("yolojax sweep", __doc__)
    add = parser.add_argument
    add("--cfg", action="append", default=[], metavar="FILE", help="a cfg; repeat it to compare")
    add("--data", required=True, metavar="FILE", help="a Darknet .data file")
    add("--weights", metavar="FILE", help="the .weights file that every trial starts from")
    arguments.add_weights_names(parser)
    add("--out", required=True, metavar="DIR", help="the sweep's folder, which workers can share")
    _add_search(parser)
    arguments.add_overrides(parser)
    arguments.add_tiling(parser)
    arguments.add_adapt(parser)
    arguments.add_recipe(parser)
    add("--seed", type=arguments.SEED, default=0, metavar="N", help="the first seed (0)")
    add("--map-every", type=COUNT, metavar="N", help="score every N iterations")
    add("--clear", action="store_true", help="start at iteration 0, whatever --weights has seen")
    add("--storage", metavar="URL", help="a database for Optuna, instead of a file in DIR")
    add("--take-over", action="store_true", help="redo trials left unfinished in other folders")
    arguments.add_tolerance(parser)
    compute_flags.add_compute(parser, trains=True)
    return parser


def _add_search(parser: Parser) -> None:
    add = parser.add_argument_group("the search").add_argument
    add(
        "--grid",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="values to try, such as net.steps=[320,360],[200,300] or net.width+net.height=320,416",
    )
    add("--search", metavar="FILE", help="a TOML file of choices, ranges and a budget")
    add("--seeds", type=number(int, 1, MOST_SEEDS), metavar="N", help="trials per setting (1)")
    add("--trials", type=number(int, 1, 10**9), metavar="N", help="the most settings to try")
    add("--minutes", type=number(float, 1e-6), metavar="X", help="the training time to spend")
    add("--metric", choices=METRICS, help="what to rank by (map, or a classifier's top1)")
    add("--prune", action=argparse.BooleanOptionalAction, help="stop weak trials early")


def _search_from(args: argparse.Namespace, console: Console) -> Search:
    """Flags have the last word over the file."""
    problems, search = Problems(), Search()
    if args.search:
        with problems.collecting():
            search = read_search(args.search, problems)
    dimensions = list(search.dimensions)
    if len(args.cfg) > 1:
        dimensions.append(choices(("cfg",), [[c] for c in args.cfg], Location("--cfg"), problems))
    for text in args.grid:
        with problems.collecting():
            dimensions.append(parse_grid(text, problems))
    problems.raise_if_failed()
    search = search.ranked_by(args.metric) if args.metric else search
    flags = ("trials", "minutes", "seeds", "prune")
    given = {name: value for name in flags if (value := getattr(args, name)) is not None}
    search = replace(search, dimensions=tuple(dimensions), **given)
    search.check(problems)
    fixed = {text.partition("=")[0].strip(): f"--set {text}" for text in args.set}
    named = {"cfg": len(args.cfg) == 1, "weights": args.weights}
    named |= {f"net.{key}": vars(args)[key] is not None for key in arguments.NET_FLAGS}
    for key in filter(named.get, named):
        fixed[key] = "--" + key.removeprefix("net.").replace("_", "-")
    for key in fixed.keys() & search.keys:
        problems.warn(Location(fixed[key]), f"{key} is swept, so this is not used", "remove it")
    problems.raise_if_failed()
    for warning in problems.diagnostics:
        console.warn(warning)
    return search


def _sweep_from(args: argparse.Namespace, parser: Parser, console: Console) -> Sweep:
    if not (args.grid or args.search or len(args.cfg) > 1):
        parser.error("there is nothing to sweep; pass --grid KEY=A,B or --search FILE")
    search = _search_from(args, console)
    if not args.cfg and "cfg" not in search.keys:
        parser.error("--cfg is required, unless cfg is among the keys to sweep")
    if args.seed + search.seeds > 2**31:
        parser.error("the last of the seeds would be too large; lower --seed")
    sources = replace(arguments.sources_from(args), cfg=next(iter(args.cfg), None))
    training = TrainingOptions(
        sources=sources,
        compute=compute_flags.compute_from(args),  # no cluster: each of SLURM's tasks is a worker
        seed=args.seed,
        clear=args.clear,
        map_every=args.map_every,
    )
    return Sweep(search, training, Path(args.out), args.storage, args.take_over)


def run(argv: Sequence[str], console: Console) -> None:
    args = (parser := build_parser()).parse(argv)
    sweep, listener = _sweep_from(args, parser, console), NoRepeats(console)
    sweep = check_sweep(sweep, listener)
    from yolojax.sweep.study import Study
    from yolojax.sweep.worker import Worker

    worker = Worker(study := Study(sweep), listener)
    try:
        worker.work(compute_flags.starter(sweep.training.compute, console, training=True))
    except (Interrupted, KeyboardInterrupt, InputError):
        with contextlib.suppress(OSError, InputError):  # the first error is the one to report
            worker.publish()
        console.note("The sweep has stopped. To continue, run the same command again")
        raise
    _summarise(worker.publish(is_over=True), sweep, console)
    if foreign := study.foreign():
        console.note(
            f"Unfinished in other folders: {', '.join(trial.folder for trial in foreign)}."
            " If their workers are gone for good, pass --take-over"
        )


def _summarise(standings: list[Standing], sweep: Sweep, console: Console) -> None:
    from yolojax.sweep.store import PAGE, RESULTS

    trials = [trial for standing in standings for trial in standing.trials]
    console.say(aligned(ranking(standings[:ROWS_SHOWN], sweep.search)))
    console.say(f"\nTrials: {tally(trials)}.")
    if all(trial.outcome.state == "failed" for trial in trials):
        problem = f"every trial failed; the first: {trials[0].outcome.cause}"
        raise refusal(str(sweep.out / RESULTS), problem)
    console.say("\n".join(findings(standings, sweep, is_over=True)))
    console.say(f"See {sweep.out / PAGE} and {sweep.out / RESULTS}")
    if any(trial.outcome.state == "unfinished" for trial in trials):
        console.note("Other workers hold the unfinished trials. The last writes the full results")
