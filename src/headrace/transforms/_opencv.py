"""What OpenCV does to one image. It lets go of the GIL in each call.

Images are height x width, with or without channels. A ValueError says why one cannot be taken.
"""

import os
from typing import Any

import numpy as np

from headrace._memory import Array

try:
    import cv2
except ImportError as error:
    raise ImportError(f"This op needs OpenCV, which is missing ({error}). Install opencv-python-headless.") from None

# The loader's threads already fill the cores. OpenCV's own would double the CPU time, by spinning.
if "OPENCV_FOR_THREADS_NUM" not in os.environ:
    cv2.setNumThreads(0)

_WHITE = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535, np.dtype(np.float32): 1}
_INTERPOLATIONS = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
_LONGEST_WARPED_SIDE = 32766
_CHANNELS_A_CALL = 4
_LUMA = (0.299, 0.587, 0.114)
_LEVELS = np.arange(256, dtype=np.uint8)
_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13
# OpenCV rounds where torchvision truncates.
_TRUNCATE = -0.49
_NEGLIGIBLE_WEIGHT = 1e-7


def _white(image: Array) -> int:
    if image.dtype not in _WHITE:
        raise ValueError(f"this op takes uint8, uint16 or float32, not {image.dtype}. See T.ToDtype")
    return _WHITE[image.dtype]


def _is_colour(image: Array) -> bool:
    if image.shape[2:] not in ((), (1,), (3,)):
        raise ValueError(f"this op takes images of one or three channels, not {image.shape[2]}")
    _white(image)
    return image.shape[2:] == (3,)


def _by_channel_groups(image: Array, work: Any) -> Array:
    """Calls work(image, channels) on as many channels as OpenCV takes at once."""
    if image.ndim == 2 or image.shape[2] <= _CHANNELS_A_CALL:
        return work(image, slice(None))
    groups = [slice(start, start + _CHANNELS_A_CALL) for start in range(0, image.shape[2], _CHANNELS_A_CALL)]
    return np.dstack([work(np.ascontiguousarray(image[..., group]), group) for group in groups])


def warp(image: Array, backward: Array, interpolation: str, fill: Array) -> Array:
    """`backward` takes an output pixel to where it is in the input."""
    height, width = image.shape[:2]
    if max(height, width) > _LONGEST_WARPED_SIDE:
        raise ValueError(f"an image of {height} x {width} has a side above the limit of {_LONGEST_WARPED_SIDE:,}")
    if image.dtype not in _WHITE and interpolation == "nearest":  # Bytes can be moved, whatever they mean.
        as_bytes = image.reshape(height, width, -1).view(np.uint8)
        return warp(as_bytes, backward, interpolation, fill.view(np.uint8)).view(image.dtype)
    _white(image)
    flags = _INTERPOLATIONS[interpolation] | cv2.WARP_INVERSE_MAP
    return _by_channel_groups(
        image,
        lambda part, group: cv2.warpAffine(
            part, backward[:2], (width, height), flags=flags, borderValue=fill[group].tolist()
        ),
    )


def blur(image: Array, kernel_size: tuple[int, int], sigma: float) -> Array:
    _white(image)
    kernels = [cv2.getGaussianKernel(size, sigma, cv2.CV_32F) for size in kernel_size]
    across, down = (kernel[kernel > _NEGLIGIBLE_WEIGHT] for kernel in kernels)
    return _by_channel_groups(image, lambda part, _: cv2.sepFilter2D(part, -1, across, down))


def grey(image: Array, channels: int) -> Array:
    luma = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if _is_colour(image) else image.reshape(image.shape[:2])
    return cv2.cvtColor(luma, cv2.COLOR_GRAY2RGB) if channels == 3 else luma[..., None]


def _blend(image: Array, factor: float, other: Array | float) -> Array:
    """`other` at a factor of 0, and the image at 1."""
    is_float = _white(image) == 1
    bias = 0 if is_float else _TRUNCATE
    if isinstance(other, np.ndarray):
        blended = cv2.addWeighted(image, factor, other, 1 - factor, bias)
    else:
        blended = cv2.addWeighted(image, factor, image, 0, (1 - factor) * other + bias)
    return blended.clip(0, 1, out=blended) if is_float else blended


def require_unit_range(image: Array) -> None:
    """Colour ops clip floats to [0, 1], which would silently ruin an image that is normalized or in [0, 255]."""
    if image.dtype.kind == "f" and not -0.25 <= image.min() <= image.max() <= 1.25:  # Bicubic overshoots a little.
        found = f"{image.min():.3g} to {image.max():.3g}"
        raise ValueError(f"floats must be in [0, 1] for this op, not {found}. Put it before T.Normalize")


def brightness(image: Array, factor: float) -> Array:
    _is_colour(image)
    return _blend(image, factor, 0.0)


def contrast(image: Array, factor: float) -> Array:
    weights = _LUMA if _is_colour(image) else (1,)
    return _blend(image, factor, sum(w * mean for w, mean in zip(weights, cv2.mean(image), strict=False)))


def saturation(image: Array, factor: float) -> Array:
    return _blend(image, factor, grey(image, 3)) if _is_colour(image) else image


def hue(image: Array, turns: float) -> Array:
    if not _is_colour(image):
        return image
    hsv = cv2.cvtColor(image.astype(np.float32, copy=False), cv2.COLOR_RGB2HSV)
    hsv[..., 0] += 360 * (turns % 1)  # OpenCV wraps hues above 360.
    shifted = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
    return shifted if _white(image) == 1 else np.rint(shifted, out=shifted)


def sharpness(image: Array, factor: float) -> Array:
    smooth = cv2.filter2D(image, -1, _SMOOTHING).reshape(image.shape)
    smooth[0], smooth[-1], smooth[:, 0], smooth[:, -1] = image[0], image[-1], image[:, 0], image[:, -1]
    return _blend(image, factor, smooth)


# The rest take uint8 only.


def posterize(image: Array, bits: float) -> Array:
    return image & np.uint8(256 - 2 ** (8 - int(bits)))


def solarize(image: Array, threshold: float) -> Array:
    return cv2.LUT(image, np.where(threshold * 255 <= _LEVELS, 255 - _LEVELS, _LEVELS))


def _by_tables(image: Array, tables: Array) -> Array:
    """Takes a column of 256 levels for each channel."""
    return cv2.LUT(image, np.ascontiguousarray(tables.clip(0, 255), np.uint8)[None])


def _histograms(image: Array) -> Array:
    channels = range(3 if _is_colour(image) else 1)
    return np.column_stack([cv2.calcHist([image], [c], None, [256], [0, 256]).ravel() for c in channels])


def autocontrast(image: Array) -> Array:
    present = _histograms(image) > 0
    darkest, lightest = present.argmax(axis=0), 255 - present[::-1].argmax(axis=0)
    stretched = (_LEVELS[:, None] - darkest) * 255 // np.maximum(lightest - darkest, 1)
    return _by_tables(image, np.where(lightest > darkest, stretched, _LEVELS[:, None]))


def equalize(image: Array) -> Array:
    """As Pillow does it, which is not how OpenCV does."""
    counts = _histograms(image).astype(np.int64)
    darker = counts.cumsum(axis=0) - counts
    steps = np.where(counts > 0, darker, 0).max(axis=0) // 255
    return _by_tables(image, np.where(steps > 0, (darker + steps // 2) // np.maximum(steps, 1), _LEVELS[:, None]))
