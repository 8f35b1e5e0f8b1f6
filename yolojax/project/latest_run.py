"""The note in the working directory that lets `eval.py` find the latest run started there."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from yolojax.diagnostics import refusal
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
