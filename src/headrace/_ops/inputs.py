"""Checks that a column is what an op needs: when the chain is built, if known, and again when it runs."""

from dataclasses import replace
from typing import Any

import numpy as np

from headrace._core.axes import CLIPS, Axes, misfit_of
from headrace._core.blobs import Blobs, bytes_of
from headrace._core.columns import LentArrays, copy_of, is_numbers, type_name
from headrace._core.errors import RowError
from headrace._core.memory import Array, Memory
from headrace._core.schema import Feature, is_numeric
from headrace._ops.layouts import (
    IN_EITHER_LAYOUT,
    MOST_USUAL_CHANNELS,
    WITH_CHANNELS_LAST,
    doubt_about_axes,
    how_to_name_a_clip,
    image_fault,
    why_not_an_image,
)
from headrace._ops.op import Op, Pending, rendered
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Roles

_DECODE_FIRST = "Decode it first, with T.DecodeImage(), T.DecodeRaw() or T.DecodeTensor()"

# When the chain is built


def require_bytes(op: Op, feature: Feature) -> None:
    if feature.dtype is None:
        return
    holds_bytes = str(feature.dtype) == "bytes"
    if holds_bytes and feature.shape == (None,):
        raise TypeError(
            f"{op} needs one bytes value for each sample, but some records hold none or several. Declare the "
            f"column as hr.Feature('bytes') in features=; those records are then named, and on_error applies."
        )
    if not holds_bytes or feature.shape not in ((), None):
        raise TypeError(f"{op} needs one bytes value for each sample, but the column is {feature}.")


def require_numbers(op: Op, feature: Feature) -> None:
    if feature.dtype is not None and not is_numeric(feature):
        raise TypeError(f"{op} needs numbers, but the column is {feature}. {_DECODE_FIRST}.")


def require_image(op: Op, feature: Feature) -> None:
    """An image or a clip, with its channels last."""
    require_numbers(op, feature)
    if feature.axes is None:
        if feature.shape is not None and (fault := image_fault(feature.shape)):
            raise TypeError(f"{op}: {fault}.")
    elif feature.channels_first:
        raise TypeError(f"{op} needs height x width x channel images. Put it before T.ChannelsFirst().")
    elif feature.axes not in WITH_CHANNELS_LAST:
        raise TypeError(f"{op} {why_not_an_image(feature)}.")


def require_either_layout(op: Op, feature: Feature) -> None:
    """If the axes have names, they must be those of an image or a clip, with its channels first or last."""
    if feature.axes is not None and feature.axes not in IN_EITHER_LAYOUT:
        raise TypeError(f"{op} {why_not_an_image(feature)}.")


def require_clear_axes(feature: Feature, roles: Roles) -> None:
    """Names or a role vouch for the axes. Otherwise an array may be a clip, a volume or have its channels first."""
    if roles.are_declared or feature.axes is not None:
        return
    if doubt := doubt_about_axes(feature.shape or ()):
        raise TypeError(f"{doubt}.")


# When it runs


def require_clear_axes_in(pixels: Pixels, feature: Feature, roles: Roles) -> None:
    if pixels.channels > MOST_USUAL_CHANNELS and not roles.are_declared and feature.axes is None:
        for row, size in enumerate(pixels.sizes.tolist()):
            require_clear_axes_of(row, (*size, pixels.channels))


def require_clear_axes_of(row: int, shape: tuple[int, ...]) -> None:
    if doubt := doubt_about_axes(shape):
        raise RowError(row, doubt)


def require_numbers_in(row: int, value: Any) -> None:
    if not is_numbers(value):
        raise RowError(row, f"the value is {type_name(value)}, not numbers. {_DECODE_FIRST}")


def as_blobs(column: Pending) -> Blobs:
    if isinstance(column, Blobs):
        return column
    values = list(rendered(column))
    for row, value in enumerate(values):
        if not isinstance(value, bytes | bytearray):
            raise RowError(row, f"decoding needs bytes, not {type_name(value)}")
    return Blobs.of(values)


def as_pixels(column: Pending, feature: Feature, memory: Memory) -> Pixels:
    """A recipe that starts from these images or clips."""
    if isinstance(column, Pixels):
        return column
    if feature.axes in CLIPS:
        return _clips_as_pixels(column, feature.axes, memory)
    if isinstance(column, LentArrays) and _are_usual_images(column):
        sizes = column.shapes[:, :2].copy()
        pixel = tuple(column.shapes[0, 2:].tolist())
        return Pixels.raw(column.blobs, sizes, pixel, column.dtype, memory)
    if isinstance(column, np.ndarray):
        _require_alike([column[0]], feature.axes, channel_axis=2)
        return Pixels.of_array(column, memory)

    images: list[Any] = list(column)
    _require_alike(images, feature.axes, channel_axis=2)
    apart = [bytes_of(np.ascontiguousarray(image)) for image in images]
    sizes = np.array([image.shape[:2] for image in images])
    return Pixels.raw(apart, sizes, images[0].shape[2:], images[0].dtype, memory)


def _clips_as_pixels(column: Any, axes: Axes | None, memory: Memory) -> Pixels:
    if isinstance(column, np.ndarray):
        _require_alike([column[0]], axes, channel_axis=3)
        frames = Pixels.of_array(column.reshape(-1, *column.shape[2:]), memory)
        return replace(frames, frame_counts=np.full(len(column), column.shape[1]))

    clips = list(column)
    _require_alike(clips, axes, channel_axis=3)
    shapes = np.array([clip.shape for clip in clips])
    frame_counts, sizes = shapes[:, 0], shapes[:, 1:3].copy()
    frame_bytes: list[Array] = []
    for clip in clips:
        frame_bytes.extend(bytes_of(np.ascontiguousarray(clip)).reshape(len(clip), -1))
    frames = Pixels.raw(frame_bytes, sizes.repeat(frame_counts, axis=0), clips[0].shape[3:], clips[0].dtype, memory)
    return replace(frames, sizes=sizes, frame_counts=frame_counts)


def _require_alike(images: list[Any], axes: Axes | None, channel_axis: int) -> None:
    """The images or clips of one recipe may differ only in their size and their number of frames."""
    first = images[0]
    for row, image in enumerate(images):
        require_numbers_in(row, image)
        fault = image_fault(image.shape) if axes is None else _named_fault(image.shape, axes)
        if fault:
            raise RowError(row, fault)
        if image.shape[channel_axis:] != first.shape[channel_axis:] or image.dtype != first.dtype:
            cause = f"the image is {image.dtype} {image.shape}, but another is {first.dtype} {first.shape}"
            raise RowError(row, f"{cause}. Give them the same dtype and channels")


def _named_fault(shape: tuple[int, ...], axes: Axes) -> str | None:
    return f"the shape {shape} has no pixels" if 0 in shape else misfit_of(axes, shape)


def _are_usual_images(column: LentArrays) -> bool:
    """If not, they are checked one by one."""
    shapes = column.shapes
    rank = shapes.shape[1]
    if rank not in (2, 3) or not shapes.all():
        return False
    if rank == 2:
        return True
    channels = shapes[:, 2]
    return bool(channels[0] <= MOST_USUAL_CHANNELS and (channels == channels[0]).all())


def owned_images(column: Any, feature: Feature, memory: Memory) -> Any:
    """Images or clips in either layout that nothing else refers to, so that they may be changed in place."""
    if isinstance(column, Pixels):
        return column.render()
    for row, image in enumerate(column[:1] if isinstance(column, np.ndarray) else column):
        require_numbers_in(row, image)
        if feature.axes is not None and not (feature.channels_first and image.ndim == 2):
            if misfit := misfit_of(feature.axes, image.shape):
                raise RowError(row, misfit)
        elif image.ndim not in (2, 3):
            cause = f"an image has two or three axes, but the shape is {image.shape}"
            raise RowError(row, f"{cause}. {how_to_name_a_clip(image.shape)}" if image.ndim == 4 else cause)
    return copy_of(column, memory)
