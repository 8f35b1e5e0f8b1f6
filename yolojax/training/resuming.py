"""Finding a checkpoint to go on from, and telling the user what has changed since it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolojax.cfg.build import Cfg, cfg_from_text
from yolojax.cfg.changes import describe_changes
from yolojax.cfg.migrations import checkpoint_cfg
from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import Location, Problems, refusal
from yolojax.formats.checkpoint import Checkpoint, DamagedCheckpoint, read_checkpoint
from yolojax.formats.weights import Arrays, Weights
from yolojax.project.run_files import RunFiles
from yolojax.spec.graph import array_name


@dataclass(frozen=True)
class Saved:
    """A checkpoint, with the effective cfg that is stored in it."""

    path: Path
    checkpoint: Checkpoint
    cfg: Cfg

    @classmethod
    def of(cls, path: Path, checkpoint: Checkpoint) -> "Saved":
        return cls(
            path, checkpoint, cfg_from_text(checkpoint_cfg(checkpoint.origin.cfg), str(path))
        )

    def weights_for(self, cfg: Cfg) -> Arrays:
        """In file order. Refuses a cfg that cannot go on from this checkpoint."""
        where, stored = Location(str(self.path)), self.checkpoint.weights
        shapes = {array_name(i, tensor.name): tensor.shape for i, tensor in cfg.network.tensors()}
        if shapes != {name: array.shape for name, array in stored.items()}:
            changes = "; ".join(describe_changes(self.cfg, cfg)[:6])
            problem = f"the cfg's layers have changed since the checkpoint: {changes}"
            raise refusal(where, problem, "restore the cfg, or drop --resume to start afresh")
        recipe = self.cfg.network.graph.recipe
        if recipe != cfg.network.graph.recipe:
            fix = f"pass --recipe {recipe}, or start a new run from it with --weights and --clear"
            raise refusal(where, f"this run was trained with the {recipe} recipe", fix)
        return {name: stored[name] for name in shapes}

    def report_changes(
        self, cfg: Cfg, train: Dataset, precision: str, seed: int, problems: Problems
    ) -> None:
        """One warning for all that differs in the cfg, the precision, the seed and the data."""
        old, progress = self.checkpoint.origin, self.checkpoint.progress
        changes = describe_changes(self.cfg, cfg)
        if precision not in ("auto", old.precision):
            changes.append(f"--precision was {old.precision}, now {precision}")
        if seed != progress.seed:
            changes.append(f"seed was {progress.seed}, now {seed}")
        if train.fingerprint() != old.fingerprint:
            changes.append(
                f"the training data was {old.images} images with {old.boxes} boxes,"
                f" now {len(train)} with {len(train.labels())}, and not the same ones"
            )
        if changes:
            problem = f"changed since the checkpoint at iteration {progress.iteration}"
            fix = "any further training uses the new values"
            problems.warn(Location(str(self.path)), f"{problem}: {'; '.join(changes)}", fix)


def latest_checkpoint(files: RunFiles, problems: Problems) -> Saved | None:
    """The newest checkpoint that is whole. If none is, starting afresh is the user's choice."""
    present = [path for path in files.checkpoints if path.exists()]
    for path in present:
        try:
            return Saved.of(path, read_checkpoint(path))
        except DamagedCheckpoint as error:
            problem = f"the checkpoint is damaged ({error})"
            if path == present[-1]:
                fix = f"drop --resume, and continue with --weights {files.weights('last')}"
                raise refusal(str(path), f"{problem}, and there is none before it", fix) from None
            problems.warn(Location(str(path)), f"{problem}, so the one before it is used")
    return None


def matching_checkpoint(run: RunFiles, weights: Weights) -> Saved | None:
    """The run's checkpoint that holds exactly these weights."""
    for path in run.checkpoints:
        try:
            checkpoint = read_checkpoint(path)
        except DamagedCheckpoint:
            continue
        same_moment = (
            checkpoint.progress.iteration * checkpoint.origin.images_per_update == weights.seen
        )
        saved = checkpoint.weights
        if same_moment and all(
            np.array_equal(saved.get(n, ()), a) for n, a in weights.arrays.items()
        ):
            return Saved.of(path, checkpoint)
    return None
