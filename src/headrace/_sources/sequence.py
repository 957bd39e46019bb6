"""Anything with `len` and indexing, such as a list or a PyTorch dataset."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

from headrace._columns import Columns, columns_from
from headrace._errors import RowError, require_columns
from headrace._order.request import Request
from headrace._schema import UNKNOWN
from headrace._sources.sampling import digest, feature_for, spread
from headrace._sources.source import BuiltInSource

_INSPECTED_ITEMS = 1024


class SequenceSource(BuiltInSource):
    def __init__(self, items: Any, names: Sequence[str] | str | None, concurrent: bool) -> None:
        if not hasattr(items, "__len__") or not hasattr(items, "__getitem__"):
            raise TypeError(f"from_sequence needs len() and indexing, which {type(items).__name__} lacks.")
        self._items = items
        self._turn: AbstractContextManager[Any] = nullcontext() if concurrent else threading.Lock()
        self.length = len(items)
        if names is None:
            names = _default_names(items[0]) if self.length else ()
        self._names = (names,) if isinstance(names, str) else tuple(names)
        if len(set(self._names)) != len(self._names):
            raise ValueError(f"names holds a name twice: {self._names}.")
        samples = self._free_samples()
        self.schema = {
            name: feature_for(sample[name] for sample in samples) if samples else UNKNOWN for name in self._names
        }

    def _free_samples(self) -> list[Mapping[str, Any]]:
        """Some samples, if looking costs nothing. Another object's items may be slow, or random."""
        if type(self._items) not in (list, tuple, range):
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
        return digest([type(self._items).__name__, *self._names, *values])

    def __str__(self) -> str:
        return f"from_sequence({type(self._items).__name__})"

    def _fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        samples = []
        for row, index in enumerate(request.positions.tolist()):
            request.raise_if_stopped()
            try:
                with self._turn:
                    sample = self._as_sample(self._items[index])
            except Exception as error:
                raise RowError(row, error) from None
            samples.append({name: sample[name] for name in columns})
        return columns_from(samples, request.memory, self.schema)

    def _as_sample(self, item: Any) -> Mapping[str, Any]:
        if isinstance(item, Mapping):
            require_columns(self._names, item)
            return item
        if len(self._names) == 1 and not (isinstance(item, tuple) and len(item) == 1):
            return {self._names[0]: item}
        if not isinstance(item, tuple | list) or len(item) != len(self._names):
            raise ValueError(f"the item is not a tuple with one value for each of {self._names}")
        return dict(zip(self._names, item, strict=True))


def _default_names(item: Any) -> Sequence[str]:
    if isinstance(item, Mapping):
        return list(item)
    if isinstance(item, tuple):
        return getattr(item, "_fields", [f"item_{index}" for index in range(len(item))])
    return ["item"]
