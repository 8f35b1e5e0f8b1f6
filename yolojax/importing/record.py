"""The note in a project's folder of what `init` wrote there, and of where that came from."""

import contextlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from yolojax.formats import kinds
from yolojax.formats.outputs import write_json
from yolojax.importing.survey import MARK

VERSION = 1


@dataclass
class Record:
    """docs/files.md explains each field."""

    digests: list[str] = field(default_factory=list)
    exif: bool = True
    images: dict[str, tuple[str, str]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "Record":
        """Empty if it is damaged, or was written by the first release."""
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            stored = json.loads((folder / MARK).read_bytes())
            images = {name: (str(a), str(b)) for name, (a, b) in stored.get("images", {}).items()}
            return cls(list(stored["digests"]), stored.get("exif") is not False, images)
        return cls()

    def write(self, folder: Path) -> None:
        write_json(folder / MARK, {"version": VERSION, **asdict(self)}, kinds.INIT_RECORD)
