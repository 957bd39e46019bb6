"""`loader.sampler`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headrace._api.loader import Loader


class Sampler:
    """What training scripts expect of a DataLoader's `sampler`. `Loader.sampler` gives it.

    Its `len` is the number of samples that this rank gets in a whole epoch.

    Example:
        >>> loader = hr.from_arrays({"x": np.arange(12)}).batch(3).to_numpy(rank=0, world_size=2)
        >>> len(loader.sampler)
        6
    """

    def __init__(self, loader: "Loader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next iteration, as `Loader.set_epoch` does.

        Args:
            epoch: The number of the epoch, from 0.

        Example:
            >>> loader = hr.from_arrays({"x": np.arange(6)}).shuffle().batch(2).to_numpy()
            >>> loader.sampler.set_epoch(3)
            >>> loader.state_dict()["epoch"]
            3
        """
        self._loader.set_epoch(epoch)

    def __repr__(self) -> str:
        return f"<the sampler of {self._loader!r}>"

    def __len__(self) -> int:
        """The samples that this rank gets in a whole epoch."""
        loader = self._loader
        size = loader.batch_size or 1
        last_size = loader._schedule().short_batch or size
        return len(loader) * size - (size - last_size)
