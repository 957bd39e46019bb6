"""Anything with `len` and indexing, such as a list or a PyTorch dataset."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from headrace._core.columns import Columns, columns_from, detached
from headrace._core.errors import RowError, require_columns
from headrace._core.memory import Array
from headrace._core.schema import UNKNOWN
from headrace._order.keys import Purpose
from headrace._order.request import Request, request_for
from headrace._sample_cache.stored_names import stored_class_name
from headrace._sources.getters import adapted, batched_getter
from headrace._sources.sampling import digest, feature_for, spread
from headrace._sources.source import IndexedSource
from headrace._users_code.calling import BeforeCall, UsersCode, calling
from headrace._users_code.known_safe import holds_torchvision_transforms, is_safe_sequence

_INSPECTED_ITEMS = 1024


class SequenceSource(IndexedSource):
    _ordinal: int | None = None
    """Keys the draws of the transforms in a data set of torchvision's."""

    def __init__(self, items: Any, names: Sequence[str] | str | None, concurrent: bool | None) -> None:
        if not hasattr(items, "__len__") or not hasattr(items, "__getitem__"):
            raise TypeError(f"from_sequence needs len() and indexing, which {type(items).__name__} lacks.")
        if isinstance(items, Mapping) and 0 not in items:
            raise TypeError("from_sequence takes items that are numbered from 0. For columns, use from_arrays.")
        items = adapted(items)
        self.items = items
        self._concurrent = concurrent
        self._names_are_all = names is None
        self.length = len(items)
        self.is_users_code = type(items) not in (list, tuple, range, np.ndarray)
        if names is None:
            names = _default_names(self._first_item()) if self.length else ()
        self._names = (names,) if isinstance(names, str) else tuple(names)
        if len(set(self._names)) != len(self._names):
            raise ValueError(f"names holds a name twice: {self._names}.")
        samples = self._free_samples()
        self.schema = {
            name: feature_for(sample[name] for sample in samples) if samples else UNKNOWN for name in self._names
        }

    def _first_item(self) -> Any:
        if not self.is_users_code:
            return self.items[0]
        with calling(request_for(np.arange(1)), *self.users_code):
            return self.items[0]

    def _free_samples(self) -> list[Mapping[str, Any]]:
        """Some samples, if looking costs nothing. Another object's items may be slow, or random."""
        if self.is_users_code:
            return []
        samples = []
        for index in spread(self.length, _INSPECTED_ITEMS).tolist():
            try:
                samples.append(self._as_sample(self.items[index]))
            except ValueError:  # Reported, with its number, when it is read.
                continue
        return samples

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        values = (sample[name] for sample in self._free_samples() for name in self._names)
        return digest([stored_class_name(type(self.items)), *self._names, *values])

    def __str__(self) -> str:
        return f"from_sequence({type(self.items).__name__})"

    def stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return request.positions if self.is_users_code else super().stamps(request, columns)

    @property
    def users_code(self) -> list[UsersCode]:
        if not self.is_users_code:
            return []
        concurrent = is_safe_sequence(self.items) if self._concurrent is None else self._concurrent
        gets_many_rows = not concurrent and batched_getter(self.items) is not None
        return [UsersCode(self.items, str(self), bool(concurrent), gets_many_rows)]

    def numbered(self, ordinals: Iterator[int]) -> "SequenceSource":
        if not self.has_keyed_draws:
            return self
        numbered = copy.copy(self)
        numbered._ordinal = next(ordinals)
        return numbered

    @property
    def has_keyed_draws(self) -> bool:
        return is_safe_sequence(self.items) and holds_torchvision_transforms(self.items)

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        if not self.is_users_code:
            samples = self._read_each(request, columns, lambda row: request.raise_if_stopped())
        else:
            with calling(request, *self.users_code) as before_call:
                samples = self._read_together(request, columns, before_call)
                if not samples:
                    samples = self._read_each(request, columns, before_call)
        return columns_from(samples, request.memory, self.schema)

    def _read_each(self, request: Request, columns: Sequence[str], before_call: BeforeCall) -> list[dict[str, Any]]:
        seeds = self._seeds_for_torch(request)
        samples = []
        for row, index in enumerate(request.positions.tolist()):
            before_call(row)
            try:
                item = self._seeded_item(index, seeds[row]) if seeds else self.items[index]
                samples.append(self._copied(item, columns))
            except Exception as error:
                raise RowError(row, error) from None
        return samples

    def _seeds_for_torch(self, request: Request) -> list[int]:
        """None for a look, which must be able to tell that the items are random."""
        if self._ordinal is None or not request.is_for_loader or not self.has_keyed_draws:
            return []
        return request.keys(Purpose.AUGMENT, self._ordinal).tolist()

    def _seeded_item(self, index: int, seed: int) -> Any:
        from headrace._users_code.torch_draws import OwnDraws

        with OwnDraws(seed):
            return self.items[index]

    def _read_together(self, request: Request, columns: Sequence[str], before_call: BeforeCall) -> list[dict[str, Any]]:
        """Nothing, if the object has no getter for many items that fits. One by one, a failure then finds its row."""
        indices = request.positions.tolist()
        if len(indices) > 1 and (getter := batched_getter(self.items)):
            before_call(0)
            with suppress(Exception):
                samples = [self._copied(item, columns) for item in getter(indices)]
                return samples if len(samples) == len(indices) else []
        return []

    def _copied(self, item: Any, columns: Sequence[str]) -> dict[str, Any]:
        sample = self._as_sample(item)
        return {name: detached(sample[name]) for name in columns}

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


def _default_names(item: Any) -> Sequence[str]:
    if isinstance(item, Mapping):
        return list(item)
    if isinstance(item, tuple):
        return getattr(item, "_fields", [f"item_{index}" for index in range(len(item))])
    return ["item"]
