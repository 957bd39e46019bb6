"""The interface of a place that keeps records. Records are only ever added, so reading takes no lock."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from headrace._core.columns import Columns, in_groups
from headrace._core.memory import Array, Memory
from headrace._sample_cache.records import Encoded, Layout, decode, encode, headers_at


class Found(NamedTuple):
    """Records that are whole, and whose sources have not changed."""

    rows: Array
    starts: Array
    writers: dict[str, Array]
    """For each other loader that wrote some of them, which ones, as indices into `rows`."""


NOTHING_FOUND = Found(np.zeros(0, np.int64), np.zeros(0, np.int64), {})


class Store(ABC):
    """The first records to arrive stay. Evicting would thrash, since a shuffle makes all equally likely to be next."""

    outlives_sources = False
    """Whether its records need stamps."""
    successor: "Store | None" = None
    """What to go on with, once its file was deleted or replaced."""

    def __init__(self, records: int, max_bytes: int | None) -> None:
        self._records, self._max_bytes = records, max_bytes
        self.starts = np.zeros(records, np.int64)
        """Where each record is in the buffer, or 0 if it is not known to be there."""
        self._layouts: dict[int, Layout] = {}
        self.is_full = False

    @property
    @abstractmethod
    def _buffer(self) -> Array: ...

    def for_loader(self) -> "Store":
        return self

    def lists(self, ids: Array) -> Array:
        """Whether each record is there, unless it turns out stale."""
        return self.starts[ids] > 0

    def find(self, ids: Array, stamps: Array, for_crops: bool) -> Found:
        """What is stored without being in `starts`. The caller enters it there."""
        return NOTHING_FOUND

    def read(self, starts: Array, wanted: Collection[str] | None, lent: Collection[str], memory: Memory) -> Columns:
        buffer, layouts = self._buffer, list(set(self._layouts.copy().values()))
        if len(layouts) == 1:
            return decode(buffer, starts, layouts[0], wanted, lent, memory)
        groups = np.array([layouts.index(self._layouts[at]) for at in headers_at(buffer, starts)["layout"].tolist()])
        return in_groups(
            groups, lambda i, rows: decode(buffer, starts[rows], layouts[i], wanted, lent, memory.private()), memory
        )

    def add(self, ids: Array, stamps: Array, columns: Columns, memory: Memory) -> None:
        if columns and not self.is_full:
            self._add(ids, stamps, encode(columns), np.unique(ids, return_index=True)[1], memory)

    @abstractmethod
    def _add(self, ids: Array, stamps: Array, encoded: Encoded, rows: Array, memory: Memory) -> None:
        """Keeps as many of the `rows` as fit."""

    def _stop_growing(self, warning: str | None) -> None:
        was_full, self.is_full = self.is_full, True  # Before the import, or other threads would warn too.
        if warning and not was_full:
            import logging  # Slow to import, and rarely needed.

            logging.getLogger("headrace").warning("%s The other samples are computed each time.", warning)


def rows_that_fit(lengths: Array, room: int) -> int:
    return int(lengths.cumsum().searchsorted(room, side="right"))
