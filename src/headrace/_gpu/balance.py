"""Which share of the images the GPU renders: only what the cores cannot deliver in time. No pixel depends on it."""

from typing import NamedTuple

import numpy as np

from headrace._core.memory import Array

# The loader should be a little faster than the step, so that a queue of batches builds up again after a hiccup.
_MOST_LOAD = 0.85
_SMOOTHING = 0.25
# Until the step's time is known. The rest shows what an image costs on the CPU.
_FIRST_SHARE = 0.9


class Seconds(NamedTuple):
    cpu: float = 0
    wall: float = 0


class Balance:
    def __init__(self, cores: int, threads: int) -> None:
        # A core is left to the training loop, which must keep up with its launches.
        self._capacity = np.array(Seconds(cpu=cores - 1, wall=threads)) * _MOST_LOAD
        self._for_an_image: Array | None = None
        self._for_the_rest: Array | None = None
        self._images_a_step = 0.0

    def record(self, steps: int, images: int, spent: Seconds, kept: int, rendering: Seconds) -> None:
        """Of one job. Of its `images`, `kept` stayed on the CPU by choice, and `rendering` is their part of `spent`."""
        if kept:
            self._for_an_image = _smoothed(self._for_an_image, np.array(rendering) / kept)
        if steps and images:
            self._for_the_rest = _smoothed(self._for_the_rest, (np.array(spent) - rendering) / steps)
            self._images_a_step = images / steps

    def share(self, step: float | None) -> float:
        """Takes the seconds that the consumer needs for a batch, or None while that is unknown."""
        if step is None or self._for_an_image is None or self._for_the_rest is None:
            return _FIRST_SHARE
        spare = self._capacity * step - self._for_the_rest
        affordable = (spare / np.maximum(self._for_an_image, 1e-9)).min()
        return float(np.clip(1 - affordable / self._images_a_step, 0, 1))


def _smoothed(earlier: Array | None, latest: Array) -> Array:
    return latest if earlier is None else earlier + _SMOOTHING * (latest - earlier)
