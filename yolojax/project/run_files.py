"""A run's output files: their names, who may write them, and keeping earlier ones."""

import contextlib
import filecmp
import glob
import itertools
import os
import re
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import filelock

from yolojax.diagnostics import Diagnostic, Location, Problems, refusal
from yolojax.formats.datafile import DataFile

_ENDINGS = (
    r"(\d+|last|best|final|ema)\.weights|checkpoint(\.previous)?\.npz"
    r"|effective\.cfg|classes\.names|page\.html|metrics\.jsonl|chart\.png|tensorboard"
    r"|trained\.json"
)
_STAYED = ".stayed"  # ends the name of an empty file: the original of this copy is still in place
_MOUNT_POINTS = re.compile(r"/(content/g?drive|mydrive|(mnt|media|Volumes)/[^/]+)(?=/|$)")


def backup_folder(data: DataFile, problems: Problems) -> Path:
    return data.folder("backup", Path(data.path).parent / "backup", problems)


def _split(path: Path) -> tuple[str, str]:
    """The run's stem, and the file's label, such as `last` or `2000`."""
    stem, _, label = path.stem.rpartition("_")
    return stem, label


@dataclass(frozen=True)
class RunFiles:
    folder: Path
    stem: str

    @classmethod
    def of_weights(cls, path: str | Path) -> "RunFiles":
        """The run that would have written a file of this name."""
        return cls(Path(path).parent, _split(Path(path))[0])

    @classmethod
    def that_wrote(cls, weights: str) -> "RunFiles":
        """Like `of_weights`, but weights that a later run started from have stayed in place, and
        their own run has been set aside with a copy of them."""
        run, path = cls.of_weights(weights), Path(weights)
        with contextlib.suppress(OSError, ValueError):
            for mark in sorted(run.folder.glob(f"earlier-*/.{glob.escape(path.name)}{_STAYED}")):
                if filecmp.cmp(mark.with_name(path.name), path, shallow=False):
                    return cls(mark.parent, run.stem)
        return run

    @staticmethod
    def stem_of_cfg(path: str) -> str:
        """The stem of the run that trains this cfg, or that wrote it as its effective cfg."""
        return Path(path).stem.removesuffix("_effective")

    @classmethod
    def found_in(cls, folder: Path) -> "RunFiles | None":
        """A run that has begun in this folder."""
        return next(iter(cls.all_in(folder)), None)

    @classmethod
    def all_in(cls, folder: Path) -> list["RunFiles"]:
        return [cls(folder, cls.stem_of_cfg(str(cfg))) for cfg in folder.glob("*_effective.cfg")]

    def is_same(self, other: "RunFiles") -> bool:
        """However the two folders are spelled."""
        return self.stem == other.stem and self.folder.resolve() == other.folder.resolve()

    def path(self, ending: str) -> Path:
        return self.folder / f"{self.stem}_{ending}"

    def weights(self, label: str | int) -> Path:
        return self.path(f"{label}.weights")

    @property
    def latest_weights(self) -> Path | None:
        """The final ones, or else the last."""
        return next(filter(Path.exists, map(self.weights, ("final", "last"))), None)

    def could_write(self, name: str) -> bool:
        return bool(re.fullmatch(f"{re.escape(self.stem)}_({_ENDINGS})", name))

    @property
    def checkpoints(self) -> tuple[Path, Path]:
        """The latest, and the one before it."""
        return self.path("checkpoint.npz"), self.path("checkpoint.previous.npz")

    @property
    def effective_cfg(self) -> Path:
        return self.path("effective.cfg")

    @property
    def names(self) -> Path:
        return self.path("classes.names")

    @property
    def trained(self) -> Path:
        return self.path("trained.json")

    @property
    def page(self) -> Path:
        return self.path("page.html")

    @property
    def metrics(self) -> Path:
        return self.path("metrics.jsonl")

    @property
    def chart(self) -> Path:
        return self.path("chart.png")

    def existing(self) -> list[Path]:
        return sorted(path for path in self.folder.iterdir() if self.could_write(path.name))

    def unmounted_drive(self) -> Diagnostic | None:
        drive = _MOUNT_POINTS.match(os.path.abspath(self.folder))
        if not drive or os.path.ismount(drive[0]) or next(Path(drive[0]).glob("*"), None):
            return None
        problem = f"{drive[0]} looks like a drive that is not mounted, so the files may be lost"
        return Diagnostic(Location(str(self.folder)), problem, "mount it first", "warning")

    def set_aside(self, copied: list[Path], iteration: int) -> Path | None:
        """Move an earlier run's files into a new folder, or copy those in `copied`.

        Numbered weights up to `iteration` are the new run's past too, and stay as they are.
        """
        labels = {path: _split(path)[1] for path in self.existing()}
        earlier = [
            p for p, label in labels.items() if not (label.isdecimal() and int(label) <= iteration)
        ]
        if not any(path.suffix in (".weights", ".npz") for path in earlier):
            return None  # a run that never saved leaves nothing of value
        name = f"earlier-{self.stem}-{time.strftime('%Y%m%d-%H%M%S')}"
        choices = (self.folder / (f"{name}-{n}" if n else name) for n in itertools.count())
        aside = next(path for path in choices if not path.exists())
        aside.mkdir()
        kept = {path.resolve() for path in copied}
        for path in earlier:
            (shutil.copyfile if path.resolve() in kept else os.rename)(path, aside / path.name)
            if path.exists() and path.suffix == ".weights":
                (aside / f".{path.name}{_STAYED}").touch()
        return aside


class Claim:
    """A run's hold on its files: a lock, which the system drops if we are killed."""

    def __init__(self, files: RunFiles, needed_bytes: int) -> None:
        """Makes the folder, and tries a write."""
        self.files, where = files, str(files.folder)
        try:
            _try_write(files.folder, needed_bytes)
            self._acquire()
        except filelock.Timeout:
            problem = f"another run is writing {files.stem}_* here"
            raise refusal(where, problem, "stop it, or pass another --backup") from None
        except OSError as error:
            problem = f"the backup folder cannot be written: {error.strerror}"
            raise refusal(where, problem, "pass --backup with a writable folder") from None

    def close(self) -> None:
        self._lock.release()

    @property
    def is_held(self) -> bool:
        """False once the folder has been moved, emptied or replaced."""
        return self._held == self._identity()

    def renew(self) -> None:
        """Make the folder again, or one beside it if another run is writing there."""
        self.close()
        first = self.files.folder.absolute()
        for number in itertools.count(2):
            self.files.folder.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(filelock.Timeout):
                self._acquire()
                return
            self.files = replace(self.files, folder=first.with_name(f"{first.name}-{number}"))

    def _acquire(self) -> None:
        self._lock = filelock.FileLock(self._path(), timeout=0, thread_local=False)
        with contextlib.suppress(NotImplementedError):  # a network drive without locks
            self._lock.acquire()
        self._held = self._identity()

    def _path(self) -> Path:
        return self.files.folder / f".{self.files.stem}.lock"

    def _identity(self) -> list[int | None]:
        paths = self.files.folder, self._path()
        return [path.stat().st_ino if path.exists() else None for path in paths]


def _try_write(folder: Path, needed_bytes: int) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        kind = "a file" if folder.exists() else "a dead link"
        raise refusal(str(folder), f"the backup folder is {kind}", "remove it, or pass --backup")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as trial:
        # Free space says nothing of quotas, so a checkpoint's worth is really written.
        for _ in range(0, needed_bytes, 2**16):
            trial.write(bytes(2**16))
        trial.flush()
