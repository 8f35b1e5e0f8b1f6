"""The metrics as TensorBoard scalars."""

import os
import time
from pathlib import Path

from yolojax.formats.kinds import EVENTS
from yolojax.formats.metrics import Record
from yolojax.formats.outputs import may_replace, move_aside

_TAGS = {
    "loss": "train/loss",
    "rate": "train/rate",
    "seconds": "train/seconds",
    "map": "valid/map",
    "top1": "valid/top1",
    "topk": "valid/topk",
    "val_loss": "valid/loss",
}


class Board:
    """Starts afresh from `rows`, so that it always says what the metrics file does.

    It writes at once: `SummaryWriter`'s thread would die on a full disk, and then block the run.
    """

    def __init__(self, folder: Path, rows: list[Record]) -> None:
        from tensorboardX.event_file_writer import EventsWriter

        if os.path.lexists(folder) and (folder.is_symlink() or not folder.is_dir()):
            move_aside(folder)
        folder.mkdir(exist_ok=True)
        for path in folder.glob("events.out.tfevents.*"):
            if may_replace(path, EVENTS):
                path.unlink()
        self._writer = EventsWriter(str(folder.absolute() / "events"))
        self.add(*rows)

    def add(self, *rows: Record) -> None:
        from tensorboardX.proto.event_pb2 import Event

        for row in rows:
            event = Event(wall_time=time.time(), step=row["iteration"])
            for name, tag in _TAGS.items():
                if row.get(name) is not None:
                    event.summary.value.add(tag=tag, simple_value=row[name])
            self._writer.write_event(event)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
