"""The limits that a container, systemd or SLURM has put on this process.

A job's group is often nested, and the limit may be on any of the groups around it.
"""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP, ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

# For versions 2 and 1: each limit's file, and the key of the memory that cannot be reclaimed.
_MEMORY = (("memory.max", "anon"), ("memory.high", "anon"), ("memory.limit_in_bytes", "total_rss"))


def free_bytes() -> float:
    rooms = []
    for folder in _groups("memory"):
        for name, key in _MEMORY:
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                rooms.append(int((folder / name).read_text()) - _used(folder, key))
    return max(min(rooms, default=math.inf), 0)


def cores() -> float:
    """The processor time that is allowed, in cores."""
    shares = []
    for folder in _groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError, ZeroDivisionError):
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                shares.append(int(quota) / int(period))
    return min((share for share in shares if share > 0), default=math.inf)


def _used(folder: Path, key: str) -> int:
    with contextlib.suppress(OSError, KeyError):
        lines = (folder / "memory.stat").read_text().splitlines()
        return int(dict(line.split() for line in lines)[key])
    return 0


def _groups(controller: str) -> Iterator[Path]:
    """A container may see only the innermost of them, at the root."""
    yield from (ROOT, ROOT / controller)
    with contextlib.suppress(OSError, ValueError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                top = ROOT / controller if controllers else ROOT
                yield from (top / each for each in (own, *own.parents))
