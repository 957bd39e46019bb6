"""Cuts epochs into steps and steps into ranks."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headrace._memory import Array


class Cursor(NamedTuple):
    """A point between two steps. It counts samples over all ranks, so any number of ranks can go on."""

    epoch: int
    delivered: int = 0
    stream_start: int = 0
    """With `steps_per_epoch`, the samples of the stream that came before this epoch."""


class Rows(NamedTuple):
    """One rank's rows of some consecutive steps. Only the last step can be short."""

    epochs: Array
    places: Array
    valid: Array | None


@dataclass(frozen=True)
class Schedule:
    length: int | None
    batch_size: int
    remainder: str
    """`"short"`, `"drop"`, `"wrap"` or `"mask"`."""
    rank: int = 0
    world_size: int = 1
    steps_per_epoch: int | None = None

    @property
    def global_batch(self) -> int:
        return self.batch_size * self.world_size

    @property
    def short_batch(self) -> int:
        """The rows of a last batch that is not full, or 0."""
        is_short = self.remainder == "short" and self.steps_per_epoch is None
        return (self.length or 0) % self.batch_size if is_short else 0

    def steps_left(self, cursor: Cursor) -> int | None:
        if self.steps_per_epoch is not None:
            return max(0, self.steps_per_epoch - cursor.delivered // self.global_batch)
        if self.length is None:
            return None
        steps, extra = divmod(self.length - cursor.delivered, self.global_batch)
        return steps + bool(extra and self.remainder != "drop")

    def on_stream(self, cursor: Cursor) -> tuple[int, int]:
        """The epoch and position of a stream's next item. A continuous one numbers its items through, as epoch 0."""
        return cursor.epoch if self.steps_per_epoch is None else 0, cursor.stream_start + cursor.delivered

    def is_at_end(self, cursor: Cursor) -> bool:
        return cursor.delivered > 0 and self.steps_left(cursor) == 0

    def after(self, cursor: Cursor, steps: int) -> Cursor:
        delivered = cursor.delivered + steps * self.global_batch
        if self.steps_per_epoch is None and self.length is not None:
            delivered = min(delivered, self.length)
        return cursor._replace(delivered=delivered)

    def start_of(self, epoch: int, known: Cursor | None = None) -> Cursor:
        """Where an epoch begins. A stream is followed from `known`, as its batch size may have changed."""
        if self.steps_per_epoch is None:
            return Cursor(epoch)
        per_epoch = self.steps_per_epoch * self.global_batch
        if known is None or epoch < known.epoch:
            return Cursor(epoch, 0, epoch * per_epoch)
        if epoch == known.epoch:
            return known._replace(delivered=0)
        end = known.stream_start + self.after(known, self.steps_left(known) or 0).delivered
        return Cursor(epoch, 0, end + (epoch - known.epoch - 1) * per_epoch)

    def rows(self, cursor: Cursor, first_step: int, steps: int) -> Rows:
        """This rank's rows for `steps` steps, beginning `first_step` steps after the cursor."""
        first = cursor.delivered + first_step * self.global_batch + self.rank * self.batch_size
        places = np.arange(first, first + steps * self.batch_size)
        if self.world_size > 1:  # Each step passes over the other ranks' rows.
            places += (places - first) // self.batch_size * (self.global_batch - self.batch_size)
        if self.steps_per_epoch is not None:
            places += cursor.stream_start
            epochs, places = np.divmod(places, self.length) if self.length else (np.array([0]), places)
            return Rows(epochs, places, None)
        epochs = np.array([cursor.epoch])
        if self.length is None or places[-1] < self.length:
            return Rows(epochs, places, None)
        valid = places < self.length
        if self.remainder == "short":
            return Rows(epochs, places[valid], None)
        return Rows(epochs, places % self.length, valid if self.remainder == "mask" else None)
