"""The column chunks of one Parquet file: which hold a column, how large they are, and decoding them."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow.parquet

from headrace._storage.file import File
from headrace._storage.files import Files
from headrace._storage.sequential import Reader

_MOST_IDLE_READERS = 64
_OFFSET_BYTES = 8
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}

Path = tuple[str, ...]


class Readers:
    """Lends pyarrow's readers to one thread at a time.

    Opening one takes time for each column of its file. A reader for each column would take the square of that.
    """

    def __init__(self, shards: Sequence[File], files: Files) -> None:
        self._shards, self._files = shards, files
        self._idle: OrderedDict[tuple[int, str], list[Any]] = OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        return Readers, (self._shards, self._files)

    def open(self, number: int, footer: Any = None, int96_unit: str = "ns") -> Any:
        return pyarrow.parquet.ParquetFile(
            Reader(self._files, number, self._shards[number].size),
            metadata=footer,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=int96_unit,
        ).reader

    @contextmanager
    def borrowed(self, number: int, footer: Any, int96_unit: str = "ns") -> Iterator[Any]:
        """A reader that fails is not lent again."""
        key = number, int96_unit
        try:
            reader = self._idle[key].pop()
        except LookupError:
            reader = self.open(number, footer, int96_unit)
        yield reader
        self._idle.setdefault(key, []).append(reader)
        if len(self._idle) > _MOST_IDLE_READERS:
            with suppress(KeyError):
                self._idle.popitem(last=False)


def parts_by_path(reader: Any) -> dict[Path, list[int]]:
    """For each column and each field of a struct, the numbers of the stored columns that hold it."""
    parts: dict[Path, list[int]] = {}
    for number, path in enumerate(reader.column_paths):
        for depth in range(1, len(path) + 1):
            parts.setdefault(tuple(path[:depth]), []).append(number)
    return parts


def extent_of(chunk: Any) -> tuple[int, int]:
    """Where a chunk starts in its file, and its length there."""
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return start, chunk.total_compressed_size


def decoded_size_of(chunk: Any) -> int:
    """An estimate. The footer's "uncompressed" size is that of a dictionary and its indices, which may be far less."""
    value_bytes = _VALUE_BYTES.get(chunk.physical_type)
    values = chunk.num_values
    if value_bytes is None:
        value_bytes = _OFFSET_BYTES
        statistics = chunk.statistics
        if statistics is not None and statistics.has_min_max:  # These are the only values that a footer shows.
            mean_length = (len(statistics.min_raw) + len(statistics.max_raw)) // 2
            return max(chunk.total_uncompressed_size, values * value_bytes + statistics.num_values * mean_length)
    return max(chunk.total_uncompressed_size, values * value_bytes)
