"""What this process may use. psutil and torch see the whole machine, and miss the limits of a container or a job."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch

MEMBERSHIP, MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# In versions 2 and 1 of Linux's control groups. A limit that is not set is "max", -1 or immense.
MEMORY_FILES = ("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
QUOTA_FILES = ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")


def free_bytes() -> int:
    """Cached files count as free, since the system drops them before it refuses memory."""
    free = [psutil.virtual_memory().available]
    for group in _groups("memory"):
        for limit, usage, prefix in MEMORY_FILES:
            with suppress(OSError, ValueError):
                most, used, *statistics = _words(group, limit, usage, "memory.stat")
                cached = (statistics[statistics.index(f"{prefix}{kind}_file") + 1] for kind in ("active", "inactive"))
                free.append(int(most) - int(used) + sum(map(int, cached)))
    return int(min(free))


def usable_threads() -> int:
    """Torch's count, within any quota of CPU time: more threads would spend the quota waiting for one another."""
    counts = [torch.get_num_threads()]
    for group in _groups("cpu"):
        for names in QUOTA_FILES:
            with suppress(OSError, ValueError):
                quota, period = map(int, _words(group, *names))
                counts += [math.ceil(quota / period)] if quota > 0 else []
    return min(counts)


def _groups(controller: str) -> Iterator[Path]:
    """The process's group and all above it. In a container the named folder may be missing, and the top is its own."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                top, own = MOUNT / controller if controllers else MOUNT, Path(path.lstrip("/"))
                yield from (top / folder for folder in (own, *own.parents))


def _words(folder: Path, *names: str) -> list[str]:
    return [word for name in names for word in (folder / name).read_text().split()]
