"""Cuts epochs into steps and steps into ranks."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from headrace._core.memory import Array


class Cursor(NamedTuple):
    """A point between two steps. It counts samples over all ranks, so any number of ranks can go on."""

    epoch: int
    delivered: int = 0
    stream_start: int = 0
    """With `steps_per_epoch`, the samples of the stream that came before this epoch."""
    wraps: bool = False
    """Whether several ranks fill this epoch's last step, as they did in the release that saved its state."""


class Rows(NamedTuple):
    """One rank's rows of some consecutive steps. Only the last step can be short."""

    epochs: Array
    final_positions: Array
    valid: Array | None
    """False for the rows that only fill the last step, unless the user asked to wrap."""


@dataclass(frozen=True)
class Schedule:
    length: int | None
    batch_size: int
    remainder: str
    """`"short"`, `"drop"`, `"wrap"` or `"mask"`."""
    rank: int = 0
    world_size: int = 1
    steps_per_epoch: int | None = None
    resumed_at: int = 0
    """The samples of the epoch that came before the first step, perhaps in batches of another size."""
    filling: int = 0
    """The samples at the end that only make a shard as long as the others. The last step does without them."""

    def starting_at(self, cursor: Cursor) -> "Schedule":
        """The schedule of an iteration that begins there."""
        wraps = cursor.wraps and self.remainder == "short" and self.world_size > 1
        filling = 0 if cursor.wraps else self.filling
        remainder = "wrap" if wraps else self.remainder
        return replace(self, remainder=remainder, resumed_at=cursor.delivered, filling=filling)

    @property
    def global_batch(self) -> int:
        return self.batch_size * self.world_size

    @property
    def short_step(self) -> int:
        """The samples of a last step that is not full, over all ranks, or 0."""
        if self.remainder != "short" or self.steps_per_epoch is not None or self.length is None:
            return 0
        last_step = (self.length - self.resumed_at) % self.global_batch or self.global_batch
        return max(last_step - self.filling, 1) % self.global_batch

    @property
    def short_batch(self) -> int:
        """The rows of this rank's last batch if it is not full, or 0."""
        if not self.short_step:
            return 0
        return max(len(self._share(self.short_step)), 1) % self.batch_size

    def require_even_last_step(self, devices: int) -> None:
        """For a framework that makes one array of all ranks' batches, and splits it over its devices."""
        pieces = math.lcm(devices, self.world_size)
        if self.short_step % pieces:
            raise ValueError(
                f"The last batch has {self.short_step} samples, which cannot be split over {pieces} devices. Pass "
                f'remainder="mask" to evaluate, or "wrap" or "drop" to train.'
            )

    def _share(self, samples: int) -> range:
        """This rank's part of a short step. The first ranks take one sample more than the others."""
        each, extra = divmod(samples, self.world_size)
        first = self.rank * each + min(self.rank, extra)
        return range(first, first + each + (self.rank < extra))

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
        final_positions = np.arange(first, first + steps * self.batch_size)
        if self.world_size > 1:  # Each step passes over the other ranks' rows.
            final_positions += (final_positions - first) // self.batch_size * (self.global_batch - self.batch_size)
        if self.steps_per_epoch is not None:
            final_positions += cursor.stream_start
            epochs, final_positions = (
                np.divmod(final_positions, self.length) if self.length else (np.array([0]), final_positions)
            )
            return Rows(epochs, final_positions, None)
        epochs = np.array([cursor.epoch])
        last_step = cursor.delivered + (first_step + steps - 1) * self.global_batch
        if self.length is None or last_step + self.global_batch <= self.length - self.filling:
            return Rows(epochs, final_positions, None)
        own_length = self.length - self.filling
        if self.remainder == "short" and last_step + self.global_batch >= self.length:
            # A rank with no sample would miss the step and hang the others, so it takes one from past the end.
            share = self._share(max(own_length - last_step, 0)) or range(self.rank, self.rank + 1)
            final_positions = np.append(final_positions[: -self.batch_size], last_step + np.array(share))
        valid = None if self.remainder == "wrap" else final_positions < own_length
        return Rows(epochs, final_positions % self.length, valid)
