"""Reads what Linux says of this process in /proc and /sys. Where a file is missing, the answer is empty."""

import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path


def words_in(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").split()
    except OSError:
        return []


def numbers_in(path: Path) -> dict[str, int]:
    """Of a file whose lines each have a name and a number."""
    return {name: int(value) for name, value in pairwise(words_in(path)) if value.isdecimal()}


def cgroup_folders(root: Path, controller: str = "") -> list[Path]:
    """The folders of this process's group and of those above it: of version 2, or of a controller of version 1."""
    own_group = Path()
    for line in words_in(root / "proc/self/cgroup"):
        fields = line.split(":", 2)
        if len(fields) == 3 and fields[1] == controller:
            own_group = Path(fields[2].lstrip("/"))
    return [root / "sys/fs/cgroup" / controller / group for group in (own_group, *own_group.parents)]


def cpus_in_list(text: str) -> set[int]:
    """Takes the kernel's form, such as `0-3,8`."""
    cpus: set[int] = set()
    for part in filter(None, text.split(",")):
        first, _, last = part.partition("-")
        cpus.update(range(int(first), int(last or first) + 1))
    return cpus


class Process:
    def __init__(self, root: Path, pid: int) -> None:
        self.pid = pid
        self._folder = root / "proc" / str(pid)
        self._status = dict(pairwise(words_in(self._folder / "status")))

    @property
    def parent_pid(self) -> int:
        return int(self._status.get("PPid:", 0))

    @property
    def allowed_cpus(self) -> set[int]:
        return cpus_in_list(self._status.get("Cpus_allowed_list:", ""))

    @property
    def command(self) -> list[str]:
        return self._strings("cmdline")

    def was_started_with(self, variable: str) -> bool:
        """Whether its first environment had that variable. False for a process of another user."""
        return any(entry.startswith(f"{variable}=") for entry in self._strings("environ"))

    def _strings(self, name: str) -> list[str]:
        try:
            content = (self._folder / name).read_bytes()
        except OSError:
            return []
        return [os.fsdecode(string) for string in content.split(b"\0") if string]


def own_lineage(root: Path) -> Iterator[Process]:
    """This process, its parent, and so on upwards."""
    pid = os.getpid()
    while pid:
        process = Process(root, pid)
        yield process
        pid = process.parent_pid
