"""The node that starts a chain over an iterable. Its rows come with the request, as nothing can look them up."""

from collections.abc import Callable, Sequence

from headrace._core.columns import MISSING, Columns, column_from, columns_from, is_numbers, take
from headrace._core.errors import Origin, blaming_column
from headrace._core.memory import Array, Memory
from headrace._core.ragged import Ragged
from headrace._core.schema import UNKNOWN, Schema
from headrace._order.request import Request
from headrace._plan.nodes import Node
from headrace._sources.chunks import Stretch
from headrace._sources.stream import Stream


class ReadStream(Node):
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.inputs, self.length, self.schema, self.classes = (), None, stream.schema, stream.classes

    @property
    def features(self) -> Schema:
        return self.stream.features

    def fetch(self, request: Request) -> Columns:
        items = request.supplied
        if isinstance(items, Stretch):
            return self._fetch_from_stretch(items, request)
        rows = request.positions - items[0].first_row
        if not self.stream.batched:
            samples = [items[row].columns for row in rows.tolist()]
            return columns_from(samples, request.memory, self.features, self.stream.holds_objects)
        columns = {}
        for name, values in items[0].columns.items():
            is_listed = not (is_numbers(values) or isinstance(values, Ragged))
            taken = take(list(values) if is_listed else values, rows, request.memory)
            columns[name] = column_from(list(taken), request.memory) if is_listed else taken
        return columns

    def _fetch_from_stretch(self, stretch: Stretch, request: Request) -> Columns:
        """No order follows a stream, so the positions are consecutive."""
        first = int(request.positions[0]) - stretch.first_row
        columns = stretch[first : first + request.positions.size].columns(request.memory)
        return with_lists_stacked(columns, request.memory, self.features, self.stream.holds_objects)

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        position, items = int(request.positions[0]), request.supplied
        item = items[0 if self.stream.batched else position - items[0].first_row]
        return item.origins(column) if item.origins else [Origin(str(self), position)]

    def stamps(self, request: Request) -> Array:
        """Its items come with the request, so they cannot change."""
        return request.positions

    def over(self, inputs: Sequence[Node]) -> Node:
        return self

    def __str__(self) -> str:
        return str(self.stream)


def with_lists_stacked(
    columns: Columns, memory: Memory, known: Schema, holds_objects: Callable[[str], bool]
) -> Columns:
    """The values in a list may agree in shape, or all be missing, now that other samples are gone."""
    stacked: Columns = {}
    for name, column in columns.items():
        if not isinstance(column, list):
            stacked[name] = column
            continue
        kinds = set(map(type, column))
        if kinds == {type(MISSING)}:
            continue
        if kinds <= {str, bytes} or holds_objects(name):
            stacked[name] = column
            continue
        with blaming_column(name):
            stacked[name] = column_from(column, memory, known.get(name, UNKNOWN))
    return stacked


def stream_of(node: Node) -> Stream | None:
    while len(node.inputs) == 1:
        node = node.inputs[0]
    return node.stream if isinstance(node, ReadStream) else None


def over_stream(node: Node, stream: Stream) -> Node:
    """The same chain over another stream."""
    return node.over([over_stream(node.inputs[0], stream)]) if node.inputs else ReadStream(stream)
