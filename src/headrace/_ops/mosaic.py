"""`Mosaic`: four samples in one image. The plan's node `WithPartners` brings each sample its three partners."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.columns import Column, RaggedRow, is_numbers
from headrace._core.errors import blaming_column, blaming_rows
from headrace._core.memory import Array, Memory
from headrace._core.ragged import Ragged, concatenate, offsets_from
from headrace._core.schema import Feature
from headrace._ops.arguments import Fill, border, positive_range, probability, resampling, size_pair, within
from headrace._ops.keypoints import keypoints_feature
from headrace._ops.layouts import is_clip
from headrace._ops.op import Chunk, Pending
from headrace._ops.passes import boxes_from, pixel_of
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Keypoints, Mask, Roles
from headrace._ops.scene import GeometricOp, Scene, matrices
from headrace._order.keys import integers_below, uniform

TILES = 4
# For each corner: whether its tile ends at the point where the tiles meet, down and across.
_ENDS_AT_MEETING = np.array([[1, 1], [1, 0], [0, 1], [0, 0]])


@dataclass(frozen=True)
class Quartets:
    """A column in which each sample is followed by its partners."""

    members: Pending
    blaming_members: Callable[[], AbstractContextManager[None]]
    """Turns the failure of a member into that of its sample, which still names the member's record."""


class Mosaic(GeometricOp):
    """Joins each sample with three others from the dataset, around a random point, as YOLO does.

    The result is that of YOLO's mosaic with the random scaling and shifting after it. Only the part of each photo that
    shows is decoded, and it is resized once. Boxes, masks and keypoints are those of all four samples. Columns without
    a role are those of the sample itself.

    The dataset must be indexed and have a length, so put the op before an endless `repeat()`.

    Args:
        size: The result's `(height, width)` in pixels, or one number for a square. At a scale of 1, each photo just
            fits into it.
        scale_range: The range `(least, most)` of the factor by which all four photos are scaled.
        translate: The most by which the whole is shifted, as a share of `size` from 0 to 1.
        fill: The value of the area that no photo covers. It is one number, or one for each channel, in the image's own
            range.
        p: The probability of a mosaic. Otherwise the sample stands alone in the middle, and is scaled and shifted.
        interpolation: How new pixels are computed: `"nearest"`, `"bilinear"` or `"bicubic"`, or torchvision's or
            Pillow's constant for one of them.
        antialias: Whether shrinking averages all the pixels that an output pixel covers. OpenCV's linear resize does
            not.

    Example:
        >>> scenes = hr.from_arrays({"image": np.zeros((5, 20, 40, 3), np.uint8), "boxes": [[[5, 5, 30, 15]]] * 5})
        >>> roles = {"image": hr.Image(), "boxes": hr.Boxes()}
        >>> scenes.transform(roles, T.Mosaic(64))[0]["image"].shape
        (64, 64, 3)
    """

    _is_random = True

    def __init__(
        self,
        size: int | Sequence[int],
        scale_range: tuple[float, float] = (0.5, 1.5),
        translate: float = 0.1,
        fill: Fill = 114,
        p: float = 1.0,
        interpolation: Any = "bilinear",
        antialias: bool = True,
    ) -> None:
        self._lengths = size_pair(size)
        if self._lengths[0] * self._lengths[1] > _native.MAX_PIXELS:
            raise ValueError(f"A mosaic of {size} is above the limit of {_native.MAX_PIXELS:,} pixels.")
        self._scale_range = positive_range("scale_range", scale_range)
        if not 0 <= translate <= 1:
            raise ValueError(f"translate must be a share between 0 and 1; got {translate!r}.")
        self._translate = translate
        self._border = border(fill)
        self._probability = probability(p)
        self._resampling = resampling(interpolation, antialias)

    def _output_size(self, height: int | None, width: int | None, cell: int) -> tuple[int | None, int | None]:
        return self._lengths[0] // cell, self._lengths[1] // cell

    def _output_as(self, feature: Feature, roles: Roles, index: int) -> Feature:
        role = roles.each[index]
        if is_clip(feature):
            raise TypeError(f"{self} takes images, and not clips.")
        if not isinstance(role, Keypoints):
            return super()._output_as(feature, roles, index)
        if role.flip_pairs and len(feature.shape or ()) == 2:
            raise TypeError(f"{self} joins the instances of four samples, so keypoints must be n x k x 2 or n x k x 3.")
        return keypoints_feature(feature, may_change_count=True)

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        quartets: list[Any] = columns
        if not isinstance(quartets[0], Quartets):
            raise TypeError(f"{self} draws other samples, so it must be given to Dataset.transform() itself.")
        size = np.array([self._lengths]) // chunk.roles.cell
        with quartets[0].blaming_members(), blaming_column(chunk.names[next(iter(chunk.roles.zooms))]):
            scene = Scene([each.members for each in quartets], chunk)
            places, is_shown = self._cut_tiles(scene, chunk.keys, size)
            results = scene.columns()
            for index, role in enumerate(chunk.roles.each):
                tiles: Any = results[index]
                if index not in chunk.roles.zooms:
                    results[index] = _joined(tiles)
                    continue
                zoom = chunk.roles.zooms[index]
                fill = (role.fill,) if isinstance(role, Mask) else self._border.fill
                with blaming_column(chunk.names[index]):
                    results[index] = _pasted(tiles, places * zoom, is_shown, size[0] * zoom, fill, chunk.request.memory)
        return self._with_masks_drawn(results, size, chunk)

    def _cut_tiles(self, scene: Scene, keys: Array, size: Array) -> tuple[Array, Array]:
        """Crops each member to the part that shows. Returns its place, and whether there is such a part."""
        given_sizes = np.broadcast_to(scene.sizes, (len(keys) * TILES, 2))
        sizes, corners, frames = self._layout(given_sizes.reshape(-1, TILES, 2), keys, size)
        starts = np.maximum(corners, frames[..., :2]).reshape(-1, 2)
        ends = np.minimum(corners + sizes, frames[..., 2:]).reshape(-1, 2)
        is_shown = (ends > starts).all(axis=1)

        # A tile that does not show is a pixel far outside, so that its masks are empty.
        shown = is_shown[:, None]
        windows = boxes_from(np.where(shown, starts - corners.reshape(-1, 2), 0), np.where(shown, ends - starts, 1))
        places = boxes_from(np.where(shown, starts, -size), windows[:, 2:])
        scene.resize(sizes.reshape(-1, 2), self._resampling)
        scene.crop(windows)
        if scene.annotations:
            scene.annotations.hide(~is_shown)
            tops, lefts = places[:, 0] * scene.cell, places[:, 1] * scene.cell
            scene.annotations.move(matrices(1, 0, lefts, 0, 1, tops), size * scene.cell)
        return places, is_shown

    def _layout(self, given_sizes: Array, keys: Array, size: Array) -> tuple[Array, Array, Array]:
        """For samples x tiles: the size, the corner, and the (top, left, bottom, right) outside which nothing shows."""
        draws = uniform(keys, 7)[:, None]
        is_mosaic = draws[..., :1] < self._probability
        scales = within(self._scale_range, draws[..., 1:2])
        middles = size * (0.5 + self._translate * within((-1, 1), draws[..., 2:4]))
        meetings = np.rint(middles + size * scales * within((-0.5, 0.5), draws[..., 4:6]))

        fitting = (size / given_sizes).min(axis=2, keepdims=True)
        sizes = np.maximum(np.rint(given_sizes * fitting * scales), 1)
        # The sample itself is in any corner.
        corner_numbers = (np.arange(TILES) + integers_below(draws[..., 6], TILES)) % TILES
        corners = np.where(is_mosaic, meetings - sizes * _ENDS_AT_MEETING[corner_numbers], np.rint(middles - sizes / 2))

        # YOLO's canvas has twice the size, and cuts off what lies beyond it.
        frame_starts = np.maximum(np.rint(middles - size * scales), 0)
        frame_ends = np.minimum(np.rint(middles + size * scales), size)
        takes_part = is_mosaic | (np.arange(TILES) == 0)[:, None]
        frames = np.where(takes_part, np.concatenate([frame_starts, frame_ends], axis=2), 0)
        return sizes.astype(np.int64), corners.astype(np.int64), frames.astype(np.int64)


def _pasted(
    tiles: Pixels, places: Array, is_shown: Array, size: Array, fill: tuple[float, ...], memory: Memory
) -> Array:
    """Renders the tiles that show, each onto its sample's canvas."""
    pixel = pixel_of("fill", fill, tiles.channels, tiles.dtype).tobytes()
    shown = np.flatnonzero(is_shown)
    rendered_tiles = Blobs.of([])
    if len(shown):
        with blaming_rows(shown):
            rendered_tiles = tiles.of_rows(shown)._rendered_apart()
    firsts = offsets_from(is_shown.reshape(-1, TILES).sum(axis=1))
    canvases = memory.column((len(firsts) - 1, *size.tolist(), *tiles.pixel), tiles.dtype)
    _native.paste_tiles(rendered_tiles.arrays, places[shown], firsts, pixel, size[1], Blobs.rows_of(canvases).arrays)
    return canvases


def _joined(column: Any) -> Column:
    """Makes one row of the instances of each four."""
    if isinstance(column, Blobs):  # Records of masks, which lie end to end.
        return Blobs.end_to_end(column.buffer, column.lengths.reshape(-1, TILES).sum(axis=1))
    if isinstance(column, np.ndarray):
        column = Ragged(column.reshape(-1, *column.shape[2:]), np.arange(len(column) + 1) * column.shape[1])
    if isinstance(column, Ragged):
        return Ragged(column.values, column.offsets[::TILES].copy())
    joined: list[Any] = []
    for start in range(0, len(column), TILES):
        group = column[start : start + TILES]
        joined.append(concatenate(group).view(RaggedRow) if all(map(is_numbers, group)) else list(chain(*group)))
    return joined
