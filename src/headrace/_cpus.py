"""How many CPUs this process may really use."""

import math
import os
from pathlib import Path

_RANKS_ON_NODE = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")


def available_cpus(root: Path = Path("/")) -> int:
    """The least of the affinity mask and this rank's share of the machine and of the cgroup's quota."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    ranks = next((int(os.environ[name]) for name in _RANKS_ON_NODE if os.environ.get(name)), 1)
    # A mask no larger than a rank's share of the machine was made for this rank. Any other is shared.
    share = allowed if allowed <= machine / ranks else allowed / ranks
    return max(1, math.ceil(min(share, _cgroup_quota(root) / ranks)))


def _cgroup_quota(root: Path) -> float:
    top = root / "sys/fs/cgroup"
    groups = [line[3:].lstrip("/") for line in _words(root / "proc/self/cgroup") if line.startswith("0::")]
    own = Path(groups[0] if groups else "")
    limits = [_words(top / group / "cpu.max") for group in (own, *own.parents)]
    limits.append(_words(top / "cpu/cpu.cfs_quota_us") + _words(top / "cpu/cpu.cfs_period_us"))
    quotas = [int(limit[0]) / int(limit[1]) for limit in limits if len(limit) == 2 and limit[0].isdigit()]
    return min(quotas, default=math.inf)


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
