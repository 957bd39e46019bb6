"""How many CPUs, and how much memory, this process may really use."""

import math
import os
import resource
import threading
from itertools import pairwise
from pathlib import Path

_thread = threading.local()
_RANKS_ON_NODE = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")


def ranks_on_node() -> int:
    return next((int(os.environ[name]) for name in _RANKS_ON_NODE if os.environ.get(name)), 1)


def available_cpus(root: Path = Path("/")) -> int:
    """The least of the affinity mask and this rank's share of the machine and of the cgroup's quota."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    ranks = ranks_on_node()
    # A mask no larger than a rank's share of the machine was made for this rank. Any other is shared.
    share = allowed if allowed <= machine / ranks else allowed / ranks
    return max(1, math.ceil(min(share, _cgroup_quota(root) / ranks)))


def memory_state(root: Path = Path("/")) -> tuple[int, int]:
    """The bytes that are free, counting cached files as free, and all bytes: of the machine or the tightest cgroup."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    free = _numbers(root / "proc/meminfo").get("MemAvailable:", total // 2048) * 1024
    groups = [(folder, "memory.max", "memory.current", "") for folder in _cgroups(root)]
    version_1 = _cgroups(root, "memory")
    groups += [(folder, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_") for folder in version_1]
    for folder, limit_file, usage_file, prefix in groups:
        limit, usage = "".join(_words(folder / limit_file)), "".join(_words(folder / usage_file))
        if limit.isdigit() and usage.isdigit():
            counts = _numbers(folder / "memory.stat")
            files = sum(counts.get(f"{prefix}{kind}_file", 0) for kind in ("active", "inactive"))
            free, total = min(free, int(limit) - int(usage) + files), min(total, int(limit))
    return free, total


def newly_queued_seconds() -> float:
    """How long this thread has waited for a core since it last asked. 0 where the kernel does not say."""
    words, earlier = _words(Path("/proc/thread-self/schedstat")), getattr(_thread, "queued", 0)
    _thread.queued = int(words[1]) if words else 0
    return max(0, _thread.queued - earlier) / 1e9


def free_address_space() -> float:
    """What `ulimit -v` leaves."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    used = _numbers(Path("/proc/self/status")).get("VmSize:", 0) * 1024
    return math.inf if limit == resource.RLIM_INFINITY else limit - used


def _cgroups(root: Path, controller: str = "") -> list[Path]:
    """The folders of this process's group and of those above it: of version 2, or of a controller of version 1."""
    lines = (line.split(":", 2) for line in _words(root / "proc/self/cgroup"))
    own = Path(next((line[2].lstrip("/") for line in lines if line[1:2] == [controller]), ""))
    return [root / "sys/fs/cgroup" / controller / group for group in (own, *own.parents)]


def _numbers(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in pairwise(_words(path)) if value.isdigit()}


def _cgroup_quota(root: Path) -> float:
    top = root / "sys/fs/cgroup"
    limits = [_words(folder / "cpu.max") for folder in _cgroups(root)]
    limits.append(_words(top / "cpu/cpu.cfs_quota_us") + _words(top / "cpu/cpu.cfs_period_us"))
    quotas = [int(limit[0]) / int(limit[1]) for limit in limits if len(limit) == 2 and limit[0].isdigit()]
    return min(quotas, default=math.inf)


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
