"""Replacing the files of a project's folder, so that a stop at any moment leaves it whole.

The new files are made in a folder of their own, and one rename makes that the pending update.
Moving them into place can be repeated, so whichever command comes next finishes it.
"""

import collections
import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from yolojax.formats import kinds
from yolojax.formats.outputs import move, move_aside, write_json
from yolojax.signals import uninterrupted

MARK = ".yolojax-init"  # in every folder that `init` has written
VERSION = 1
DRAFT, UNPACKED = ".unfinished-", ".unpacked-"  # how the names of temporary folders start

_PENDING = ".yolojax-update"


@dataclass
class InitRecord:
    """docs/files.md explains each field."""

    digests: list[str] = field(default_factory=list)
    exif: bool = True
    images: dict[str, tuple[str, str]] = field(default_factory=dict)
    draw: tuple[float, ...] = (0, 20)

    @classmethod
    def read(cls, folder: Path) -> "InitRecord":
        """Empty if it is damaged, or was written by the first release."""
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            stored = json.loads((folder / MARK).read_bytes())
            images = {name: (str(a), str(b)) for name, (a, b) in stored.get("images", {}).items()}
            draw = tuple(stored.get("draw", cls.draw))
            return cls(list(stored["digests"]), stored.get("exif") is not False, images, draw)
        return cls()

    def sides(self) -> dict[str, str]:
        """By the digest of each image, unless it has copies on several."""
        found = collections.defaultdict[str, set[str]](set)
        for path, (digest, _) in self.images.items():
            found[digest] |= {path.partition("/")[0]} - {"difficult"}
        return {digest: sides.pop() for digest, sides in found.items() if len(sides) == 1}

    def write(self, folder: Path) -> None:
        write_json(folder / MARK, {"version": VERSION, **asdict(self)}, kinds.INIT_RECORD)


def commit(draft: Path, names: Iterable[str], record: InitRecord) -> None:
    """`draft` lies in the project, and has the files in `new`. Other `names` are removed."""
    (draft / "gone").mkdir()
    for name in names:
        if found := _digest(draft / "new" / name):
            record.digests.append(found)
        else:
            (draft / "gone" / name).touch()
    record.write(draft)
    with uninterrupted():
        draft.rename(draft.with_name(_PENDING))
        finish_update(draft.parent)


def finish_update(folder: Path) -> None:
    """A file that someone has changed since `init` wrote it is kept, under another name."""
    pending = folder / _PENDING
    if pending.is_symlink() or not pending.is_dir():
        return
    if (pending / MARK).exists():
        ours = {*InitRecord.read(folder).digests, *InitRecord.read(pending).digests}
        for change in sorted(pending.glob("gone/*")) + sorted(pending.glob("new/*")):
            path, is_new = folder / change.name, change.parent.name == "new"
            if os.path.lexists(path) and _digest(path) not in ours:
                move_aside(path)
            elif os.path.lexists(path) and not (is_new and change.is_file()):
                path.rename(pending / f"replaced-{path.name}")
            if is_new:
                change.replace(path)
        move(pending / MARK, folder / MARK, kinds.INIT_RECORD)
    shutil.rmtree(pending)
    (folder / "backup").mkdir(exist_ok=True)


def remove_leftovers(folder: Path) -> None:
    """Those of an `init` that was killed."""
    for pattern in (f"{DRAFT}*", f"{UNPACKED}*"):
        for path in folder.glob(pattern):
            shutil.rmtree(path, ignore_errors=True)


def _digest(top: Path) -> str | None:
    """Of a file, or of all in a folder, where a link counts by its target. None if it is absent."""
    if not os.path.lexists(top):
        return None
    digest = hashlib.sha256()
    for path in [top] if top.is_symlink() else [top, *sorted(top.rglob("*"))]:
        digest.update(os.fsencode(path.relative_to(top.parent)) + b"\0")
        if path.is_symlink():
            digest.update(b"link" + os.fsencode(os.readlink(path)))
        elif path.is_file():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
