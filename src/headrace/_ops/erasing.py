"""`RandomErasing`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from headrace._core.axes import CHANNEL
from headrace._core.errors import blaming_column, blaming_rows
from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._core.schema import Feature, kind_of
from headrace._ops.arguments import number_range, positive_range, probability, within, within_logarithmically
from headrace._ops.endings import Erasures
from headrace._ops.inputs import owned_images, require_clear_axes_of, require_either_layout, require_numbers
from headrace._ops.layouts import has_channels_first
from headrace._ops.op import BuiltInOp, Chunk, Pending
from headrace._ops.passes import boxes_from, pixel_of
from headrace._ops.roles import Image, Roles
from headrace._ops.scene import shared_sizes
from headrace._order.keys import generators, integers_below, uniform


class RandomErasing(BuiltInOp):
    """Paints over a random box in some images.

    It takes any numbers in either layout, so it may follow `Normalize` and `ChannelsFirst`. If none of ten drawn boxes
    fits into an image, that image stays as it is.

    Args:
        p: The probability that an image is changed.
        scale: The range `(least, most)` of the box's share of the image's area.
        ratio: The range `(least, most)` of the box's height over its width.
        value: The paint: one number, one for each channel, or `"random"`. Random paint is standard normal for floats,
            and uniform for integers.
        inplace: It has no effect, as a source's data is never changed.

    Example:
        >>> white = hr.from_arrays({"image": np.full((1, 32, 32, 3), 255, np.uint8)})
        >>> np.unique(white.transform("image", T.RandomErasing(p=1))[0]["image"]).tolist()
        [0, 255]
    """

    _fuses_as = "erase"
    _is_random = True
    _minds_axes = True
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
        self._scale = number_range("scale", scale, 0, 1)
        self._ratio = positive_range("ratio", ratio)
        if isinstance(value, str) and value != "random":
            raise ValueError(f"value must be numbers or 'random'; got {value!r}.")
        self._value = None if isinstance(value, str) else tuple(np.ravel(value).tolist())

    def output(self, feature: Feature) -> Feature:
        require_numbers(self, feature)
        require_either_layout(self, feature)
        return feature

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        results = list(columns)
        views = {}
        for index, role in enumerate(chunk.roles.each):
            if isinstance(role, Image):
                with blaming_column(chunk.names[index]):
                    feature = chunk.features[index]
                    results[index] = owned_images(columns[index], feature, chunk.request.memory)
                    views[index] = _with_channels_last(results[index], feature, chunk.roles)
        if views:
            sizes = {index: _sizes_of(images) for index, images in views.items()}
            for index, boxes in self._boxes_by_column(sizes, chunk).items():
                with blaming_column(chunk.names[index]):
                    self._paint(views[index], boxes, chunk.keys)
        return results

    def _boxes_by_column(self, sizes: Mapping[int, Array], chunk: Chunk) -> dict[int, Array]:
        """Takes the sizes of the images, by their column's index."""
        boxes = self._boxes(chunk.keys, shared_sizes(sizes, chunk))
        return {index: boxes * chunk.roles.zooms[index] for index in sizes}

    def _boxes(self, keys: Array, sizes: Array) -> Array:
        """They are empty where nothing is erased."""
        # One draw says whether to erase, and two place the box. Each attempt at its size takes two more.
        draws = uniform(keys, 3 + 2 * self._ATTEMPTS)
        areas = sizes.prod(axis=1, keepdims=True) * within(self._scale, draws[:, 3::2])
        ratios = within_logarithmically(self._ratio, draws[:, 4::2])
        tried_sizes = np.rint(np.sqrt(np.dstack([areas * ratios, areas / ratios])))
        fits = (tried_sizes < sizes[:, None]).all(axis=2)

        first_that_fits = (np.arange(len(keys)), fits.argmax(axis=1))
        erases = fits[first_that_fits] & (draws[:, 0] < self._probability)
        box_sizes = tried_sizes[first_that_fits] * erases[:, None]
        corners = integers_below(draws[:, 1:3], sizes - box_sizes + 1)
        return boxes_from(corners, box_sizes)

    def _paint(self, images: Any, boxes: Array, keys: Array) -> None:
        rows = np.flatnonzero(boxes[:, 2] * boxes[:, 3])
        values = None
        for row, (top, left, height, width) in zip(rows.tolist(), boxes[rows].tolist(), strict=True):
            area = images[row][..., top : top + height, left : left + width, :]  # In every frame of a clip.
            # The rows of one array have the same dtype and channels, so one fixed pixel serves them all.
            if values is None or self._value is None or isinstance(images, list):
                values = self._values(row, keys, area.shape[-3:], area.dtype)
                if self._value and len(self._value) == 1:
                    values = values[0]  # One number fills faster.
            area[...] = values

    def _erasures(self, boxes: Array, keys: Array, channels: int, dtype: np.dtype[Any]) -> Erasures:
        """For a device to paint."""
        areas = boxes[:, 2] * boxes[:, 3]
        rows = np.flatnonzero(areas).tolist()
        if self._value is None:  # Each box has its own noise.
            counts = areas
            starts = offsets_from(areas)[:-1]
        else:  # All boxes share one pixel.
            counts = np.minimum(areas, 1)
            starts = np.zeros_like(areas)
            rows = rows[:1]
        values = [np.empty((0, channels), dtype)]
        for row in rows:
            values.append(self._values(row, keys, (areas[row], channels), dtype).reshape(-1, channels))
        return Erasures(boxes, np.concatenate(values), starts, counts)

    def _values(self, row: int, keys: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Noise of this shape, or else one pixel."""
        if self._value is not None:
            with blaming_rows([row]):
                return pixel_of("value", self._value, shape[-1], dtype)
        (rng,) = generators(keys[row : row + 1])
        if kind_of(dtype) == "f":
            return rng.standard_normal(shape, np.float32).astype(dtype, copy=False)
        return rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def _with_channels_last(images: Any, feature: Feature, roles: Roles) -> Any:
    """Views that end in height x width x channel: one array if the images are one, and otherwise a list."""
    is_one_array = isinstance(images, np.ndarray)
    if feature.axes is None and not roles.are_declared:
        for row, image in enumerate(images[:1] if is_one_array else images):
            require_clear_axes_of(row, image.shape)
    if is_one_array:
        return _channels_last(images, images.shape[1:], feature)
    return [_channels_last(image, image.shape, feature) for image in images]


def _channels_last(values: Array, sample_shape: tuple[int, ...], feature: Feature) -> Array:
    if len(sample_shape) == 2 or (feature.axes is not None and CHANNEL not in feature.axes):
        return values[..., None]
    return np.moveaxis(values, -3, -1) if has_channels_first(sample_shape, feature) else values


def _sizes_of(images: Any) -> Array:
    if isinstance(images, np.ndarray):
        return np.tile(images.shape[-3:-1], (len(images), 1))
    return np.array([image.shape[-3:-1] for image in images])
