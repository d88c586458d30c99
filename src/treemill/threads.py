"""How many threads, and how much memory, to use when the caller does not say."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

MOST_THREADS = 4096


def default_threads() -> int:
    """Return OMP_NUM_THREADS if that is set, or else `usable_cores`."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return min(int(asked), MOST_THREADS)
    return usable_cores()


def usable_cores() -> int:
    """Return how many cores this process may keep busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, cpu_quota()))


@cache
def cpu_quota(root: Path = Path("/")) -> float:
    """Return how many cores' time the control groups above this process allow it, as in Docker."""
    quota, lines = math.inf, []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 names no controllers. A container sees its own group as the top one.
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = Path(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / controllers / g for g in (own, *own.parents)):
            with suppress(OSError, ValueError):
                time, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                quota = min(quota, time / period) if time > 0 else quota
    return quota


def free_host_bytes(root: Path = Path("/")) -> int:
    """Return the memory that Linux could give this process, within its container's limit."""
    free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    with suppress(OSError, IndexError):
        free = 1024 * int((root / "proc/meminfo").read_text().split("MemAvailable:")[1].split()[0])
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            free = min(free, int((root / "sys/fs/cgroup" / name).read_text()) // 2)
    return free
