"""A project's rounds of training: the first in its backup folder, and then `round-2` and so on."""

import itertools
from pathlib import Path

from yolojax.diagnostics import Problems
from yolojax.formats.datafile import read_datafile
from yolojax.project.run_files import backup_folder


def round_folders(project: Path) -> list[Path]:
    """The first, and each later one that has been begun."""
    first, quiet = project / "backup", Problems()
    with quiet.collecting():  # it may be no project at all
        first = backup_folder(read_datafile(str(project / "obj.data"), quiet), quiet)
    later = (round_folder(project, number) for number in itertools.count(2))
    return [first, *itertools.takewhile(Path.exists, later)]


def round_folder(project: Path, number: int) -> Path:
    return project / f"round-{number}"
