"""One split of a Meta-Dataset folder as a source: its class files, end to end."""

import hashlib
import zlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Columns
from headrace._core.errors import RowError
from headrace._core.schema import Feature, Schema, is_fixed
from headrace._order.request import Request
from headrace._sources.meta_dataset.folder import MetaDatasetFolder
from headrace._sources.meta_dataset.spec import split_named
from headrace._sources.sampling import spread
from headrace._sources.tfrecord.examples import ExampleParser
from headrace._sources.tfrecord.inference import infer_schema
from headrace._sources.tfrecord.source import RecordSource
from headrace._storage.demand import CacheDemand
from headrace._storage.finding import Storage
from headrace._storage.paths import PathLike

_EMBEDDING = "image/embedding"
_SURVEYED_RECORDS = 8
_FINGERPRINTED_RECORDS = 1024


class MetaDatasetSource(RecordSource):
    """As in the original, a record's class is that of its file, and the label stored in it is not read."""

    def __init__(self, folder: PathLike, split: str, verify: bool, storage: Storage) -> None:
        split = split_named(split)
        found = MetaDatasetFolder(folder, storage)
        self._name, self._labels = f"read_meta_dataset({found.spec.name}, {split})", found.labels(split)
        super().__init__(self._name, found.records(self._labels, verify), None)
        self.classes, self.hierarchy = found.spec.classes.names, found.spec.classes.hierarchies.get(split)

        # A damaged record is passed over here, and reported at the step that reads it.
        first = self._records.intact(np.arange(min(self.length, _SURVEYED_RECORDS)), self._name)
        schemas = [infer_schema(first[row : row + 1]) for row in range(len(first))]
        if not (stored := next(filter(None, map(_stored_features, schemas)), None)):
            label = self._labels[int(self._records.shard_of(np.array(0)))]
            held = f"hold {schemas[0]}" if schemas and schemas[0] else "are damaged, or are not tf.train.Example"
            raise ValueError(
                f"The records of {found.spec.describe(label)} should hold one 'image' or an {_EMBEDDING!r}, "
                f"but the first in {self.origin(0).file} {held}."
            )
        self._examples, self._first_crc = ExampleParser(stored, inferred=False), zlib.crc32(first.tolist()[0])
        self.schema = {**stored, "label": Feature("int64")}

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        """Of nothing that depends on the kind of index or on compression. Episodes depend on the hierarchy too."""
        records = self._records
        offsets = records.offsets_of(spread(self.length + 1, _FINGERPRINTED_RECORDS))
        facts = [self._name, self._labels.start, list(records.counts), offsets.tolist(), self._first_crc]
        if self.hierarchy:
            facts += [self.hierarchy.is_graph, *(labels.tolist() for labels in self.hierarchy.groups.values())]
        return hashlib.sha256(ascii(facts).encode()).hexdigest()

    def cache_key(self) -> str:
        """The fingerprint covers only one record's content. The rest is told by checksums, or else by stamps."""
        return super().cache_key() + (f" {self._records.fingerprint}" if self._records.is_vouched_for else "")

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        return super().cache_demand(columns) if _stored_among(columns) else CacheDemand()

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        if _stored_among(columns):
            super().start_downloads(request, columns, fits)

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        fetched = self._parse(request, stored) if (stored := _stored_among(columns)) else {}
        if "label" in columns:
            labels = request.memory.column(request.positions.shape, np.int64)
            fetched["label"] = np.add(self._records.shard_of(request.positions), self._labels.start, out=labels)
        return {name: fetched[name] for name in columns}

    def _parse(self, request: Request, columns: Sequence[str]) -> Columns:
        payloads = self._records.payloads(request)
        try:
            return self._examples.parse(payloads, columns, request.memory)
        except RowError as error:
            raise self._misfit(payloads, error) from None

    def _misfit(self, payloads: Blobs, error: RowError) -> RowError:
        """The parser's own advice is to pass `features`, which this reader does not take."""
        if error.column is None:
            return RowError(error.row, "the record is not a tf.train.Example")
        held = infer_schema(payloads[error.row : error.row + 1])
        cause = f"the first records have {self.schema[error.column]}, but this one holds {held or 'nothing'}"
        return RowError(error.row, cause, error.column)


def _stored_among(columns: Sequence[str]) -> list[str]:
    return [name for name in columns if name != "label"]


def _stored_features(held: Schema) -> dict[str, Feature]:
    stored = {}
    if held.get("image") == Feature(bytes):
        stored["image"] = held["image"]
    if (embedding := held.get(_EMBEDDING)) and embedding.dtype == "float32" and is_fixed(embedding):
        stored[_EMBEDDING] = Feature("float32", embedding.shape or (1,))
    return stored
