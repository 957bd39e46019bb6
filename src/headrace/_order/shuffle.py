"""`shuffle`: a keyed permutation of the whole input, or one that keeps reads local."""

from dataclasses import dataclass

import numpy as np

from headrace._core.memory import Array
from headrace._order.keys import Purpose, fold, integers_below, permute, permute_within_blocks, uniform
from headrace._order.order import Order, require_finite
from headrace._order.request import Request

BLOCKS_PER_WINDOW = 64


@dataclass(frozen=True, eq=False)
class Shuffle(Order):
    window: int | None
    seed: int | None
    reshuffle: bool
    ordinal: int = 0
    """Tells apart the shuffles of one chain that share the loader's seed."""
    scatters = True

    def length(self, available: int | None) -> int:
        return require_finite(available, "shuffle()")

    def _keys(self, request: Request) -> Array:
        return request.order_keys(Purpose.SHUFFLE, self.ordinal, self.seed, self.reshuffle)

    def map(self, request: Request, available: int | None) -> Request:
        length, keys = self.length(available), self._keys(request)
        if self.window is None or self.window >= length:
            return request.at(permute(keys, request.positions, length))
        starts, within = _shuffle_locally(keys, request.positions, self.window, length)
        return request.at((starts + within) % length)

    def map_with_neighbours(self, request: Request, available: int | None) -> Request:
        """Whole blocks, which are the same on every rank, apart from those that were just foreseen."""
        if self.window is None or self.window >= (length := self.length(available)):
            return self.map(request, available)
        starts, _ = _shuffle_locally(self._keys(request), request.positions, self.window, length)
        firsts, block = np.sort(np.unique(starts, return_index=True)[1]), _block_of(self.window)
        if request.foreseen is not None:
            earlier, request.foreseen[self] = request.foreseen.get(self, ()), starts[firsts]
            firsts = firsts[~np.isin(starts[firsts], earlier)]
        return request.rows(firsts.repeat(block)).at((starts[firsts, None] + np.arange(block)).ravel() % length)

    def __str__(self) -> str:
        arguments = [] if self.window is None else [f"window={self.window}"]
        arguments += [] if self.seed is None else [f"seed={self.seed}"]
        arguments += [] if self.reshuffle else ["reshuffle=False"]
        return f"shuffle({', '.join(arguments)})"

    def identity(self) -> str:
        return f"{self.stored_call()}#{self.ordinal}"

    def stored_call(self) -> str:
        """The identity without the ordinal, which the only shuffle of a stream does not need."""
        arguments = []
        if self.window is not None:
            arguments.append(f"window={self.window}")
        if self.seed is not None:
            arguments.append(f"seed={self.seed}")
        if not self.reshuffle:
            arguments.append("reshuffle=False")
        return f"shuffle({', '.join(arguments)})"


def _block_of(window: int) -> int:
    return max(1, window // BLOCKS_PER_WINDOW)


def _shuffle_locally(keys: Array, positions: Array, window: int, length: int) -> tuple[Array, Array]:
    """Shuffles blocks of neighbouring records, then the records within each window of blocks.

    Returns where each record's block starts, and its place in the block. Their sum may wrap around.
    """
    block = _block_of(window)
    window_keys, block_keys, turn_keys = (fold(keys, np.array([part])) for part in range(3))
    slots = permute_within_blocks(window_keys, positions, window // block * block, length)
    blocks, within = np.divmod(slots, block)
    whole_blocks = length // block
    moved = permute(block_keys, np.minimum(blocks, whole_blocks - 1), whole_blocks)
    # A short last block stays last. Turning the whole input gives it other records each epoch.
    turn = integers_below(uniform(turn_keys, 1)[:, 0], length)
    return np.where(blocks < whole_blocks, moved, blocks) * block + turn, within
