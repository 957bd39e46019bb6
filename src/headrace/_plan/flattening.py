"""`unbatch` and `flat_map`, which make several samples of one.

A stage readies each sample to be taken apart, and counts its items in the column `MEASURE`. If all samples have the
same count, a `Flattened` node finds each item by arithmetic. Otherwise a `FlattenedStream` reads them in order.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from headrace._core.columns import (
    MISSING,
    Column,
    Columns,
    RaggedRow,
    approximate_bytes,
    column_from,
    columns_from,
    detached,
    samples_from,
    take,
)
from headrace._core.errors import Origin, RowError, blaming_rows, require_columns
from headrace._core.memory import HEAP, Array, Memory
from headrace._core.ragged import Ragged, numbered_within
from headrace._core.schema import UNKNOWN, Feature, Schema
from headrace._ops.op import name_of
from headrace._order.request import Request
from headrace._order.shuffle import Shuffle
from headrace._plan.measuring import MEASURE
from headrace._plan.nodes import Node
from headrace._plan.stages import Map, Stage, Wanted, is_ragged_row
from headrace._plan.unindexed import UnindexedStream
from headrace._sources.chunks import Chunk, FindOrigins
from headrace._sources.stream import Stream
from headrace._sources.tape import Mark
from headrace._users_code.asking import keywords_for_rows
from headrace._users_code.calling import calling

_SAMPLES = "\0samples"
# Stands in for the length of an endless input, where rounds are numbered.
_MANY_SAMPLES = 2**40 + 15


class Flattening(Stage):
    count: int | None
    """The items of every sample, if that is known."""

    @abstractmethod
    def item_features(self, known: Schema) -> Schema:
        """Takes the features of its own result."""

    @abstractmethod
    def items(self, columns: Columns, rows: Array, places: Array, memory: Memory) -> Columns:
        """Takes its own result, and returns the item at each of these places in each of these rows."""

    @property
    @abstractmethod
    def stored_name(self) -> str:
        """It is part of saved states, so its form must never change."""


@dataclass(frozen=True, eq=False)
class Unbatch(Flattening):
    parts: Mapping[str, Feature]
    """The columns that it cuts along their first axis, and the feature of one item of each."""
    count: int | None

    def output(self, schema: Schema | None) -> Schema | None:
        if schema is None:
            return None
        require_columns(self.parts, schema)
        return {**schema, MEASURE: UNKNOWN}

    def pruned(self, wanted: Wanted) -> tuple[Stage, Wanted]:
        if wanted is None or self.count is None:
            return self, None if wanted is None else wanted.union(self.parts)
        return replace(self, parts={name: part for name, part in self.parts.items() if name in wanted}), wanted

    def run(self, columns: Columns, schema: Schema | None, request: Request) -> Columns:
        require_columns(self.parts, columns)
        counts = None if self.count is None else np.full(len(request.positions), self.count)
        for name in self.parts:
            own = _lengths(name, columns[name])
            counts = own if counts is None else counts
            if (own != counts).any():
                row = (own != counts).argmax()
                cause = f"unbatch() needs {counts[row]} items here, but there are {own[row]}"
                raise RowError(row, f"{cause}. Name only columns of one length, as in unbatch('frames')", name)
        assert counts is not None
        return {**columns, MEASURE: counts}

    def item_features(self, known: Schema) -> Schema:
        return {name: self.parts.get(name, feature) for name, feature in known.items() if name != MEASURE}

    def items(self, columns: Columns, rows: Array, places: Array, memory: Memory) -> Columns:
        items: Columns = {}
        for name, column in columns.items():
            if name == MEASURE:
                continue
            if name in self.parts:
                items[name] = _items_of(column, rows, places, memory, self.parts[name])
            elif isinstance(column, list):  # A function may change one copy in place.
                items[name] = [detached(column[row]) for row in rows.tolist()]
            else:
                items[name] = take(column, rows, memory)
        return items

    @property
    def stored_name(self) -> str:
        return f"unbatch {sorted(self.parts)} {self.count}"

    def __str__(self) -> str:
        return f"unbatch({', '.join(self.parts)})"


def _lengths(name: str, column: Column) -> Array:
    if isinstance(column, Ragged):
        return np.asarray(column.lengths)
    if isinstance(column, np.ndarray) and column.ndim > 1:
        return np.full(len(column), column.shape[1])
    lengths = []
    for row, value in enumerate(column):
        is_array = isinstance(value, np.ndarray) and value.ndim > 0
        if not (is_array or isinstance(value, list | tuple | Ragged)):
            what = "the sample lacks it" if value is MISSING else f"it is one {type(value).__name__}"
            raise RowError(row, f"unbatch() needs an array or a list, but {what}", name)
        lengths.append(len(value))
    return np.array(lengths)


def _items_of(column: Any, rows: Array, places: Array, memory: Memory, feature: Feature) -> Column:
    if isinstance(column, np.ndarray):
        count = column.shape[1]
        return take(column.reshape(len(column) * count, *column.shape[2:]), rows * count + places, memory)
    if isinstance(column, Ragged):
        return take(column.values, column.offsets[rows] + places, memory)
    values = []
    for row, place in zip(rows.tolist(), places.tolist(), strict=True):
        value = detached(column[row][place])
        values.append(np.asarray(value) if type(value) is RaggedRow else value)  # Only the cut axis was ragged.
    return column_from(values, memory, feature)


class _Samples:
    """What `flat_map` made of one sample. Nothing takes it for an array, as it would a list."""

    def __init__(self, each: list[dict[str, Any]], known: Schema) -> None:
        self.each = each
        self.known = known
        """Says what an empty list is a list of."""

    @property
    def nbytes(self) -> int:
        return sum(approximate_bytes(value) for sample in self.each for value in sample.values())


@dataclass(frozen=True, eq=False)
class FlatMap(Map, Flattening):
    count: int | None = field(default=None, kw_only=True)

    def output(self, schema: Schema | None) -> Schema | None:
        return None if self.features is None else {_SAMPLES: Feature(object, None), MEASURE: UNKNOWN}

    def run(self, columns: Columns, schema: Schema | None, request: Request) -> Columns:
        samples = samples_from(columns, len(request.positions))
        keywords = keywords_for_rows(request, self.ordinal, self.wants_epoch)
        results = []
        with calling(request, *self.users_code) as before_call:
            for row, sample in enumerate(samples):
                before_call(row)
                ragged = _ragged_values(sample, columns, row, schema or {})
                try:
                    each = self._collected(self.function(sample, **keywords[row]), ragged)
                except Exception as error:
                    raise RowError(row, error) from None
                results.append(_Samples(each, self.features or schema or {}))
        return {_SAMPLES: results, MEASURE: np.array([len(result.each) for result in results])}

    def _collected(self, results: Any, ragged: dict[str, Array]) -> list[dict[str, Any]]:
        """`ragged` has the sample's values whose batches stay ragged, if the function passes them on."""
        if isinstance(results, Mapping | str | bytes) or not isinstance(results, Iterable):
            raise TypeError(
                f"{self} must yield dicts of columns, or return a list of them: got {type(results).__name__}"
            )
        each: list[dict[str, Any]] = []
        for result in results:
            if len(each) == self.count:
                raise ValueError(f"{self} gave more samples than count={self.count}")
            sample = self._checked(result)
            for name, value in sample.items():
                copy = detached(value)  # A generator may change its arrays for the next sample.
                sample[name] = copy.view(RaggedRow) if name in ragged and value is ragged[name] else copy
            each.append(sample)
        if self.count is not None and len(each) < self.count:
            raise ValueError(f"{self} gave {len(each)} samples, and not count={self.count}")
        return each

    def item_features(self, known: Schema) -> Schema:
        return self.features or {}

    def items(self, columns: Columns, rows: Array, places: Array, memory: Memory) -> Columns:
        results = columns[_SAMPLES]
        assert isinstance(results, list)
        samples = [results[row].each[place] for row, place in zip(rows.tolist(), places.tolist(), strict=True)]
        items = columns_from(samples, memory, results[rows[0]].known)
        # One item may be asked for twice.
        return {name: detached(column) if isinstance(column, list) else column for name, column in items.items()}

    @property
    def stored_name(self) -> str:
        return f"flat_map {self.count}"

    def __str__(self) -> str:
        return f"flat_map({name_of(self.function)})"


def _ragged_values(sample: dict[str, Any], columns: Columns, row: int, known: Schema) -> dict[str, Array]:
    arrays = {name: value for name, value in sample.items() if isinstance(value, np.ndarray)}
    return {name: value for name, value in arrays.items() if is_ragged_row(columns[name], row, known.get(name))}


class Flattened(Node):
    """For a fixed count. Its input ends with the stage `flattening`."""

    def __init__(self, below: Node, flattening: Flattening) -> None:
        assert flattening.count is not None
        self.below = below
        self.flattening = flattening
        self.count = flattening.count
        self.inputs, self.classes = (below,), below.classes
        self.length = None if below.length is None else below.length * self.count
        self.schema = None if below.schema is None else self.features
        self.stored_name = flattening.stored_name

    @property
    def features(self) -> Schema:
        return self.flattening.item_features(self.below.features)

    def for_wholes(self, request: Request) -> Request:
        """Asks for the sample that each row is an item of.

        Its draws follow its own position and round, so that its items fit each other wherever they end up.
        """
        positions = request.positions // self.count
        final_positions = positions + request.cycles * (self.below.length or _MANY_SAMPLES)
        return request._replace(positions=positions, final_positions=final_positions, slots=None)

    def fetch(self, request: Request) -> Columns:
        wholes = self.for_wholes(request)
        first_rows, whole_of_row = _distinct(wholes)
        with blaming_rows(first_rows):
            columns = self.below.fetch(wholes.rows(first_rows))
        return self.flattening.items(columns, whole_of_row, request.positions % self.count, request.memory)

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        return self.below.origins(self.for_wholes(request), column)

    @property
    def record_count(self) -> int:
        return self.below.record_count * self.count

    def records(self, request: Request) -> Array:
        return self.below.records(self.for_wholes(request)) * self.count + request.positions % self.count

    def stamps(self, request: Request) -> Array:
        return self.below.stamps(self.for_wholes(request))

    def start_downloads(self, request: Request, fits: bool) -> None:
        self.below.start_downloads(self.for_wholes(request), fits)

    def over(self, inputs: Sequence[Node]) -> Node:
        return Flattened(inputs[0], self.flattening)

    def __str__(self) -> str:
        return str(self.flattening)


def _distinct(request: Request) -> tuple[Array, Array]:
    """The first row that asks for each sample, in order, and for every row the index of its sample among those."""
    identities = np.stack(np.broadcast_arrays(request.epochs, request.cycles, request.positions), axis=1)
    _, first_rows, sample_of_row = np.unique(identities, axis=0, return_index=True, return_inverse=True)
    in_order = np.sort(first_rows)
    return in_order, in_order.searchsorted(first_rows[sample_of_row.ravel()])


@dataclass(frozen=True, eq=False)
class FlattenedStream(UnindexedStream):
    """Its mark is how many items of a sample were given, and the mark before that sample."""

    _: KW_ONLY
    flattening: Flattening

    @property
    def features(self) -> Schema:
        return self.flattening.item_features(self.upstream.features)

    @property
    def _operator(self) -> str:
        return self.flattening.stored_name

    def _unedited_length(self) -> int | None:
        samples = self._below.length if self._below else self.upstream.length
        count = self.flattening.count
        return None if samples is None or count is None else samples * count

    def holds_objects(self, name: str) -> bool:
        if feature := self.features.get(name):
            return bool(feature.dtype == "object")
        return (
            isinstance(self.flattening, Unbatch) and name not in self.flattening.parts and super().holds_objects(name)
        )

    @property
    def lack_of_index(self) -> str:
        return f"which {self.upstream} lacks here. Call it before that, or see docs/views.md for what keeps an index."

    def shuffled(self, shuffle: Shuffle) -> Stream:
        """Shuffling the whole samples in its place would leave their items side by side."""
        raise TypeError(f"shuffle() needs an index, {self.lack_of_index}")

    def stand_in(self, columns: Columns, draw: float) -> dict[str, Any] | None:
        count = int(np.asarray(columns[MEASURE])[0])
        if not count:
            return None
        items = self.flattening.items(columns, np.array([0]), np.array([int(draw * count)]), HEAP)
        return samples_from(items, 1)[0]

    def _outputs(self, epoch: int, mark: Mark) -> Iterator[Chunk]:
        given = mark[0] if mark else 0
        start = mark[1:]
        for chunk in self._inputs(epoch, start):
            counts = np.asarray(chunk.columns[MEASURE])[chunk.rows]
            wholes = np.arange(len(counts)).repeat(counts)[given:]
            places = numbered_within(counts)[given:]
            bare = Chunk({}, chunk.rows, chunk.mark_at, chunk.origins_at)  # Marks must keep no data alive.
            if len(wholes):
                mark_at = partial(_mark_of_item, bare, start, counts, wholes, places)
                origins_at = partial(_origins_of_item, bare, wholes)
                yield Chunk(self._items_of(chunk, wholes, places), np.arange(len(wholes)), mark_at, origins_at)
            given, start = 0, chunk.mark_at(len(counts) - 1)

    def _items_of(self, chunk: Chunk, wholes: Array, places: Array) -> Columns:
        try:
            return self.flattening.items(chunk.columns, chunk.rows[wholes], places, HEAP)
        except RowError as error:
            whole = int(wholes[error.row])
            find_origins = chunk.origins_at(whole)
            origins = find_origins(error.column) if find_origins else [Origin(str(self), chunk.mark_at(whole)[0] - 1)]
            raise error.naming(origins) from None


def _mark_of_item(chunk: Chunk, start: Mark, counts: Array, wholes: Array, places: Array, index: int) -> Mark:
    whole = int(wholes[index])
    given = int(places[index]) + 1
    if given == counts[whole]:
        return (0, *chunk.mark_at(whole))
    return (given, *(chunk.mark_at(whole - 1) if whole else start))


def _origins_of_item(chunk: Chunk, wholes: Array, index: int) -> FindOrigins | None:
    return chunk.origins_at(int(wholes[index]))
