"""Compiled steps on disk, so that a later start neither traces nor compiles them.

JAX's own cache is keyed by the traced program, and tracing a large network takes many seconds.
This one is keyed by all that the program follows from. An entry is only ever a shortcut: one that
cannot be read, checked or loaded is made again.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import math
import os
import pickle
import platform
import sys
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import jax
import jaxlib
import numpy as np
import psutil
from jax import Device
from jax.experimental import serialize_executable
from jax.stages import Compiled

from yolojax.runtime import nvidia
from yolojax.runtime.compute import cache_folder, cores

MOST_BYTES = 2 * 2**30
_SUFFIX = ".step"
_DIGEST_BYTES = 32
_LOGGING_OPTIONS = ("cache", "log", "dump", "traceback")  # parts of names; none shapes a step
_thread = threading.local()
_loaded: set[Path] = set()


def key_for(description: object, devices: Sequence[Device]) -> str | None:
    """None if the cache cannot be used. The `repr` of `description` must identify the step."""
    if not _folder() or not _software():
        return None
    options = jax.config.values.items()
    settings = sorted(
        (name, repr(value))
        for name, value in options
        if not any(part in name for part in _LOGGING_OPTIONS)
    )
    hardware = [
        (device.id, device.device_kind, device.client.platform_version) for device in devices
    ]
    # A GPU's step names cuDNN's engines, and installing PyTorch can change cuDNN.
    software = _software(), nvidia.library_versions()
    parts = description, hardware, cores(), settings, os.environ.get("XLA_FLAGS"), software
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def load(key: str, devices: Sequence[Device]) -> Compiled | None:
    folder = _folder()
    if not folder:
        return None
    try:
        path = folder / f"{key}{_SUFFIX}"
        content = memoryview(path.read_bytes())
        body = content[_DIGEST_BYTES:]
        if content[:_DIGEST_BYTES] != _digest(key, body):
            return None
        code, inputs, outputs = pickle.loads(zlib.decompress(body))
        step = serialize_executable.deserialize_and_load(
            code, inputs, outputs, devices[0].client, devices
        )
    except Exception:  # XLA and pickle raise many kinds
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    _loaded.add(path)
    return step


def drop_loaded() -> bool:
    """Delete the entries that this process has loaded, and say whether that has worked for any."""
    dropped = False
    while _loaded:
        with contextlib.suppress(OSError):
            _loaded.pop().unlink(missing_ok=True)
            dropped = True
    return dropped


def compile_and_store(key: str, compile_step: Callable[[], Compiled]) -> Compiled:
    """JAX's own cache gets no copy. A CPU's step that was loaded from there can be written out
    again, but without its machine code, so one that is found there all the same is not stored."""
    _watch_jax()
    _thread.found_by_jax = False
    # JAX has no public way to keep one compilation out of its cache.
    limit = getattr(
        getattr(jax, "_src", jax).config, "persistent_cache_min_compile_time_secs", None
    )
    with limit(math.inf) if callable(limit) else contextlib.nullcontext():
        step = compile_step()
    if not _thread.found_by_jax:
        _store(key, step)
    return step


@functools.cache
def _watch_jax() -> None:
    def see(event: str, **_: object) -> None:
        if event == "/jax/compilation_cache/cache_hits":
            _thread.found_by_jax = True

    jax.monitoring.register_event_listener(see)


def _store(key: str, step: Compiled) -> None:
    folder = _folder()
    if not folder:
        return
    with contextlib.suppress(Exception):  # a full disk, or a device that cannot serialise
        body = zlib.compress(pickle.dumps(serialize_executable.serialize(step)), 1)
        handle, name = tempfile.mkstemp(f".part{_SUFFIX}", dir=folder)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_digest(key, body) + body)
            os.replace(name, folder / f"{key}{_SUFFIX}")
        finally:
            Path(name).unlink(missing_ok=True)
    with contextlib.suppress(OSError, RuntimeError):
        entries = list(folder.glob(f"*{_SUFFIX}"))
        if folder.parent == cache_folder():  # a folder that the user gave JAX may be others' too
            entries += folder.parent.glob("*-cache")
        _prune(entries)


def _prune(entries: Iterable[Path]) -> None:
    """Those that were used longest ago go first."""
    total, known = 0, [(path.stat(), path) for path in entries]
    for status, path in sorted(known, key=lambda pair: -pair[0].st_mtime_ns):
        total = total + status.st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)


def _folder() -> Path | None:
    """Inside JAX's cache, so that whatever moves or disables that one does the same to this."""
    options = jax.config.values
    outer = options["jax_enable_compilation_cache"] and options["jax_compilation_cache_dir"]
    if not outer or "://" in str(outer):
        return None
    with contextlib.suppress(OSError):
        folder = Path(outer) / "yolojax-steps"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder if os.access(folder, os.R_OK | os.W_OK) else None
    return None


def _digest(key: str, body: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(body)
    return digest.digest()


@functools.cache
def _software() -> tuple[object, ...]:
    """Our own code, the libraries that trace and compile it, and the CPU's instruction set.

    Empty if the code has changed since this process began, and so may not be what it runs.
    """
    package, code, began = (
        Path(__file__).parents[1],
        hashlib.sha256(),
        psutil.Process().create_time(),
    )
    try:
        libraries = list(map(importlib.metadata.version, ("flax", "optax")))
        sources = sorted(package.rglob("[!.]*.py"))
        for path in sources:
            code.update(os.fsencode(path.relative_to(package)) + path.read_bytes())
        if not sources or any(path.stat().st_mtime > began for path in sources):
            return ()
    except (OSError, importlib.metadata.PackageNotFoundError):
        return ()
    versions = [jax.__version__, jaxlib.__version__, np.__version__, sys.version]
    versions += libraries
    processor = {platform.machine(), platform.system()}
    try:
        with open("/proc/cpuinfo", errors="replace") as lines:
            processor |= {line for line in lines if line.startswith(("flags", "Features", "model"))}
    except OSError:
        processor.add(platform.processor())
    return code.hexdigest(), versions, sorted(processor)
