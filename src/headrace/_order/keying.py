"""Orders that must not follow the loader's seed or epoch, because of what comes after them in the chain."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from headrace._core.memory import Array
from headrace._order.request import Request
from headrace._order.shuffle import Shuffle


@dataclass(frozen=True)
class Keying:
    """What an order leaves out of its keys. Random ops are not affected."""

    ignores_seed: bool = False
    """Before `shard`, as each machine's loader may have a seed of its own."""
    ignores_epoch: bool = False
    """Before `mix(count=)`, whose epochs go on within one round of each input."""
    first_epoch: int = 0
    """Earlier epochs leave nothing out. They belong to a state that was saved in the first version of the order."""

    def keys(self, request: Request, keys_of: Callable[[Request], Array]) -> Array:
        keyed = request
        if self.ignores_seed:
            keyed = keyed._replace(seed=0)
        if self.ignores_epoch:
            keyed = keyed._replace(epochs=np.zeros(1, np.int64))
        if self.first_epoch == 0:
            return keys_of(keyed)
        return np.where(request.epochs >= self.first_epoch, keys_of(keyed), keys_of(request))


@dataclass(frozen=True, eq=False)
class KeyedShuffle(Shuffle):
    keying: Keying = field(default_factory=Keying)

    @classmethod
    def of(cls, shuffle: Shuffle, keying: Keying) -> "KeyedShuffle":
        return cls(shuffle.window, shuffle.seed, shuffle.reshuffle, shuffle.ordinal, shuffle.lanes_from, keying)

    @property
    def _keeps_blocks(self) -> bool:
        """`shard` cuts consecutive stretches of the order. Those share hardly any blocks, but would share many runs."""
        return super()._keeps_blocks or self.keying.ignores_seed

    def _keys(self, request: Request) -> Array:
        return self.keying.keys(request, super()._keys)
