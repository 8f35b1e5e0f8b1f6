"""Train a Darknet cfg on a data set."""

from collections.abc import Sequence
from dataclasses import replace

from yolojax.cli import arguments, compute_flags
from yolojax.cli.arguments import COUNT, Parser
from yolojax.cli.console import Console, WarningsOnly
from yolojax.training.options import TrainingOptions
from yolojax.training.plan import plan_training


def _subdivisions(text: str) -> int | str:
    return text if text == "auto" else COUNT(text)


def build_parser() -> Parser:
    parser = Parser(
        "yolojax train", __doc__, epilog="Darknet's form is: yolojax detector train DATA CFG"
    )
    arguments.add_sources(parser, required=("cfg", "data"))
    add = parser.add_argument
    arguments.add_recipe(parser)
    add("--map", "--topk", action="store_true", help="score the validation list during training")
    add("--map-every", type=COUNT, metavar="N", help="score every N iterations; implies --map")
    add(
        "--patience",
        type=COUNT,
        metavar="N",
        help="stop after N evaluations without a higher score; implies --map",
    )
    add("--tensorboard", action="store_true", help="write the metrics for TensorBoard too")
    add(
        "--serve",
        type=arguments.address,
        metavar="[HOST:]PORT",
        help="show the chart in a browser, on 127.0.0.1 unless HOST is given",
    )
    add(
        "--save-every",
        type=COUNT,
        metavar="N",
        help="save _last and the checkpoint every N iterations (100)",
    )
    add("--backup", metavar="DIR", help="output folder, instead of the .data file's")
    add("--seed", type=arguments.SEED, metavar="N", help="fixes every random choice (0)")
    add("--clear", action="store_true", help="start at iteration 0, whatever --weights has seen")
    add("--resume", action="store_true", help="continue from the checkpoint, if there is one")
    add(
        "--subdivisions",
        type=_subdivisions,
        metavar="N|auto",
        help="auto raises the cfg's value until the run fits in memory",
    )
    add(
        "--memory-limit",
        type=arguments.number(float, 0.001),
        metavar="GIB",
        help="the memory that the run may use, instead of all that is free",
    )
    add(
        "--cache",
        type=arguments.number(float, 0, 10**6),
        metavar="GIB",
        help="memory for decoded images (a quarter of what is free, up to 4)",
    )
    add(
        "--show-images",
        action="store_true",
        help="save the first augmented batches with their boxes",
    )
    compute_flags.add_compute(parser, trains=True)
    compute_flags.add_cluster(parser)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    args = (parser := build_parser()).parse(argv)
    sources = arguments.sources_from(args)
    if isinstance(args.subdivisions, int):
        sources = replace(
            sources, overrides=(*sources.overrides, f"net.subdivisions={args.subdivisions}")
        )
    options = TrainingOptions(
        sources=sources,
        compute=compute_flags.compute_from(args, compute_flags.cluster_from(args, parser)),
        backup=args.backup,
        seed=args.seed,
        clear=args.clear,
        resume=args.resume,
        map=args.map,
        map_every=args.map_every,
        patience=args.patience,
        tensorboard=args.tensorboard,
        serve=args.serve,
        save_every=args.save_every,
        fit_subdivisions=args.subdivisions == "auto",
        memory_limit=args.memory_limit and int(args.memory_limit * 2**30),
        cache_bytes=args.cache and int(args.cache * 2**30),
        show_images=args.show_images,
    )
    start(options, console)


def start(options: TrainingOptions, console: Console) -> None:
    """Check the files, and only then load JAX."""
    plan = plan_training(options, console)
    if plan.finished:
        done = plan.start.progress.iteration
        limit = "max_batches" if done == plan.last else "--patience"
        console.note(
            f"This run is already finished, at iteration {done}:"
            f" see {plan.files.weights('final')}. Raise {limit} to train further"
        )
        return
    from yolojax.training.loop import train

    machine = compute_flags.start_jax(options.compute, console, training=True)
    train(plan, machine, WarningsOnly(console) if machine.process else console)
