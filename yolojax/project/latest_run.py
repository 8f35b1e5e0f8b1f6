"""The note in the working directory that lets `eval.py` find the latest run started there."""

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from yolojax.diagnostics import Problems, refusal
from yolojax.display.listener import Listener
from yolojax.formats import kinds
from yolojax.formats.datafile import read_datafile
from yolojax.formats.metrics import read_rows
from yolojax.formats.outputs import write_json
from yolojax.metrics.measures import measure_in
from yolojax.onnx.metadata import refuse_export
from yolojax.project.run_files import RunFiles, backup_folder
from yolojax.project.sources import Sources

NOTE = Path(".yolojax-run.json")
VERSION = 1


@dataclass(frozen=True)
class LatestRun:
    """Paths are as the run was given them, so a folder that is moved whole still works."""

    data: str
    folder: str
    stem: str
    exif: bool = True

    @property
    def files(self) -> RunFiles:
        return RunFiles(Path(self.folder), self.stem)


def write_latest_run(run: LatestRun) -> None:
    write_json(NOTE, {"version": VERSION, **asdict(run)}, kinds.RUN_NOTE)


def read_latest_run() -> LatestRun | None:
    fix = "name the files with --cfg, --data and --weights"
    try:
        note = json.loads(NOTE.read_bytes())
        if note.pop("version") != VERSION:
            raise refusal(str(NOTE), "written by a newer yolojax", fix)
        return LatestRun(**note)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        raise refusal(str(NOTE), "the note of the latest run is damaged", fix) from None


def from_latest_run(sources: Sources, listener: Listener, *, wants_images: bool = True) -> Sources:
    """Take the files that were not named from beside the weights, from the latest run, or from the
    cfg's backup folder. Unless it `wants_images`, a `.data` file serves only for the names."""
    refuse_export(sources.weights)
    beside = RunFiles.that_wrote(sources.weights).effective_cfg if sources.weights else None
    if beside and not sources.cfg and beside.is_file():
        sources = replace(sources, cfg=str(beside))
    latest = read_latest_run()
    if sources.cfg and sources.weights and not latest:
        return sources
    stem = RunFiles.stem_of_cfg(sources.cfg) if sources.cfg else None
    if latest and (stem in (None, latest.stem) or sources.weights):
        is_named = sources.names or _are_of_another_run(sources.weights, latest)
        files = latest.files
        data = sources.data or (latest.data if wants_images or not is_named else None)
        exif = sources.tolerance.exif and latest.exif
        sources = replace(sources, tolerance=replace(sources.tolerance, exif=exif))
    elif stem and sources.data:
        data = sources.data
        files = RunFiles(backup_folder(read_datafile(data, Problems()), Problems()), stem)
    else:
        problem = f"no training run {f'of {stem} ' if stem else ''}was started from this directory"
        raise refusal(str(Path.cwd()), problem, "name the files with --cfg, --data and --weights")
    weights = sources.weights or weights_of_run(files, listener)
    return replace(sources, cfg=sources.cfg or str(files.effective_cfg), data=data, weights=weights)


def _are_of_another_run(weights: str | None, latest: LatestRun) -> bool:
    """One that has saved its own names."""
    run = RunFiles.that_wrote(weights) if weights else latest.files
    return run.names.is_file() and not run.is_same(latest.files)


def data_of_latest_run(sources: Sources) -> Sources:
    """Unless they name a `.data` file."""
    if sources.data:
        return sources
    latest = read_latest_run()
    if not latest:
        problem = "no training run was started from this directory"
        raise refusal(str(Path.cwd()), problem, "name the images with --data")
    tolerance = replace(sources.tolerance, exif=sources.tolerance.exif and latest.exif)
    return replace(sources, data=latest.data, tolerance=tolerance)


def weights_of_run(files: RunFiles, listener: Listener) -> str:
    """The final ones, or else the last. It is noted if the best have scored higher."""
    saved = (path for path in map(files.weights, ("final", "last")) if path.exists())
    weights = next(saved, None)
    if not weights:
        problem = "the run has saved no weights yet"
        raise refusal(str(files.weights("last")), problem, "pass --weights")
    rows = read_rows(files.metrics)
    key, *_, one = measure_in(rows)
    rows = [row for row in rows if isinstance(row.get(key), float)]
    best = max(rows, key=lambda row: row[key], default=None)
    if best and best[key] > rows[-1][key] and files.weights("best").exists():
        listener.note(
            f"{files.weights('best')} scored higher: {one} of {best[key]:.4f} at iteration"
            f" {best['iteration']}, against {rows[-1][key]:.4f} at {rows[-1]['iteration']}"
        )
    return str(weights)


def data_of_run(weights: str) -> str | None:
    """The latest run's `.data`, if that run wrote these weights."""
    with Problems().collecting():  # a damaged note is no reason to refuse files that are named
        latest = read_latest_run()
        if latest and latest.files.is_same(RunFiles.of_weights(weights)):
            return latest.data if os.path.isfile(latest.data) else None
    return None
