"""`RandomErasing`."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from headrace._errors import RowError, blaming_column
from headrace._memory import Array
from headrace._order.keys import generators, integers_below, uniform
from headrace._schema import Feature, kind_of
from headrace.transforms._arguments import number_range, positive_range, probability, within, within_logarithmically
from headrace.transforms._inputs import channels_last, owned_images, require_numbers
from headrace.transforms._op import BuiltInOp, Chunk, Pending
from headrace.transforms._pixels import boxes_from, pixel_of
from headrace.transforms._roles import Image
from headrace.transforms._scene import shared_sizes


class RandomErasing(BuiltInOp):
    """With probability `p`, paints over a random box. It may follow `Normalize` and `ChannelsFirst`.

    Args:
        scale: The box's share of the area, as `(least, most)`.
        ratio: Its height over its width.
        value: One number, one for each channel, or `"random"`: standard normal for floats, uniform for integers.
        inplace: Has no effect. Sources are never changed.
    """

    _is_random = True
    _ATTEMPTS = 10

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | Literal["random"] = 0,
        inplace: bool = False,
    ) -> None:
        self._probability = probability(p)
        self._scale, self._ratio = number_range("scale", scale, 0, 1), positive_range("ratio", ratio)
        if isinstance(value, str) and value != "random":
            raise ValueError(f"value must be numbers or 'random'; got {value!r}.")
        self._value = None if isinstance(value, str) else tuple(np.ravel(value).tolist())

    def output(self, feature: Feature) -> Feature:
        require_numbers(self, feature)
        return feature

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        results, views = list(columns), {}
        for index, role in enumerate(chunk.roles.each):
            if isinstance(role, Image):
                with blaming_column(chunk.names[index]):
                    results[index] = images = owned_images(columns[index], chunk.request.memory)
                views[index] = [channels_last(image, chunk.features[index]) for image in images]
        if views:
            sizes = {index: np.array([image.shape[:2] for image in images]) for index, images in views.items()}
            boxes = self._boxes(chunk.keys, shared_sizes(sizes, chunk))
            for index, images in views.items():
                with blaming_column(chunk.names[index]):
                    self._paint(images, boxes * chunk.roles.zooms[index], chunk.keys)
        return results

    def _boxes(self, keys: Array, sizes: Array) -> Array:
        """They are empty where nothing is erased."""
        draws = uniform(keys, 3 + 2 * self._ATTEMPTS)
        areas = sizes.prod(axis=1, keepdims=True) * within(self._scale, draws[:, 3::2])
        ratios = within_logarithmically(self._ratio, draws[:, 4::2])
        tried = np.rint(np.sqrt(np.dstack([areas * ratios, areas / ratios])))
        fits = (tried < sizes[:, None]).all(axis=2)
        first = np.arange(len(keys)), fits.argmax(axis=1)
        erased = tried[first] * (fits[first] & (draws[:, 0] < self._probability))[:, None]
        return boxes_from(integers_below(draws[:, 1:3], sizes - erased + 1), erased)

    def _paint(self, images: list[Array], boxes: Array, keys: Array) -> None:
        for row, (image, (top, left, height, width)) in enumerate(zip(images, boxes.tolist(), strict=True)):
            if height and width:
                area = image[top : top + height, left : left + width]
                if self._value is None:
                    area[...] = _noise(generators(keys[row : row + 1])[0], area)
                    continue
                try:
                    pixel = pixel_of("value", self._value, area.shape[2], area.dtype)
                except RowError as error:
                    error.row = row
                    raise
                area[...] = pixel[0] if len(self._value) == 1 else pixel


def _noise(rng: Any, area: Array) -> Array:
    if kind_of(area.dtype) == "f":
        return rng.standard_normal(area.shape, np.float32)
    return rng.integers(0, np.iinfo(area.dtype).max, area.shape, area.dtype, endpoint=True)
