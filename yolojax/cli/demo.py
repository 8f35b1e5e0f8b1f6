"""Draw a small data set of shapes, train on it, score held-out images and save a picture."""

from collections.abc import Sequence
from pathlib import Path

from yolojax.cfg.bundled import FOLDER
from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.dataset.synthetic import write_dataset
from yolojax.diagnostics import refusal
from yolojax.display.draw import contact_sheet, write_picture
from yolojax.display.listener import Listener
from yolojax.formats import kinds
from yolojax.formats.outputs import write_text
from yolojax.media.images import read_image
from yolojax.project.sources import Sources
from yolojax.workflows.arguments import overrides_from
from yolojax.workflows.detect import DetectOptions, detect, load_detector
from yolojax.workflows.train import train, training_options

TRAIN_IMAGES, VALID_IMAGES, PICTURED = 600, 100, 12
ITERATIONS = 900
_MARK = ".yolojax-demo"


def build_parser() -> Parser:
    parser = Parser("yolojax demo", __doc__)
    parser.option(
        "--out",
        "DIR",
        "folder for the data and the results (yolojax-demo)",
        type=Path,
        default=Path("yolojax-demo"),
    )
    parser.option("--seed", "N", "fixes the training's random choices (0)")
    arguments.add_recipe(parser)
    arguments.add_overrides(parser)
    arguments.add_compute(parser, trains=True)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    args = build_parser().parse(argv)
    folder: Path = args.out
    if folder.is_dir() and any(folder.iterdir()) and not (folder / _MARK).exists():
        raise refusal(
            str(folder), "the folder holds files that are not the demo's", "pass another --out"
        )
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / _MARK, "", kinds.PLAIN)
    console.note(f"Drawing {TRAIN_IMAGES + VALID_IMAGES} images of shapes in {folder}")
    data = write_dataset(folder, TRAIN_IMAGES, VALID_IMAGES)
    overrides = f"net.max_batches={ITERATIONS}", *overrides_from(vars(args))
    sources = Sources(str(FOLDER / "demo.cfg"), str(data), overrides=overrides)
    options = training_options(vars(args), sources=sources, map_every=ITERATIONS // 3)
    trained = train(options, console)
    sources = Sources(str(trained.cfg), str(data), str(trained.weights))
    model, _ = load_detector(sources, options.compute, Listener())
    images = sorted(folder.glob("obj/valid_*.png"))[:PICTURED]
    results = detect(model, model.files.network, images, DetectOptions(), Listener())
    pictures = [
        found.plot(read_image(str(found.path)).repeat(2, 0).repeat(2, 1)) for found in results
    ]
    write_picture(folder / "detections.png", contact_sheet(pictures, 4))
    console.note(f"Detections on held-out images: {folder / 'detections.png'}")
