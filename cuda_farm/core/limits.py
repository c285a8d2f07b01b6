"""The cores and RAM that this process may use, which in a container are fewer than it sees."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil


@dataclass(frozen=True, kw_only=True)
class Limits:
    cpus: list[int]  # those that it may run on, with the threads of a core side by side
    cores: float  # how many of them it may keep busy
    ram_bytes: int
    free_ram_bytes: int

    @classmethod
    def here(cls, root: Path = Path("/")) -> Self:
        affinity = getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count() or 1))(0)
        memory = psutil.virtual_memory()
        groups = list(_cgroups(root))
        quotas = [quota for group in groups if (quota := _cpu_quota(group))]
        caps = [cap for group in groups if (cap := _memory_cap(group))]
        return cls(
            cpus=sorted(affinity, key=lambda cpu: (_first_sibling(root, cpu), cpu)),
            cores=min([len(affinity), *quotas]),
            ram_bytes=min([memory.total, *(cap for cap, _ in caps)]),
            free_ram_bytes=min([memory.available, *(max(0, cap - used) for cap, used in caps)]),
        )


def _words(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text().split()
    return []


def _cgroups(root: Path) -> Iterator[Path]:
    """This process's groups and their ancestors. A container sees its own as the top one."""
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            relative = Path(path.lstrip("/"))
            for part in (relative, *relative.parents):
                yield root / "sys/fs/cgroup" / controllers / part


def _cpu_quota(group: Path) -> float | None:
    version_1 = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
    match _words(group / "cpu.max") or version_1:
        case [quota, period] if quota.isdigit():  # no limit is `max`, or -1
            return int(quota) / int(period)
    return None


def _memory_cap(group: Path) -> tuple[int, int] | None:
    """The limit, and what is in use apart from the file cache, which gives way."""
    match _words(group / "memory.max") or _words(group / "memory.limit_in_bytes"):
        case [cap] if cap.isdigit():
            words = _words(group / "memory.stat")
            stats = dict(zip(words[::2], words[1::2], strict=False))
            return int(cap), int(stats.get("anon", stats.get("total_rss", 0)))
    return None


def _first_sibling(root: Path, cpu: int) -> int:
    listed = _words(root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return int(listed[0].replace("-", ",").split(",")[0]) if listed else cpu
