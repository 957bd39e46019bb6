"""The bytes and shapes of a column's samples. A chunk's header is read when the chunk is first needed."""

import threading
from typing import Any, NamedTuple

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.errors import RowError, blaming_rows
from headrace._core.memory import HEAP, Array
from headrace._core.ragged import offsets_from
from headrace._order.request import Request
from headrace._sources.deeplake.headers import NO_AXIS, CutShort, Header, header_of
from headrace._sources.deeplake.inflated import InflatedChunks
from headrace._sources.deeplake.layout import MAX_RANK, Chunk, Framing, Kind, StoredColumn
from headrace._sources.deeplake.lz4_data import inflated
from headrace._sources.deeplake.pictures import side_by_side
from headrace._sources.shapes import MAX_SAMPLE_BYTES
from headrace._storage.files import Files

# A guess at the size of a header. If it is too small, the whole chunk is read.
_HEADER_BYTES, _HEADER_BYTES_OF_SAMPLE = 1024, 40
# Reading headers in rounds bounds the memory for chunks that must be read whole.
_CHUNKS_AT_ONCE = 32
_UNKNOWN, _UNEVEN = -2, -1


class Spans(NamedTuple):
    chunks: Array
    starts: Array
    """In the chunk's file, or in its inflated content if it is compressed."""
    lengths: Array


class Samples:
    """Threads may load one header at the same time. They write the same values, and the stride last."""

    def __init__(self, column: StoredColumn) -> None:
        self._column = column
        chunks = column.chunks
        self._first_samples = offsets_from([chunk.samples for chunk in chunks])
        self._sizes = np.array([chunk.file.size for chunk in chunks], np.int64)
        self._are_compressed = np.array([chunk.compression is not None for chunk in chunks], bool)
        self._inflated = InflatedChunks(chunks) if self._are_compressed.any() else None
        count = int(self._first_samples[-1])
        self.files = Files([chunk.file for chunk in chunks], count)

        shape = column.type.shape
        has_fixed_shape = column.type.kind is Kind.NUMBERS and shape is not None and None not in shape
        self._fixed_shape = shape if has_fixed_shape else None
        is_uniform = has_fixed_shape and not column.has_lz4_samples
        guesses = _HEADER_BYTES + np.diff(self._first_samples) * (0 if is_uniform else _HEADER_BYTES_OF_SAMPLE)
        self._head_sizes = np.where(self._are_compressed, self._sizes, np.minimum(guesses, self._sizes))

        self._strides = np.full(len(chunks), _UNKNOWN)
        """For each chunk, the size of its samples if they all have one and lie end to end."""
        self._first_starts = np.zeros(len(chunks), np.int64)
        # These take memory only where they are written: for uneven chunks, and for shapes that vary.
        self._starts = np.zeros(count, np.int64)
        self._lengths = np.zeros(count, np.int32)
        self._keeps_shapes = column.type.kind in (Kind.NUMBERS, Kind.POLYGONS) and not has_fixed_shape
        self._shapes = np.zeros((count, len(shape or ()) or MAX_RANK) if self._keeps_shapes else (0, 0), np.int32)

    def __reduce__(self) -> tuple[Any, ...]:
        return Samples, (self._column,)

    def _chunks_of(self, samples: Array) -> Array:
        return self._first_samples[1:].searchsorted(samples, side="right")

    def locate(self, samples: Array, stopped: threading.Event | None) -> Spans:
        chunks = self._chunks_of(samples)
        strides = self._strides[chunks]
        if strides.min(initial=0) == _UNKNOWN:
            self._load_headers(chunks, stopped)
            strides = self._strides[chunks]
        return self._spans(samples, chunks, strides)

    def _spans(self, samples: Array, chunks: Array, strides: Array) -> Spans:
        starts = self._first_starts[chunks] + (samples - self._first_samples[chunks]) * strides
        if strides.min(initial=0) >= 0:
            return Spans(chunks, starts, strides)
        are_even = strides >= 0
        starts = np.where(are_even, starts, self._starts[samples])
        return Spans(chunks, starts, np.where(are_even, strides, self._lengths[samples]))

    def shapes(self, samples: Array) -> Array:
        """Of samples that were located, in a column whose shapes vary."""
        return self._shapes[samples]

    def read(self, spans: Spans, into: Blobs, stopped: threading.Event | None) -> Blobs:
        """The samples as they are stored, apart from the compression of their chunks."""
        if self._inflated is None:
            return self.files.read(spans.chunks, spans.starts, into, stopped)
        are_compressed = self._are_compressed[spans.chunks]
        if not are_compressed.all():
            plain = np.flatnonzero(~are_compressed)
            with blaming_rows(plain):
                self.files.read(spans.chunks[plain], spans.starts[plain], into[plain], stopped)
        packed = np.flatnonzero(are_compressed)
        for lost in self._inflated.copy(spans.chunks[packed], spans.starts[packed], into[packed]):
            rows = packed[lost]
            with blaming_rows(rows):
                content = self._load_whole(int(spans.chunks[rows[0]]), stopped)
            again = Blobs(np.frombuffer(content, np.uint8), spans.starts[rows], spans.lengths[rows])
            _native.copy_blobs(again.arrays, into[rows].arrays)
        return into

    def start_downloads(self, samples: Array, request: Request, fits: bool) -> None:
        """Where a header is yet to come, a sample is taken to lie at its share of the chunk."""
        chunks = self._chunks_of(samples)
        strides = self._strides[chunks]
        _, starts, lengths = self._spans(samples, chunks, strides)
        are_unknown = strides == _UNKNOWN
        firsts = self._first_samples[chunks]
        mean_sizes = self._sizes[chunks] / (self._first_samples[chunks + 1] - firsts)
        guessed_starts = ((samples - firsts) * mean_sizes).astype(np.int64)
        guessed_ends = np.minimum(np.ceil((samples - firsts + 1) * mean_sizes).astype(np.int64), self._sizes[chunks])
        starts = np.where(are_unknown, guessed_starts, starts)
        lengths = np.where(are_unknown, guessed_ends - guessed_starts, lengths)
        lengths[self._are_compressed[chunks]] = 0  # Such a chunk comes whole, with its header.

        heads = np.unique(chunks[are_unknown])
        self.files.start_downloads(
            np.concatenate([heads, chunks]),
            np.concatenate([np.zeros_like(heads), starts]),
            np.concatenate([self._head_sizes[heads], lengths]),
            request.stopped,
            fits,
        )

    def _load_headers(self, chunks: Array, stopped: threading.Event | None) -> None:
        """Blames the first row whose chunk is damaged."""
        first_rows = np.sort(np.unique(chunks, return_index=True)[1])
        first_rows = first_rows[self._strides[chunks[first_rows]] == _UNKNOWN]
        for begin in range(0, len(first_rows), _CHUNKS_AT_ONCE):
            rows = first_rows[begin : begin + _CHUNKS_AT_ONCE]
            numbers = chunks[rows]
            with blaming_rows(rows):
                heads = self._first_bytes(numbers, self._head_sizes[numbers], stopped)
            for row, number, head in zip(rows.tolist(), numbers.tolist(), heads, strict=True):
                if self._strides[number] != _UNKNOWN:  # Another thread was faster.
                    continue
                with blaming_rows([row]):
                    if self._load(number, head) is None:
                        self._load_whole(number, stopped)

    def _first_bytes(self, numbers: Array, sizes: Array, stopped: threading.Event | None) -> list[bytes]:
        if sizes.max() > MAX_SAMPLE_BYTES:
            raise RowError(sizes.argmax(), "its chunk must be read whole, and is above the limit of 2 GiB")
        return self.files.read(numbers, np.zeros_like(numbers), Blobs.empty(sizes, HEAP), stopped).tolist()

    def _load_whole(self, number: int, stopped: threading.Event | None) -> bytes:
        numbers = np.array([number])
        (whole,) = self._first_bytes(numbers, self._sizes[numbers], stopped)
        return self._load(number, whole) or b""

    def _load(self, number: int, head: bytes) -> bytes | None:
        """Returns the inflated content, which is empty for a plain chunk. None if the head is too short."""
        chunk = self._column.chunks[number]
        dtype = self._column.type.dtype
        try:
            header = header_of(chunk, head, 1 if dtype is None else dtype.itemsize)
            if chunk.compression is None:
                content = b""
                header = _within(header, chunk, chunk.file.size - header.size)
                header = header._replace(starts=header.starts + header.size)
            else:
                header, content = _unpacked(header, chunk, head[header.size :], dtype)
                header = _within(header, chunk, len(content))
            self._note_shapes(number, header)
        except ValueError as error:
            if isinstance(error, CutShort) and len(head) < chunk.file.size:
                return None
            raise RowError(0, f"its chunk {chunk.file} is damaged or unsupported: {error}") from None
        if self._inflated and chunk.compression:
            self._inflated.keep(number, content)
        self._note_spans(number, header)
        return content

    def _note_shapes(self, number: int, header: Header) -> None:
        if self._column.chunks[number].is_tile:  # The tiling gives the shape.
            return
        shapes = header.shapes[:, : (header.shapes != NO_AXIS).sum(axis=1).max(initial=0)]
        if self._fixed_shape is not None:
            _require_shape(shapes[header.lengths > 0], self._fixed_shape)
        if self._keeps_shapes:
            width = self._shapes.shape[1]
            if shapes.shape[1] > width or ((shapes < NO_AXIS) | (shapes >= 2**31)).any():
                raise ValueError(f"its samples have shapes that do not fit {self._column.type.shape}")
            padded = np.pad(shapes, ((0, 0), (0, width - shapes.shape[1])), constant_values=NO_AXIS)
            self._shapes[self._first_samples[number] : self._first_samples[number + 1]] = padded

    def _note_spans(self, number: int, header: Header) -> None:
        stride = int(header.lengths[0])
        if (header.lengths == stride).all() and (np.diff(header.starts) == stride).all():
            self._first_starts[number] = header.starts[0]
            self._strides[number] = stride
            return
        samples = slice(self._first_samples[number], self._first_samples[number + 1])
        self._starts[samples] = header.starts
        self._lengths[samples] = header.lengths
        self._strides[number] = _UNEVEN


def _unpacked(header: Header, chunk: Chunk, packed: bytes, dtype: Any) -> tuple[Header, bytes]:
    if chunk.compression == "lz4":
        return header, inflated(packed)
    if chunk.is_tile and not packed:
        return header, b""
    samples = [pixels.astype(dtype).tobytes() for pixels in side_by_side(packed, header.shapes)]
    joined = Blobs.of(samples)
    return header._replace(starts=joined.starts, lengths=joined.lengths), joined.buffer.tobytes()


def _within(header: Header, chunk: Chunk, data_bytes: int) -> Header:
    if chunk.is_tile and (header.lengths[0] < 0 or not data_bytes):  # A tile that was never written has no data.
        header = header._replace(starts=np.zeros(1, np.int64), lengths=np.array([data_bytes]))
    starts, lengths = header.starts, header.lengths
    if ((starts < 0) | (lengths < 0) | (starts > data_bytes - lengths)).any():
        raise ValueError("it is shorter than its header says")
    if lengths.max() >= MAX_SAMPLE_BYTES:
        raise ValueError(f"it has a sample of {lengths.max():,} bytes, and the limit is 2 GiB")
    is_serialized_array = chunk.framing is Framing.ARRAY
    if is_serialized_array and starts[-1] + lengths[-1] != data_bytes:
        raise ValueError("it is longer than its header says")
    return header


def _require_shape(shapes: Array, expected: tuple[int | None, ...]) -> None:
    """Deep Lake 3 stores a scalar with the shape (1,)."""
    if not len(shapes):
        return
    first = tuple(shapes[0].tolist())
    if first not in (expected, (*expected, 1)) or (shapes != shapes[0]).any():
        raise ValueError(f"its samples do not all have their column's shape, {expected}")
