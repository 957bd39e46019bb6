"""The geometry of detectors' recipes: scale jitter, letterboxes, SSD's zoom and crop, and the drawing of masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._core.errors import whole_number
from headrace._core.memory import Array
from headrace._ops.arguments import (
    Fill,
    border,
    number_range,
    positive_range,
    probability,
    resampling,
    size_pair,
    within,
)
from headrace._ops.boxes import BoxSet
from headrace._ops.passes import boxes_from
from headrace._ops.roles import Boxes, Roles
from headrace._ops.scene import GeometricOp, Scene
from headrace._order.keys import fold, integers_below, uniform


class _ToAnySize(GeometricOp):
    _is_random = _needs_one_size = True

    def _output_size(self, height: int | None, width: int | None, cell: int) -> tuple[int | None, int | None]:
        return None, None


class ScaleJitter(_ToAnySize):
    """Resizes an image to fit into a size, times a random factor, and keeps its aspect ratio.

    With a `RandomCrop` after it, this is the large-scale jitter of detection recipes.

    Args:
        target_size: One number, or `(width, height)` in pixels. Note the order, which is the one in which torchvision
            reads it.
        scale_range: The range `(least, most)` of the factor.
        interpolation: How new pixels are computed: `"nearest"`, `"bilinear"` or `"bicubic"`, or torchvision's or
            Pillow's constant for one of them.
        antialias: Whether shrinking averages all the pixels that an output pixel covers.

    Example:
        >>> photos = hr.from_arrays({"image": np.zeros((1, 20, 40, 3), np.uint8)})
        >>> photos.transform("image", T.ScaleJitter((64, 64), (0.5, 0.5)))[0]["image"].shape
        (16, 32, 3)
    """

    _fuses_as = "resize"

    def __init__(
        self,
        target_size: int | Sequence[int],
        scale_range: tuple[float, float] = (0.1, 2.0),
        interpolation: Any = "bilinear",
        antialias: bool = True,
    ) -> None:
        width, height = size_pair(target_size, "target_size")
        self._target = np.array([height, width])
        self._scale_range = positive_range("scale_range", scale_range)
        self._resampling = resampling(interpolation, antialias)

    def _move(self, scene: Scene, keys: Array) -> None:
        fitting = (self._target / scene.cell / scene.sizes).min(axis=1, keepdims=True)
        factors = fitting * within(self._scale_range, uniform(keys, 1))
        # Without the nudge, rounding could leave a side that fits exactly one pixel short.
        sizes = (scene.sizes * factors + 1e-9).astype(np.int64)
        scene.resize(np.maximum(sizes, 1), self._resampling)


class LetterBox(GeometricOp):
    """Resizes an image to fit into a size with its aspect ratio kept, and pads the rest, as YOLO does.

    Args:
        size: The result's `(height, width)` in pixels, or one number for a square.
        fill: The value of the padding. It is one number, or one for each channel, in the image's own range.
        center: Whether the image lies in the middle. Otherwise it lies at the top left.
        scale_up: Whether a smaller image is enlarged.
        interpolation: How new pixels are computed: `"nearest"`, `"bilinear"` or `"bicubic"`, or torchvision's or
            Pillow's constant for one of them.
        antialias: Whether shrinking averages all the pixels that an output pixel covers. OpenCV's linear resize does
            not.

    Example:
        >>> scenes = hr.from_arrays({"image": np.zeros((1, 20, 40, 3), np.uint8), "boxes": [[[0, 0, 40, 20]]]})
        >>> roles = {"image": hr.Image(), "boxes": hr.Boxes()}
        >>> scenes.transform(roles, T.LetterBox(80))[0]["boxes"].tolist()
        [[0.0, 20.0, 80.0, 60.0]]
    """

    _fuses_as = "resize"

    def __init__(
        self,
        size: int | Sequence[int],
        fill: Fill = 114,
        *,
        center: bool = True,
        scale_up: bool = True,
        interpolation: Any = "bilinear",
        antialias: bool = True,
    ) -> None:
        self._lengths = size_pair(size)
        self._border = border(fill)
        self._centres = bool(center)
        self._largest_factor = np.inf if scale_up else 1
        self._resampling = resampling(interpolation, antialias)

    def _output_size(self, height: int | None, width: int | None, cell: int) -> tuple[int | None, int | None]:
        return self._lengths[0] // cell, self._lengths[1] // cell

    def _move(self, scene: Scene, keys: Array) -> None:
        size = np.array([self._lengths]) // scene.cell
        factors = np.minimum((size / scene.sizes).min(axis=1, keepdims=True), self._largest_factor)
        fitted = np.maximum(np.rint(scene.sizes * factors), 1).astype(np.int64)
        scene.resize(fitted, self._resampling)
        padding_before = (size - fitted) // 2 if self._centres else np.zeros_like(fitted)
        scene.crop(boxes_from(-padding_before, size), self._border)


class RandomZoomOut(_ToAnySize):
    """Puts some images at a random place on a larger canvas, as the detector SSD does.

    Args:
        fill: The value of the canvas. It is one number, or one for each channel, in the image's own range.
        side_range: The range `(least, most)` of the canvas's sides over the image's. Both are at least 1.
        p: The probability that an image is changed.

    Example:
        >>> photos = hr.from_arrays({"image": np.zeros((1, 20, 40, 3), np.uint8)})
        >>> photos.transform("image", T.RandomZoomOut(side_range=(2, 2), p=1))[0]["image"].shape
        (40, 80, 3)
    """

    _fuses_as = "pad"

    def __init__(self, fill: Fill = 0, side_range: tuple[float, float] = (1.0, 4.0), p: float = 0.5) -> None:
        self._border = border(fill)
        self._side_range = number_range("side_range", side_range, 1)
        self._probability = probability(p)

    def _move(self, scene: Scene, keys: Array) -> None:
        draws = uniform(keys, 4)
        factors = np.where(draws[:, :1] < self._probability, within(self._side_range, draws[:, 1:2]), 1)
        canvases = (scene.sizes * factors).astype(np.int64)
        padding_before = integers_below(draws[:, 2:], canvases - scene.sizes)
        scene.crop(boxes_from(-padding_before, canvases), self._border)


class RandomIoUCrop(_ToAnySize):
    """Cuts out a random box that overlaps some object well enough, as the detector SSD does.

    Overlap is measured as IoU: the area of the intersection over that of the union. Objects whose centres lie outside
    the crop are dropped. An image without boxes stays whole, and so does one for which 100 draws from `sampler_options`
    have found no crop.

    Args:
        min_scale: The least share of each of the image's sides that the crop takes.
        max_scale: The greatest such share, up to 1.
        min_aspect_ratio: The crop's least width over height.
        max_aspect_ratio: The crop's greatest width over height.
        sampler_options: The least overlaps to ask for, of which one is drawn. An overlap of 1 or more leaves the image
            whole. By default they are 0, 0.1, 0.3, 0.5, 0.7, 0.9 and 1.
        trials: How many crops are tried before another overlap is drawn.

    Example:
        >>> scenes = hr.from_arrays({"image": np.zeros((1, 40, 40, 3), np.uint8), "boxes": [[[10, 10, 30, 30]]]})
        >>> roles = {"image": hr.Image(), "boxes": hr.Boxes()}
        >>> scenes.transform(roles, T.RandomIoUCrop())[0]["boxes"].shape
        (1, 4)
    """

    _fuses_as = "crop"
    _ROUNDS = 100

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Sequence[float] | None = None,
        trials: int = 40,
    ) -> None:
        self._scale = number_range("(min_scale, max_scale)", (min_scale, max_scale), 0, 1)
        self._ratio = positive_range("(min_aspect_ratio, max_aspect_ratio)", (min_aspect_ratio, max_aspect_ratio))
        options = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0) if sampler_options is None else sampler_options
        self._options = np.array(options, float)
        if self._options.ndim != 1 or not len(self._options) or not (self._options >= 0).all():
            raise ValueError(f"sampler_options must be a list of overlaps of 0 or more; got {sampler_options!r}.")
        self._trials = whole_number("trials", trials, 1)

    def _require_roles(self, roles: Roles) -> None:
        super()._require_roles(roles)
        if sum(isinstance(role, Boxes) for role in roles.each) != 1:
            raise TypeError(f"{self} chooses its crop by one column of boxes. Give that column the role hr.Boxes().")

    def _move(self, scene: Scene, keys: Array) -> None:
        sizes = np.broadcast_to(scene.sizes, (len(keys), 2))
        crops = boxes_from(np.zeros_like(sizes), sizes)
        for box_set in scene.box_sets:  # There is one, except in a rehearsal.
            is_cropped = self._choose_crops(crops, box_set, keys, scene.cell)
            holds_centre = _hold_centres(_corners_of(crops[box_set.rows], scene.cell), box_set.corners)
            box_set.drop(is_cropped[box_set.rows] & ~holds_centre)
        scene.crop(crops)

    def _choose_crops(self, crops: Array, box_set: BoxSet, keys: Array, cell: int) -> Array:
        """Replaces rows of `crops`, which start as the whole images, and returns whether it replaced each."""
        is_cropped = np.zeros(len(keys), bool)
        is_open = box_set.given_counts > 0
        for round_number in range(self._ROUNDS):
            rows = np.flatnonzero(is_open)
            if not len(rows):
                break
            draws = uniform(fold(keys[rows], np.array([round_number])), 1 + 4 * self._trials)
            least_overlaps = self._options[integers_below(draws[:, :1], len(self._options))]
            trials, have_shape = self._trial_crops(crops[rows, 2:], draws[:, 1:])
            boxes = box_set.corners[is_open[box_set.rows]]
            overlaps = _best_overlaps(_corners_of(trials, cell), boxes, box_set.given_counts[rows])

            stays_whole = least_overlaps[:, 0] >= 1
            fits = have_shape & (overlaps >= least_overlaps)
            is_found = fits.any(axis=1) & ~stays_whole
            crops[rows[is_found]] = trials[is_found, fits[is_found].argmax(axis=1)]
            is_cropped[rows[is_found]] = True
            is_open[rows[is_found | stays_whole]] = False
        return is_cropped

    def _trial_crops(self, sizes: Array, draws: Array) -> tuple[Array, Array]:
        """Rows x trials x (top, left, height, width), and whether each has an allowed shape."""
        draws = draws.reshape(len(sizes), self._trials, 4)
        sides = (sizes[:, None] * within(self._scale, draws[..., :2])).astype(np.int64)
        corners = integers_below(draws[..., 2:], sizes[:, None] - sides)
        ratios = sides[..., 1] / np.maximum(sides[..., 0], 1)
        have_shape = (sides > 0).all(axis=2) & (self._ratio[0] <= ratios) & (ratios <= self._ratio[1])
        return np.concatenate([corners, sides], axis=2), have_shape


def _corners_of(crops: Array, cell: int) -> Array:
    """From (top, left, height, width) in cells to (left, top, right, bottom) in pixels."""
    starts = crops[..., [1, 0]]
    return np.concatenate([starts, starts + crops[..., [3, 2]]], axis=-1) * cell


def _hold_centres(crops: Array, boxes: Array) -> Array:
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    return np.asarray(((crops[..., :2] < centres) & (centres < crops[..., 2:])).all(axis=-1))


def _best_overlaps(trials: Array, boxes: Array, counts: Array) -> Array:
    """For each row's trials: the greatest IoU with a box whose centre it holds, or -1. Every row has boxes."""
    crops = trials.repeat(counts, axis=0)
    boxes = boxes[:, None]
    shared_sides = np.minimum(crops[..., 2:], boxes[..., 2:]) - np.maximum(crops[..., :2], boxes[..., :2])
    shared = shared_sides[..., 0] * shared_sides[..., 1]
    overlaps = np.full(shared.shape, -1.0)
    np.divide(shared, _areas(crops) + _areas(boxes) - shared, out=overlaps, where=_hold_centres(crops, boxes))
    return np.maximum.reduceat(overlaps, counts.cumsum() - counts)


def _areas(corners: Array) -> Array:
    return np.asarray((corners[..., 2] - corners[..., 0]) * (corners[..., 3] - corners[..., 1]))


class DrawMasks(GeometricOp):
    """Draws the polygons and run lengths of an `hr.Masks` column as arrays of the image's size.

    Any op that moves the image draws them too, so this one is needed only where nothing moves.

    Example:
        >>> square = hr.Masks.encode([[[1, 1, 3, 1, 3, 3, 1, 3]]])
        >>> scenes = hr.from_arrays({"image": np.zeros((1, 4, 4, 3), np.uint8), "masks": [square]})
        >>> masks = scenes.transform({"image": hr.Image(), "masks": hr.Masks()}, T.DrawMasks())[0]["masks"]
        >>> masks.shape, int(masks.sum())
        ((1, 4, 4), 4)
    """

    _fuses_as = "annotations"

    def __init__(self) -> None:
        """It takes no arguments."""

    def _move(self, scene: Scene, keys: Array) -> None:
        pass
