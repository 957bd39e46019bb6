"""One reading of an iterable. Items stay on it until they are delivered, so reading ahead loses none."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from headrace._core.errors import Origin
from headrace._core.structure import Structure

Mark: TypeAlias = tuple[int, ...]

USED_UP = (
    "The iterator given to from_iterable cannot be read again. Pass something that can, such as the generator "
    "function itself instead of its result."
)


class Item(NamedTuple):
    """A sample, or a batch."""

    columns: dict[str, Any]
    structure: Structure
    rows: int
    first_row: int = 0
    mark: Mark = ()
    """From where its stream can go on after it, if it can."""
    origins: Callable[[str | None], list[Origin]] | None = None
    """Finds the records behind one of its columns."""


class Tape:
    """Items by number. `rounds(n)` starts the n-th pass, or returns None if there is to be no such pass.

    `first` is the number of the first item. A tape with a `stop` serves one iteration, which calls that as it ends.
    """

    def __init__(
        self,
        rounds: Callable[[int], Iterator[Any] | None],
        epoch: int,
        first: int = 0,
        stop: Callable[[], None] | None = None,
    ) -> None:
        self.epoch, self.stop = epoch, stop
        self.origin = 0
        """The number of the epoch's first item."""
        self.released = 0
        self.failure: BaseException | None = None
        self._rounds, self._round = rounds, 0
        self._iterator = rounds(0)
        self._kept: dict[int, Any] = {}
        """Each item under the number that follows it."""
        self._pulled = self._pulled_before_round = self._rows = first
        self._pulling = threading.Lock()

    @property
    def is_used_up(self) -> bool:
        return self._iterator is None and self.released >= self._pulled > 0

    def go_on_with(self, rounds: Callable[[int], Iterator[Any] | None]) -> None:
        """Lets more passes follow the first."""
        self._rounds = rounds
        self._iterator = self._iterator or rounds(self._round)

    def read(self, start: int, count: int, stopped: threading.Event | None = None) -> Sequence[Item]:
        """Fewer than `count` items mean that the tape has ended."""
        with self._pulling:
            while self._pulled < start + count and self._iterator and not (stopped and stopped.is_set()):
                self._pull(self._iterator)
            if start < self.released:
                raise RuntimeError(f"Another iteration has already taken these items. {USED_UP}")
            return self._kept_between(start, min(start + count, self._pulled))

    def _kept_between(self, start: int, stop: int) -> Sequence[Item]:
        return [self._kept[number + 1] for number in range(start, stop)]

    def _pull(self, iterator: Iterator[Any]) -> None:
        if self.failure is not None:  # A generator that has raised would now seem to end normally.
            raise self.failure
        try:
            item = next(iterator, None)
        except Exception as failure:
            if not (hasattr(failure, "record") or self.stop):
                failure.add_note(f"Raised while from_iterable read item {self._pulled - self._pulled_before_round}.")
            self.failure = failure
            raise
        if item is None:
            self._begin_next_round()
        else:
            self._keep(item)

    def _begin_next_round(self) -> None:
        was_empty = self._pulled == self._pulled_before_round
        self._pulled_before_round = self._pulled
        self._round += 1
        self._iterator = None if was_empty else self._rounds(self._round)

    def _keep(self, item: Any) -> None:
        self._pulled += 1
        if self._pulled > self.released:
            self._kept[self._pulled] = item._replace(first_row=self._rows)
        self._rows += item.rows

    def release(self, end: int) -> None:
        """Forgets the items before `end`. It takes no lock, as the reader may be waiting for the iterable."""
        self.released = max(self.released, end)
        for following in self._kept.copy():
            if following <= end:
                self._kept.pop(following, None)
