"""Reads single rows out of record batches that are not compressed, with one call for each buffer of a column.

Only the rows' own bytes are read, so a table may be far larger than memory, and nothing is copied into the cache.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace._core.blobs import Blobs
from headrace._core.errors import RowError, blaming_rows
from headrace._core.memory import HEAP, Array, Memory
from headrace._core.ragged import numbered_within, offsets_from
from headrace._order.request import Request
from headrace._sources.arrow.layout import Layout, Node, is_view
from headrace._sources.shapes import MAX_SAMPLE_BYTES
from headrace._storage.files import Files

_VALIDITY, _VALUES, _DATA = 0, 1, 2
_VIEW_BYTES, _LONGEST_INLINE = 16, 12
_OFFSET_TYPES: dict[int, np.dtype[Any]] = {
    **dict.fromkeys([pa.string().id, pa.binary().id, pa.list_(pa.null()).id], np.dtype("<i4")),
    **dict.fromkeys([pa.large_string().id, pa.large_binary().id, pa.large_list(pa.null()).id], np.dtype("<i8")),
}
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


def can_be_picked(node: Node) -> bool:
    return all(_has_simple_layout(part.kind) for part in node.with_descendants())


def _has_simple_layout(kind: Any) -> bool:
    is_container = pa.types.is_struct(kind) or pa.types.is_fixed_size_list(kind)
    has_fixed_width = pa.types.is_primitive(kind) or pa.types.is_fixed_size_binary(kind) or pa.types.is_decimal(kind)
    return is_container or has_fixed_width or is_view(kind) or pa.types.is_null(kind) or kind.id in _OFFSET_TYPES


class Spans(NamedTuple):
    """For each row of a request, the values of one node that belong to it."""

    starts: Array
    counts: Array


class Picker:
    """It serves one request. The arrays that it makes have 64-bit offsets, whatever the file has.

    Args:
        shards: The file of each row.
        batches: The record batch of each row.
    """

    def __init__(self, layout: Layout, files: Files, shards: Array, batches: Array, request: Request) -> None:
        self._layout = layout
        self._files = files
        self._shards = shards
        self._batches = batches
        self._request = request
        self._all_rows = np.arange(len(batches))

    def numbers(self, node: Node, spans: Spans, dtype: np.dtype[Any]) -> Array:
        """A finished column, for a node of numbers with no nulls and one value a row."""
        column = self._request.memory.column((len(spans.starts),), dtype)
        starts = self._place(node, _VALUES, spans.starts * dtype.itemsize, dtype.itemsize, self._all_rows)
        self._files.read(self._shards, starts, Blobs.rows_of(column), self._request.stopped)
        return column

    def field(self, parents: list[Node], node: Node, spans: Spans) -> Any:
        """The values of a node below some structs. Where one of those is null, so is the value."""
        valid = None
        for parent in parents:
            valid = _both(valid, self._validity(parent, spans))
        return self._array(node, spans, valid)

    def _array(self, node: Node, spans: Spans, valid_parents: Array | None = None) -> Any:
        kind = node.kind
        is_outside = spans.starts + spans.counts > self._layout.lengths[node.number][self._batches]
        _require_none(is_outside, self._all_rows, "a list in it reaches beyond its values")
        _require_none(
            spans.counts > MAX_SAMPLE_BYTES, self._all_rows, "a list in it is above the limit of 2**31 values"
        )
        length = int(spans.counts.sum())
        if pa.types.is_null(kind):
            return pa.nulls(length)
        valid = _both(valid_parents, self._validity(node, spans))
        validity = None if valid is None else _as_bits(valid)

        if pa.types.is_struct(kind):
            children = [self._array(child, spans) for child in node.children]
            fields = [(child.name, array.type) for child, array in zip(node.children, children, strict=True)]
            return pa.Array.from_buffers(pa.struct(fields), length, [validity], children=children)
        if pa.types.is_fixed_size_list(kind):
            items = self._array(node.children[0], Spans(spans.starts * kind.list_size, spans.counts * kind.list_size))
            return pa.Array.from_buffers(pa.list_(items.type, kind.list_size), length, [validity], children=[items])
        if pa.types.is_boolean(kind):
            values = self._bits(node, _VALUES, spans, self._all_rows)
            return pa.Array.from_buffers(kind, length, [validity, _as_bits(values)])
        if is_view(kind):
            return self._byte_strings(kind, spans, validity, *self._viewed_data(node, spans, valid))
        if kind.id not in _OFFSET_TYPES:
            values = self._fixed_width(node, spans, kind.bit_width // 8)
            return pa.Array.from_buffers(kind, length, [validity, pa.py_buffer(values)])

        inner, lengths = self._offsets(node, spans)
        if node.children:
            items = self._array(node.children[0], inner)
            buffers = [validity, pa.py_buffer(offsets_from(lengths))]
            return pa.Array.from_buffers(pa.large_list(items.type), length, buffers, children=[items])
        data = self._read(node, _DATA, inner.starts, inner.counts, self._all_rows, self._request.memory)
        return self._byte_strings(kind, spans, validity, data, lengths)

    def _byte_strings(self, kind: Any, spans: Spans, validity: Any, data: Array, lengths: Array) -> Any:
        buffers = [validity, pa.py_buffer(offsets_from(lengths)), pa.py_buffer(data)]
        if kind not in _TEXT_TYPES:
            return pa.Array.from_buffers(pa.large_binary(), len(lengths), buffers)
        texts = pa.Array.from_buffers(pa.large_string(), len(lengths), buffers)
        if not _is_valid(texts):
            first_bad = next(index for index in range(len(texts)) if not _is_valid(texts.slice(index, 1)))
            raise RowError(self._all_rows.repeat(spans.counts)[first_bad], "its text is not UTF-8")
        return texts

    def _fixed_width(self, node: Node, spans: Spans, width: int) -> Array:
        return self._read(node, _VALUES, spans.starts * width, spans.counts * width, self._all_rows)

    def _offsets(self, node: Node, spans: Spans) -> tuple[Spans, Array]:
        """What each row's values hold, and the length of each value."""
        dtype = _OFFSET_TYPES[node.kind.id]
        rows = np.flatnonzero(spans.counts)  # An empty array may store no offset at all.
        counts = spans.counts[rows] + 1
        stored = self._read(node, _VALUES, spans.starts[rows] * dtype.itemsize, counts * dtype.itemsize, rows)
        offsets = stored.view(dtype).astype(np.int64)
        lasts = counts.cumsum() - 1
        firsts = lasts - counts + 1
        lengths = np.delete(np.diff(offsets), lasts[:-1])
        if offsets.min(initial=0) < 0 or offsets.max(initial=0) > 2**48:
            _require_none((offsets < 0) | (offsets > 2**48), rows.repeat(counts), "it has an impossible offset")
        if lengths.min(initial=0) < 0:
            _require_none(lengths < 0, rows.repeat(counts - 1), "a value in it ends before it starts")
        inner = Spans(np.zeros_like(spans.starts), np.zeros_like(spans.counts))
        inner.starts[rows] = offsets[firsts]
        inner.counts[rows] = offsets[lasts] - offsets[firsts]
        return inner, lengths

    def _viewed_data(self, node: Node, spans: Spans, valid: Array | None) -> tuple[Array, Array]:
        """The bytes of the values, and the length of each. A short value lies in its view, after its length."""
        views = self._fixed_width(node, spans, _VIEW_BYTES).view("<i4").reshape(-1, 4).astype(np.int64)
        lengths, _, data_buffers, data_offsets = views.T.copy()
        if valid is not None:
            lengths[~valid] = 0
        rows = self._all_rows.repeat(spans.counts)
        is_inline = lengths <= _LONGEST_INLINE
        first_buffers = self._layout.first_buffers[node.number : node.number + 2, self._batches[rows]]
        data_buffer_counts = first_buffers[1] - first_buffers[0] - _DATA
        is_astray = (data_buffers < 0) | (data_buffers >= data_buffer_counts) | (data_offsets < 0)
        _require_none((lengths < 0) | (is_astray & ~is_inline), rows, "a view in it leads nowhere")

        own_offsets = (spans.starts[rows] + numbered_within(spans.counts)) * _VIEW_BYTES + 4
        buffers = np.where(is_inline, _VALUES, _DATA + data_buffers)
        offsets = np.where(is_inline, own_offsets, data_offsets)
        return self._read(node, buffers, offsets, lengths, rows, self._request.memory), lengths

    def _validity(self, node: Node, spans: Spans) -> Array | None:
        """None if no value is null. A batch without nulls stores no bits."""
        if not self._layout.has_nulls[node.number]:
            return None
        may_be_null = self._layout.null_counts[node.number][self._batches] > 0
        rows = np.flatnonzero(may_be_null)
        valid = np.ones(spans.counts.sum(), bool)
        some_spans = Spans(spans.starts[rows], spans.counts[rows])
        valid[may_be_null.repeat(spans.counts)] = self._bits(node, _VALIDITY, some_spans, rows)
        return valid

    def _bits(self, node: Node, buffer: int, spans: Spans, rows: Array) -> Array:
        first_bytes = spans.starts // 8
        byte_counts = (spans.starts + spans.counts + 7) // 8 - first_bytes
        bits = np.unpackbits(self._read(node, buffer, first_bytes, byte_counts, rows), bitorder="little")
        first_bits = 8 * offsets_from(byte_counts)[:-1] + spans.starts % 8
        return bits[first_bits.repeat(spans.counts) + numbered_within(spans.counts)].view(bool)

    def _place(self, node: Node, buffer: int | Array, offsets: Array, lengths: int | Array, rows: Array) -> Array:
        """Where these ranges of the node's buffer start in their files."""
        buffers = self._layout.first_buffers[node.number][self._batches[rows]] + buffer
        is_outside = offsets + lengths > self._layout.buffer_lengths[buffers]
        _require_none(is_outside, rows, "a value in it reaches beyond its buffer")
        return self._layout.buffer_starts[buffers] + offsets

    def _read(
        self, node: Node, buffer: int | Array, offsets: Array, lengths: Array, rows: Array, memory: Memory = HEAP
    ) -> Array:
        """The ranges end to end. `rows` has the row that each belongs to."""
        starts = self._place(node, buffer, offsets, lengths, rows)
        if not lengths.any():
            return np.empty(0, np.uint8)
        if lengths.max() > MAX_SAMPLE_BYTES:
            raise RowError(rows[lengths.argmax()], f"it has {lengths.max():,} bytes, and the limit is 2 GiB")
        with blaming_rows(rows):
            into = Blobs.empty(lengths, memory)
            return self._files.read(self._shards[rows], starts, into, self._request.stopped).buffer


def _require_none(is_damaged: Array, rows: Array, cause: str) -> None:
    if is_damaged.any():
        raise RowError(rows[is_damaged.argmax()], f"its record batch is damaged: {cause}")


def _both(first: Array | None, second: Array | None) -> Array | None:
    if first is None:
        return second
    return first if second is None else first & second


def _as_bits(values: Array) -> Any:
    return pa.py_buffer(np.packbits(values, bitorder="little"))


def _is_valid(array: Any) -> bool:
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
