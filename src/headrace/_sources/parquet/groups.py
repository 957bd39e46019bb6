"""Decoded row groups, a column at a time, so that each is decoded once however the rows are shuffled.

They stay in memory while they are small beside what is free. Otherwise they go to the cache folder, as Arrow files
that are memory-mapped and shared by the machine's ranks.
"""

import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyarrow as pa

from headrace._sources.parquet.held import HeldColumn
from headrace._storage.bounded import BoundedCache, touch

# A mapping keeps its file's room on the disk, even after an eviction.
_MAPPED_SHARE = 0.5
_MAX_MAPPINGS = 8192
_ATTEMPTS = 8


class GroupsInMemory:
    """Once the decoded bytes pass the budget, it lets go of them all, and holds nothing from then on."""

    def __init__(self, group_count: int, budget: float, is_in_use: bool) -> None:
        self._group_count, self.budget, self.is_in_use = group_count, budget, is_in_use
        self._start()

    def _start(self) -> None:
        self._process, self._lock = os.getpid(), threading.Lock()
        self._columns: dict[str, HeldColumn] = {}
        self._decoding: dict[tuple[str, int], threading.Lock] = {}
        self._bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return GroupsInMemory, (self._group_count, self.budget, self.is_in_use)

    def has(self, name: str, group: int) -> bool:
        column = self._columns.get(name)
        return column is not None and column.has(group)

    def column(self, name: str) -> HeldColumn:
        if self._process != os.getpid():  # The holder of a lock does not live on in a fork.
            self._start()
        if (column := self._columns.get(name)) is None:
            column = self._columns.setdefault(name, HeldColumn(self._group_count))
        return column

    def load(self, column: HeldColumn, name: str, group: int, decode: Callable[[], Any]) -> bool:
        """Adds the group to the column. False if the budget is spent."""
        with self._decoding.setdefault((name, group), threading.Lock()):
            if self.is_in_use and not column.has(group):
                array = decode()
                if self._fits(array.nbytes):
                    column.add(group, array)
        self._decoding.pop((name, group), None)
        return self.is_in_use

    def _fits(self, more_bytes: int) -> bool:
        with self._lock:
            self._bytes += more_bytes
            if self._bytes > self.budget:
                self.is_in_use = False
                self._columns = {}
            return self.is_in_use


class MappedGroups:
    def __init__(self, are_local: bool) -> None:
        self._are_local = are_local
        self._start()

    def _start(self) -> None:
        self._process, self._lock = os.getpid(), threading.Lock()
        self._kept: OrderedDict[str, Any] = OrderedDict()
        self._decoding: dict[str, threading.Lock] = {}
        self._mapped_bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return MappedGroups, (self._are_local,)

    def has(self, key: str) -> bool:
        return key in self._kept or touch(_entry(key))

    def get(self, key: str, decode: Callable[[], Any]) -> Any:
        if self._process != os.getpid():  # The holder of a lock does not live on in a fork.
            self._start()
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
            decoding = self._decoding.setdefault(key, threading.Lock())
        with decoding:
            array = self._kept.get(key)
            if array is None:
                array = self._mapped(key, decode)
                self._keep(key, array)
        return array

    def _keep(self, key: str, array: Any) -> None:
        room = _MAPPED_SHARE * BoundedCache().limit(self._are_local)
        with self._lock:
            self._kept[key] = array
            self._mapped_bytes += array.nbytes
            self._decoding.pop(key, None)
            while self._kept and (self._mapped_bytes > room or len(self._kept) > _MAX_MAPPINGS):
                _, oldest = self._kept.popitem(last=False)
                self._mapped_bytes -= oldest.nbytes

    def _mapped(self, key: str, decode: Callable[[], Any]) -> Any:
        def fill(write: Callable[[Any], None]) -> None:
            batch = pa.record_batch([decode()], ["values"])
            sink = pa.BufferOutputStream()
            with pa.ipc.new_file(sink, batch.schema) as writer:
                writer.write(batch)
            write(sink.getvalue())

        entry = _entry(key)
        for _ in range(_ATTEMPTS):
            BoundedCache().make(entry, None, fill, for_local_files=self._are_local)
            try:
                with pa.memory_map(entry) as mapped:
                    return pa.ipc.open_file(mapped).get_batch(0).column(0)
            except (FileNotFoundError, pa.ArrowInvalid):  # It was evicted, or a crash of the machine left it short.
                with suppress(FileNotFoundError):
                    os.unlink(entry)
        return decode()


def _entry(key: str) -> str:
    return BoundedCache().entry(hashlib.sha256(key.encode()).hexdigest()[:32], ".arrow")
