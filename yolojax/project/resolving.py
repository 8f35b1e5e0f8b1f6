"""From the argument that names a model to its files: the one way for every command."""

import filecmp
import glob
import os
from dataclasses import replace
from pathlib import Path

from yolojax.diagnostics import Diagnostic, Location, Problems, refusal
from yolojax.display.listener import Listener
from yolojax.formats.classes import are_numbered, places_among
from yolojax.formats.datafile import read_datafile, read_names
from yolojax.formats.metrics import read_rows
from yolojax.formats.weights import check_header
from yolojax.metrics.measures import measure_in
from yolojax.onnx.metadata import is_export
from yolojax.project.latest_run import LatestRun, read_latest_run
from yolojax.project.provenance import Provenance
from yolojax.project.published import PUBLISHED
from yolojax.project.rounds import round_folders
from yolojax.project.run_files import RunFiles, backup_folder
from yolojax.project.sources import Sources
from yolojax.project.updating import MARK
from yolojax.tasks import task_of_data

_NAME_THEM = "name the files with --cfg, --data and --weights"


def resolve_model(sources: Sources, listener: Listener, *, wants_images: bool = True) -> Sources:
    """`weights` is a `.weights` file, a run's folder, an export or a published name. Without it,
    the model is the latest run's. A cfg or names come only from the run that wrote the weights.

    If it `wants_images`, a missing `.data` file is their project's, or else the latest run's.
    """
    if not sources.weights:
        return _latest(sources, listener, wants_images)
    sources = with_weights_file(sources, listener)
    if is_export(sources.weights):
        if sources.cfg:
            problem = "it is not used, since an exported model holds all that it needs"
            listener.warn(Diagnostic(Location(sources.cfg), problem, "leave out --cfg", "warning"))
        sources = replace(sources, cfg=None)
    elif not sources.cfg:
        sources = _with_own_cfg(sources, wants_images)
    if sources.data or not wants_images:
        return sources
    if own := _project_data(str(sources.weights)):
        return replace(sources, data=own)
    latest = read_latest_run()
    if not latest:
        raise refusal("--data", "no images were named to score", "name them with --data")
    return _with_data(sources, latest)


def _project_data(weights: str) -> str | None:
    """The `.data` file of the project whose round wrote them, unless the latest run did."""
    folder = Path(os.path.abspath(weights)).parent
    is_round = (folder.parent / MARK).exists() and folder in round_folders(folder.parent)
    return str(folder.parent / "obj.data") if is_round and not data_of_run(weights) else None


def with_weights_file(sources: Sources, listener: Listener) -> Sources:
    """In place of a run's folder, or of a project's, which gives its latest round with weights."""
    named = sources.weights
    if not (named and os.path.isdir(named)):
        return sources
    rounds = list(map(RunFiles.all_in, reversed(round_folders(Path(named)))))
    trained = (runs for runs in rounds if any(run.latest_weights for run in runs))
    runs = RunFiles.all_in(Path(named)) or next(trained, rounds[-1])
    if len(runs) != 1:
        problem = f"there are {len(runs) or 'no'} runs in this folder"
        raise refusal(named, problem, "name a .weights file")
    return replace(sources, weights=weights_of_run(runs[0], listener))


def names_a_model(path: str) -> bool:
    """As opposed to a cfg."""
    if os.path.isdir(path) or is_export(path) or path.lower().endswith(".weights"):
        return True
    with Problems().collecting():
        return path in PUBLISHED or check_header(path) >= 0
    return False


def weights_of_run(files: RunFiles, listener: Listener) -> str:
    """The final ones, or else the last. It is noted if the best have scored higher."""
    weights = files.latest_weights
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


def _latest(sources: Sources, listener: Listener, wants_images: bool) -> Sources:
    """The latest run started here, or else the one in the backup folder of the cfg and the data."""
    latest, stem = read_latest_run(), RunFiles.stem_of_cfg(sources.cfg) if sources.cfg else None
    if latest and stem in (None, latest.stem):
        files = latest.files
        sources = _with_data(sources, latest, wants_images)
    elif stem and sources.data:
        files = RunFiles(backup_folder(read_datafile(sources.data, Problems()), Problems()), stem)
    else:
        problem = f"no training run {f'of {stem} ' if stem else ''}was started from this directory"
        raise refusal(str(Path.cwd()), problem, _NAME_THEM)
    weights = weights_of_run(files, listener)
    return replace(sources, cfg=sources.cfg or str(files.effective_cfg), weights=weights)


def _with_own_cfg(sources: Sources, wants_images: bool) -> Sources:
    weights = str(sources.weights)
    known, latest = Provenance.of(weights), None
    with Problems().collecting():  # a damaged note is no reason to refuse files that are named
        latest = read_latest_run()
    if not (known.cfg or os.path.lexists(weights)):
        raise refusal(weights, "there is no such file or folder", "name a run or its weights")
    if latest and not known.cfg and _has_a_copy(latest.files, weights):
        names = str(latest.files.names) if latest.files.names.is_file() else None
        known = Provenance(latest.files.effective_cfg)
        sources = replace(sources, weights_names=sources.weights_names or names)
    if not known.cfg:
        check_header(weights)
        fix = "pass --cfg and --names, such as a run's NAME_effective.cfg and NAME_classes.names"
        raise refusal(weights, "there is no run's cfg of the same name beside these weights", fix)
    if latest and known.cfg.resolve() == latest.files.effective_cfg.resolve():
        sources = _with_data(sources, latest, wants_images)
    return replace(sources, cfg=str(known.cfg))


def _has_a_copy(run: RunFiles, weights: str) -> bool:
    there = run.folder.glob(f"{glob.escape(run.stem)}_*.weights") if os.path.isfile(weights) else ()
    return any(filecmp.cmp(each, weights, False) and Provenance.of(str(each)).cfg for each in there)


def _with_data(sources: Sources, latest: LatestRun, wants_images: bool = True) -> Sources:
    tolerance = replace(sources.tolerance, exif=sources.tolerance.exif and latest.exif)
    takes_file = wants_images or (not sources.names and _shares_a_class(latest))
    data = sources.data or (latest.data if takes_file else None)
    return replace(sources, data=data, tolerance=tolerance)


def data_of_run(weights: str) -> str | None:
    """The latest run's `.data`, if that run wrote these weights."""
    with Problems().collecting():
        latest = read_latest_run()
        if latest and latest.files.is_same(RunFiles.of_weights(weights)):
            return latest.data if _shares_a_class(latest) else None
    return None


def _shares_a_class(run: LatestRun) -> bool:
    """Its `.data` file may have gone since, or have become another project's."""
    quiet = Problems()
    with quiet.collecting():
        file = read_datafile(run.data, quiet)
        names = task_of_data(file).class_lists(file, None, quiet).names
        learned = read_names(str(run.files.names), quiet) if run.files.names.is_file() else []
        return are_numbered(learned) or any(n is not None for n in places_among(learned, names))
    return False
