"""`GaussianNoise`. `native/kernels/noise.h` has its arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from headrace._core.axes import STILLS
from headrace._core.columns import Column, column_from
from headrace._core.errors import RowError, blaming_column, blaming_rows
from headrace._core.memory import Array, Memory
from headrace._core.schema import Feature
from headrace._ops.changes import Kind, changes_of, filtered
from headrace._ops.inputs import as_pixels, require_numbers, require_numbers_in
from headrace._ops.layouts import is_image_shape
from headrace._ops.op import BuiltInOp, Chunk, Pending, rendered
from headrace._ops.passes import Changes, table_rows
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Image
from headrace._order.keys import fold

_PART_MASK = 2**24 - 1  # What a float32 holds exactly.


class GaussianNoise(BuiltInOp):
    """Adds normal noise to each value of an image, a clip or any other array of uint8, uint16 or float32.

    It may follow `Normalize` and `ChannelsFirst`. Each column and each frame gets noise of its own.

    Args:
        mean: The mean of the noise. For integers it is a share of their whole range, so 0.1 is 25.5 levels of uint8.
        sigma: The standard deviation of the noise, in the same unit.
        clip: Whether the result is clipped to the image's range, which for floats is [0, 1]. Pass False for normalized
            images. Integers must be clipped.

    Example:
        >>> grey = hr.from_arrays({"image": np.full((1, 64, 64, 3), 128, np.uint8)})
        >>> noisy = grey.transform("image", T.Normalize(0.5, 0.5), T.GaussianNoise(sigma=0.2, clip=False))
        >>> round(float(noisy[0]["image"].std()), 1)
        0.2
    """

    _fuses_as = "change"
    _is_random = True

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> None:
        if not (math.isfinite(mean) and 0 <= sigma < math.inf):
            raise ValueError(f"mean and sigma must be finite, and sigma not negative; got {mean} and {sigma}.")
        self._mean = mean
        self._sigma = sigma
        self._clips = bool(clip)

    def output(self, feature: Feature) -> Feature:
        require_numbers(self, feature)
        if fault := self._fault_with(feature.dtype):
            raise ValueError(f"{fault}.")
        return replace(feature, default=None)

    def _fault_with(self, dtype: Any) -> str | None:
        if str(dtype) not in ("uint8", "uint16"):
            return None
        if not self._clips:
            return f"{self} would wrap {dtype} around. Put T.Normalize or T.ToDtype('float32', scale=True) before it"
        if max(abs(self._mean), self._sigma) > 1:
            return f"{self} counts in shares of the range of {dtype}, so divide its levels by {np.iinfo(dtype).max}"
        return None

    def _can_skip_rows(self, features: Sequence[Feature]) -> bool:
        return True

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        results = list(columns)
        images = [index for index, role in enumerate(chunk.roles.each) if isinstance(role, Image)]
        for number, index in enumerate(images):
            changes = self._changes(fold(chunk.keys, np.array([number])), chunk.chosen)
            with blaming_column(chunk.names[index]):
                results[index] = self._noisy(columns[index], chunk.features[index], changes, chunk.request.memory)
        return results

    def _changes(self, keys: Array, chosen: Array | None) -> Changes:
        key_parts = (keys & _PART_MASK, keys >> 24 & _PART_MASK, keys >> 48 & 0xFFFF)
        return changes_of(Kind.NOISE, self._mean, self._sigma, self._clips, *key_parts, chosen=chosen)

    def _noisy(self, column: Pending, feature: Feature, changes: Changes, memory: Memory) -> Pending:
        """A value's noise goes by its place in the sample, so a recipe must still have the result's order of values."""
        if isinstance(column, Pixels):
            is_plain_image = not column.is_planar and column.frame_counts is None
        else:
            is_still = feature.axes is None or feature.axes in STILLS
            is_plain_image = is_still and feature.shape is not None and is_image_shape(feature.shape)
        if is_plain_image:
            return self._noted(as_pixels(column, feature, memory), changes)
        return self._noisy_arrays(rendered(column), changes, memory)

    def _noted(self, pixels: Pixels, changes: Changes) -> Pixels:
        if fault := self._fault_with(pixels.dtype):
            raise RowError(0, fault)
        return filtered(pixels, changes)

    def _noisy_arrays(self, column: Column, changes: Changes, memory: Memory) -> Column:
        if isinstance(column, np.ndarray):
            require_numbers_in(0, column[0])
            return self._noisy_rows(column, changes, memory)
        results = []
        for row, value in enumerate(column):
            require_numbers_in(row, value)
            own_changes = Changes(table_rows(changes.table, np.array([row])))
            with blaming_rows([row]):
                results.append(self._noisy_rows(np.asarray(value)[None], own_changes, memory.private())[0])
        return column_from(results, memory)

    def _noisy_rows(self, rows: Array, changes: Changes, memory: Memory) -> Array:
        """Each sample counts as an image of one line."""
        if not rows.size:
            return rows.copy()
        lines = Pixels.of_array(rows.reshape(len(rows), 1, -1), memory)
        return np.reshape(self._noted(lines, changes).render(), rows.shape)
