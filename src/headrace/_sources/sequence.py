"""Anything with `len` and indexing, such as a list or a PyTorch dataset."""

import io
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property
from itertools import islice
from types import ModuleType
from typing import Any

import numpy as np

from headrace._columns import Columns, columns_from, detached
from headrace._errors import RowError, require_columns
from headrace._memory import Array
from headrace._order.request import Request
from headrace._sample_cache.stored_names import stored_class_name
from headrace._schema import UNKNOWN
from headrace._sources.getters import adapted, batched_getter
from headrace._sources.sampling import digest, feature_for, spread
from headrace._sources.source import BuiltInSource

_INSPECTED_ITEMS, _INSPECTED_PARTS = 1024, 32


class SequenceSource(BuiltInSource):
    def __init__(self, items: Any, names: Sequence[str] | str | None, concurrent: bool | None) -> None:
        if not hasattr(items, "__len__") or not hasattr(items, "__getitem__"):
            raise TypeError(f"from_sequence needs len() and indexing, which {type(items).__name__} lacks.")
        if isinstance(items, Mapping) and 0 not in items:
            raise TypeError("from_sequence takes items that are numbered from 0. For columns, use from_arrays.")
        items = adapted(items)
        self._items, self._concurrent, self._names_are_all = items, concurrent, names is None
        self.length = len(items)
        if names is None:
            names = _default_names(items[0]) if self.length else ()
        self._names = (names,) if isinstance(names, str) else tuple(names)
        if len(set(self._names)) != len(self._names):
            raise ValueError(f"names holds a name twice: {self._names}.")
        self._is_users_code = type(items) not in (list, tuple, range, np.ndarray)
        samples = self._free_samples()
        self.schema = {
            name: feature_for(sample[name] for sample in samples) if samples else UNKNOWN for name in self._names
        }

    def _free_samples(self) -> list[Mapping[str, Any]]:
        """Some samples, if looking costs nothing. Another object's items may be slow, or random."""
        if self._is_users_code:
            return []
        samples = []
        for index in spread(self.length, _INSPECTED_ITEMS).tolist():
            try:
                samples.append(self._as_sample(self._items[index]))
            except ValueError:  # Reported, with its number, when it is read.
                continue
        return samples

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        values = (sample[name] for sample in self._free_samples() for name in self._names)
        return digest([stored_class_name(type(self._items)), *self._names, *values])

    def __str__(self) -> str:
        return f"from_sequence({type(self._items).__name__})"

    def _stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return request.positions if self._is_users_code else super()._stamps(request, columns)

    def _fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        indices = request.positions.tolist()
        if self._is_users_code and len(indices) > 1 and (samples := self._read_together(indices, columns)):
            return columns_from(samples, request.memory, self.schema)
        samples = []
        for row, index in enumerate(indices):
            request.raise_if_stopped()
            try:
                samples += self._read(lambda: [self._items[index]], columns)  # noqa: B023
            except Exception as error:
                raise RowError(row, error) from None
        return columns_from(samples, request.memory, self.schema)

    def _read_together(self, indices: list[int], columns: Sequence[str]) -> list[dict[str, Any]]:
        """Nothing, if the object has no getter for many items that fits. One by one, a failure then finds its row."""
        if getter := batched_getter(self._items):
            with suppress(Exception):
                samples = self._read(lambda: getter(indices), columns)
                return samples if len(samples) == len(indices) else []
        return []

    def _read(self, get: Callable[[], list[Any]], columns: Sequence[str]) -> list[dict[str, Any]]:
        with nullcontext() if self._concurrent else _turn_of(self):
            samples = [self._as_sample(item) for item in get()]
            if self._concurrent is None:  # Judged after one read, as files are often opened by the first.
                self._concurrent = not _holds_open_file(self._items, depth=4)
            return [{name: detached(sample[name]) for name in columns} for sample in samples]

    def _as_sample(self, item: Any) -> Mapping[str, Any]:
        if isinstance(item, Mapping):
            require_columns(self._names, item)
            if self._names_are_all and len(item) > len(self._names):
                raise ValueError(f"the item has the keys {list(item)}, but the first has {self._names}. Pass names=")
            return item
        if len(self._names) == 1 and not (isinstance(item, tuple) and len(item) == 1):
            return {self._names[0]: item}
        if not isinstance(item, tuple | list) or len(item) != len(self._names):
            raise ValueError(f"the item is not a tuple with one value for each of {self._names}")
        return dict(zip(self._names, item, strict=True))


_turns: "weakref.WeakKeyDictionary[SequenceSource, threading.Lock]" = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_turns.clear)  # A lock's holder does not live on in the child.


def _turn_of(source: SequenceSource) -> "threading.Lock":
    return _turns.setdefault(source, threading.Lock())


def _holds_open_file(owner: Any, depth: int) -> bool:
    """Threads that seek in one file would silently get each other's bytes."""
    if isinstance(owner, io.IOBase | mmap.mmap):
        return not owner.closed and (isinstance(owner, mmap.mmap) or owner.readable())
    if depth == 0 or isinstance(owner, np.ndarray | type | ModuleType):
        return False
    parts = owner.values() if isinstance(owner, dict) else getattr(owner, "__dict__", {}).values()
    inspected = list(islice(owner if isinstance(owner, list | tuple) else parts, _INSPECTED_PARTS))
    return any(_holds_open_file(part, depth - 1) for part in inspected)


def _default_names(item: Any) -> Sequence[str]:
    if isinstance(item, Mapping):
        return list(item)
    if isinstance(item, tuple):
        return getattr(item, "_fields", [f"item_{index}" for index in range(len(item))])
    return ["item"]
