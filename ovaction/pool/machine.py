"""What this machine, or the container on it, gives the process."""

import math
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """The process's cgroup and all above it, in version 1 or 2. A container sees just the top one."""
    mount = root / "sys/fs/cgroup"
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            below = Path(path.lstrip("/"))
            yield from (mount / (controller if controllers else "") / part for part in (below, *below.parents))


def visible_cores() -> int:
    return len(os.sched_getaffinity(0))


def usable_cores(root: Path = Path("/")) -> int:
    cores = visible_cores()
    for group in _cgroups("cpu", root):
        quota = _read(group / "cpu.max") or f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        if limited := re.fullmatch(r"(\d+) (\d+)", quota):
            cores = min(cores, math.ceil(int(limited[1]) / int(limited[2])))
    return cores


def free_memory(root: Path = Path("/")) -> int:
    import psutil

    free = psutil.virtual_memory().available
    for group in _cgroups("memory", root):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        if limit.isdigit():
            used = int(_read(group / "memory.current") or _read(group / "memory.usage_in_bytes") or 0)
            stat = dict(line.split() for line in _read(group / "memory.stat").splitlines())
            # Cached files count as used, but give way.
            cached = sum(int(stat.get(f"total_{key}", stat.get(key, 0))) for key in ("active_file", "inactive_file"))
            free = min(free, int(limit) - used + cached)
    return int(free)


def _cpu_field(*names: str) -> str:
    found = re.search(rf"^(?:{'|'.join(names)})\s*: (.*)$", _read(Path("/proc/cpuinfo")), re.MULTILINE)
    return found[1] if found else ""


def cpu_name() -> str:
    return _cpu_field("model name") or platform.machine()


def cpu_identity() -> str:
    """One name covers several generations on cloud machines, and OpenVINO picks its kernels by their features."""
    return f"{cpu_name()} {_cpu_field('CPU part')} {_cpu_field('flags', 'Features')}"
