"""Any iterable, such as a tf.data.Dataset, a DataLoader or a generator. It has no index, so it is read in order."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, count, islice
from typing import Any, TypeAlias

from headrace._core.schema import Schema
from headrace._order.shuffle import Shuffle
from headrace._sources.items import flatten, on_host, rows_of
from headrace._sources.reading import Reading
from headrace._sources.rewinding import Pass, may_rewind
from headrace._sources.shard_stream import ShardStream
from headrace._sources.tape import USED_UP, Item, Tape

_ROUNDS_OF_ENDLESS_EPOCH = 100_000

Edit: TypeAlias = tuple[str, int | None]


def epoch_of_round(epoch: int, round: int, rounds: int | None) -> int:
    """So that each round of a repeat is shuffled anew."""
    return epoch * (rounds or _ROUNDS_OF_ENDLESS_EPOCH) + round


class Tapes:
    """Starting a pass may use items up, or reset one that is under way, so looking shares a tape with reading."""

    def __init__(self) -> None:
        self.kept: Tape | None = None
        """An iterator's only tape, or the one that was looked at and is still to be read."""
        self.in_use: Callable[[], Tape | None] = lambda: None
        self.has_had_items = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Tapes, ()


@dataclass(frozen=True, eq=False)
class Stream:
    iterable: Any
    batched: bool
    names: tuple[str, ...] | None
    edits: tuple[Edit, ...] = ()
    """Calls of `take`, `skip` and `repeat`, in order."""
    _tapes: Tapes = field(default_factory=Tapes)
    concurrent: bool = True
    """Whether a thread may read `iterable` while the consumer runs."""

    def __str__(self) -> str:
        return self._name + "".join(f".{name}({'' if amount is None else amount})" for name, amount in self.edits)

    @property
    def _name(self) -> str:
        if self.shards:
            return str(self.shards)
        name = getattr(self.iterable, "__name__", type(self.iterable).__name__)
        return f"from_iterable({name}, batched=True)" if self.batched else f"from_iterable({name})"

    @property
    def identity(self) -> str:
        """Saved states depend on it."""
        return f"stream({self.batched}, {self.edits}){self.shards.identity if self.shards else ''}"

    @property
    def depth(self) -> int:
        """How many filters, packs and buckets lie between it and the data."""
        return 0

    @property
    def rests_on_index(self) -> bool:
        return False

    @property
    def schema(self) -> Schema | None:
        return None

    @property
    def features(self) -> Schema:
        return {}

    @property
    def classes(self) -> Sequence[str] | None:
        return None

    def holds_objects(self, name: str) -> bool:
        return bool(self.shards and self.shards.holds_objects(name))

    @property
    def lack_of_index(self) -> str:
        """Follows "needs an index,"."""
        if self.shards:
            return "which a stream lacks. Leave out stream=True; `headrace index` makes that start at once."
        return "which from_iterable lacks. Do it in the iterable, or use from_sequence."

    @property
    def shards(self) -> ShardStream | None:
        return self.iterable if isinstance(self.iterable, ShardStream) else None

    def shuffled(self, shuffle: Shuffle) -> "Stream":
        if not self.shards:
            raise TypeError(f"shuffle() needs an index, {self.lack_of_index}")
        if shuffle.window is None or self.edits or self.shards.shuffle:
            raise ValueError(
                "With stream=True, shuffle once, before take, skip and repeat, and with a window: the number of "
                "samples to hold in memory, as in shuffle(window=10_000)."
            )
        return replace(self, iterable=self.shards.changed(shuffle=shuffle), _tapes=Tapes())

    def for_loader(self, reading: Reading) -> "Stream":
        if not (self.shards and self.shards.shuffle):
            return self
        return replace(self, iterable=self.shards.changed(seed=reading.seed), _tapes=Tapes())

    @property
    def is_one_shot(self) -> bool:
        return isinstance(self.iterable, Iterator) and not may_rewind(self.iterable)

    @property
    def is_used_up_by_reading(self) -> bool:
        return self.is_one_shot

    def edited(self, name: str, amount: int | None) -> "Stream":
        if self.is_one_shot and (name == "repeat" or self._tapes.kept):
            raise ValueError(f"{name}() would have to start it anew. {USED_UP}")
        return replace(self, edits=(*self.edits, (name, amount)), _tapes=Tapes())

    @property
    def length(self) -> int | None:
        """The items in one pass, if the iterable says. A pass still runs to its real end."""
        if (length := self._unedited_length()) is None:
            return None
        for name, amount in self.edits:
            if length is None or amount is None:
                length = amount if name == "take" else None
            elif name == "take":
                length = min(length, amount)
            elif name == "skip":
                length = max(0, length - amount)
            else:
                length *= amount
        return length

    def _unedited_length(self) -> int | None:
        try:
            return len(self.iterable)
        except TypeError:
            return None

    def tape(self, held: Tape | None, epoch: int, position: int, continuous: bool) -> tuple[Tape, int]:
        """A tape for this epoch, reusing `held` if it can, and the number on it of the item at `position`."""
        if self.is_one_shot:
            tape = self._tapes.kept = self._tapes.kept or Tape(self._once, epoch)
            if tape.epoch != epoch and not continuous:  # An epoch goes on where the last one was left.
                tape.epoch, tape.origin = epoch, tape.released
            if tape.is_used_up or tape.origin + position < tape.released:
                raise RuntimeError(USED_UP)
        elif held and (continuous or held.epoch == epoch) and held.released <= position and not held.failure:
            tape = held
        else:
            looked_at, self._tapes.kept = self._tapes.kept, None
            if looked_at and (continuous or epoch == 0) and not looked_at.failure:
                tape = looked_at
                if continuous:
                    tape.go_on_with(self._items)
            else:
                tape = self._new_tape(epoch, position, continuous)
        self._tapes.in_use = weakref.ref(tape)
        tape.release(tape.origin + position)
        return tape, tape.origin + position

    def _new_tape(self, epoch: int, position: int, continuous: bool) -> Tape:
        return Tape(self._items if continuous else partial(self._once, epoch=epoch), epoch)

    def first_items(self, count: int) -> list[Item]:
        """The next to be delivered. They stay on their tape."""
        tape = self._tapes.in_use()
        if tape is None or tape.is_used_up or tape.failure:
            tape = self._tapes.kept = self._tapes.kept or self._new_tape(0, 0, continuous=False)
        return list(tape.read(tape.released, count))

    def declared_shapes(self) -> dict[str, list[int | None]]:
        """The shapes that a tf.data.Dataset promises for its columns."""
        specs: dict[str, Any] = {}
        flatten(getattr(self.iterable, "element_spec", {}), "", specs, nests=False)
        named = zip(self.names or specs, specs.values(), strict=False)
        return {name: spec.shape.as_list() for name, spec in named if spec.shape.rank}

    def _once(self, round: int, epoch: int = 0) -> Iterator[Item] | None:
        return None if round else self._items(epoch)

    def _items(self, epoch: int) -> Iterator[Item]:
        return map(self._as_item, self._edited(self.edits, epoch))

    def _edited(self, edits: Sequence[Edit], epoch: int) -> Iterator[Any]:
        if not edits and self.shards:
            return self.shards.samples(epoch)
        if not edits:
            for owner in (self.iterable, getattr(self.iterable, "sampler", None)):
                if hasattr(owner, "set_epoch"):  # Or a DistributedSampler would repeat its first order.
                    owner.set_epoch(epoch)  # type: ignore[union-attr]
            iterator = iter(self.iterable if isinstance(self.iterable, Iterable) else self.iterable())
            if not may_rewind(iterator):
                return iterator
            return Pass(iterator, must_have_items=iterator is self.iterable and self._tapes.has_had_items)
        *earlier, (name, amount) = edits
        if name == "take":
            return islice(self._edited(earlier, epoch), amount)
        if name == "skip":
            return islice(self._edited(earlier, epoch), amount, None)
        return chain.from_iterable(self._rounds(earlier, amount, epoch))

    def _rounds(self, edits: Sequence[Edit], amount: int | None, epoch: int) -> Iterator[Any]:
        for round in count() if amount is None else range(amount):
            items = self._edited(edits, epoch_of_round(epoch, round, amount))
            if not (first := list(islice(items, 1))):
                return
            yield chain(first, items)

    def _as_item(self, value: Any) -> Item:
        if self.shards:
            return Item(value, None, 1)
        self._tapes.has_had_items = True
        leaves: dict[str, Any] = {}
        collate = getattr(self.iterable, "collate_fn", None)
        structure = flatten(value, "", leaves, nests=getattr(collate, "__name__", "") == "default_collate")
        if self.names is not None:
            if len(self.names) != len(leaves):
                raise ValueError(f"names has {len(self.names)} names, but the item has {len(leaves)} values.")
            leaves, structure = dict(zip(self.names, leaves.values(), strict=True)), None
        # A DataLoader collates into new tensors. Other code may reuse its arrays while we read ahead.
        is_fresh = getattr(self.iterable, "batch_sampler", None) is not None
        columns = {name: on_host(name, leaf, is_fresh) for name, leaf in leaves.items()}
        return Item(columns, structure, rows_of(columns) if self.batched else 1)
