"""Cuts epochs into steps and steps into ranks."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from headrace._core.memory import Array
from headrace._order.lanes import by_seat

_MOST_ROWS_DEALT_AT_ONCE = 2**16


class Cursor(NamedTuple):
    """A point between two steps. It counts samples over all ranks, so any number of ranks can go on."""

    epoch: int
    delivered: int = 0
    stream_start: int = 0
    """With `steps_per_epoch`, the samples of the stream that came before this epoch."""
    wraps: bool = False
    """Whether several ranks fill this epoch's last step, as they did in the release that saved its state."""
    began_in_version_1: bool = False
    """Whether this epoch was resumed from a state of version 1, whose order it must keep to its end."""


class Seating(Protocol):
    """Says which rows of a step belong together, because they are stored near each other."""

    def seats(self, epochs: Array, final_positions: Array) -> Array:
        """A uint8 for each row. The first rank gets the rows with the lowest seats."""

    def first_in_lanes(self, epochs: Array, final_positions: Array, rows: int) -> int | None:
        """Takes the first and the last of so many consecutive rows. If those rows are consecutive positions of a
        windowed shuffle too, it returns the first of these.
        """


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
    seating: Seating | None = None
    """Without it, the ranks take consecutive slices of each step."""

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
        start = cursor.delivered + first_step * self.global_batch
        counts = self._slices(start, steps)
        if self.seating is not None:
            counts = self._own_dealt_rows(self.seating, cursor, start, steps, counts)
            counts.sort()  # Or a lane's rows would be side by side in a batch, and masked rows would not be last.
        epochs, final_positions = self._located(cursor, counts)
        own_length = self._own_length
        is_all_own = own_length is None or start + steps * self.global_batch <= own_length
        if is_all_own or self.remainder == "wrap":
            return Rows(epochs, final_positions, None)
        return Rows(epochs, final_positions, counts < own_length)

    @property
    def _own_length(self) -> int | None:
        """The samples of an epoch without any filling. None if no step can reach past them."""
        if self.length is None or self.steps_per_epoch is not None:
            return None
        return self.length - self.filling

    def _slices(self, start: int, steps: int) -> Array:
        """This rank's consecutive slice of each step. A row is given as the count of the epoch's rows before it."""
        first = start + self.rank * self.batch_size
        counts = np.arange(first, first + steps * self.batch_size)
        if self.world_size > 1:  # Each step passes over the other ranks' rows.
            counts += (counts - first) // self.batch_size * (self.global_batch - self.batch_size)
        last_step = start + (steps - 1) * self.global_batch
        if (samples := self._samples_if_short(last_step)) is None:
            return counts
        # A rank with no sample would miss the step and hang the others, so it takes one from past the end.
        share = self._share(samples) or range(self.rank, self.rank + 1)
        return np.append(counts[: -self.batch_size], last_step + np.array(share))

    def _samples_if_short(self, step_start: int) -> int | None:
        """Of the step that begins there, if that is the epoch's last and the ranks share its samples out."""
        own_length = self._own_length
        if own_length is None or self.remainder != "short":
            return None
        step_end = step_start + self.global_batch
        if step_end <= own_length or step_end < own_length + self.filling:
            return None
        return max(own_length - step_start, 0)

    def _own_dealt_rows(self, seating: Seating, cursor: Cursor, start: int, steps: int, slices: Array) -> Array:
        """This rank's slices of the steps, once those are sorted by seat. Usually no other rank's rows are needed."""
        rows = steps * self.global_batch
        if self._samples_if_short(start + rows - self.global_batch) is None:
            first = seating.first_in_lanes(*self._located(cursor, np.array([start, start + rows - 1])), rows)
            if first is not None:
                return start + by_seat(first, steps, self.global_batch, slices - start)
        if steps == 1 or rows <= _MOST_ROWS_DEALT_AT_ONCE:
            return self._dealt(seating, cursor, start, steps)[slices - start]
        half = steps // 2
        middle = start + half * self.global_batch
        earlier = self._own_dealt_rows(seating, cursor, start, half, slices[: half * self.batch_size])
        later = self._own_dealt_rows(seating, cursor, middle, steps - half, slices[half * self.batch_size :])
        return np.concatenate([earlier, later])

    def _dealt(self, seating: Seating, cursor: Cursor, start: int, steps: int) -> Array:
        """All ranks' rows of these steps, with each step sorted by seat. A step keeps its set of samples."""
        counts = np.arange(start, start + steps * self.global_batch)
        seats = seating.seats(*self._located(cursor, counts)).reshape(steps, self.global_batch)
        samples = self._samples_if_short(start + (steps - 1) * self.global_batch)
        if samples is not None:  # The rows past the end stay last.
            seats[-1, samples:] = np.iinfo(seats.dtype).max
        order = np.argsort(seats, axis=1, kind="stable")
        return (order + counts[:: self.global_batch, None]).ravel()

    def _located(self, cursor: Cursor, counts: Array) -> tuple[Array, Array]:
        """Returns the epoch of each row, and its position in that epoch."""
        if self.steps_per_epoch is None:
            if self.length and counts[-1] >= self.length:
                counts = counts % self.length
            return np.array([cursor.epoch]), counts
        on_stream = counts + cursor.stream_start
        return np.divmod(on_stream, self.length) if self.length else (np.array([0]), on_stream)
