"""Where the buffers of each column lie in the record batches of files that have one schema."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._sources.arrow.flatbuffers import DamagedMetadata
from headrace._sources.arrow.messages import Batch
from headrace._sources.parquet.leaves import with_inner_types


class Node(NamedTuple):
    """An array of a record batch: a column, or a descendant of one."""

    number: int
    """Its place among the batch's nodes."""
    name: str
    kind: Any
    """Its type, with no extension around it or within it."""
    children: tuple["Node", ...]

    def with_descendants(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.with_descendants()

    def child(self, name: str) -> "Node":
        return next(child for child in self.children if child.name == name)


def nodes_of(fields: Sequence[Any], first_number: int = 0) -> list[Node]:
    nodes = []
    number = first_number
    for field in fields:
        kind = storage_of(field.type)
        children = nodes_of([kind.field(index) for index in range(kind.num_fields)], number + 1)
        nodes.append(Node(number, field.name, kind, tuple(children)))
        number += len(list(nodes[-1].with_descendants()))
    return nodes


def storage_of(kind: Any) -> Any:
    """Without the extensions that a library may have registered, so that a type is the same in every process."""
    if isinstance(kind, pa.BaseExtensionType):
        return storage_of(kind.storage_type)
    return with_inner_types(kind, storage_of)


def is_view(kind: Any) -> bool:
    return pa.types.is_string_view(kind) or pa.types.is_binary_view(kind)


def lacks_validity(kind: Any) -> bool:
    """pyarrow counts a buffer of validity bits for these types too, but a file stores none."""
    return pa.types.is_null(kind) or pa.types.is_union(kind) or pa.types.is_run_end_encoded(kind)


class Layout:
    """Batches are numbered as they are given. Raises `DamagedMetadata` if one does not fit the schema."""

    def __init__(self, columns: Sequence[Node], batches: Sequence[Batch]) -> None:
        nodes = [node for column in columns for node in column.with_descendants()]
        views = [node.number for node in nodes if is_view(node.kind)]
        usual_counts = np.array([node.kind.num_buffers - lacks_validity(node.kind) for node in nodes], np.int64)
        column_numbers = [column.number for column in columns]

        self.lengths = np.empty((len(nodes), len(batches)), np.int64)
        """By node and batch, as are the next two."""
        self.null_counts = np.empty_like(self.lengths)
        self.first_buffers = np.empty((len(nodes) + 1, len(batches)), np.int64)
        """Places in `buffer_starts`. The buffers of a node end where those of the next begin."""
        buffers_so_far = 0
        for number, batch in enumerate(batches):
            if len(batch.nodes) != len(nodes) or len(batch.data_buffer_counts) != len(views):
                raise DamagedMetadata("a record batch has other columns than the schema")
            counts = usual_counts.copy()
            counts[views] += batch.data_buffer_counts.clip(0, len(batch.buffers))
            if counts.sum() != len(batch.buffers):
                raise DamagedMetadata("a record batch has other buffers than its columns need")
            if np.any(batch.nodes[column_numbers, 0] != batch.rows):
                raise DamagedMetadata("the columns of a record batch differ in length")
            self.lengths[:, number], self.null_counts[:, number] = batch.nodes.T
            self.first_buffers[:, number] = buffers_so_far + offsets_from(counts)
            buffers_so_far += len(batch.buffers)

        buffers = np.concatenate([np.empty((0, 2), np.int64), *(batch.buffers for batch in batches)])
        self.buffer_starts, self.buffer_lengths = buffers.T.copy()
        self.has_nulls: Array = np.count_nonzero(self.null_counts, axis=1) > 0
        """By node."""
        self.codecs = [batch.codec for batch in batches]

    def buffers_of(self, node: Node, batch: int) -> range:
        """Without those of its descendants."""
        return range(self.first_buffers[node.number, batch], self.first_buffers[node.number + 1, batch])

    def extents(self, node: Node, batches: Array) -> tuple[Array, Array]:
        """For each batch, the start and the length of the stretch of its file with the node and its descendants."""
        *_, last_node = node.with_descendants()
        firsts = self.first_buffers[node.number, batches]
        ends = self.first_buffers[last_node.number + 1, batches]
        if not np.all(firsts < ends):  # A column of the type null has no buffers.
            return np.zeros_like(batches), np.zeros_like(batches)
        starts = self.buffer_starts[firsts]
        stops = self.buffer_starts[ends - 1] + self.buffer_lengths[ends - 1]
        return starts, np.maximum(stops - starts, 0)
