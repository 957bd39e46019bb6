"""Lets the library of Zarr read one array of a bucket, with Headrace's credentials, retries and cache."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store

from headrace._core.memory import Array
from headrace._sources.sharded import Ranges
from headrace._storage.file import File
from headrace._storage.files import Files

# As in `3.0.0`, `3/0/0` and `c/3/0/0`.
_FIRST_INDEX = re.compile(r"(?:c[./])?(\d{1,18})(?:[./]\d+)*")
_NO_CHUNK = -1


class ListedObjects(Store):  # type: ignore[misc]
    """The listing says which chunks there are, so an object that has vanished since is an error and no fill value."""

    supports_writes = False
    supports_partial_writes = False
    supports_deletes = False
    supports_listing = False

    def __init__(self, objects: Mapping[str, File]) -> None:
        super().__init__(read_only=True)
        keys = sorted(objects, key=_first_index)
        self._numbers = {key: number for number, key in enumerate(keys)}
        self._first_indices = np.array([_first_index(key) for key in keys], np.int64)
        self._sizes = np.array([objects[key].size for key in keys], np.int64)
        self.files = Files([objects[key] for key in keys], len(keys))

    def __eq__(self, other: object) -> bool:
        return self is other

    def ranges_by_rows(self, rows_per_object: int) -> Callable[[Array, bool], Ranges]:
        return partial(self._ranges, rows_per_object)

    def _ranges(self, rows_per_object: int, ids: Array, fits: bool) -> Ranges:
        """The whole objects that hold these rows, in the order in which they are needed."""
        indices = list(dict.fromkeys((ids // rows_per_object).tolist()))
        starts = self._first_indices.searchsorted(indices, side="left")
        stops = self._first_indices.searchsorted(indices, side="right")
        numbers = np.concatenate([np.empty(0, np.int64), *map(np.arange, starts, stops)])
        return numbers, np.zeros_like(numbers), self._sizes[numbers]

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        number = self._numbers.get(key)
        if number is None:
            return None
        start, stop, _ = _as_slice(byte_range).indices(int(self._sizes[number]))
        content = await asyncio.to_thread(self.files.read_bytes, number, start, max(0, stop - start))
        return prototype.buffer.from_bytes(content.data)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[tuple[str, Any]]) -> Any:
        return await asyncio.gather(*(self.get(key, prototype, byte_range) for key, byte_range in key_ranges))

    async def exists(self, key: str) -> bool:
        return key in self._numbers

    # The interface has these too, but the flags above tell the library not to call them.

    def _refuse(self, *arguments: Any) -> AsyncIterator[str]:
        raise NotImplementedError("This store is only for reading one array.")

    set = set_partial_values = delete = list_prefix = list_dir = list = _refuse


def _first_index(key: str) -> int:
    match = _FIRST_INDEX.fullmatch(key)
    return int(match[1]) if match else _NO_CHUNK


def _as_slice(byte_range: Any) -> slice:
    if byte_range is None:
        return slice(None)
    if isinstance(byte_range, RangeByteRequest):
        return slice(byte_range.start, byte_range.end)
    if isinstance(byte_range, OffsetByteRequest):
        return slice(byte_range.offset, None)
    return slice(-byte_range.suffix, None)
