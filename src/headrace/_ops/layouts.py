"""Which arrays the image ops take. Named axes decide that. Without names, the shape must leave no doubt."""

from typing import NamedTuple

from headrace._core.axes import CHANNEL, CLIP_OF_PLANES, CLIPS, HEIGHT, PLANES, STILLS, TIME, WIDTH, axes_text
from headrace._core.schema import Feature, Shape

MOST_USUAL_CHANNELS = 4
# Satellites give up to about this many bands. A longer last axis is more often the width of a clip or a volume.
_MOST_BANDS = 16

WITH_CHANNELS_LAST = (*STILLS, *CLIPS)
IN_EITHER_LAYOUT = (*WITH_CHANNELS_LAST, PLANES, CLIP_OF_PLANES)


class ImageShape(NamedTuple):
    """The parts of the shape of an image or a clip whose channels are last."""

    frames: Shape
    """`(frames,)` for a clip, and `()` for an image."""
    size: Shape
    pixel: Shape
    """`(channels,)`, or `()` without a channel axis."""


def parts_of(feature: Feature) -> ImageShape:
    """An unknown shape without names is taken to be height x width x channel."""
    shape = feature.shape
    if shape is None:
        shape = (None,) * (len(feature.axes) if feature.axes else 3)
    height_axis = 1 if feature.axes in CLIPS else 0
    return ImageShape(shape[:height_axis], shape[height_axis : height_axis + 2], shape[height_axis + 2 :])


def is_clip(feature: Feature) -> bool:
    return feature.axes in CLIPS or feature.axes == CLIP_OF_PLANES


def why_not_an_image(feature: Feature) -> str:
    """For a column whose named axes no image op takes. It follows the op's name."""
    axes = feature.axes or ()
    if TIME in axes and HEIGHT not in axes and WIDTH not in axes:
        return f"takes images or clips, but the column is audio or another signal: its axes are {axes_text(axes)}"
    return (
        f"takes {HEIGHT} x {WIDTH}, with {TIME} before them and {CHANNEL} after them if there are such axes, but the "
        f"column is {axes_text(axes)}. Reorder its axes with a function, and name them again"
    )


def image_fault(shape: Shape) -> str | None:
    """Why an array without named axes cannot be an image with its channels last, if it cannot."""
    if len(shape) not in (2, 3) or 0 in shape:
        fault = f"an image is height x width x channel, or height x width, but the shape is {shape}"
        return f"{fault}. {how_to_name_a_clip(shape)}" if len(shape) == 4 else fault
    # Treating such an array as height x width x channel would flip and crop the wrong axes, silently.
    if looks_channels_first(shape):
        return f"the shape {shape} looks like channel x height x width; move the channels last. {how_to_name_a_clip()}"
    return None


def how_to_name_a_clip(shape: Shape = ()) -> str:
    axes = CLIPS[1] if len(shape) == 4 else CLIPS[0]
    return f"If it is a clip, name its axes: with_axes({{column: {' '.join(axes)!r}}})"


def is_image_shape(shape: Shape) -> bool:
    return image_fault(shape) is None


def looks_channels_first(shape: Shape) -> bool:
    return len(shape) == 3 and shape[0] in (1, 2, 3, 4) and (shape[2] or 0) > MOST_USUAL_CHANNELS


def has_channels_first(shape: Shape, feature: Feature) -> bool:
    """Whether a value of this shape has its channels right before its height."""
    if feature.axes is None:
        return looks_channels_first(shape)
    return feature.channels_first and len(shape) == len(feature.axes)


def doubt_about_axes(shape: Shape) -> str | None:
    """For an array without named axes or a role."""
    if len(shape) != 3 or looks_channels_first(shape):
        return None
    height, width, channels = shape[0], shape[1], shape[2] or 0
    if channels <= MOST_USUAL_CHANNELS:
        return None
    if channels <= _MOST_BANDS and _is_wide_beside_bands(height, width, channels):
        return None
    return (
        f"the shape {shape} may be frames x height x width, and not an image of {channels} channels. "
        f"{how_to_name_a_clip()}. If it is an image, say so with a role: transform({{column: hr.Image()}}, ...)"
    )


def _is_wide_beside_bands(height: int | None, width: int | None, bands: int) -> bool:
    """Small images of many bands are square patches. Otherwise these two axes are more likely a frame's sides."""
    if width is None:
        return True
    if height == width:
        return bands < width
    return 2 * bands <= width


def may_be_a_grey_clip(feature: Feature) -> bool:
    """Whether nothing that is known of a column rules out time x height x width."""
    if feature.axes is not None:
        return False
    if feature.shape is None:
        return True
    return len(feature.shape) == 3 and (feature.shape[2] is None or feature.shape[2] > MOST_USUAL_CHANNELS)
