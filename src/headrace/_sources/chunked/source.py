"""Records that start with the sizes of their fields, which follow end to end."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Columns
from headrace._core.errors import RowError, blaming_column
from headrace._core.memory import Array
from headrace._order.request import Request
from headrace._sources.chunked.fields import Field, leading_bytes
from headrace._sources.chunked.offsets import OffsetTables
from headrace._sources.sharded import Ranges, ShardedSource


class ChunkedSource(ShardedSource):
    """A subclass sets `fingerprint`.

    Args:
        fields: In the order in which they are stored.
        sizes: The bytes of each field, or None for each whose size the record gives.
    """

    def __init__(
        self, name: str, tables: OffsetTables, fields: Mapping[str, Field], sizes: Sequence[int | None]
    ) -> None:
        super().__init__(name, tables, tables.files)
        self._tables = tables
        self._fields = dict(fields)
        self._numbers = {column: number for number, column in enumerate(fields)}
        self._fixed_sizes = np.array([size or 0 for size in sizes], np.int64)
        self._varying = np.flatnonzero([size is None for size in sizes])
        self.schema = {column: field.feature for column, field in fields.items()}
        self.refused = {column: field.refusal for column, field in fields.items() if field.refusal}

    def __setstate__(self, state: dict[str, object]) -> None:
        """The tables are unpickled with files of their own, which must be those that this source reads."""
        vars(self).update(state)
        self._files = self._tables.files

    def _offset_of(self, record: int) -> int | None:
        return self._tables.offset_in_shard(record)

    def _ranges(self, ids: Array, columns: Sequence[str]) -> Ranges:
        return self._tables.ranges(ids)

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        if not self._files.is_all_here:
            # Whole blocks are fetched if all fits the cache, so a guess of a record's place wastes nothing.
            ranges = self._tables.ranges_to_download(request.positions, guesses=fits)
            self._files.start_downloads(*ranges, request.stopped, fits)

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        self.require_readable(columns)
        fetched: Columns = {}
        for name, values in self._values(request, columns).items():
            decode = self._fields[name].decode
            assert decode
            with blaming_column(name):
                fetched[name] = decode(values, request.memory)
        return fetched

    def _records(self, request: Request) -> Blobs:
        self._tables.read_tables(request)
        return self._read(self._tables.ranges(request.positions), request)

    def _values(self, request: Request, columns: Sequence[str]) -> dict[str, Blobs]:
        """The bytes of these fields."""
        records = self._records(request)
        header_size = 4 * len(self._varying)
        _require_all(records.lengths >= header_size, "it is too short for the sizes of its fields")
        # A row for each field, so that those of one field lie side by side.
        sizes = np.repeat(self._fixed_sizes[:, None], len(records), axis=1)
        sizes[self._varying] = leading_bytes(records, header_size).view("<u4").T
        ends = sizes.cumsum(axis=0) + header_size
        _require_all(ends[-1] == records.lengths, "the sizes of its fields do not add up to its own")
        starts = ends - sizes + records.starts
        numbers = {name: self._numbers[name] for name in columns}
        return {name: Blobs(records.buffer, starts[number], sizes[number]) for name, number in numbers.items()}


def _require_all(is_sound: Array, cause: str) -> None:
    if not is_sound.all():
        raise RowError(is_sound.argmin(), cause)


def fingerprint_of(*facts: object) -> str:
    """Of lists, numbers and text from an index. Saved states depend on its result."""
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
