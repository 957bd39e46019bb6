"""Decoded row groups, a column at a time, so that each is decoded once however the rows are shuffled.

Data that is small beside the free memory stays there. The rest goes to the cache folder, as Arrow files that are
memory-mapped and shared by the machine's ranks.
"""

import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyarrow as pa

from headrace._storage.bounded import BoundedCache, touch

# A mapping keeps its file's room on the disk, even after an eviction.
_MAPPED_SHARE = 0.5
_MAX_MAPPINGS = 8192
_ATTEMPTS = 8


class DecodedGroups:
    def __init__(self, in_memory: bool, are_local: bool) -> None:
        self.in_memory, self._are_local = in_memory, are_local
        self._start()

    def _start(self) -> None:
        self._process, self._lock = os.getpid(), threading.Lock()
        self._kept: OrderedDict[str, Any] = OrderedDict()
        self._decoding: dict[str, threading.Lock] = {}
        self._mapped_bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return DecodedGroups, (self.in_memory, self._are_local)

    def has(self, key: str) -> bool:
        return key in self._kept or (not self.in_memory and touch(_entry(key)))

    def get(self, key: str, decode: Callable[[], Any]) -> Any:
        if self._process != os.getpid():  # The holder of a lock does not live on in a fork.
            self._start()
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
            decoding = self._decoding.setdefault(key, threading.Lock())
        with decoding:
            if (array := self._kept.get(key)) is None:
                self._keep(key, array := decode() if self.in_memory else self._mapped(key, decode))
        return array

    def _keep(self, key: str, array: Any) -> None:
        room = None if self.in_memory else _MAPPED_SHARE * BoundedCache().limit(self._are_local)
        with self._lock:
            self._kept[key], self._mapped_bytes = array, self._mapped_bytes + array.nbytes
            self._decoding.pop(key, None)
            while room is not None and self._kept and (self._mapped_bytes > room or len(self._kept) > _MAX_MAPPINGS):
                self._mapped_bytes -= self._kept.popitem(last=False)[1].nbytes

    def _mapped(self, key: str, decode: Callable[[], Any]) -> Any:
        def fill(write: Callable[[Any], None]) -> None:
            batch, sink = pa.record_batch([decode()], ["values"]), pa.BufferOutputStream()
            with pa.ipc.new_file(sink, batch.schema) as writer:
                writer.write(batch)
            write(sink.getvalue())

        for _ in range(_ATTEMPTS):
            BoundedCache().make(entry := _entry(key), None, fill, for_local_files=self._are_local)
            try:
                with pa.memory_map(entry) as mapped:
                    return pa.ipc.open_file(mapped).get_batch(0).column(0)
            except (FileNotFoundError, pa.ArrowInvalid):  # It was evicted, or a crash of the machine left it short.
                with suppress(FileNotFoundError):
                    os.unlink(entry)
        return decode()


def _entry(key: str) -> str:
    return BoundedCache().entry(hashlib.sha256(key.encode()).hexdigest()[:32], ".arrow")
