"""Shards that are read from start to end, with no index, so that the first sample comes at once."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Any, Self

import numpy as np

from headrace._core.columns import Columns, RaggedRow, detached, is_numbers, samples_from
from headrace._core.schema import Schema, is_ragged
from headrace._ops.stored_roles import StoredRoles
from headrace._order.keys import Purpose, fold, integers_below, key_of, permute, uniform
from headrace._order.shuffle import Shuffle
from headrace._sources.sampling import digest
from headrace._storage.file import File

_INTERLEAVED_SHARDS = 4
_DRAWS_AT_ONCE = 4096


class ShardStream(ABC):
    stored_roles: StoredRoles | None = None
    """Those that `write_tfrecord` noted."""

    def __init__(self, files: Sequence[File], name: str) -> None:
        self._files, self._name = files, name
        self.shuffle: Shuffle | None = None
        self.seed = 0

    @abstractmethod
    def samples_of(self, file: File) -> Iterator[dict[str, Any]]: ...

    @abstractmethod
    def holds_objects(self, name: str) -> bool:
        """Whether the column's values stay as they are, even if they look like numbers."""

    def __str__(self) -> str:
        return self._name + (f".{self.shuffle}" if self.shuffle else "")

    @property
    def identity(self) -> str:
        """Saved states depend on it."""
        shuffle = self.shuffle.stored_call() if self.shuffle else "None"
        return digest([shuffle, *(f"{file.name} {file.size}" for file in self._files)])

    def changed(self, **attributes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def samples(self, epoch: int) -> Iterator[dict[str, Any]]:
        if not (shuffle := self.shuffle):
            return (sample for file in self._files for sample in self.samples_of(file))
        key = key_of(Purpose.STREAM, self.seed if shuffle.seed is None else shuffle.seed, epoch * shuffle.reshuffle)
        order = permute(key, np.arange(len(self._files)), len(self._files))
        return _through_buffer(self._interleaved([self._files[n] for n in order]), shuffle.window or 1, key)

    def _interleaved(self, files: list[File]) -> Iterator[dict[str, Any]]:
        waiting = map(self.samples_of, files)
        active = list(islice(waiting, _INTERLEAVED_SHARDS))
        while active:
            shard = active.pop(0)
            if (sample := next(shard, None)) is None:
                active += islice(waiting, 1)
            else:
                active.append(shard)
                yield sample


def _through_buffer(samples: Iterator[dict[str, Any]], size: int, key: Any) -> Iterator[dict[str, Any]]:
    draws = (draw for n in count() for draw in uniform(fold(key, np.array([n])), _DRAWS_AT_ONCE)[0])
    samples = map(detached, samples)  # Or each would keep its whole chunk alive.
    buffer = list(islice(samples, size))
    while buffer:
        place = integers_below(next(draws), len(buffer))
        yield buffer[place]
        if (sample := next(samples, None)) is None:
            buffer[place] = buffer[-1]
            buffer.pop()
        else:
            buffer[place] = sample


def as_samples(columns: Columns, schema: Schema, rows: int) -> list[dict[str, Any]]:
    """A stream has no schema, so rows of varying length are marked."""
    samples = samples_from(columns, rows)
    for name in (name for name in columns if is_ragged(schema[name])):
        for sample in samples:
            if is_numbers(sample[name]):
                sample[name] = sample[name].view(RaggedRow)
    return samples
