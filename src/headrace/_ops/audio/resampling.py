"""Resamples a stretch of a sound with soxr, to the samples that resampling all of the sound would give."""

import math
from typing import NamedTuple

import numpy as np

from headrace._core.memory import Array
from headrace._ops.media import package_of_extra

# soxr's filter reaches about a hundred samples of the lower rate to either side.
_FILTER_REACH = 256


class Resampling(NamedTuple):
    old_rate: int
    new_rate: int

    def new_length(self, old_length: int) -> int:
        """Rounded up, as by torchaudio."""
        return -(-old_length * self.new_rate // self.old_rate)

    def stretch_to_decode(self, start: int, count: int, old_length: int) -> tuple[int, int]:
        """The start and the count of the old samples that these new ones depend on."""
        # The stretch must begin at a moment when both rates have a sample.
        period = self.old_rate // math.gcd(self.old_rate, self.new_rate)
        earliest = max(0, start * self.old_rate // self.new_rate - self._margin)
        old_start = earliest - earliest % period
        old_end = min(old_length, (start + count) * self.old_rate // self.new_rate + self._margin)
        return old_start, old_end - old_start

    def resample_into(self, samples: Array, start: int, stretch: Array, old_start: int) -> None:
        """Fills `samples`, which begin at `start`, from the stretch that `stretch_to_decode` asked for."""
        soxr = package_of_extra("soxr", "audio")
        # soxr rounds the length to the nearest, so silence must follow to give the last sample.
        silence = np.zeros((self.old_rate // self.new_rate + 1, stretch.shape[1]), np.float32)
        resampled = soxr.resample(np.concatenate([stretch, silence]), self.old_rate, self.new_rate, "HQ")
        skipped = start - old_start * self.new_rate // self.old_rate
        samples[...] = resampled[skipped : skipped + len(samples)]

    @property
    def _margin(self) -> int:
        return math.ceil(_FILTER_REACH * max(1, self.old_rate / self.new_rate))
