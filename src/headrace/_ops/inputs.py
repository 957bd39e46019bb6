"""Checks that a column is what an op needs: when the chain is built, if known, and again when it runs."""

from typing import Any

import numpy as np

from headrace._core.blobs import Blobs, bytes_of
from headrace._core.columns import LentArrays, copy_of, is_numbers
from headrace._core.errors import RowError
from headrace._core.memory import Array, Memory
from headrace._core.schema import Feature, is_numeric
from headrace._ops.op import Op, Pending, rendered
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Roles

_DECODE_FIRST = "Decode it first, with T.DecodeImage(), T.DecodeRaw() or T.DecodeTensor()"
MOST_USUAL_CHANNELS = 4
# Satellites give up to about this many bands. A longer last axis is more often the width of a clip or a volume.
_MOST_BANDS = 16


def require_bytes(op: Op, feature: Feature) -> None:
    if str(feature.dtype) == "bytes" and feature.shape == (None,):
        raise TypeError(
            f"{op} needs one bytes value for each sample, but some records hold none or several. Declare the "
            f"column as hr.Feature('bytes') in features=; those records are then named, and on_error applies."
        )
    if feature.dtype is not None and (str(feature.dtype) != "bytes" or feature.shape not in ((), None)):
        raise TypeError(f"{op} needs one bytes value for each sample, but the column is {feature}.")


def require_numbers(op: Op, feature: Feature) -> None:
    if feature.dtype is not None and not is_numeric(feature):
        raise TypeError(f"{op} needs numbers, but the column is {feature}. {_DECODE_FIRST}.")


def require_image(op: Op, feature: Feature) -> None:
    require_numbers(op, feature)
    if feature.channels_first:
        raise TypeError(f"{op} needs height x width x channel images. Put it before T.ChannelsFirst().")
    if feature.shape is not None and (fault := _image_fault(feature.shape)):
        raise TypeError(f"{op}: {fault}.")


def require_clear_axes(feature: Feature, roles: Roles) -> None:
    """A role vouches for the axes. Without one, an array may be a clip, a volume or have its channels first."""
    if not (roles.are_declared or feature.channels_first) and (doubt := doubt_about_axes(feature.shape or ())):
        raise TypeError(f"{doubt}.")


def require_clear_axes_in(pixels: Pixels, roles: Roles) -> None:
    if pixels.channels > MOST_USUAL_CHANNELS and not roles.are_declared:
        for row, size in enumerate(pixels.sizes.tolist()):
            require_clear_axes_of(row, (*size, pixels.channels))


def require_clear_axes_of(row: int, shape: tuple[int, ...]) -> None:
    if doubt := doubt_about_axes(shape):
        raise RowError(row, doubt)


def doubt_about_axes(shape: tuple[int | None, ...]) -> str | None:
    if len(shape) != 3 or looks_channels_first(shape) or (channels := shape[2] or 0) <= MOST_USUAL_CHANNELS:
        return None
    if channels <= _MOST_BANDS and _is_wide_beside_bands(shape[0], shape[1], channels):
        return None
    return (
        f"the shape {shape} may be frames x height x width, and not an image of {channels} channels. Move the frames "
        f"or channels to the last axis, and say so with a role: transform({{column: hr.Image()}}, ...)"
    )


def _is_wide_beside_bands(height: int | None, width: int | None, bands: int) -> bool:
    """Small images of many bands are square patches. Otherwise these two axes are more likely a frame's sides."""
    if width is None:
        return True
    return bands < width if height == width else 2 * bands <= width


def as_blobs(column: Pending) -> Blobs:
    if isinstance(column, Blobs):
        return column
    values = list(rendered(column))
    for row, value in enumerate(values):
        if not isinstance(value, bytes | bytearray):
            raise RowError(row, f"decoding needs bytes, not {type(value).__name__}")
    return Blobs.of(values)


def as_pixels(column: Pending, memory: Memory) -> Pixels:
    if isinstance(column, Pixels):
        return column
    if isinstance(column, LentArrays) and _are_usual_images(column):
        sizes, pixel = column.shapes[:, :2].copy(), tuple(column.shapes[0, 2:].tolist())
        return Pixels.raw(column.blobs, sizes, pixel, column.dtype, memory)
    images: list[Any] = [column[0]] if isinstance(column, np.ndarray) else list(column)
    first = images[0]
    for row, image in enumerate(images):
        require_numbers_in(row, image)
        if fault := _image_fault(image.shape):
            raise RowError(row, fault)
        if image.shape[2:] != first.shape[2:] or image.dtype != first.dtype:
            cause = f"the image is {image.dtype} {image.shape}, but another is {first.dtype} {first.shape}"
            raise RowError(row, f"{cause}. Give them the same dtype and channels")
    if isinstance(column, np.ndarray):
        return Pixels.of_array(column, memory)
    apart = [bytes_of(np.ascontiguousarray(image)) for image in images]
    return Pixels.raw(apart, np.array([image.shape[:2] for image in images]), first.shape[2:], first.dtype, memory)


def _are_usual_images(column: LentArrays) -> bool:
    """If not, they are checked one by one."""
    shapes = column.shapes
    if shapes.shape[1] not in (2, 3) or not shapes.all():
        return False
    return shapes.shape[1] == 2 or (shapes[0, 2] <= MOST_USUAL_CHANNELS and (shapes[:, 2] == shapes[0, 2]).all())


def owned_images(column: Any, memory: Memory) -> Any:
    """Images in either layout that nothing else refers to, so that they may be changed in place."""
    if isinstance(column, Pixels):
        return column.render()
    for row, image in enumerate(column[:1] if isinstance(column, np.ndarray) else column):
        require_numbers_in(row, image)
        if image.ndim not in (2, 3):
            raise RowError(row, f"an image has two or three axes, but the shape is {image.shape}")
    return copy_of(column, memory)


def channels_last(image: Array, feature: Feature) -> Array:
    """A view as height x width x channel."""
    if image.ndim == 2:
        return image[..., None]
    return np.moveaxis(image, -3, -1) if has_channels_first(image.shape, feature) else image


def has_channels_first(shape: tuple[int, ...], feature: Feature) -> bool:
    return len(shape) == 3 and (feature.channels_first or looks_channels_first(shape))


def require_numbers_in(row: int, value: Any) -> None:
    if not is_numbers(value):
        raise RowError(row, f"the value is {type(value).__name__}, not numbers. {_DECODE_FIRST}")


def is_image_shape(shape: tuple[int | None, ...]) -> bool:
    return _image_fault(shape) is None


def looks_channels_first(shape: tuple[int | None, ...]) -> bool:
    return len(shape) == 3 and shape[0] in (1, 2, 3, 4) and (shape[2] or 0) > 4


def _image_fault(shape: tuple[int | None, ...]) -> str | None:
    if len(shape) not in (2, 3) or 0 in shape:
        return f"an image is height x width x channel, or height x width, but the shape is {shape}"
    # Treating such an array as height x width x channel would flip and crop the wrong axes, silently.
    if looks_channels_first(shape):
        return f"the shape {shape} looks like channel x height x width; move the channels last"
    return None
