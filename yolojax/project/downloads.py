"""Fetching published weights by name, once, into the user's cache."""

import hashlib
import http.client
import os
import tempfile
import urllib.request
from pathlib import Path

from yolojax import __version__
from yolojax.diagnostics import InputError, refusal
from yolojax.display.listener import Listener
from yolojax.formats import kinds
from yolojax.formats.outputs import write_bytes
from yolojax.formats.text import WEIGHTS, recognise
from yolojax.formats.weights import read_weights, write_weights
from yolojax.project.published import PUBLISHED, SHA256
from yolojax.runtime.compute import cache_folder

MIRROR = "YOLOJAX_MIRROR"
SILENT_SECONDS = 30.0

_CHUNK = 2**16
_SET_CACHE = "set XDG_CACHE_HOME to a writable folder"


class _Unusable(Exception):
    """Says why what arrived is not the published file."""


def is_fetched(path: str) -> bool:
    """A bare published name, unless the user has a file of that name."""
    return path in PUBLISHED and not os.path.lexists(path)


def find_weights(path: str, listener: Listener) -> str:
    """The user's own file, or else the cached copy of the published one."""
    if is_fetched(path):
        return str(_fetch(path, listener))
    name = os.path.basename(path)
    if name in PUBLISHED and not os.path.lexists(path):
        fix = f"check the path, or pass just {name} to download it"
        raise refusal(path, "expected a .weights file, but there is no such file", fix)
    return path


def is_genuine(path: str) -> bool:
    """For a file of a published name. One whose checksum is not on record counts as genuine."""
    known = SHA256.get(os.path.basename(path))
    return not known or is_fetched(path) or sha256_of(Path(path)) == known


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _mismatch(path: Path) -> str:
    return f"its SHA-256 checksum is {sha256_of(path)}, not the known {SHA256[path.name]}"


def _fetch(name: str, listener: Listener) -> Path:
    file = PUBLISHED[name]
    try:
        path = cache_folder().absolute() / "weights" / name
    except RuntimeError:
        raise refusal(name, "there is no home folder to keep it in", _SET_CACHE) from None
    if path.is_file() and path.stat().st_size in file.lengths:
        if not is_genuine(str(path)):
            raise refusal(
                str(path), _mismatch(path), "delete it, or pass its path to use it anyway"
            )
        return path
    _prepare(path.parent)
    if file.site:
        _download(f"{(os.environ.get(MIRROR) or file.site).rstrip('/')}/{name}", path, listener)
    else:
        assert file.layers
        whole = read_weights(str(_fetch(file.whole, listener)), file.network)
        write_weights(path, whole.below(file.layers))
    listener.note(f"Saved {path}")
    return path


def _prepare(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        problem = f"downloads cannot be kept here: {error.strerror}"
        raise refusal(str(folder), problem, _SET_CACHE) from None


def _download(address: str, path: Path, listener: Listener) -> None:
    """The bytes wait in memory, so that even a kill leaves no part of them on the disk."""
    lengths = PUBLISHED[path.name].lengths
    listener.note(f"Downloading {address} ({lengths[1] / 1e6:.0f} MB)")
    try:
        content = _receive(address, lengths[1], path.name, listener)
        _check_length(content, lengths)
        _keep(content, path)
    except _Unusable as reason:
        fix = f"try again, or fetch {address} another way and pass its path"
        raise refusal(path.name, f"the download failed: {reason}", fix) from None


def _receive(address: str, length: int, name: str, listener: Listener) -> bytes:
    """Stops just past `length`, however much the server has to send."""
    try:
        request = urllib.request.Request(address, headers={"User-Agent": f"yolojax/{__version__}"})
        with urllib.request.urlopen(request, timeout=SILENT_SECONDS) as response:
            return b"".join(
                response.read(_CHUNK) for _ in listener.track(range(0, length + 1, _CHUNK), name)
            )
    except (OSError, http.client.HTTPException, ValueError) as error:
        reason = error if hasattr(error, "code") else getattr(error, "reason", error)
        raise _Unusable(reason) from None


def _check_length(content: bytes, lengths: tuple[int, int]) -> None:
    if len(content) in lengths:
        return
    kind = recognise(content[:1024])
    if kind not in ("", WEIGHTS):
        raise _Unusable(f"the server sent {kind}")
    arrived = "more" if len(content) > lengths[1] else f"{len(content):,}"
    raise _Unusable(f"the cfg needs {lengths[1]:,} bytes and {arrived} arrived")


def _keep(content: bytes, path: Path) -> None:
    """Through a folder of its own, since several runs may be fetching the same file."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        unchecked = Path(folder, path.name)
        write_bytes(unchecked, content, kinds.PLAIN)
        try:
            read_weights(str(unchecked), PUBLISHED[path.name].network)
        except InputError as error:
            raise _Unusable(error.diagnostics[0].problem) from None
        if not is_genuine(str(unchecked)):
            raise _Unusable(_mismatch(unchecked))
        unchecked.replace(path)
