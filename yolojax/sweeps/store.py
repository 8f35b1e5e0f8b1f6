"""A sweep's folder and its Optuna study: opening them, and keeping other sweeps out."""

import contextlib
import json
import os
import re
import urllib.parse
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import optuna
from optuna.storages.journal import JournalFileBackend

from yolojax.cfg.migrations import sweep_overrides
from yolojax.diagnostics import InputError, refusal
from yolojax.formats import kinds
from yolojax.formats.outputs import write_json
from yolojax.sweeps.plan import Sweep
from yolojax.sweeps.ranking import sign

VERSION = 3
MARKER, JOURNAL = "sweep.json", "sweep.journal"
RESULTS, BEST_CFG, PAGE = "results.csv", "best.cfg", "sweep.html"

_ELSEWHERE = "pass another --out"


def lock_on(path: Path) -> filelock.BaseFileLock:
    """The system drops it when its process dies, so there is no timeout to wait out."""
    return filelock.FileLock(path)


class _Journal(JournalFileBackend):
    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        """First drop a line that a full disk or a power cut left unfinished. Needs the lock."""
        with open(self._file_path, "r+b") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            if file.read() not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
        super().append_logs(logs)


class Store:
    """Use `study` and `storage` only inside `locked`. `home` tells this folder from others."""

    def __init__(self, sweep: Sweep) -> None:
        self._out, self._url, self.facts = sweep.out, sweep.storage, sweep.facts()
        self._place = public_address(self._url) if self._url else JOURNAL
        if self._out.exists() and not self._out.is_dir():
            raise refusal(str(self._out), "this is a file, not a folder", _ELSEWHERE)
        self._out.mkdir(parents=True, exist_ok=True)
        self._lock = lock_on(self._out / ".sweep.lock")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with self.locked():
            marker = self._read_marker()
            self.home: str = marker["id"]
            self.storage = self._open_storage()
            self.study = optuna.create_study(
                storage=self.storage,
                study_name=marker["study"],
                direction="maximize" if sign(sweep.search.metric) > 0 else "minimize",
                load_if_exists=True,
            )
            self._check_facts(self.facts)
            if not (self._out / MARKER).exists():
                write_json(self._out / MARKER, marker, kinds.PLAIN)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """One worker of this folder at a time. A fault of the storage becomes an `InputError`."""
        try:
            with self._lock:
                yield
        except NotImplementedError:
            problem = "this drive has no file locks, which keep workers apart"
            raise refusal(str(self._out), problem, _ELSEWHERE) from None
        except (InputError, OSError):
            raise
        except Exception as error:  # each database driver has kinds of its own
            raise self._fault(error) from None

    def _fault(self, error: Exception) -> InputError:
        cause = f"{type(error).__name__}: {error.__cause__ or error}".splitlines()[0]
        if not self._url:
            problem = f"the store cannot be read ({cause})"
            return refusal(str(self._out / JOURNAL), problem, f"restore it, or {_ELSEWHERE}")
        problem = f"the storage cannot be used ({_without_secrets(cause, self._url)})"
        fix = "check the URL, the server, and that its Python driver is installed"
        return refusal(f"--storage {self._place}", problem, fix)

    def _open_storage(self) -> optuna.storages.BaseStorage:
        if self._url:
            return optuna.storages.RDBStorage(self._url)
        # Optuna's own lock is a link, which outlives a killed worker and stalls the next.
        lock: Any = self._lock
        return optuna.storages.JournalStorage(_Journal(str(self._out / JOURNAL), lock))

    def _read_marker(self) -> dict[str, Any]:
        path = self._out / MARKER
        if not path.exists():
            taken = [name for name in (RESULTS, BEST_CFG, PAGE) if (self._out / name).exists()]
            if taken:
                problem = f"{taken[0]} is here already, and there is no {MARKER}"
                raise refusal(str(self._out), problem, _ELSEWHERE)
            study = self._out.resolve().name if self._url else "sweep"
            fresh = {"id": uuid.uuid4().hex, "storage": self._place, "study": study}
            return {"version": VERSION, **fresh}
        try:
            marker = json.loads(path.read_bytes())
            _check_version(marker["version"], str(path))
            place, _, _ = (marker[key] for key in ("storage", "id", "study"))
        except (ValueError, TypeError, KeyError):
            raise refusal(str(path), "this is not a sweep's own file", _ELSEWHERE) from None
        if place != self._place:
            problem = f"this sweep is stored in {place}, not in {self._place}"
            raise refusal(str(self._out), problem, f"use the same --storage, or {_ELSEWHERE}")
        return dict(marker)

    def _check_facts(self, facts: dict[str, str]) -> None:
        stored = self.study.user_attrs.get("yolojax")
        if not stored:
            if self.study.trials or any(self._out.glob("trial-*")):
                problem = f"there are trials here or in {self._place} that are not of this sweep"
                raise refusal(str(self._out), problem, _ELSEWHERE)
            stored = {"version": VERSION, "facts": facts}
            self.study.set_user_attr("yolojax", stored)
        _check_version(stored["version"], self._place)
        self.overrides = sweep_overrides(stored["version"])
        if facts["--precision"] == "auto":  # which takes whatever the sweep was started with
            facts["--precision"] = stored["facts"]["--precision"]
        changed = changes(stored["facts"], facts)
        if changed:
            problem = f"this is not the sweep that was started here: {changed}"
            raise refusal(str(self._out), problem, f"undo the change, or {_ELSEWHERE}")


def changes(old: dict[str, str], new: dict[str, str]) -> str:
    return "; ".join(
        f"{key} was {old.get(key) or 'absent'}, now {new.get(key) or 'absent'}"
        for key in old | new
        if old.get(key, "") != new.get(key, "")
    )


def _check_version(version: object, where: str) -> None:
    if version not in range(1, VERSION + 1):
        problem = f"the sweep has format version {version}, and this yolojax reads up to {VERSION}"
        raise refusal(where, problem, "upgrade yolojax")


def public_address(url: str) -> str:
    """Without the user, the password and the query, which may hold another."""
    found = re.fullmatch(r"([\w+]+://)(.*)", url, re.DOTALL)
    if not found:
        return "URL"
    rest = re.sub(r"\?\w+=.*", "", found[2], flags=re.DOTALL)
    if "@" in found[2] and "@" not in rest:  # the password, or else the query, has both marks
        return found[1]
    return found[1] + rest.rpartition("@")[2]


def _without_secrets(text: str, url: str) -> str:
    login = url.partition("://")[2].rpartition("@")[0].partition(":")[2]
    secrets = [url, login, *re.split("[@:/]", login), *re.findall(r"[?&;]\w+=([^&;]+)", url)]
    for secret in filter(None, secrets):
        text = text.replace(secret, "***").replace(urllib.parse.unquote(secret), "***")
    return text
