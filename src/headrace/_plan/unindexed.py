"""`filter`, `pack` and `bucket` where no scan can settle them: streams that read the chain before them in order.

Each item carries a mark from which the stream can go on. Every layer puts one number before the mark of the layer
below it. Saved states hold marks, so their meaning must never change.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from headrace._core.columns import columns_from, samples_from
from headrace._core.errors import Origin, RowError
from headrace._core.memory import HEAP, Array
from headrace._core.schema import Schema
from headrace._order.keys import integers_below
from headrace._order.request import Request
from headrace._order.shuffle import Shuffle
from headrace._plan.grouping import Grouping, Groups
from headrace._plan.measuring import MEASURE
from headrace._plan.nodes import Node, Reorder
from headrace._plan.streamed import ReadStream, stream_of
from headrace._sources.reading import Reading, latest_bookmark
from headrace._sources.stream import Edit, Stream, Tapes, epoch_of_round
from headrace._sources.tape import Item, Mark, Tape

# An endless dataset computes any position directly, so replacements are drawn from this many.
_ENDLESS_SPAN = 2**40
_GROUPS_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class UnindexedStream(Stream, ABC):
    """Its `iterable` is a dataset whose samples have the column `MEASURE`."""

    _: KW_ONLY
    reading: Reading = field(default_factory=Reading)

    @abstractmethod
    def _outputs(self, epoch: int, mark: Mark) -> Iterator[Item]: ...

    @property
    def upstream(self) -> Node:
        return self.iterable._node

    @property
    def _below(self) -> Stream | None:
        return self.iterable._plan.stream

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
        return f"{self.iterable._plan.description}.{self.upstream}"

    @property
    def identity(self) -> str:
        return f"{self.iterable._plan.fingerprint}.{self._operator}{self.edits}"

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
        shuffled = self.iterable.shuffle(shuffle.window, shuffle.seed, shuffle.reshuffle)
        return replace(self, iterable=shuffled, _tapes=Tapes())

    def edited(self, name: str, amount: int | None) -> Stream:
        return Stream.edited(self if name == "repeat" else self._pinned(), name, amount)

    def _pinned(self) -> "UnindexedStream":
        """As in `passes.number`, or two loaders with different seeds would get overlapping parts."""

        def pinned(node: Node) -> Node:
            if isinstance(node, ReadStream) and isinstance(node.stream, UnindexedStream):
                return ReadStream(node.stream._pinned())
            if isinstance(node, Reorder) and isinstance(order := node.order, Shuffle) and not order.reshuffle:
                return Reorder(pinned(node.below), replace(order, seed=order.seed or 0))
            return node.over([pinned(below) for below in node.inputs]) if node.varies or stream_of(node) else node

        return replace(
            self, iterable=type(self.iterable)(pinned(self.upstream), self.iterable._batching), _tapes=Tapes()
        )

    def for_loader(self, reading: Reading) -> Stream:
        return replace(self, reading=reading, _tapes=Tapes())

    def _new_tape(self, epoch: int, position: int, continuous: bool) -> Tape:
        start = latest_bookmark(self.reading.bookmarks, 0 if continuous else epoch, position)
        items = self._marked([*self.edits, ("repeat", None)] if continuous else self.edits, start.epoch, start.mark)
        # Starting again from a mark is cheap if there is an index, and leaves no threads behind meanwhile.
        stop = self.reading.stop if self.rests_on_index else None
        return Tape(lambda round: None if round else items, epoch, start.position, stop)

    def _items(self, epoch: int) -> Iterator[Item]:
        return self._marked(self.edits, epoch, ())

    def _marked(self, edits: Sequence[Edit], epoch: int, mark: Mark) -> Iterator[Item]:
        if not edits:
            yield from self._outputs(epoch, mark)
            return
        (*earlier, (name, amount)), done, mark = edits, mark[0] if mark else 0, mark[1:]
        if name != "repeat":
            assert amount is not None
            wanted = (amount - done,) if name == "take" else (max(0, amount - done), None)
            for number, item in islice(enumerate(self._marked(earlier, epoch, mark), done + 1), *wanted):
                yield item._replace(mark=(number, *item.mark))
            return
        for round in count(done) if amount is None else range(done, amount):
            is_empty = not mark
            for item in self._marked(earlier, epoch_of_round(epoch, round, amount), mark):
                is_empty = False
                yield item._replace(mark=(round, *item.mark))
            if is_empty:
                return
            mark = ()


@dataclass(frozen=True, eq=False)
class Filtered(UnindexedStream):
    def _outputs(self, epoch: int, mark: Mark) -> Iterator[Item]:
        return (item for item in self.reading.items_of(self.iterable, epoch, mark) if item.columns.pop(MEASURE))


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
        return None if self.iterable._length is None else self.grouping.count(self.iterable._length)

    def _outputs(self, epoch: int, mark: Mark) -> Iterator[Item]:
        done, start = mark[0] if mark else 0, mark[1:]
        samples = self.reading.items_of(self.iterable, epoch, start)
        following = _Window(self.grouping, samples)
        while items := following.completed():
            groups, following = self.grouping.groups(np.array(following.lengths)), _Window(self.grouping, samples)
            for given, (columns, size) in enumerate(self._assembled(items, groups, done), done + 1):
                yield Item(columns, None, 1, mark=(given, *start) if given < len(groups) else (0, *items[-1].mark))
                following.read(size)  # Along the way, or training would stall at each new window.
            done, start = 0, items[-1].mark

    def _assembled(self, items: list[Item], groups: Groups, first: int) -> Iterator[tuple[dict[str, Any], int]]:
        """Each group's row, and its number of samples."""
        known, step = super().features, 1 if self.grouping.makes_batches else _GROUPS_AT_ONCE
        for start in range(first, len(groups), step):
            chosen = groups.chosen(np.arange(start, min(start + step, len(groups))))
            members, sizes = [items[member] for member in chosen.members.tolist()], np.diff(chosen.offsets)
            try:
                columns = columns_from([member.columns for member in members], HEAP, known, super().holds_objects)
                rows = samples_from(self.grouping.assemble(columns, sizes, known, HEAP), len(sizes))
            except RowError as error:
                member = members[error.row]
                origins = member.origins(error.column) if member.origins else [Origin(str(self), member.first_row)]
                raise error.naming(origins) from None
            yield from zip(rows, sizes.tolist(), strict=True)


class _Window:
    def __init__(self, grouping: Grouping, samples: Iterator[Item]) -> None:
        self._grouping, self._samples = grouping, samples
        self._items: list[Item] = []
        self.lengths: list[Any] = []
        self._total_length = 0.0
        self._failure: Exception | None = None

    def read(self, most: int | None) -> None:
        """A failure waits until the window before this one has been delivered."""
        try:
            for _ in count() if most is None else range(most):
                if self._grouping.fills_window(len(self._items), self._total_length):
                    return
                if (item := next(self._samples, None)) is None:
                    return
                self._items.append(item)
                self.lengths.append(item.columns.pop(MEASURE))
                self._total_length += self.lengths[-1]
        except Exception as failure:
            self._failure = failure

    def completed(self) -> list[Item]:
        self.read(None)
        if self._failure:
            raise self._failure
        return self._items


def on_another_sample(root: Node, row: Request, draw: Array) -> Request | None:
    """The request for a stand-in. None if a filter turns this draw down, or what it draws from is not known."""
    if (stream := stream_of(root)) is None:
        return row.at(integers_below(draw, root.length or _ENDLESS_SPAN))
    if not isinstance(stream, Filtered) or any(name != "repeat" for name, _ in stream.edits):
        return None
    below = stream.iterable._plan.root
    if (other := on_another_sample(below, row._replace(memory=HEAP), draw)) is None:
        return None
    row.raise_if_stopped()
    try:
        sample = samples_from(below.fetch(other), 1)[0]
    except RowError:
        return None
    item = Item(sample, None, 1, int(row.positions[0]), origins=partial(below.origins, other))
    return row._replace(supplied=[item]) if sample.pop(MEASURE) else None
