"""Ops that change an image's look and leave its geometry alone. OpenCV does the work."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._columns import column_from
from headrace._errors import RowError, require_choice
from headrace._memory import Array
from headrace._order.keys import uniform
from headrace._schema import Feature
from headrace.transforms._arguments import positive_range, range_around, size_pair, within
from headrace.transforms._inputs import as_pixels, require_image
from headrace.transforms._op import BuiltInOp, Chunk, Pending
from headrace.transforms._scene import retouch


def opencv() -> Any:
    """Ops call this when they are made, so that a missing OpenCV shows at once, and not before it is needed."""
    return importlib.import_module("headrace.transforms._opencv")


class _RandomRetouch(BuiltInOp):
    _fuses_as = "opencv"
    _is_random = True

    def _changes(self, keys: Array) -> Callable[[int, Array], Array]:
        """Draws for all rows. The result takes a row and its image."""
        raise NotImplementedError

    def output(self, feature: Feature) -> Feature:
        require_image(self, feature)
        return Feature(feature.dtype, feature.shape)

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        images = as_pixels(column, chunk.request.memory).render()
        retouch(images, range(len(images)), self._changes(chunk.keys))
        return images


class ColorJitter(_RandomRetouch):
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order.

    Each is `(least, most)`, or one number for how far the factor may be from 1, and the hue, in turns, from 0.
    """

    def __init__(
        self,
        brightness: float | Sequence[float] | None = None,
        contrast: float | Sequence[float] | None = None,
        saturation: float | Sequence[float] | None = None,
        hue: float | Sequence[float] | None = None,
    ) -> None:
        opencv()
        factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        ranges = {name: range_around(name, 0 if given is None else given, 1, 0) for name, given in factors.items()}
        ranges["hue"] = range_around("hue", 0 if hue is None else hue, 0, -0.5, 0.5)
        unchanged = {**dict.fromkeys(factors, (1, 1)), "hue": (0, 0)}
        self._ranges = {name: ends for name, ends in ranges.items() if ends != unchanged[name]}

    def _changes(self, keys: Array) -> Callable[[int, Array], Array]:
        count, kernels = len(self._ranges), opencv()
        draws = uniform(keys, 8)
        orders = draws[:, 4 : 4 + count].argsort(axis=1).tolist()
        steps = [
            (getattr(kernels, name), within(ends, draws[:, index]).tolist())
            for index, (name, ends) in enumerate(self._ranges.items())
        ]

        def jitter(row: int, image: Array) -> Array:
            kernels.require_unit_range(image)
            for change, amounts in (steps[index] for index in orders[row]):
                image = change(image, amounts[row]).astype(image.dtype, copy=False)
            return image

        return jitter


class GaussianBlur(_RandomRetouch):
    """Blurs with an odd `kernel_size`, or `(width, height)`, and a `sigma`, or one drawn from `(least, most)`."""

    def __init__(self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        opencv()
        self._kernel_size = size_pair(kernel_size, "kernel_size")
        if not all(size % 2 for size in self._kernel_size):
            raise ValueError(f"kernel_size must be odd; got {kernel_size!r}.")
        self._sigma = positive_range("sigma", np.repeat(sigma, 2) if np.size(sigma) == 1 else sigma)
        self._is_random = self._sigma[0] != self._sigma[1]

    def _changes(self, keys: Array) -> Callable[[int, Array], Array]:
        sigmas, blur = within(self._sigma, uniform(keys, 1)[:, 0]).tolist(), opencv().blur
        return lambda row, image: blur(image, self._kernel_size, sigmas[row] if sigmas else self._sigma[0])


class Grayscale(BuiltInOp):
    """Keeps only the luma, as one channel or as three equal ones."""

    _fuses_as = "opencv"

    def __init__(self, num_output_channels: int = 1) -> None:
        opencv()
        require_choice("num_output_channels", num_output_channels, (1, 3))
        self._channels = num_output_channels

    def output(self, feature: Feature) -> Feature:
        require_image(self, feature)
        return Feature(feature.dtype, (*(feature.shape or (None, None))[:2], self._channels))

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        images, grey = as_pixels(column, chunk.request.memory).render(), opencv().grey
        try:
            return column_from([grey(image, self._channels) for image in images], chunk.request.memory)
        except ValueError as error:  # All rows have the same dtype and channels.
            raise RowError(0, str(error)) from None
