"""Any iterable, such as a tf.data.Dataset, a DataLoader or a generator. It has no index, so it is read in order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, count, islice
from typing import Any

import numpy as np

from headrace._columns import detached
from headrace._ragged import Ragged
from headrace._sources.tape import USED_UP, Item, Tape
from headrace._structure import Structure

_IMMUTABLE_TENSORS = ("tensorflow", "jax", "jaxlib")


@dataclass(frozen=True, eq=False)
class Stream:
    iterable: Any
    batched: bool
    names: tuple[str, ...] | None
    edits: tuple[tuple[str, int | None], ...] = ()
    """Calls of `take`, `skip` and `repeat`, in order."""
    _only_tape: list[Tape] = field(default_factory=list)
    """An iterator can be read once, so everything that reads it shares one tape."""

    def __str__(self) -> str:
        edits = "".join(f".{name}({'' if amount is None else amount})" for name, amount in self.edits)
        name = getattr(self.iterable, "__name__", type(self.iterable).__name__)
        return f"from_iterable({name}{', batched=True' * self.batched}){edits}"

    @property
    def is_one_shot(self) -> bool:
        return isinstance(self.iterable, Iterator)

    def edited(self, name: str, amount: int | None) -> "Stream":
        if self.is_one_shot and (name == "repeat" or self._only_tape):
            raise ValueError(f"{name}() would have to start it anew. {USED_UP}")
        return replace(self, edits=(*self.edits, (name, amount)), _only_tape=[])

    @property
    def length(self) -> int | None:
        """The items in one pass, if the iterable says. A pass still runs to its real end."""
        try:
            length: int | None = len(self.iterable)
        except TypeError:
            return None
        for name, amount in self.edits:
            if length is None or amount is None:
                length = amount if name == "take" else None
            else:
                length = {"take": min(length, amount), "skip": max(0, length - amount), "repeat": length * amount}[name]
        return length

    def tape(self, held: Tape | None, epoch: int, position: int, continuous: bool) -> tuple[Tape, int]:
        """A tape for this epoch, reusing `held` if it can, and the number on it of the item at `position`."""
        if self.is_one_shot:
            if not self._only_tape:
                self._only_tape.append(Tape(self._once, epoch))
            tape = self._only_tape[0]
            if tape.epoch != epoch and not continuous:  # An epoch goes on where the last one was left.
                tape.epoch, tape.origin = epoch, tape.released
            if tape.is_used_up or tape.origin + position < tape.released:
                raise RuntimeError(USED_UP)
        elif held and (continuous or held.epoch == epoch) and held.released <= position and not held.failure:
            tape = held
        else:
            tape = Tape(self._items if continuous else partial(self._once, epoch=epoch), epoch)
        tape.release(tape.origin + position)
        return tape, tape.origin + position

    def tape_to_look_at(self) -> tuple[Tape, int]:
        return (self._only_tape[0], self._only_tape[0].released) if self._only_tape else self.tape(None, 0, 0, False)

    def _once(self, round: int, epoch: int = 0) -> Iterator[Item] | None:
        return None if round else self._items(epoch)

    def _items(self, epoch: int) -> Iterator[Item]:
        for owner in (self.iterable, getattr(self.iterable, "sampler", None)):
            if hasattr(owner, "set_epoch"):  # Or a DistributedSampler would repeat its first order.
                owner.set_epoch(epoch)  # type: ignore[union-attr]
        return map(self._as_item, self._edited(self.edits))

    def _edited(self, edits: Sequence[tuple[str, int | None]]) -> Iterator[Any]:
        if not edits:
            return iter(self.iterable if isinstance(self.iterable, Iterable) else self.iterable())
        *earlier, (name, amount) = edits
        if name != "repeat":
            return islice(self._edited(earlier), *((amount,) if name == "take" else (amount, None)))
        return chain.from_iterable(self._rounds(earlier, amount))

    def _rounds(self, edits: Sequence[tuple[str, int | None]], amount: int | None) -> Iterator[Iterable[Any]]:
        for _ in count() if amount is None else range(amount):
            items = self._edited(edits)
            if not (first := list(islice(items, 1))):
                return
            yield chain(first, items)

    def _as_item(self, value: Any) -> Item:
        leaves: dict[str, Any] = {}
        structure = _flatten(value, "", leaves)
        if self.names is not None:
            if len(self.names) != len(leaves):
                raise ValueError(f"names has {len(self.names)} names, but the item has {len(leaves)} values.")
            leaves, structure = dict(zip(self.names, leaves.values(), strict=True)), None
        # A DataLoader collates into new tensors. Other code may reuse its arrays while we read ahead.
        is_fresh = getattr(self.iterable, "batch_sampler", None) is not None
        columns = {name: _on_host(name, leaf, is_fresh) for name, leaf in leaves.items()}
        return Item(columns, structure, _rows_of(columns) if self.batched else 1)


def _flatten(value: Any, name: str, leaves: dict[str, Any]) -> Structure:
    if isinstance(value, Mapping):
        return {key: _flatten(part, f"{name}/{key}" if name else str(key), leaves) for key, part in value.items()}
    # A DataLoader gives a list for a tuple, and a tuple for a column of text.
    is_sequence = isinstance(value, tuple) or (isinstance(value, list) and not name)
    is_column = is_sequence and all(isinstance(part, str | bytes if name else int | float | str) for part in value)
    if is_sequence and not (is_column and (name or isinstance(value, list))):
        return tuple(_flatten(part, f"{name}/{i}" if name else f"item_{i}", leaves) for i, part in enumerate(value))
    leaves[name or "item"] = value
    return name or "item"


def _on_host(name: str, value: Any, is_fresh: bool) -> Any:
    """NumPy that views the tensor where that is safe. The one copy is made later, into the batch."""
    if hasattr(value, "row_splits"):  # A tf.RaggedTensor.
        ragged = Ragged(_on_host(name, value.values, is_fresh), np.asarray(value.row_splits, np.int64))
        return ragged.tolist() if value.dtype.name == "string" else ragged
    if isinstance(value, np.ndarray | np.generic) or not hasattr(value, "__array__"):
        is_text = isinstance(value, np.ndarray) and value.dtype.kind in "OSTU"
        return value.tolist() if is_text else value if is_fresh else detached(value)
    is_immutable = type(value).__module__.partition(".")[0] in _IMMUTABLE_TENSORS
    try:
        # TensorFlow and JAX give a view too, and also what DLPack cannot: text, bfloat16, arrays on a device.
        array = np.from_dlpack(value) if hasattr(value, "__dlpack__") and not is_immutable else np.asarray(value)
    except (TypeError, RuntimeError, BufferError) as error:
        raise TypeError(f"The column {name!r} must be a plain tensor on the CPU: {error}") from None
    return _on_host(name, array[()], is_fresh or is_immutable)


def _rows_of(columns: Mapping[str, Any]) -> int:
    rows = {
        name: len(value) if isinstance(value, list | tuple | Ragged) or np.ndim(value) else None
        for name, value in columns.items()
    }
    if len(set(rows.values())) != 1 or not (size := next(iter(rows.values()))):
        raise ValueError(f"With batched=True, all columns need the same number of rows, and some; got {rows}.")
    return size
