"""Examples that are stored in files of another format, such as ArrayRecord or Parquet."""

from collections.abc import Sequence

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Columns
from headrace._core.errors import Origin, RowError
from headrace._core.memory import Array
from headrace._order.request import Request, request_for
from headrace._sources.sampling import one_from_each_stretch
from headrace._sources.sharded import ShardedSource
from headrace._sources.source import IndexedSource
from headrace._sources.tfrecord.coded import CodedParser
from headrace._storage.demand import CacheDemand

_SURVEYED_BYTES = 8 * 2**20
_SURVEYED_RECORDS = range(16, 2048)


class StoredExamples:
    """The column of another source that holds them."""

    def __init__(self, source: ShardedSource, column: str) -> None:
        self.source, self.columns = source, [column]

    def payloads(self, request: Request) -> Blobs:
        (payloads,) = self.source.fetch(request, self.columns).values()
        assert isinstance(payloads, Blobs)
        return payloads

    def surveyed(self) -> Blobs:
        """A fixed sample. Damaged records are left out, and reported at the step that reads them."""
        total_bytes = sum(file.size for file in self.source.shards)
        affordable = _SURVEYED_BYTES * self.source.length // total_bytes
        count = min(max(affordable, _SURVEYED_RECORDS.start), _SURVEYED_RECORDS.stop, self.source.length)
        # Each remote shard that is looked at is downloaded whole.
        is_spread = total_bytes <= _SURVEYED_BYTES or not self.source.shards[0].remote
        ids = one_from_each_stretch(self.source.length, count) if is_spread else np.arange(count)
        while True:
            try:
                return self.payloads(request_for(ids))
            except RowError as error:
                if error.is_io_failure or len(ids) == 1:
                    raise error.naming([self.source.origin(int(ids[error.row]))]) from None
                ids = self._without_damage(ids, error.row)

    def _without_damage(self, ids: Array, row: int) -> Array:
        """Records are compressed in groups, so the neighbours of a damaged one are likely to fail too."""
        before, after = ids[:row], ids[row + 1 :]
        return before if len(before) > len(after) else after


class ParsedExamples(IndexedSource):
    def __init__(self, name: str, stored: StoredExamples, parser: CodedParser) -> None:
        self._name, self._stored, self._parser = name, stored, parser
        self._source = stored.source
        self.shards = stored.source.shards
        self.schema = parser.schema
        self.length = stored.source.length
        self.fingerprint = stored.source.fingerprint

    def __str__(self) -> str:
        return self._name

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        return self._parser.parse(self._stored.payloads(request), columns, request)

    def origin(self, record: int) -> Origin:
        return self._source.origin(record)._replace(source=self._name)

    def cache_key(self) -> str:
        return f"{super().cache_key()} {self._source.cache_key()}"

    def stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return self._source.stamps(request, self._stored.columns)

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        return self._source.cache_demand(self._stored.columns)

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        self._source.start_downloads(request, self._stored.columns, fits)
