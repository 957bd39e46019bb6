"""How many CPUs, and how much memory, this process may really use."""

import math
import os
import resource
import threading
from collections.abc import Iterator
from pathlib import Path

from headrace._core.launchers import launch_on_node
from headrace._core.system_files import cgroup_folders, cpus_in_list, numbers_in, own_lineage, words_in

_thread = threading.local()
_counted_ranks = 1


def ranks_on_node() -> int:
    """As the launcher says, or else as the process group has counted them."""
    launch = launch_on_node()
    return launch.ranks_on_node if launch and launch.ranks_on_node else _counted_ranks


def note_counted_ranks(count: int) -> None:
    """For a job whose launcher does not say how many ranks this machine has."""
    global _counted_ranks
    _counted_ranks = count


def available_cpus(root: Path = Path("/")) -> int:
    """The least of the affinity mask, this rank's share of the job's CPUs, and its share of the cgroup's quota."""
    allowed = _allowed_cpus()
    ranks = ranks_on_node()
    shares = [len(allowed), _cgroup_quota(root) / ranks]
    if ranks > 1:
        shares.append(_cpus_of_job(root, allowed) / ranks)
    return max(1, math.ceil(min(shares)))


def _allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return set(os.sched_getaffinity(0))
    return set(range(os.cpu_count() or 1))


def _cpus_of_job(root: Path, allowed: set[int]) -> int:
    """Those that all ranks on this machine have together. A rank's own mask may be all of them, or only its part."""
    cpusets = [folder / "cpuset.cpus.effective" for folder in cgroup_folders(root)]
    cpusets += [folder / "cpuset.effective_cpus" for folder in cgroup_folders(root, "cpuset")]
    limits = [cpus_in_list("".join(words_in(path))) for path in cpusets]
    limits.append(_cpus_of_launcher(root))
    # A set that lacks some of this rank's CPUs is not the job's. A launcher's daemon may have cores of its own.
    sizes = [len(cpus) for cpus in limits if cpus >= allowed]
    return min([os.cpu_count() or 1, *sizes])


def _cpus_of_launcher(root: Path) -> set[int]:
    """The launcher is the nearest process above this one that is not part of the rank, as a wrapping script is."""
    if launch := launch_on_node(root):
        for process in own_lineage(root):
            if process.pid != os.getpid() and not process.was_started_with(launch.marker):
                return process.allowed_cpus
    return set()


def _cgroup_quota(root: Path) -> float:
    """In CPUs."""
    limits = [words_in(folder / "cpu.max") for folder in cgroup_folders(root)]
    version_1 = root / "sys/fs/cgroup/cpu"
    limits.append(words_in(version_1 / "cpu.cfs_quota_us") + words_in(version_1 / "cpu.cfs_period_us"))
    quotas = [int(limit[0]) / int(limit[1]) for limit in limits if len(limit) == 2 and limit[0].isdigit()]
    return min(quotas, default=math.inf)


def memory_state(root: Path = Path("/")) -> tuple[int, int]:
    """The bytes that are free, counting cached files as free, and all bytes: of the machine or the tightest cgroup."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    free_kilobytes = numbers_in(root / "proc/meminfo").get("MemAvailable:")
    free = total // 2 if free_kilobytes is None else free_kilobytes * 1024
    for limit, used in _memory_limits(root):
        free = min(free, max(limit - used, 0))
        total = min(total, limit)
    return free, total


def _memory_limits(root: Path) -> Iterator[tuple[int, int]]:
    """Each limit of a cgroup, with the bytes that the group uses for other things than cached files."""
    # Past `memory.high` the kernel kills nothing, but it throttles the whole group.
    versions = [
        (cgroup_folders(root), ("memory.max", "memory.high"), "memory.current", ""),
        (cgroup_folders(root, "memory"), ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
    ]
    for folders, limit_files, usage_file, prefix in versions:
        for folder in folders:
            limits = [limit for name in limit_files if (limit := _number_in(folder / name)) is not None]
            if not limits or (usage := _number_in(folder / usage_file)) is None:
                continue
            counts = numbers_in(folder / "memory.stat")
            cached_files = counts.get(f"{prefix}active_file", 0) + counts.get(f"{prefix}inactive_file", 0)
            yield min(limits), usage - cached_files


def _number_in(path: Path) -> int | None:
    """None if the file is missing, or says `max`."""
    text = "".join(words_in(path))
    return int(text) if text.isdigit() else None


def newly_queued_seconds() -> float:
    """How long this thread has waited for a core since it last asked. 0 where the kernel does not say."""
    earlier = getattr(_thread, "queued", 0)
    counters = words_in(Path("/proc/thread-self/schedstat"))
    _thread.queued = int(counters[1]) if counters else 0
    return max(0, _thread.queued - earlier) / 1e9


def free_address_space() -> float:
    """What `ulimit -v` leaves."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    used = numbers_in(Path("/proc/self/status")).get("VmSize:", 0) * 1024
    return math.inf if limit == resource.RLIM_INFINITY else limit - used
