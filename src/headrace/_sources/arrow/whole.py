"""Reads a whole column of one record batch. That is the only way for compressed batches and for dictionaries."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from headrace._core.memory import Array
from headrace._sources.arrow.flatbuffers import DamagedMetadata
from headrace._sources.arrow.layout import Layout, Node, lacks_validity, nodes_of
from headrace._sources.arrow.messages import Dictionary
from headrace._sources.parquet.grouped import DamagedGroup

MAX_INFLATED_BUFFER_BYTES = 2**32
# A byte of a frame cannot stand for more than so many.
_MAX_RATIOS = {"lz4": 256, "zstd": 2**15}
_NOT_COMPRESSED = -1

ReadBytes = Callable[[int, int], Array]
"""Takes an offset in the file, and a length."""


def whole_array(
    layout: Layout, node: Node, batch: int, read: ReadBytes, dictionary_of: Callable[[Node], Any] | None
) -> Any:
    """It has been validated, so that no offset in it leads outside its buffers."""
    buffers: list[Any] = [None] if lacks_validity(node.kind) else []
    for number in layout.buffers_of(node, batch):
        stored = read(int(layout.buffer_starts[number]), int(layout.buffer_lengths[number]))
        buffers.append(_inflated(stored, layout.codecs[batch]))
    length = int(layout.lengths[node.number, batch])
    null_count = int(layout.null_counts[node.number, batch])
    if not null_count:
        buffers[0] = None
    if pa.types.is_null(node.kind):
        return pa.nulls(length)
    if pa.types.is_dictionary(node.kind):
        if dictionary_of is None:
            raise DamagedGroup("a dictionary within a dictionary is not supported")
        indices = pa.Array.from_buffers(node.kind.index_type, length, buffers, null_count)
        indices.validate(full=True)
        return pa.DictionaryArray.from_arrays(indices, dictionary_of(node), ordered=node.kind.ordered)
    children = [whole_array(layout, child, batch, read, dictionary_of) for child in node.children]
    array = pa.Array.from_buffers(node.kind, length, buffers, null_count, children=children or None)
    array.validate(full=True)
    return array


def _inflated(stored: Array, codec: str | None) -> Any:
    if codec is None or not len(stored):
        return pa.py_buffer(stored)
    size = int.from_bytes(stored[:8].tobytes(), "little", signed=True)
    frame = stored[8:]
    if size in (_NOT_COMPRESSED, 0):
        return pa.py_buffer(frame if size else b"")
    if not 0 < size <= len(frame) * _MAX_RATIOS[codec]:
        raise DamagedGroup(f"a buffer of {len(frame):,} bytes cannot inflate to the {size:,} that it claims")
    if size > MAX_INFLATED_BUFFER_BYTES:
        raise DamagedGroup(f"a buffer inflates to {size:,} bytes, and the limit is 4 GiB. Write smaller record batches")
    # Unlike `pa.decompress`, a stream tells how many bytes there really were.
    with pa.CompressedInputStream(pa.BufferReader(pa.py_buffer(frame)), codec) as stream:
        content = stream.read_buffer(size)
    if len(content) != size:
        raise DamagedGroup(f"a buffer inflates to {len(content):,} bytes, and not to the {size:,} that it claims")
    return content


class Dictionaries:
    """Those of one file. A stream may replace a dictionary between its batches, or add to it."""

    def __init__(self, columns: Sequence[Node], ids: Sequence[int], dictionaries: Sequence[Dictionary]) -> None:
        nodes = (node for column in columns for node in column.with_descendants())
        encoded = [node.number for node in nodes if pa.types.is_dictionary(node.kind)]
        self._id_of_node = dict(zip(encoded, ids, strict=True))
        self._dictionaries = dictionaries
        self._latest: dict[int, tuple[list[int], Any]] = {}
        """By id: the messages that were last asked for, and their values."""

    def values(self, node: Node, count: int, read: ReadBytes) -> Any:
        """As the file's first `count` dictionaries leave them."""
        id = self._id_of_node[node.number]
        numbers = list(self._current_messages(id, count))[::-1]
        latest = self._latest.get(id)
        if latest is not None and latest[0] == numbers:
            return latest[1]
        [values_node] = nodes_of([pa.field("values", node.kind.value_type)])
        try:
            layout = Layout([values_node], [self._dictionaries[number].values for number in numbers])
        except DamagedMetadata as error:
            raise DamagedGroup(f"in its dictionary, {error}") from None
        parts = [whole_array(layout, values_node, part, read, None) for part in range(len(numbers))]
        values = pa.concat_arrays(parts) if parts else pa.array([], values_node.kind)
        self._latest[id] = numbers, values
        return values

    def _current_messages(self, id: int, count: int) -> Iterator[int]:
        """From the last one back."""
        for number in reversed(range(count)):
            dictionary = self._dictionaries[number]
            if dictionary.id == id:
                yield number
                if not dictionary.is_delta:
                    return
