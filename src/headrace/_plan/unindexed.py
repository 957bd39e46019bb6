"""`filter`, `pack` and `bucket` where no scan can settle them: streams that read the chain before them in order.

Samples pass in chunks. Each sample has a mark from which the stream can go on. Every layer puts one number before the
mark of the layer below it. Saved states hold marks, so their meaning must never change.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace._core.columns import Columns, samples_from, take
from headrace._core.errors import Origin, RowError
from headrace._core.memory import HEAP, Array
from headrace._core.schema import Schema
from headrace._order.keys import integers_below
from headrace._order.request import Request
from headrace._order.shuffle import Shuffle
from headrace._plan import reordering
from headrace._plan.grouping import Grouping, Groups
from headrace._plan.measuring import MEASURE
from headrace._plan.nodes import Apply, Node, Reorder
from headrace._plan.streamed import ReadStream, stream_of, with_lists_stacked
from headrace._plan.windows import Window
from headrace._sources.chunk_tape import ChunkTape
from headrace._sources.chunks import Chunk, Stretch, no_origins
from headrace._sources.reading import Reading, latest_bookmark
from headrace._sources.stream import Edit, Stream, Tapes, epoch_of_round
from headrace._sources.tape import Item, Mark, Tape

if TYPE_CHECKING:
    from headrace._plan.plan import Plan

# An endless dataset computes any position directly, so replacements are drawn from this many.
_ENDLESS_SPAN = 2**40
_GROUPS_AT_ONCE = 16
# A chunk of which a filter keeps less than this share is copied, so that the rest can be freed.
_SPARSE_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class UnindexedStream(Stream, ABC):
    """Its `iterable` is the chain before it, whose samples have the column `MEASURE`."""

    _: KW_ONLY
    reading: Reading = field(default_factory=Reading)

    @abstractmethod
    def _outputs(self, epoch: int, mark: Mark) -> Iterator[Chunk]: ...

    @property
    def upstream(self) -> Node:
        return self.iterable

    @cached_property
    def upstream_plan(self) -> "Plan":
        from headrace._plan.plan import Plan  # Its passes import this module.

        return Plan(self.upstream, None)

    @property
    def _below(self) -> Stream | None:
        return stream_of(self.upstream)

    def _inputs(self, epoch: int, mark: Mark) -> Iterator[Chunk]:
        assert self.reading.upstream, "only the engine reads a stream"
        return self.reading.upstream.chunks(self.upstream_plan, epoch, mark)

    @property
    def depth(self) -> int:
        return 1 + (self._below.depth if self._below else 0)

    @property
    def rests_on_index(self) -> bool:
        return self._below is None or self._below.rests_on_index

    @property
    def is_used_up_by_reading(self) -> bool:
        return self._below is not None and self._below.is_used_up_by_reading

    @property
    def features(self) -> Schema:
        return self.upstream.inputs[0].features

    @property
    def schema(self) -> Schema | None:
        return None if self.upstream.schema is None else self.features

    @property
    def classes(self) -> Sequence[str] | None:
        return self.upstream.classes

    @property
    def _name(self) -> str:
        return f"{self.upstream_plan.description}.{self.upstream}"

    @property
    def identity(self) -> str:
        return f"{self.upstream_plan.fingerprint}.{self._operator}{self.edits}"

    @property
    def _operator(self) -> str:
        return "filter"

    def _unedited_length(self) -> int | None:
        return None

    def holds_objects(self, name: str) -> bool:
        if feature := self.upstream.features.get(name):
            return bool(feature.dtype == "object")
        return bool(self._below and self._below.holds_objects(name))

    @property
    def lack_of_index(self) -> str:
        return (
            f"which {self.upstream} lacks here. Call it before that, or see docs/sequences.md for what keeps an index."
        )

    def shuffled(self, shuffle: Shuffle) -> Stream:
        """The samples are shuffled first, which gives the same ones with no buffer."""
        if self.edits:
            raise ValueError(f"After {self.upstream}, call shuffle() before take, skip and repeat.")
        return replace(self, iterable=reordering.shuffled(self.upstream, shuffle), _tapes=Tapes())

    def stand_in(self, columns: Columns, draw: float) -> dict[str, Any] | None:
        """A sample that it would make of this one row of its input, if any. `draw` chooses among several."""
        return None

    def _has_function_of_epoch(self) -> bool:
        if any(isinstance(node, Apply) and node.stage.wants_epoch for node in self.upstream.walk()):
            return True
        return isinstance(self._below, UnindexedStream) and self._below._has_function_of_epoch()

    def edited(self, name: str, amount: int | None) -> Stream:
        if name == "repeat" and self._has_function_of_epoch():
            raise ValueError(
                f"A function asks for the epoch, but after {self.upstream}, each round of repeat() would count as one. "
                f"Call repeat() before that."
            )
        return Stream.edited(self if name == "repeat" else self._pinned(), name, amount)

    def _pinned(self) -> "UnindexedStream":
        """As in `passes.number`, or two loaders with different seeds would get overlapping parts."""

        def pinned(node: Node) -> Node:
            if isinstance(node, ReadStream) and isinstance(node.stream, UnindexedStream):
                return ReadStream(node.stream._pinned())
            if isinstance(node, Reorder) and isinstance(order := node.order, Shuffle) and not order.reshuffle:
                return Reorder(pinned(node.below), replace(order, seed=order.seed or 0))
            return node.over([pinned(below) for below in node.inputs]) if node.varies or stream_of(node) else node

        return replace(self, iterable=pinned(self.upstream), _tapes=Tapes())

    def for_loader(self, reading: Reading) -> Stream:
        return replace(self, reading=reading, _tapes=Tapes())

    def _new_tape(self, epoch: int, position: int, continuous: bool) -> Tape:
        start = latest_bookmark(self.reading.bookmarks, 0 if continuous else epoch, position)
        edits = [*self.edits, ("repeat", None)] if continuous else self.edits
        chunks = self._edited_chunks(edits, start.epoch, start.mark)
        # Starting again from a mark is cheap if there is an index, and leaves no threads behind meanwhile.
        upstream = self.reading.upstream
        stop = upstream.stop if upstream and self.rests_on_index else None
        return ChunkTape(chunks, epoch, start.position, stop)

    def _edited_chunks(self, edits: Sequence[Edit], epoch: int, mark: Mark) -> Iterator[Chunk]:
        """The mark of `take` and `skip` counts the samples that they have read. That of `repeat` counts rounds."""
        if not edits:
            return self._outputs(epoch, mark)
        *earlier, (name, amount) = edits
        done = mark[0] if mark else 0
        inner_mark = mark[1:]
        if name == "repeat":
            return self._repeated(earlier, amount, epoch, done, inner_mark)
        assert amount is not None
        chunks = _counted(self._edited_chunks(earlier, epoch, inner_mark), done)
        return _first(chunks, amount - done) if name == "take" else _after(chunks, amount - done)

    def _repeated(
        self, edits: Sequence[Edit], rounds: int | None, epoch: int, first_round: int, mark: Mark
    ) -> Iterator[Chunk]:
        for round in count(first_round) if rounds is None else range(first_round, rounds):
            is_empty = not mark
            for chunk in self._edited_chunks(edits, epoch_of_round(epoch, round, rounds), mark):
                is_empty = False
                yield chunk.with_marks(partial(_mark_in_round, round, chunk.mark_at))
            if is_empty:
                return
            mark = ()


def _mark_in_round(round: int, inner_mark_at: Callable[[int], Mark], index: int) -> Mark:
    return (round, *inner_mark_at(index))


def counting_mark(earlier_samples: int, inner_mark_at: Callable[[int], Mark], index: int) -> Mark:
    """The number of samples read, followed by the inner stream's mark."""
    return (earlier_samples + index + 1, *inner_mark_at(index))


def _counted(chunks: Iterator[Chunk], earlier_samples: int) -> Iterator[Chunk]:
    for chunk in chunks:
        yield chunk.with_marks(partial(counting_mark, earlier_samples, chunk.mark_at))
        earlier_samples += len(chunk.rows)


def _first(chunks: Iterator[Chunk], samples: int) -> Iterator[Chunk]:
    while samples > 0 and (chunk := next(chunks, None)):
        yield chunk.between(0, samples)
        samples -= len(chunk.rows)


def _after(chunks: Iterator[Chunk], samples: int) -> Iterator[Chunk]:
    for chunk in chunks:
        if samples < len(chunk.rows):
            yield chunk.between(max(samples, 0))
        samples -= len(chunk.rows)


@dataclass(frozen=True, eq=False)
class Filtered(UnindexedStream):
    def stand_in(self, columns: Columns, draw: float) -> dict[str, Any] | None:
        (sample,) = samples_from(columns, 1)
        return sample if sample.pop(MEASURE) else None

    def _outputs(self, epoch: int, mark: Mark) -> Iterator[Chunk]:
        for chunk in self._inputs(epoch, mark):
            verdicts = np.asarray(chunk.columns[MEASURE])[chunk.rows]
            (passed,) = verdicts.nonzero()
            if not passed.size:
                continue
            kept = chunk.without(MEASURE).chosen(passed)
            yield kept.copied() if passed.size < _SPARSE_SHARE * verdicts.size else kept


@dataclass(frozen=True, eq=False)
class Regrouped(UnindexedStream):
    """Its mark is how many groups of a window were given, and where that window begins."""

    _: KW_ONLY
    grouping: Grouping

    @property
    def features(self) -> Schema:
        return self.grouping.features(super().features)

    @property
    def _operator(self) -> str:
        return self.grouping.identity()

    def holds_objects(self, name: str) -> bool:
        return self.grouping.makes_batches or super().holds_objects(name)

    def _unedited_length(self) -> int | None:
        samples = self._below.length if self._below else self.upstream.length
        return None if samples is None else self.grouping.count(samples)

    def _outputs(self, epoch: int, mark: Mark) -> Iterator[Chunk]:
        given = mark[0] if mark else 0
        start = mark[1:]
        groups_at_once = 1 if self.grouping.makes_batches else _GROUPS_AT_ONCE
        window = Window(self.grouping, self._inputs(epoch, start))
        while samples := window.completed():
            groups = self.grouping.groups(window.lengths())
            columns = samples.columns(HEAP)
            samples = samples.without_columns()
            samples.first_row = start[0] if start else 0
            end = samples.mark_at(len(samples) - 1)
            window = window.following()
            for first in range(given, len(groups), groups_at_once):
                chosen = groups.chosen(np.arange(first, min(first + groups_at_once, len(groups))))
                mark_at = partial(_mark_of_group, first, len(groups), start, end)
                yield Chunk(self._assembled(columns, samples, chosen), np.arange(len(chosen)), mark_at, no_origins)
                # The next window fills along the way, or training would stall at each new one.
                window.read_until(groups.offsets[first + len(chosen)] - groups.offsets[given])
            given, start = 0, end

    def _assembled(self, columns: Columns, samples: Stretch, groups: Groups) -> Columns:
        """A row for each group. `columns` are those of the window's samples."""
        known = super().features
        try:
            members = {name: take(column, groups.members, HEAP) for name, column in columns.items()}
            members = with_lists_stacked(members, HEAP, known, super().holds_objects)
            return self.grouping.assemble(members, np.diff(groups.offsets), known, HEAP)
        except RowError as error:
            member = int(groups.members[error.row])
            find_origins = samples.origins_at(member)
            origins = find_origins(error.column) if find_origins else [Origin(str(self), samples.first_row + member)]
            raise error.naming(origins) from None


def _mark_of_group(first_group: int, groups_in_window: int, start: Mark, end: Mark, index: int) -> Mark:
    given = first_group + index + 1
    return (given, *start) if given < groups_in_window else (0, *end)


def on_another_sample(root: Node, row: Request, draw: Array) -> Request | None:
    """The request for a stand-in. None if a filter turns this draw down, or what it draws from is not known."""
    if (stream := stream_of(root)) is None:
        return row.at(integers_below(draw, root.length or _ENDLESS_SPAN))
    if not isinstance(stream, UnindexedStream) or isinstance(stream, Regrouped):
        return None
    if any(name != "repeat" for name, _ in stream.edits):
        return None
    below = stream.upstream_plan.root
    if (other := on_another_sample(below, row._replace(memory=HEAP), draw)) is None:
        return None
    row.raise_if_stopped()
    try:
        # The draw's leading digits have chosen the row, so its later ones choose within that.
        sample = stream.stand_in(below.fetch(other), float(draw[0]) * 2**32 % 1)
    except RowError:
        return None
    if sample is None:
        return None
    item = Item(sample, None, 1, int(row.positions[0]), origins=partial(below.origins, other))
    return row._replace(supplied=[item])
