"""The note in the working directory that lets `eval.py` find the latest run started there."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from yolojax.diagnostics import Problems, refusal
from yolojax.formats import kinds
from yolojax.formats.outputs import write_json
from yolojax.project.run_files import RunFiles

NOTE = Path(".yolojax-run.json")
VERSION = 1


@dataclass(frozen=True)
class LatestRun:
    """Paths are as the run was given them, so a folder that is moved whole still works."""

    data: str
    folder: str
    stem: str
    exif: bool = True

    @property
    def files(self) -> RunFiles:
        return RunFiles(Path(self.folder), self.stem)


def write_latest_run(run: LatestRun) -> None:
    write_json(NOTE, {"version": VERSION, **asdict(run)}, kinds.RUN_NOTE)


def read_latest_run() -> LatestRun | None:
    fix = "name the files with --cfg, --data and --weights"
    try:
        note = json.loads(NOTE.read_bytes())
        if note.pop("version") != VERSION:
            raise refusal(str(NOTE), "written by a newer yolojax", fix)
        return LatestRun(**note)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        raise refusal(str(NOTE), "the note of the latest run is damaged", fix) from None


def data_of_run(weights: str) -> str | None:
    """The latest run's `.data`, if that run wrote these weights."""
    with Problems().collecting():  # a damaged note is no reason to refuse files that are named
        latest = read_latest_run()
        if latest and latest.files.is_same(RunFiles.of_weights(weights)):
            return latest.data if os.path.isfile(latest.data) else None
    return None
