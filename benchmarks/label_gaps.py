"""What it costs if two classes are labelled in only a fifth of the training images.

Each run is scored on full labels. Results are kept in the folder, so a stopped series goes on.
"""

import argparse
import json
import shutil
import statistics
from pathlib import Path

import numpy as np
from second_round import BACKBONE, CFG, copied, label_files, rows_of, write_rows

import yolojax
from yolojax.formats.label_records import LabelRecord, write_records
from yolojax.runtime.compute import Compute
from yolojax.runtime.process import prepare_process

TREATMENTS = "background", "recorded", "full"
SHARE = 0.2
ITERATIONS = {"cards": 400, "aquarium": 1000}


def thinned(folder: Path, seed: int, is_recorded: bool) -> None:
    files, records = label_files(folder, "train"), {}
    late = late_classes(folder)
    for place in np.random.default_rng(seed).permutation(len(files))[round(SHARE * len(files)) :]:
        rows = rows_of(files[place])
        write_rows(files[place], rows[~np.isin(rows[:, 0], late)])
        record = LabelRecord(unlabelled=frozenset(late))
        records[files[place].name] = record.about(rows_of(files[place]))
    if is_recorded:
        write_records(files[0].parent, records)


def late_classes(folder: Path) -> list[int]:
    """The two that most training images show."""
    shown = [np.unique(rows_of(path)[:, 0]) for path in label_files(folder, "train")]
    return np.argsort(-np.bincount(np.concatenate(shown).astype(int)), kind="stable")[:2].tolist()


def measured(name: str, treatment: str, seed: int, home: Path) -> list[float]:
    """The mean AP of the two classes, and that of the others."""
    folder = home / f"{name}-{treatment}-{seed}"
    if not (folder / "result.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        late = late_classes(copied(name, str(folder)))
        if treatment != "full":
            thinned(folder, seed, treatment == "recorded")
        data, length = folder / "obj.data", {"net.max_batches": ITERATIONS[name]}
        run = yolojax.train(
            CFG, data, BACKBONE, backup=folder / "run", overrides=length, adapt=True,
            recipe="tuned", seed=seed,
        )  # fmt: skip
        ap = np.array(yolojax.evaluate(run.cfg, data, run.weights).ap)
        result = [ap[late].mean(), np.delete(ap, late).mean()]
        (folder / "result.json").write_text(json.dumps(result))
    return json.loads((folder / "result.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", nargs="+", choices=ITERATIONS, default=list(ITERATIONS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--treatments", nargs="+", choices=TREATMENTS, default=TREATMENTS)
    args = parser.parse_args()
    prepare_process(Compute())
    for name in args.data:
        for treatment in args.treatments:
            each = [measured(name, treatment, seed, args.folder.absolute()) for seed in args.seeds]
            late, others = map(statistics.mean, zip(*each, strict=True))
            seeds = np.round(each, 3).tolist()
            print(f"{name}, {treatment}: {late:.3f}, others {others:.3f} {seeds}", flush=True)


if __name__ == "__main__":
    main()
