"""The clocks that `diagnose` reads."""

import multiprocessing
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Cpu(NamedTuple):
    """Seconds."""

    thread: float = 0
    process: float = 0
    workers: float = 0
    """Of child processes, such as a DataLoader's."""


class Clock:
    def now(self) -> float:
        return time.perf_counter()

    def cpu(self) -> Cpu:
        return Cpu(time.thread_time(), time.process_time(), sum(map(_cpu_of, multiprocessing.active_children())))


def _cpu_of(child: "multiprocessing.process.BaseProcess") -> float:
    with suppress(OSError):  # It has ended, or this is not Linux.
        user, system = Path(f"/proc/{child.pid}/stat").read_bytes().rpartition(b")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    return 0
