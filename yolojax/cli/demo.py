"""Draw a small data set of shapes, train on it, score held-out images and save a picture."""

from collections.abc import Sequence
from pathlib import Path

from yolojax.cfg.bundled import FOLDER
from yolojax.cli import arguments, compute_flags, train
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.data.shapes import write_dataset
from yolojax.diagnostics import refusal
from yolojax.display.draw import contact_sheet, draw_detections, write_picture
from yolojax.display.listener import Listener
from yolojax.formats import kinds
from yolojax.formats.outputs import write_text
from yolojax.inference import loading
from yolojax.project.inputs import Inputs, Sources
from yolojax.project.run_files import RunFiles
from yolojax.runtime.compute import Compute
from yolojax.training.options import TrainingOptions

TRAIN_IMAGES, VALID_IMAGES, PICTURED = 600, 100, 12
ITERATIONS = 900
_MARK = ".yolojax-demo"


def build_parser() -> Parser:
    parser = Parser("yolojax demo", __doc__)
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("yolojax-demo"),
        metavar="DIR",
        help="folder for the data and the results (yolojax-demo)",
    )
    parser.add_argument(
        "--seed", type=arguments.SEED, metavar="N", help="fixes the training's random choices (0)"
    )
    arguments.add_recipe(parser)
    arguments.add_overrides(parser)
    compute_flags.add_compute(parser, trains=True)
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
    overrides = (f"net.max_batches={ITERATIONS}", *arguments.overrides_from(args))
    sources = Sources(str(FOLDER / "demo.cfg"), str(data), overrides=overrides)
    compute = compute_flags.compute_from(args)
    train.start(
        TrainingOptions(
            sources=sources, compute=compute, seed=args.seed, map_every=ITERATIONS // 3
        ),
        console,
    )
    console.note(f"Detections on held-out images: {_save_picture(folder, data, compute)}")


def _save_picture(folder: Path, data: Path, compute: Compute) -> Path:
    files = RunFiles(folder / "backup", "demo")
    sources = Sources(str(files.effective_cfg), str(data), str(files.weights("final")))
    quiet = Listener()
    detection = loading.load_detection(
        Inputs(sources, quiet), compute_flags.starter(compute, quiet), threshold=0.25, batched=True
    )
    images = map(str, sorted(folder.glob("obj/valid_*.png"))[:PICTURED])
    pictures = [
        draw_detections(pixels.repeat(2, 0).repeat(2, 1), found, detection.names)
        for _, pixels, found in detection.in_images(images)
    ]
    write_picture(folder / "detections.png", contact_sheet(pictures, 4))
    return folder / "detections.png"
