"""The one rule for every file that we write: only our own earlier output is replaced.

Any other file is kept, and a link is never followed. `prepare_output` refuses a name that the user
chose, before any work is done. Whatever is in the way when the output is ready is moved aside.
Each output is either whole or untouched.
"""

import contextlib
import errno
import filecmp
import itertools
import json
import logging
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from yolojax.diagnostics import refusal
from yolojax.formats.kinds import MARK, OTHER_FORMATS, Kind

notes = logging.getLogger("yolojax")

_HEAD_BYTES = 4096
_DESCRIPTOR = re.compile(r"/dev/std(out|err)|(/dev|/proc/\w+)/fd/\d+")
_ANOTHER = "choose another name"


def prepare_output(path: Path, kind: Kind) -> None:
    """Refuses a name that cannot be used, and makes its folder."""
    if _is_stream(path):
        return
    if os.path.isdir(path):
        raise refusal(str(path), "this is a folder", "name a file")
    if os.path.islink(path):
        problem = "this is a link, and outputs are never written through one"
        raise refusal(str(path), problem, f"name the file itself, or {_ANOTHER}")
    if not (may_replace(path, kind) or _starts_with(path, kind.alike)):
        raise refusal(str(path), f"the file exists and is not {kind.title}", _ANOTHER)
    ending = path.suffix.lower()
    if ending in OTHER_FORMATS - set(kind.endings):
        problem = f"the output is {kind.title.partition(' that ')[0]}, not a {ending} file"
        raise refusal(str(path), problem, f"end the name in {(*kind.endings, '.txt')[0]}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        problem = f"its folder cannot be made: {error.strerror}"
        raise refusal(str(path), problem, "choose another folder") from None
    if not os.access(path.parent, os.W_OK):
        raise refusal(str(path), "its folder cannot be written to", "choose another folder")


def may_replace(path: Path, kind: Kind) -> bool:
    """Whether there is nothing there, an empty file, or our own output of this kind."""
    try:
        status = path.lstat()
    except OSError:  # if it is more than absence, writing will say so
        return True
    if not stat.S_ISREG(status.st_mode):
        return False
    with contextlib.suppress(OSError):
        if status.st_size in map(len, kind.copies) and path.read_bytes() in kind.copies:
            return True
    if kind.trailed and status.st_size:
        return _read(path, max(status.st_size - len(MARK), 0)) == MARK
    return not status.st_size or _starts_with(path, kind.ours)


def move(source: Path, path: Path, kind: Kind) -> None:
    _make_way(path, kind, source)
    source.replace(path)


def backup_path(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.bak{n or ''}") for n in itertools.count())
    return next(name for name in names if not os.path.lexists(name))


def move_aside(path: Path) -> None:
    kept = path.rename(backup_path(path))
    notes.warning("The earlier %s is kept as %s", path, kept)


@contextlib.contextmanager
def replacing(
    path: Path, kind: Kind, previous: Path | None = None, ending: str = ""
) -> Iterator[Path]:
    """A temporary name to write, which then becomes `path`. Our earlier one becomes `previous`.

    The name is fixed, so the next write reclaims what a killed one left.
    """
    temporary = path.with_name(f".{path.name}.tmp{ending}")
    try:
        temporary.unlink(missing_ok=True)
        yield temporary
        _make_way(path, kind, temporary)
        if previous and path.exists():
            move(path, previous, kind)
        temporary.replace(path)
    except OSError as error:
        if error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


@contextlib.contextmanager
def atomic_write(
    path: Path, kind: Kind, previous: Path | None = None, *, durable: bool = True
) -> Iterator[BinaryIO]:
    """A `durable` file is on the disk, and would outlast a power cut, before it takes its name."""
    if _is_stream(path):
        with path.open("ab") as file:  # standard output may be a file that is being added to
            yield file
        return
    with replacing(path, kind, previous) as temporary, temporary.open("xb") as file:
        yield file
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_bytes(path: Path, content: bytes, kind: Kind, *, durable: bool = True) -> None:
    with atomic_write(path, kind, durable=durable) as file:
        file.write(content)


def write_text(path: Path, text: str, kind: Kind, *, durable: bool = True) -> None:
    write_bytes(path, text.encode("utf-8", "surrogateescape"), kind, durable=durable)


def write_json(path: Path, value: object, kind: Kind) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n", kind)


def append_text(path: Path, text: str) -> None:
    """To a file that this process has written. It is an error if that is no longer there."""

    def existing(name: str, flags: int) -> int:
        return os.open(name, flags & ~os.O_CREAT | getattr(os, "O_NOFOLLOW", 0))

    with open(path, "ab", opener=None if _is_stream(path) else existing) as file:
        file.write(text.encode("utf-8", "surrogateescape"))


def _make_way(path: Path, kind: Kind, new: Path) -> None:
    if may_replace(path, kind):
        return
    if path.is_dir() and not path.is_symlink():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    with contextlib.suppress(OSError):
        filecmp.clear_cache()
        if not path.is_symlink() and filecmp.cmp(path, new, shallow=False):
            return
    move_aside(path)


def _is_stream(path: Path) -> bool:
    """Such as a pipe, a terminal or /dev/null. A disk's own device is none."""
    if _DESCRIPTOR.fullmatch(str(path)):
        return True
    try:
        return stat.S_IFMT(path.lstat().st_mode) in (stat.S_IFIFO, stat.S_IFCHR)
    except OSError:
        return False


def _starts_with(path: Path, pattern: bytes | None) -> bool:
    head = _read(path, 0) if pattern is not None and path.is_file() else b""
    return bool(head and re.match(pattern or b"", head, re.DOTALL))


def _read(path: Path, start: int) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(start)
        return file.read(_HEAD_BYTES)
    return b""
