"""`loader.sampler`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headrace._api.loader import Loader


class Sampler:
    """What training scripts expect of `loader.sampler`."""

    def __init__(self, loader: "Loader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        """The samples that this rank gets in a whole epoch."""
        loader = self._loader
        size = loader.batch_size or 1
        last_size = loader._schedule().short_batch or size
        return len(loader) * size - (size - last_size)
