"""The order of `shuffle(window=)` in version 1: blocks of neighbouring records, mixed 64 at a time.

Saved states depend on all of it. `Shuffle` says where it still applies.
"""

from dataclasses import dataclass

import numpy as np

from headrace._core.memory import Array
from headrace._order.foresight import Spans
from headrace._order.keys import fold, integers_below, permute, permute_within_blocks, uniform

BLOCKS_PER_WINDOW = 64


@dataclass(frozen=True)
class Blocks:
    """Shuffles the blocks, and then the records within each window of blocks."""

    window: int
    length: int

    @property
    def places(self) -> int:
        """How many places of the input it draws on at a time."""
        return min(self.window, BLOCKS_PER_WINDOW)

    @property
    def _block(self) -> int:
        return max(1, self.window // BLOCKS_PER_WINDOW)

    def records(self, keys: Array, positions: Array) -> Array:
        starts, within = self._located(keys, positions)
        return (starts + within) % self.length

    def spans(self, keys: Array, positions: Array) -> Spans:
        """The block of each position."""
        starts, _ = self._located(keys, positions)
        return Spans(starts, starts + self._block)

    def _located(self, keys: Array, positions: Array) -> tuple[Array, Array]:
        """Returns where each record's block starts, and its place in the block. Their sum may wrap around."""
        block = self._block
        window_keys, block_keys, turn_keys = (fold(keys, np.array([part])) for part in range(3))
        slots = permute_within_blocks(window_keys, positions, self.window // block * block, self.length)
        blocks, within = np.divmod(slots, block)
        whole_blocks = self.length // block
        moved = permute(block_keys, np.minimum(blocks, whole_blocks - 1), whole_blocks)
        # A short last block stays last. Turning the whole input gives it other records each epoch.
        turn = integers_below(uniform(turn_keys, 1)[:, 0], self.length)
        return np.where(blocks < whole_blocks, moved, blocks) * block + turn, within
