"""JSON Lines files as one indexed source, or as a stream. Each top-level key is a column."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.callers import warn_caller
from headrace._core.columns import Columns
from headrace._core.errors import Origin, RowError
from headrace._core.memory import HEAP, Array
from headrace._core.ragged import offsets_from
from headrace._core.schema import Schema, as_schema
from headrace._order.request import Request
from headrace._sources.indexing import Indexes, find_shards
from headrace._sources.jsonl.columns import LineParser
from headrace._sources.jsonl.index import JsonlIndexer, line_number, streamed_blocks
from headrace._sources.jsonl.inference import infer_schema
from headrace._sources.jsonl.lines import origin_of
from headrace._sources.jsonl.objects import object_of
from headrace._sources.misspelling import complaint_about_spelling
from headrace._sources.partitions import Partition, partitions_of
from headrace._sources.sampling import one_from_each_stretch, spread
from headrace._sources.shard_stream import ShardStream, as_samples
from headrace._sources.sharded import Ranges, ShardedSource, ShardTable
from headrace._sources.shared_indexes import shared
from headrace._storage.file import File, in_short
from headrace._storage.files import Files
from headrace._storage.finding import Storage
from headrace._storage.paths import Paths

# A schema is inferred from all lines if they take no more bytes than this, and otherwise from a sample.
_SURVEYED_BYTES = 8 * 2**20
# In runs, as each place may cost a request, and the schema must be the same wherever the files are.
_SURVEYED_RUNS, _RUN_LINES = range(16, 128), 16
_JOINED_ARRAYS = ("starts", "lengths", "checksums", "gaps", "gap_lines")


class JsonlSource(ShardedSource):
    def __init__(self, paths: Paths, features: Schema | None, storage: Storage) -> None:
        declared = _declared(features)
        files, _ = find_shards(paths, storage)
        self._partitions = _partitions(files, declared)
        shards = Indexes(files, storage, JsonlIndexer()).completed()
        self._unvouched = [shard.file for shard in shards if not shard.is_vouched_for]
        each = [shard.index.arrays for shard in shards]
        table = ShardTable(files, [len(arrays["starts"]) for arrays in each])
        plain = [shard.plain for shard in shards]
        super().__init__(f"read_jsonl({in_short(files)})", table, Files(plain, table.length))

        joined = [np.concatenate([arrays[name] for arrays in each]) for name in _JOINED_ARRAYS]
        self._starts, self._lengths, self._checksums, self._gaps, self._gap_lines = shared(joined, files)
        self._first_gaps = offsets_from([len(arrays["gaps"]) for arrays in each])

        with_firsts = zip(each, table.first_records, strict=False)
        unbraced = np.concatenate([arrays["unbraced"] + first for arrays, first in with_firsts])
        ids = np.union1d(self._surveyed_ids(), unbraced[:1])
        numbers, offsets, lengths = self._ranges(ids)
        try:
            lines = Files(plain, 0, exact=True).read(numbers, offsets, Blobs.empty(lengths, HEAP), None)
        except RowError as error:
            raise error.naming([self.origin(int(ids[error.row]))]) from None
        unseen = len(np.setdiff1d(unbraced, ids))
        self._parser = _parser_for(lines, lambda row: self.origin(int(ids[row])), declared, self._partitions, unseen)
        self.schema = self._parser.schema

    def _surveyed_ids(self) -> Array:
        if (total := int(self._lengths.sum())) <= _SURVEYED_BYTES:
            return np.arange(self.length)
        affordable = _SURVEYED_BYTES * self.length // total
        runs = min(max(affordable, _SURVEYED_RUNS.start), _SURVEYED_RUNS.stop, self.length)
        run = min(max(affordable // runs, 1), _RUN_LINES)
        starts = one_from_each_stretch(self.length, runs)
        edges = self._table.first_records[spread(len(self._table.first_records), runs)]
        return np.minimum(np.append(starts[:, None] + np.arange(run), edges), self.length - 1)

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        return hashlib.sha256(self._checksums.data).hexdigest()

    def _ranges(self, ids: Array, columns: Sequence[str] = ()) -> Ranges:
        return self._table.shard_of(ids), self._starts[ids], self._lengths[ids].astype(np.int64)

    def origin(self, record: int) -> Origin:
        shard, number = self._table.locate(record)
        its_gaps = slice(self._first_gaps[shard], self._first_gaps[shard + 1])
        line = line_number(self._gaps[its_gaps], self._gap_lines[its_gaps], number)
        return origin_of(self.shards[shard], number, line)

    def _changeable_shards(self) -> Sequence[File]:
        """The fingerprint covers every line, but a sidecar's checksums may be of an earlier version of a file."""
        return self._unvouched

    def cache_key(self) -> str:
        key = super().cache_key()
        if self._partitions:
            key += f" {self._partitions} {self._table.first_records.tolist()}"
        return key

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        lines = self._read(self._ranges(request.positions), request)
        if (differs := _native.checksums(lines.arrays) != self._checksums[request.positions]).any():
            cause = "the line is not as its index says, so it is damaged or the index is out of date"
            raise RowError(differs.argmax(), cause)
        partitions = []
        if self._partitions:
            partitions = [self._partitions[shard] for shard in self._table.shard_of(request.positions).tolist()]
        return self._parser.parse(lines, columns, request.memory, partitions)


class JsonlStream(ShardStream):
    def __init__(self, paths: Paths, features: Schema | None, storage: Storage) -> None:
        declared, files = _declared(features), find_shards(paths, storage)[0]
        super().__init__(files, f"read_jsonl({in_short(files)}, stream=True)")
        partitions = _partitions(files, declared)
        self._partitions = {file.path: partition for file, partition in zip(files, partitions, strict=False)}
        self._parser = declared or LineParser({}, inferred=True)
        if first := next(((file, block) for file in files for block in streamed_blocks(file)), None):
            file, block = first
            self._parser = _parser_for(
                block.lines, lambda row: origin_of(file, row, block.numbers[row]), declared, partitions
            )

    def holds_objects(self, name: str) -> bool:
        return name in self._parser.schema and self._parser.schema[name].dtype in (None, "object")

    def samples_of(self, file: File) -> Iterator[dict[str, Any]]:
        schema, record = self._parser.schema, 0
        for block in streamed_blocks(file):
            partitions = [self._partitions[file.path]] * len(block.lines) if self._partitions else []
            try:
                columns = self._parser.parse(block.lines, list(schema), HEAP, partitions)
            except RowError as error:
                raise error.naming([origin_of(file, record + error.row, block.numbers[error.row])]) from None
            yield from as_samples(columns, schema, len(block.lines))
            record += len(block.lines)


def _declared(features: Schema | None) -> LineParser | None:
    return None if features is None else LineParser(as_schema(features, "features"), inferred=False)


def _partitions(files: Sequence[File], declared: LineParser | None) -> list[Partition]:
    """One for each file, or none at all if no folder is a partition."""
    schema = declared.schema if declared else {}
    partitions = partitions_of(files, [name for name, feature in schema.items() if feature.dtype in ("str", "bytes")])
    return partitions if any(partitions) else []


def _parser_for(
    sample: Blobs,
    origin: Callable[[int], Origin],
    declared: LineParser | None,
    partitions: list[Partition],
    unseen_malformed: int = 0,
) -> LineParser:
    """Malformed lines only get a warning here, since `on_error` is not known yet."""
    objects, first = [], None
    for row, line in enumerate(sample):
        try:
            objects.append(object_of(line))
        except ValueError as error:
            first = first or RowError(0, str(error)).naming([origin(row)])
    if first and not objects:
        raise first
    if first:
        count = len(sample) - len(objects) + unseen_malformed
        extent = "A line is malformed" if count == 1 else f"At least {count:,} lines are malformed"
        advice = "`headrace verify` lists all such lines. Reading one raises, unless on_error is 'replace' or 'mask'"
        warn_caller(f"{extent}: {first}. {advice}.")
    keys = set[str]().union(*objects, *partitions)
    if declared is None:
        if objects and not keys:
            raise ValueError(f"Found only empty objects in {origin(0).file}.")
        return LineParser(dict(sorted((infer_schema(partitions) | infer_schema(objects)).items())), inferred=True)
    if complaint := complaint_about_spelling(declared.schema, keys):
        raise ValueError(complaint)
    lacking = [name for name, feature in declared.schema.items() if name not in keys and feature.default is None]
    if lacking and keys - declared.schema.keys():  # A misspelt list would be empty in every sample.
        warn_caller(f"None of {len(objects):,} lines has {lacking}; the keys are {sorted(keys)!s:.500}.")
    return declared
