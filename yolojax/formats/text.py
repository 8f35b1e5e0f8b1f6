"""Reading text files however they were saved, and recognising files that are not text."""

import codecs
import io
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from yolojax.diagnostics import Location, refusal

MIB = 2**20
LONGEST_LINE = MIB
SMALL_FILE = 16 * MIB

# What `recognise` says of the kinds of file that callers tell apart.
XML = "an XML file"
JSON = "a JSON file"
LFS_POINTER = "a Git LFS pointer"
ZIP = "a zip archive"
ARCHIVE = "an archive"
WEIGHTS = "a .weights file"
IMAGE = "an image"

WEIGHTS_START = rb"\x00{4}[\x01\x02]\x00{3}(.\x00{3}|...[\x10-\x1f])"  # its version

_SNIFFED = 4096
_WRONG_KIND = "check the order of the files, and that this one is saved as plain text"
_SIGNATURES = tuple(
    (re.compile(pattern, re.DOTALL), kind)
    for pattern, kind in (
        (
            rb"(\xef\xbb\xbf)?\s*<(?i:!doctype html|html|head|body|meta|!--)",
            "a web page (HTML)",
        ),
        (rb"(\xef\xbb\xbf)?\s*<(\?xml|annotation)", XML),
        (rb"\{\\rtf", "a rich text (RTF) document"),
        (rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', JSON),
        (rb"version https://git-lfs", LFS_POINTER),
        (rb"PK\x03\x04.*data\.pkl|\x80[\x02-\x05]\x8a", "a PyTorch file"),
        (rb"PK\x03\x04", ZIP),
        (
            rb"\x1f\x8b\x08|7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|BZh[1-9]1AY|.{257}ustar( *\x00)",
            ARCHIVE,
        ),
        (WEIGHTS_START, WEIGHTS),
        (rb"\x89HDF", "an HDF5 file"),
        (rb"%PDF-", "a PDF document"),
        (rb"\xff\xd8\xff|\x89PNG|GIF8[79]a", IMAGE),
        (rb"\x00\x00..ftyp(hei|hev|mif1)", "a HEIC image"),
    )
)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1b-\x1f]")
_DECLARED = re.compile(rb"""\A\s*<\?xml[^>]*encoding=["'](?!(?i:utf))([\w.-]+)""")
_UNDECODED = re.compile(r"[\udc80-\udcff]")


@dataclass(frozen=True)
class Entry:
    """A value in a cfg, a `.data` file or a list, with the place that it was read from."""

    value: str
    where: Location

    @property
    def is_override(self) -> bool:
        """Whether it came from the command line, which has no line numbers."""
        return self.where.line is None


def recognise(head: bytes) -> str:
    """What a file that starts with these bytes looks like, or "" if nothing known."""
    return next((kind for pattern, kind in _SIGNATURES if pattern.match(head)), "")


def open_file(path: str, what: str) -> BinaryIO:
    """Open a regular file, or refuse it with the cause. `what` is, for example, "a cfg"."""
    try:
        mode = os.stat(path).st_mode
        if stat.S_ISREG(mode):
            return open(path, "rb")
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise refusal(
            path, f"expected {what}, but there is no such file", near_match(path)
        ) from None
    except OSError as error:
        raise refusal(
            path, f"cannot be read: {error.strerror}", "check the path and its permissions"
        ) from None
    kind = "a folder" if stat.S_ISDIR(mode) else "a device or pipe"
    raise refusal(path, f"this is {kind}, not {what}", "name the file itself")


def near_match(path: str) -> str:
    """The fix for a missing file. Notepad adds `.txt`, and Explorer then hides it."""
    if os.path.isfile(path + ".txt"):
        return f"{path}.txt exists: remove its extra .txt ending"
    return "check the path"


def read_lines(path: str, what: str, limit: int = SMALL_FILE) -> Iterator[tuple[Location, str]]:
    """Each line with its place, without its ending.

    Bytes that are not UTF-8 come through as surrogates, so a path in a legacy code page still
    names the same bytes on disk.
    """
    with open_file(path, what) as file:
        try:
            head = file.read(_SNIFFED)
            kind = recognise(head)
            if kind:
                raise refusal(path, f"this looks like {kind}, not {what}", _WRONG_KIND)
            if os.fstat(file.fileno()).st_size > limit:
                problem = f"over {limit // MIB} MiB, the limit for {what}"
                raise refusal(path, problem, "check that it is the right file")
            file.seek(0)
            yield from _split(file, head, path, what)
        except UnicodeError:
            raise refusal(path, "damaged UTF-16 text", "save it as UTF-8") from None
        except OSError as error:
            raise refusal(path, f"cannot be read: {error.strerror}", "check the drive") from None


def _split(file: BinaryIO, head: bytes, path: str, what: str) -> Iterator[tuple[Location, str]]:
    encoding = _encoding(head)
    errors = "surrogateescape" if encoding == "utf-8" else "strict"
    # Python on Windows writes CR CR LF when given CRLF; that is one line ending, not two.
    newline = "\n" if b"\r\r\n" in head else None
    with io.TextIOWrapper(file, encoding, errors, newline) as text:
        for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE + 1), ""), 1):
            where = Location(path, number)
            if _CONTROL.search(line):
                problem = f"this looks like binary data, not {what}"
                raise refusal(where, problem, "check the order of the files, or save it as UTF-8")
            if len(line) > LONGEST_LINE:
                problem = f"a line of over {LONGEST_LINE:,} characters, the limit"
                raise refusal(where, problem, "restore the line breaks")
            # Joining files leaves byte-order marks inside; DOS `copy` leaves a Ctrl-Z.
            yield where, line.rstrip("\r\n\x1a").replace("\ufeff", "")


def read_document(path: str, what: str, limit: int = SMALL_FILE) -> str:
    """A whole XML, JSON or YAML file. XML may declare a code page."""
    with open_file(path, what) as file:
        if os.fstat(file.fileno()).st_size > limit:
            problem = f"over {limit // MIB} MiB, the limit for {what}"
            raise refusal(path, problem, "check that it is the right file")
        content = file.read()
    if not content.strip():
        raise refusal(path, f"expected {what}, but the file is empty", "export it again")
    kind = recognise(content[:_SNIFFED])
    if kind not in ("", XML, JSON) and b"<!--" not in content[:16]:
        raise refusal(path, f"this looks like {kind}, not {what}", "export it again")
    declared = _DECLARED.match(content)
    try:
        text = content.decode(declared[1].decode() if declared else _encoding(content))
    except (ValueError, LookupError):
        raise refusal(path, "the file is not UTF-8", "save it as UTF-8") from None
    return text.lstrip("\ufeff").rstrip("\x1a")


def _encoding(head: bytes) -> str:
    """PowerShell writes UTF-16, which its byte-order mark declares."""
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"


def is_legacy(text: str) -> bool:
    """Whether the text was saved in a code page, and so did not decode."""
    return bool(_UNDECODED.search(text))
