"""What a `.weights` file means. It holds bare numbers, so that comes from the files beside it."""

import contextlib
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from yolojax.cfg.build import Cfg, read_cfg
from yolojax.cfg.bundled import FOLDER
from yolojax.cfg.changes import differing_keys, keep_decoding
from yolojax.cfg.fingerprint import is_fingerprint, mismatches
from yolojax.diagnostics import Problems, refusal
from yolojax.display.listener import Listener
from yolojax.formats import kinds
from yolojax.formats.outputs import write_text
from yolojax.formats.trained_images import TrainedImages, read_trained_images, write_trained_images
from yolojax.formats.weights import Weights, check_header, read_revision, resized, write_weights
from yolojax.onnx.metadata import is_export
from yolojax.project import downloads
from yolojax.project.published import PUBLISHED
from yolojax.project.run_files import RunFiles
from yolojax.spec.keys import SpecError
from yolojax.spec.tiling import written

_SAVED_FOR = "# Saved by yolojax for the weights of SHA-256 "


@dataclass(frozen=True)
class Provenance:
    """The cfg and the class names that some weights were trained with, as far as they are known."""

    cfg: Path | None = None
    names: Path | None = None
    published: str | None = None  # the name that they were published under
    trained: TrainedImages | None = None

    @classmethod
    def of(cls, weights: str | None) -> "Provenance":
        """From `Model.save`, from the run that wrote them, or from their published name."""
        if not weights:
            return cls()
        if is_export(weights):
            return cls(trained=_trained_beside(Path(weights)))
        if _is_saved(Path(weights)):
            return cls(*_saved_files(Path(weights)), trained=_trained_beside(Path(weights)))
        run, revision, name = RunFiles.that_wrote(weights), _revision(weights), Path(weights).name
        files = [path if path.is_file() else None for path in (run.effective_cfg, run.names)]
        if any(files) and run.could_write(name):
            trained = read_trained_images(run.trained)
            if is_fingerprint(revision):
                is_foreign = bool((own := _readable(files[0])) and mismatches(revision, own))
            else:  # as Darknet may have written into the same folder
                is_foreign = bool(
                    revision and trained and check_header(weights) > trained.unstamped
                )
            return cls() if is_foreign else cls(files[0], files[1], trained=trained)
        if name in PUBLISHED and not is_fingerprint(revision) and _has_published_length(weights):
            return cls(FOLDER / f"{PUBLISHED[name].cfg}.cfg", None, name)
        return cls()


def save_with_provenance(path: Path, weights: Weights, cfg: Cfg, names: Sequence[str]) -> None:
    """Any file but an earlier one of these is kept, under another name."""
    is_ours, (cfg_path, names_path) = _is_saved(path), _saved_files(path)
    write_weights(path, weights, kinds.RUN_WEIGHTS if is_ours else kinds.PLAIN)
    if path.is_file():
        lines = "".join(f"{name}\n" for name in names)
        write_text(names_path, lines, kinds.Kind("names", b"") if is_ours else kinds.PLAIN)
        text = f"{_SAVED_FOR}{downloads.sha256_of(path)}\n{cfg.effective_text()}"
        write_text(cfg_path, text, kinds.Kind("a saved cfg", _SAVED_FOR.encode()))


def pass_on_trained_images(weights: str | None, made: Path) -> None:
    """Beside a file that is `made` from the weights, so that it is scored on the same images."""
    trained, path = Provenance.of(weights).trained, _trained_file(made)
    if trained and made.is_file():
        write_trained_images(path, TrainedImages(trained.digests, downloads.sha256_of(made)))
    elif read_trained_images(path):
        path.unlink()


def _trained_beside(model: Path) -> TrainedImages | None:
    trained = read_trained_images(_trained_file(model))
    is_its_own = trained and model.is_file() and trained.sha256 == downloads.sha256_of(model)
    return trained if is_its_own else None


def _trained_file(model: Path) -> Path:
    return model.with_name(f"{model.name}.trained.json")


def learned_cfg(weights: str, cfg: Cfg) -> Cfg | None:
    """The weights' own cfg, if its layers are those of `cfg` for some number of classes."""
    known = Provenance.of(weights)
    if known.published and not downloads.is_genuine(weights):
        return None  # someone's own, under a published name
    learned = _readable(known.cfg)
    with contextlib.suppress(SpecError):
        if learned:
            tensors = resized(learned.network, cfg.network.graph.classes).tensors()
            return learned if tensors == cfg.network.tensors() else None
    return None


def with_own_decoding(path: str, revision: int, cfg: Cfg, listener: Listener) -> Cfg:
    """`cfg`, made to read the weights' outputs as they learned to give them, or else refused."""
    learned, heads = learned_cfg(path, cfg), cfg.network.graph.heads
    if learned:
        draft = cfg.draft()
        keep_decoding(learned, cfg, draft, heads)
        if draft != cfg.sections:
            listener.note(f"Took the anchors and scale_x_y of these weights from {learned.path}")
        if learned.network.augmentation.letter_box and not draft[0].value("letter_box"):
            draft[0].adjust("letter_box", 1)
            listener.note(f"Took letter_box=1 from {learned.path}")
        cfg = cfg.revised(draft)
        then, now = (written(each.network.batching.size) for each in (learned, cfg))
        if then != now and not draft[0].is_set("width", "height"):
            listener.note(f"These weights learned at {then}, and {cfg.path} runs them at {now}")
    problem = decoding_problem(revision, learned, cfg, heads)
    if problem:
        raise refusal(path, f"{problem}, so their boxes would be wrong", decoding_fix(learned))
    return cfg


def decoding_problem(revision: int, learned: Cfg | None, cfg: Cfg, heads: Collection[int]) -> str:
    """Empty if the trained `heads` decode under `cfg` as they learned to, or as `--set` says."""
    keys = differing_keys(learned, cfg, heads) if learned else []
    keys = keys or (mismatches(revision, cfg) if heads or not cfg.network.graph.heads else [])
    if not keys:
        return ""
    return f"these weights were trained with other {' and '.join(keys)} than {cfg.path} has"


def decoding_fix(learned: Cfg | None) -> str:
    if learned:
        return f"use {learned.path}"
    return "use the NAME_effective.cfg and NAME_classes.names that their run saved"


def _saved_files(weights: Path) -> tuple[Path, Path]:
    return weights.with_name(f"{weights.name}.cfg"), weights.with_name(f"{weights.name}.names")


def _is_saved(weights: Path) -> bool:
    """Whether the files of `save_with_provenance` are there, and are for these very bytes."""
    with contextlib.suppress(OSError, ValueError), _saved_files(weights)[0].open("rb") as file:
        return file.readline(200).strip() == f"{_SAVED_FOR}{downloads.sha256_of(weights)}".encode()
    return False


def _revision(weights: str) -> int:
    with Problems().collecting():  # reading them in full says what is wrong
        return read_revision(weights) if os.path.isfile(weights) else 0
    return 0


def _readable(path: Path | None) -> Cfg | None:
    with Problems().collecting():  # nobody has named that file, so it is no reason to refuse
        return read_cfg(str(path)) if path else None
    return None


def _has_published_length(weights: str) -> bool:
    if downloads.is_fetched(weights):
        return True
    lengths = PUBLISHED[os.path.basename(weights)].lengths
    return os.path.isfile(weights) and os.path.getsize(weights) in lengths
