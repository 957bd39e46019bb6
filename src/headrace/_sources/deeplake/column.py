"""Reads rows of one column: from rows to stored samples, to their bytes, to values."""

import math
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Column
from headrace._core.errors import RowError, blaming_rows
from headrace._core.memory import HEAP, Array
from headrace._core.ragged import Ragged, numbered_within, offsets_from
from headrace._core.schema import Feature, is_fixed, is_numeric
from headrace._order.request import Request
from headrace._sources.deeplake import tiles, values
from headrace._sources.deeplake.headers import NO_AXIS
from headrace._sources.deeplake.layout import NO_SAMPLE, Kind, SampleType, StoredColumn, Tiling
from headrace._sources.deeplake.lz4_data import inflated
from headrace._sources.deeplake.samples import Samples
from headrace._sources.source import NullValue

_FEATURES = {
    Kind.ENCODED: Feature(bytes),
    Kind.BYTES: Feature(bytes),
    Kind.TEXT: Feature(str),
    Kind.JSON: Feature(object, None),
    Kind.POLYGONS: Feature(object, None),
}


def _may_be_label(name: str, sample_type: SampleType) -> bool:
    """Torch's losses and embeddings need int64. Other uint64 columns may hold hashes, which would not fit."""
    if sample_type.kind is not Kind.NUMBERS or sample_type.dtype.kind not in "iu":
        return False
    if sample_type.is_class_label:
        return True
    return sample_type.shape == () and (sample_type.dtype != np.uint64 or name in ("label", "labels"))


def _sequence_of(item: Feature) -> Feature:
    if is_numeric(item) and is_fixed(item):
        return Feature(item.dtype, (None, *(item.shape or ())))
    return Feature(item.dtype, (None,)) if item.dtype in ("bytes", "str") else Feature(object, None)


class ColumnReader:
    def __init__(self, name: str, stored: StoredColumn) -> None:
        self.stored = stored
        self.samples = Samples(stored)
        self._kind = stored.type.kind
        self._stored_feature = _FEATURES.get(self._kind) or Feature(stored.type.dtype, stored.type.shape)
        self._widens = _may_be_label(name, stored.type) and stored.type.dtype != np.int64
        item = Feature(np.int64, stored.type.shape) if self._widens else self._stored_feature
        self.feature = item if stored.sequences is None else _sequence_of(item)

        self._has_shapes = self._kind is Kind.POLYGONS or (self._kind is Kind.NUMBERS and not is_fixed(item))
        self._plain_bytes = None
        """The size of each sample, if samples can be read straight into their batch."""
        if self._kind is Kind.NUMBERS and is_fixed(item) and not (stored.has_lz4_samples or stored.tilings):
            self._plain_bytes = math.prod(filter(None, item.shape or ())) * stored.type.dtype.itemsize

    def _samples_of(self, rows: Array) -> tuple[Array, Array | None]:
        """In a column of sequences, also how many samples each row has."""
        numbers = rows if self.stored.rows is None else self.stored.rows.samples_of(rows)
        if self.stored.sequences is None:
            return numbers, None
        firsts, counts = np.zeros((2, len(rows)), np.int64)
        are_present = numbers != NO_SAMPLE
        firsts[are_present], counts[are_present] = self.stored.sequences.spans_of(numbers[are_present])
        return firsts.repeat(counts) + numbered_within(counts), counts

    def start_downloads(self, request: Request, fits: bool) -> None:
        if self.samples.files.is_all_here:
            return
        samples, _ = self._samples_of(request.positions)
        samples = samples[samples != NO_SAMPLE]
        if tilings := self.stored.tilings:
            further = [tile for sample in samples.tolist() if sample in tilings for tile in tilings[sample].samples[1:]]
            samples = np.append(samples, np.array(further, np.int64))
        self.samples.start_downloads(samples, request, fits)

    def read(self, request: Request) -> Column:
        samples, counts = self._samples_of(request.positions)
        if counts is None:
            return self._values(samples, request)
        offsets = offsets_from(counts)
        items: Any = []
        if len(samples):
            with blaming_rows(np.arange(len(counts)).repeat(counts)):
                items = self._values(samples, request._replace(memory=HEAP))
        if not is_numeric(self.feature):
            items = list(items)
            return [items[start:end] for start, end in pairwise(offsets.tolist())]
        if not len(samples):
            items = np.empty((0, *(self.stored.type.shape or ())), self.feature.dtype)
        if isinstance(items, list):
            first_null = [item is None for item in items].index(True)
            raise NullValue(offsets.searchsorted(first_null, side="right") - 1, "an item of its sequence is None")
        return Ragged(items, offsets)

    def _values(self, samples: Array, request: Request) -> Column:
        if not self._widens:
            return self._stored_values(samples, request)
        return values.widened(self._stored_values(samples, request._replace(memory=HEAP)), request.memory)

    def _stored_values(self, samples: Array, request: Request) -> Column:
        has_gaps = self.stored.rows is not None and samples.min() == NO_SAMPLE
        if self._plain_bytes and not has_gaps:
            spans = self.samples.locate(samples, request.stopped)
            if (spans.lengths == self._plain_bytes).all():
                shape: Any = self.stored.type.shape
                arrays = request.memory.column((len(samples), *shape), self.stored.type.dtype)
                self.samples.read(spans, Blobs.rows_of(arrays), request.stopped)
                return arrays

        contents, shapes = self._contents_with_gaps(samples, request) if has_gaps else self._contents(samples, request)
        if self._kind is Kind.NUMBERS:
            return values.arrays_of(contents, shapes, self._stored_feature, request.memory)
        if self._kind is Kind.TEXT:
            return values.each_row(values.text_of, contents.tolist())
        if self._kind is Kind.JSON:
            return values.each_row(values.json_of, contents.tolist())
        if self._kind is Kind.POLYGONS:
            return values.each_row(partial(values.polygons_of, dtype=self.stored.type.dtype), contents.tolist(), shapes)
        if self._kind is Kind.ENCODED and not contents.lengths.all():
            raise NullValue(contents.lengths.argmin(), "it is None. Pass on_error to leave such rows out")
        return contents

    def _contents_with_gaps(self, samples: Array, request: Request) -> tuple[Blobs, Array | None]:
        """A row that was there before its column gets an empty sample."""
        rows = np.flatnonzero(samples != NO_SAMPLE)
        with blaming_rows(rows):
            present, present_shapes = self._contents(samples[rows], request)
        starts, lengths = np.zeros((2, len(samples)), np.int64)
        starts[rows] = present.starts
        lengths[rows] = present.lengths
        if present_shapes is None:
            return Blobs(present.buffer, starts, lengths), None
        shapes = np.full((len(samples), present_shapes.shape[1]), NO_AXIS)
        shapes[rows] = present_shapes
        return Blobs(present.buffer, starts, lengths), shapes

    def _contents(self, samples: Array, request: Request) -> tuple[Blobs, Array | None]:
        """The bytes of whole samples, and their shapes if those vary."""
        contents = self._inflated(samples, request)
        shapes = self.samples.shapes(samples) if self._has_shapes else None
        tilings = self.stored.tilings
        tiled_rows = [row for row, sample in enumerate(samples.tolist()) if sample in tilings] if tilings else []
        if not tiled_rows:
            return contents, shapes
        whole = contents.tolist()
        for row in tiled_rows:
            tiling = tilings[int(samples[row])]
            with blaming_rows([row] * len(tiling.samples)):
                whole[row] = self._joined(tiling, request)
            if shapes is not None:
                shapes[row] = tiling.shape
        return Blobs.of(whole), shapes

    def _joined(self, tiling: Tiling, request: Request) -> bytes:
        contents = self._inflated(np.array(tiling.samples), request)
        try:
            return tiles.joined(tiling, contents.tolist(), self.stored.type)
        except ValueError as error:
            raise RowError(0, str(error)) from None

    def _inflated(self, samples: Array, request: Request) -> Blobs:
        if not len(samples):
            return Blobs.of([])
        spans = self.samples.locate(samples, request.stopped)
        contents = self.samples.read(spans, Blobs.empty(spans.lengths, request.memory), request.stopped)
        if self.stored.has_lz4_samples:
            return Blobs.of(values.each_row(inflated, contents.tolist()))
        return contents
