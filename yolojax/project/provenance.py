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
from yolojax.formats.weights import Weights, read_revision, resized, write_weights
from yolojax.project import downloads
from yolojax.project.published import PUBLISHED
from yolojax.project.run_files import RunFiles
from yolojax.spec.keys import SpecError

_SAVED_FOR = "# Saved by yolojax for the weights of SHA-256 "


@dataclass(frozen=True)
class Provenance:
    """The cfg and the class names that some weights were trained with, as far as they are known."""

    cfg: Path | None = None
    names: Path | None = None
    published: str | None = None  # the name that they were published under
    trained: Path | None = None  # the list of the images that they learned from

    @classmethod
    def of(cls, weights: str | None) -> "Provenance":
        """From `Model.save`, from the run that wrote them, or from their published name."""
        if not weights:
            return cls()
        if _is_saved(Path(weights)):
            return cls(*_saved_files(Path(weights)))
        run, revision, name = RunFiles.that_wrote(weights), _revision(weights), Path(weights).name
        files = [path if path.is_file() else None for path in (run.effective_cfg, run.names)]
        if any(files):
            own = _readable(files[0]) if is_fingerprint(revision) else None
            return (
                cls()
                if own and mismatches(revision, own)
                else cls(files[0], files[1], trained=run.trained)
            )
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
        cfg = cfg.revised(draft)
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
    return "use the NAME_effective.cfg that their run saved, and keep it beside them"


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
