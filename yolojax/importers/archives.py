"""A data set in a `.zip`, which is unpacked for as long as `init` needs it."""

import contextlib
import os
import re
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from yolojax.diagnostics import excerpt, refusal
from yolojax.display.listener import Listener
from yolojax.formats.text import MIB, ZIP, recognise
from yolojax.project.updating import UNPACKED

# Images hardly shrink, so a data set that grows more than this is not one.
MOST_GROWTH, FREE_BYTES = 50, 8 * MIB
DEEPEST = 64
_FREE_FILES, _BYTES_PER_FILE = 20_000, 300
_UTF8_NAME = 0x800
_BY_HAND = "unpack it yourself, and give init the folder"


def is_zip(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return recognise(file.read(4)) == ZIP
    return False


@contextlib.contextmanager
def unpacked(path: str, near: Path, listener: Listener) -> Iterator[str]:
    """The folder, which is on the same disk as `near`, since /tmp is often small."""
    home = next(each for each in (near, *near.parents) if each.is_dir())
    with tempfile.TemporaryDirectory(dir=home, prefix=UNPACKED) as temporary:
        folder = Path(temporary, "zip")
        folder.mkdir()
        try:
            with zipfile.ZipFile(path) as archive:
                if not all(archive.namelist()):
                    raise zipfile.BadZipFile("a file in it has no name")
                members = [each for each in archive.infolist() if not each.is_dir()]
                _check_extent(path, members, shutil.disk_usage(folder).free)
                for index in listener.track(range(len(members)), "Unpacking"):
                    _extract(archive, members[index], folder, path)
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
            problem = f"the zip is damaged or cut short ({str(error)[:200] or 'it ends early'})"
            raise refusal(path, problem, "download it again") from None
        except OSError as error:
            problem = f"the zip cannot be unpacked: {error.strerror or error}"
            raise refusal(path, problem, f"check the disk, or {_BY_HAND}") from None
        yield str(folder)


def _check_extent(path: str, members: list[zipfile.ZipInfo], free: int) -> None:
    packed, total = os.path.getsize(path), sum(each.file_size for each in members)
    if total > FREE_BYTES + MOST_GROWTH * packed:
        problem = (
            f"it unpacks to {total / MIB:,.0f} MiB, over the limit of {MOST_GROWTH} times its size"
        )
        raise refusal(path, problem, _BY_HAND)
    folders = {os.path.dirname(each.filename) for each in members}
    count = len(members) + sum(folder.count("/") + 1 for folder in folders)
    most = _FREE_FILES + packed // _BYTES_PER_FILE
    if count > most:
        problem = f"over {most:,} files and folders, the limit for a zip of this size"
        raise refusal(path, problem, _BY_HAND)
    if 2 * total > free:  # the images are copied once more
        problem = f"it needs {2 * total / MIB:,.0f} MiB, and the disk has {free / MIB:,.0f} free"
        raise refusal(path, problem, "make room, or choose an --out on another disk")


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, folder: Path, path: str) -> None:
    name = member.filename
    if not member.flag_bits & _UTF8_NAME:  # macOS and Linux write UTF-8 without saying so
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
    if name.endswith("\\") or not parts:
        return
    fault = ""
    if ".." in parts or (os.name == "nt" and ":" in name):
        fault = "would land outside the folder"
    elif len(parts) > DEEPEST:
        fault = f"is over {DEEPEST} folders deep, the limit"
    elif stat.S_ISLNK(member.external_attr >> 16):
        fault = "is a link"
    elif member.flag_bits & 1:
        fault = "has a password"
    elif member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        fault = "is packed by another method than Deflate"
    elif (target := folder.joinpath(*parts)).exists():
        if target.is_file() and zlib.crc32(target.read_bytes()) == member.CRC:
            return
        fault = "is in the zip twice, with different contents"
    if fault:
        raise refusal(path, f"{excerpt(name, 200)} {fault}", _BY_HAND)
    target.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(member) as source, target.open("xb") as file:
        shutil.copyfileobj(source, file)
