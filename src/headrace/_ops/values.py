"""Ops that change values and layout. On uint8 they run natively; NumPy gives the same bits for the rest."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from headrace._core.axes import CHANNEL, CLIP_OF_PLANES, CLIPS, PLANES, axes_text
from headrace._core.columns import Column, is_numbers
from headrace._core.errors import RowError
from headrace._core.memory import HEAP, Array, Memory
from headrace._core.ragged import Ragged
from headrace._core.schema import UNKNOWN, Feature, Shape, as_dtype, is_numeric, kind_of
from headrace._core.sounds import SoundRow, with_rate
from headrace._ops.endings import ToPlanes, ValueMap
from headrace._ops.inputs import (
    as_pixels,
    require_clear_axes,
    require_clear_axes_in,
    require_image,
    require_numbers,
    require_numbers_in,
)
from headrace._ops.layouts import WITH_CHANNELS_LAST, is_image_shape, looks_channels_first, parts_of
from headrace._ops.op import BuiltInOp, Chunk, Pending, rendered
from headrace._ops.passes import Scaling
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Image, Mask, Roles

_FULL_SCALE: dict[Any, int] = {np.uint8: 255, np.uint16: 65535}
# No image in [0, 1] has such a spread, so it is meant for [0, 255].
_IMPLAUSIBLE_STD = 10


class _ValueOp(BuiltInOp):
    _fuses_as = "value"

    def _result_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """Raises ValueError if the op cannot take this dtype."""
        raise NotImplementedError

    def _scaling(self, dtype: np.dtype[Any]) -> Scaling | None:
        """The op as the C++ core can do it, if it can."""
        raise NotImplementedError

    def _compute(self, rows: Array, into: Array, feature: Feature) -> None:
        raise NotImplementedError

    def output(self, feature: Feature) -> Feature:
        require_numbers(self, feature)
        dtype = None if feature.dtype is None else self._result_dtype(feature.dtype)
        return replace(feature, dtype=dtype, default=None)

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        memory = chunk.request.memory
        if isinstance(column, Pixels) or (isinstance(column, np.ndarray) and column.dtype == np.uint8):
            _blaming(0, self._result_dtype, column.dtype)
            scaled = self._natively(column, feature, memory)
            if scaled is not None:
                return scaled
        return self._with_numpy(rendered(column), feature, memory)

    def _natively(self, column: Pixels | Array, feature: Feature, memory: Memory) -> Pending | None:
        scaling = self._scaling(column.dtype)
        if scaling is None:
            return None
        treats_channels_alike = len(scaling.mean) == 1
        if not isinstance(column, Pixels):
            if feature.axes is None:
                holds_images = is_image_shape(column.shape[1:])
            else:
                holds_images = feature.axes in WITH_CHANNELS_LAST and column.size > 0
            if not holds_images:
                if not (treats_channels_alike and column.size):
                    return None
                # Each value counts as an image of one row.
                flat = Pixels.of_array(column.reshape(len(column), 1, -1), memory).scaled(scaling)
                return None if flat is None else np.reshape(flat.render(), column.shape)
            column = as_pixels(column, feature, memory) if feature.axes else Pixels.of_array(column, memory)
        return column.scaled(scaling) if treats_channels_alike or column.pixel else None

    def _with_numpy(self, column: Column, feature: Feature, memory: Memory) -> Any:
        if isinstance(column, Ragged):
            return Ragged(self._with_numpy(column.values, feature, memory.private()), column.offsets)
        if is_numbers(column):
            return _blaming(0, self._computed, np.asarray(column), feature, memory)
        results = []
        for row, value in enumerate(column):
            require_numbers_in(row, value)
            one_row = _blaming(row, self._computed, np.asarray(value)[None], feature, memory.private())
            results.append(with_rate(one_row[0], value.sample_rate) if type(value) is SoundRow else one_row[0])
        return results

    def _computed(self, rows: Array, feature: Feature, memory: Memory) -> Array:
        result = memory.column(rows.shape, self._result_dtype(rows.dtype))
        self._compute(rows, result, feature)
        return result

    def _on_pixels(self, pixels: Array) -> Array:
        return self._computed(pixels, UNKNOWN, HEAP)


def _blaming(row: int, work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except ValueError as error:
        raise RowError(row, str(error)) from None


class Normalize(_ValueOp):
    """Converts values to floats, and computes `(x - mean) / std`.

    uint8 and uint16 are first scaled to [0, 1], as torchvision's `ToTensor` does, so ImageNet's constants can be used
    as they are. For such images, a mean above 1 or a `std` of 10 or more is refused. To normalize in the stored range,
    put `ToDtype("float32")` first. Integers become float32.

    Args:
        mean: What is subtracted: one number, or one for each channel.
        std: What the difference is divided by: one number, or one for each channel. It cannot be 0.
        inplace: It has no effect, as a source's data is never changed.

    Example:
        >>> red = hr.from_arrays({"image": np.full((1, 8, 8, 3), (255, 0, 0), np.uint8)})
        >>> red.transform("image", T.Normalize(mean=0.5, std=0.5))[0]["image"][0, 0].round(3).tolist()
        [1.0, -1.0, -1.0]
    """

    def __init__(
        self, mean: float | Sequence[float] = 0, std: float | Sequence[float] = 1, inplace: bool = False
    ) -> None:
        means = np.ravel(np.asarray(mean, float))
        stds = np.ravel(np.asarray(std, float))
        lengths_agree = means.size == stds.size or 1 in (means.size, stds.size)
        if not (means.size and stds.size and lengths_agree):
            raise ValueError(f"mean and std must be numbers, or have the same length; got {mean} and {std}.")
        if not (np.isfinite(means).all() and np.isfinite(stds).all() and stds.all()):
            raise ValueError(f"mean and std must be finite, and std not zero; got {mean} and {std}.")
        self._mean, self._gain = np.broadcast_arrays(means, 1 / stds)
        self._is_for_unit_range = means.max() <= 1 and stds.max() < _IMPLAUSIBLE_STD

    def output(self, feature: Feature) -> Feature:
        result = super().output(feature)
        if len(self._mean) > 1 and feature.axes is not None and CHANNEL not in feature.axes:
            raise ValueError(f"{self} has {len(self._mean)} means, but {axes_text(feature.axes)} has no channel axis.")
        if feature.shape is not None:
            self._channel_axis(feature.shape, feature)
        is_wide_integer = is_numeric(feature) and feature.dtype.kind in "iu" and feature.dtype.type not in _FULL_SCALE
        if is_wide_integer and len(feature.shape or ()) > 1 and ((self._mean > 0) & (self._mean < 1)).all():
            raise ValueError(
                f"{self} scales only uint8 and uint16 to [0, 1], and this is {feature.dtype}. Put "
                f"T.ToDtype('uint8') before it for pixels, or T.ToDtype('float32') to keep the stored range."
            )
        return result

    def _channel_axis(self, shape: Shape, feature: Feature) -> int:
        """The axis that the means belong to, counted from the end. Raises if they do not fit it."""
        count = len(self._mean)
        if count == 1:
            return -1
        if feature.axes is not None and feature.axes != PLANES:
            axis = feature.axes.index(CHANNEL) - len(feature.axes)
        elif feature.axes == PLANES or (looks_channels_first(shape) and shape[0] == count):
            axis = -len(shape)
        else:
            axis = -1
        has_axis = 0 < -axis <= len(shape)
        if not has_axis or shape[axis] not in (count, None):
            raise ValueError(f"{self} has {count} means, but the shape {shape} has no such channel axis.")
        return axis

    def _result_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        if dtype.type in _FULL_SCALE and not self._is_for_unit_range:
            raise ValueError(
                f"{self} first scales {dtype} to [0, 1], so divide its mean and std by {_FULL_SCALE[dtype.type]}. "
                f"To keep the stored range, put T.ToDtype('float32') before it."
            )
        return dtype if kind_of(dtype) in "fc" else np.dtype(np.float32)

    def _scaling(self, dtype: np.dtype[Any]) -> Scaling:
        return Scaling(_FULL_SCALE.get(dtype.type, 1), tuple(self._mean.tolist()), tuple(self._gain.tolist()))

    def _on_device(self, feature: Feature) -> ValueMap | None:
        shape, channels = feature.shape or (), len(self._mean)
        if channels == 1:
            return ValueMap(self._on_pixels)
        axis = self._channel_axis(shape, feature)
        if shape[axis] is None:  # Only the CPU checks the number of channels.
            return None
        if axis not in (-1, -len(shape)):  # A device's table goes along the first axis or the last.
            return None
        return ValueMap(self._on_pixels, channels, channels_first=axis != -1)

    def _compute(self, rows: Array, into: Array, feature: Feature) -> None:
        axes_after_channels = -self._channel_axis(rows.shape[1:], feature) - 1
        along = (-1,) + (1,) * axes_after_channels
        working = np.promote_types(into.dtype, np.float32)
        values = np.divide(rows, _FULL_SCALE.get(rows.dtype.type, 1), dtype=working)
        values -= self._mean.astype(working).reshape(along)
        np.multiply(values, self._gain.astype(working).reshape(along), out=into)


class ToDtype(_ValueOp):
    """Converts values to another numeric type.

    Args:
        dtype: The new type, such as `"float32"`, `np.int64` or `"bfloat16"`.
        scale: Whether the range is converted too. The range of floats is [0, 1], and that of integers is from 0 to
            their largest value.

    Example:
        >>> levels = hr.from_arrays({"image": np.uint8([[[0, 255]]])})
        >>> levels.transform("image", T.ToDtype("float32", scale=True))[0]["image"].tolist()
        [[0.0, 1.0]]
    """

    def __init__(self, dtype: Any, scale: bool = False) -> None:
        self._dtype = as_dtype(dtype)
        self._scale = scale
        if not isinstance(self._dtype, np.dtype):
            raise TypeError(f"ToDtype needs a numeric dtype, not {dtype!r}.")

    def output(self, feature: Feature) -> Feature:
        return replace(super().output(feature), dtype=self._dtype)

    def _result_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        if self._scale and not (kind_of(dtype) in "iuf" and kind_of(self._dtype) in "iuf"):
            raise ValueError(f"{self} cannot scale {dtype}: only integers and floats have a range.")
        return self._dtype

    def _scaling(self, dtype: np.dtype[Any]) -> Scaling | None:
        if dtype != np.uint8 or self._dtype != np.float32:
            return None
        return Scaling(255 if self._scale else 1)

    def _on_device(self, feature: Feature) -> ValueMap | None:
        return ValueMap(self._on_pixels) if kind_of(self._dtype) == "f" and self._dtype.itemsize <= 8 else None

    def _compute(self, rows: Array, into: Array, feature: Feature) -> None:
        from_float, to_float = kind_of(rows.dtype) == "f", kind_of(into.dtype) == "f"
        if not self._scale or (from_float and to_float):
            np.copyto(into, rows, casting="unsafe")
        elif to_float:
            np.divide(rows, np.iinfo(rows.dtype).max, out=into, dtype=np.promote_types(into.dtype, np.float32))
        elif from_float:
            # Every integer gets an equal share of [0, 1], as in torchvision.
            top = np.nextafter(np.iinfo(into.dtype).max + 1 - 1e-3, 0)
            np.copyto(into, rows.clip(0, 1).astype(np.float64) * top, casting="unsafe")
        else:
            shift = np.iinfo(into.dtype).max.bit_length() - np.iinfo(rows.dtype).max.bit_length()
            shifted = rows.astype(into.dtype) << shift if shift > 0 else rows >> -shift
            np.copyto(into, shifted, casting="unsafe")


class ChannelsFirst(BuiltInOp):
    """Turns height x width x channel into channel x height x width, which is the layout of PyTorch's models.

    An image without a channel axis gets one, but a mask does not. A clip becomes time x channel x height x width. Put
    this op after those that crop, resize or flip, as they refuse channels-first images.

    Example:
        >>> photos = hr.from_arrays({"image": np.zeros((4, 20, 40, 3), np.uint8)})
        >>> photos.transform("image", T.ChannelsFirst())[0]["image"].shape
        (3, 20, 40)
    """

    _fuses_as = "layout"
    _acts_on = (Image, Mask)
    _minds_axes = True

    def __init__(self) -> None:
        """Without it, `BuiltInOp.__new__` would take any arguments."""

    def _for_masks(self) -> BuiltInOp:
        return _MaskChannelsFirst()

    def output(self, feature: Feature) -> Feature:
        if feature.channels_first:
            raise TypeError("The channels of this column are already first.")
        require_image(self, feature)
        axes = CLIP_OF_PLANES if feature.axes in CLIPS else PLANES
        if feature.shape is None:
            return Feature(feature.dtype, None, axes=axes)
        frames, size, pixel = parts_of(feature)
        return Feature(feature.dtype, (*frames, *(pixel or (1,)), *size), axes=axes)

    def _output_as(self, feature: Feature, roles: Roles, index: int) -> Feature:
        require_clear_axes(feature, roles)
        return super()._output_as(feature, roles, index)

    def _on_device(self, feature: Feature) -> ToPlanes | None:
        return None if feature.axes in CLIPS else ToPlanes()

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pixels:
        pixels = as_pixels(column, feature, chunk.request.memory)
        require_clear_axes_in(pixels, feature, chunk.roles)
        return pixels.with_channels_first()


class _MaskChannelsFirst(ChannelsFirst):
    """Losses want class indices without a channel axis, so it adds none."""

    def __repr__(self) -> str:
        return "ChannelsFirst()"

    def output(self, feature: Feature) -> Feature:
        if feature.axes is None:
            lacks_channels = len(feature.shape or ()) == 2
        else:
            lacks_channels = feature.axes in WITH_CHANNELS_LAST and CHANNEL not in feature.axes
        return feature if lacks_channels else super().output(feature)

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pixels:
        pixels = as_pixels(column, feature, chunk.request.memory)
        return super()._run_column(pixels, feature, chunk) if pixels.pixel else pixels
