"""The memory and the cores that this process may use: the machine's, or less in a container."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_ASSUMED_MEMORY = 16 << 30  # on a system that does not report it
_PROC = Path("/proc/self")
_CPUS = Path("/sys/devices/system/cpu")


def usable_memory() -> int:
    """In bytes: the machine's memory, or the lowest limit of a cgroup that holds this process."""
    limits = [_machine_memory()]
    for group in _cgroups("memory"):
        texts = [_read(group / name) for name in ("memory.max", "memory.high", "memory.limit_in_bytes")]
        # In cgroup v1, this line also covers the parents that a container cannot see.
        texts += re.findall(r"hierarchical_memory_limit (\d+)", _read(group / "memory.stat"))
        limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)


def usable_cores() -> int:
    """How many threads can compute at once: the physical cores that this process may run on, within its CPU quota."""
    limits = [len(physical_cores())]
    for group in _cgroups("cpu"):
        text = _read(group / "cpu.max") or f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        if quota := re.fullmatch(r"(\d+) (\d+)", text):  # no limit is "max" or -1
            limits.append(max(1, int(quota[1]) // int(quota[2])))
    return min(limits)


def physical_cores() -> list[int]:
    """One CPU number for each core in the affinity mask. Hardware threads of one core would slow each other."""
    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    cores: dict[str, int] = {}
    for cpu in cpus:
        cores.setdefault(_read(_CPUS / f"cpu{cpu}/topology/thread_siblings_list") or str(cpu), cpu)
    return list(cores.values())


def _machine_memory() -> int:
    if sys.platform == "win32":
        import ctypes

        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its own size first, then the physical memory
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else _ASSUMED_MEMORY


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of its parents, in v1 and v2. There are none outside Linux."""
    memberships = re.findall(r"(?m)^\d+:([^:]*):(.*)$", _read(_PROC / "cgroup"))
    paths = {name: PurePosixPath(path) for names, path in memberships for name in names.split(",")}
    mounts = re.findall(r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", _read(_PROC / "mountinfo"))
    for root, mount_point, version, options in mounts:
        path = paths.get("" if version == "cgroup2" else controller)
        if path and (version == "cgroup2" or controller in options.split(",")):
            inside = path.relative_to(root) if path.is_relative_to(root) else PurePosixPath()
            yield from (Path(mount_point, group) for group in (inside, *inside.parents))


def _read(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes()).strip()
    return ""
