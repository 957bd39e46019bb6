"""The records of many TFRecord files, numbered through."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from headrace import _native
from headrace._blobs import Blobs
from headrace._columns import Columns
from headrace._errors import Origin, RowError
from headrace._memory import HEAP, Array, Memory
from headrace._order.keys import integers_below, uniform
from headrace._order.request import Request
from headrace._ragged import offsets_from
from headrace._schema import Feature, Schema, as_schema
from headrace._sources.source import BuiltInSource
from headrace._sources.tfrecord.examples import NOT_AN_EXAMPLE, ExampleParser
from headrace._sources.tfrecord.index import open_shards
from headrace._sources.tfrecord.inference import infer_schema
from headrace._storage.local import LocalFiles
from headrace._storage.paths import PathLike, find_files

# A schema is inferred from all records if they take no more bytes than this, and otherwise from a sample.
_SURVEYED_BYTES = 8 * 2**20
_SURVEYED_RECORDS = range(16, 2048)


class TFRecordSource(BuiltInSource):
    def __init__(
        self, paths: PathLike | Iterable[PathLike], features: Schema | Literal["raw"] | None, verify: bool
    ) -> None:
        self._paths, self._verify = find_files(paths), verify
        shards = open_shards(self._paths)
        self._first_records = offsets_from([len(shard.records.ends) for shard in shards])
        first_bytes = offsets_from([shard.records.size for shard in shards])
        self.length = int(self._first_records[-1])
        self.fingerprint = hashlib.sha256(repr([shard.records.digest for shard in shards]).encode()).hexdigest()
        self._files = LocalFiles([shard.plain for shard in shards], self.length)
        # As if the files were one: record i spans [offsets[i], offsets[i + 1]).
        self._offsets = np.zeros(self.length + 1, np.int64)
        for shard, record, byte in zip(shards, self._first_records, first_bytes, strict=False):
            np.add(shard.records.ends, byte, out=self._offsets[record + 1 :][: len(shard.records.ends)])

        self._parser = None
        if isinstance(features, str) and features == "raw":
            self.schema = {"record": Feature(bytes)}
        else:
            self.schema = self._infer() if features is None else as_schema(features, 'features, unless "raw",')
            self._parser = ExampleParser(self.schema, inferred=features is None)

    def __str__(self) -> str:
        others = f" and {len(self._paths) - 1:,} more" if len(self._paths) > 1 else ""
        return f"read_tfrecord({os.path.basename(self._paths[0])}{others})"

    def _origin(self, record: int) -> Origin:
        (file,), (offset,), _ = _native.locate_records(self._offsets, self._first_records, np.array([record]))
        return Origin(str(self), record - int(self._first_records[file]), self._paths[file], int(offset))

    def _stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return request.positions  # The fingerprint covers every record.

    def _fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        payloads = self._payloads(self._frames(request.positions, request.memory))
        return self._parser.parse(payloads, columns, request.memory) if self._parser else {"record": payloads}

    def _frames(self, ids: Array, memory: Memory) -> Blobs:
        files, offsets, lengths = _native.locate_records(self._offsets, self._first_records, ids)
        return self._files.read(files, offsets, Blobs.empty(lengths, memory))

    def _payloads(self, frames: Blobs) -> Blobs:
        return Blobs(frames.buffer, *_native.unframe(frames.arrays, self._verify))

    def _infer(self) -> dict[str, Feature]:
        if not self.length:
            return {}
        ids = self._surveyed_ids()
        try:
            frames = self._frames(ids, HEAP)
        except RowError as error:
            raise error.naming([self._origin(int(ids[error.row]))]) from None
        schema = infer_schema(self._payloads(frames[self._intact_rows(frames, ids)]))
        if not schema:
            raise ValueError(f"Found no features in {', '.join(self._paths[:3])}. {NOT_AN_EXAMPLE}")
        return schema

    def _surveyed_ids(self) -> Array:
        total = int(self._offsets[-1])
        if total <= _SURVEYED_BYTES:
            return np.arange(self.length)
        affordable = _SURVEYED_BYTES * self.length // total
        count = min(max(affordable, _SURVEYED_RECORDS.start), _SURVEYED_RECORDS.stop, self.length)
        # One record from each equal stretch. Even spacing could fall in step with a pattern in the data.
        bounds = np.arange(count + 1) * self.length // count
        ids = bounds[:-1] + integers_below(uniform(np.arange(count), 1)[:, 0], np.diff(bounds))
        ids[0], ids[-1] = 0, self.length - 1
        return ids

    def _intact_rows(self, frames: Blobs, ids: Array) -> Array:
        """Damaged records must not shape the schema. They are reported at the step that reads them."""
        intact, start = np.ones(len(frames), bool), 0
        while True:
            try:
                self._payloads(frames[start:])
                return np.flatnonzero(intact)
            except RowError as error:
                start += error.row + 1
                intact[start - 1] = False
                if start == len(frames) and not intact.any():
                    raise error.naming([self._origin(int(ids[0]))]) from None
