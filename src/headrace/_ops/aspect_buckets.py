"""`ResizeToBucket`, the one op that adds columns."""

import copy
from collections.abc import Collection, Sequence
from typing import Any, Literal

import numpy as np

from headrace._core.columns import Columns
from headrace._core.errors import blaming_column, require_choice
from headrace._core.memory import Array
from headrace._core.schema import Feature, Schema
from headrace._ops.arguments import resampling, size_pair
from headrace._ops.op import Chunk, Op, Pending
from headrace._ops.passes import boxes_from
from headrace._ops.scene import GeometricOp, Scene
from headrace._order.keys import integers_below, uniform

_FEATURES = {"bucket": Feature("int64"), "original_size": Feature("int64", (2,)), "crop_offset": Feature("int64", (2,))}


class ResizeToBucket(GeometricOp):
    """Resizes an image to cover the size with the nearest aspect ratio, and crops it to that size.

    Each of the sizes is called a bucket. The op adds the column `bucket`, so that `batch(n, by="bucket")` can make
    batches of one size. The choice needs only a file's header. It must not depend on a random draw, so put random ops
    after this one.

    Args:
        sizes: The `(height, width)` of each bucket. Among sizes of one ratio, the nearest in area is chosen.
        crop: Where the crop lies: `"center"` or `"random"`.
        interpolation: How new pixels are computed: `"nearest"`, `"bilinear"` or `"bicubic"`, or torchvision's or
            Pillow's constant for one of them.
        antialias: Whether shrinking averages all the pixels that an output pixel covers.
        columns: The columns to add. `"bucket"` is the index into `sizes`, `"original_size"` is the height and width of
            the image that the op was given, and `"crop_offset"` is the crop's top and left in the resized image. Inside
            `views`, `RandomApply` or episodes, pass `()`.

    Example:
        >>> photos = hr.from_arrays({"image": np.zeros((1, 20, 50, 3), np.uint8)})
        >>> op = T.ResizeToBucket([(12, 12), (8, 16)], columns=["bucket", "crop_offset"])
        >>> sample = photos.transform("image", op)[0]
        >>> sample["image"].shape, int(sample["bucket"]), sample["crop_offset"].tolist()
        ((8, 16, 3), 1, [0, 2])
    """

    _fuses_as = "resize"
    _needs_one_size = True

    def __init__(
        self,
        sizes: Sequence[Sequence[int]],
        crop: Literal["center", "random"] = "center",
        interpolation: Any = "bilinear",
        antialias: bool = True,
        *,
        columns: str | Sequence[str] = ("bucket",),
    ) -> None:
        self._sizes = _checked_sizes(sizes)
        self._lengths = tuple(self._sizes.ravel().tolist())
        require_choice("crop", crop, ("center", "random"))
        self._crops_at_random = crop == "random"
        self._resampling = resampling(interpolation, antialias)
        self._added = (columns,) if isinstance(columns, str) else tuple(columns)
        for name in self._added:
            require_choice("each of columns", name, _FEATURES)

    @property
    def _is_random(self) -> bool:
        return self._crops_at_random

    def _output_size(self, height: int | None, width: int | None, cell: int) -> tuple[int | None, int | None]:
        if len(self._sizes) > 1:
            return None, None
        return tuple((self._sizes[0] // cell).tolist())

    def _move(self, scene: Scene, keys: Array) -> None:
        sizes = np.broadcast_to(scene.sizes, (max(len(scene.sizes), len(keys)), 2))
        targets = self._sizes[self._buckets(sizes * scene.cell)] // scene.cell
        covering = _covering(sizes, targets)
        scene.resize(covering, self._resampling)
        scene.crop(boxes_from(self._corners(covering - targets, keys), targets))

    def _buckets(self, sizes: Array) -> Array:
        """The nearest ratio loses the smallest share of the image to the crop."""
        heights, widths = sizes[:, :1].astype(np.float64), sizes[:, 1:].astype(np.float64)
        bucket_heights, bucket_widths = self._sizes.T
        # One division of whole numbers rounds alike on every machine, and equal ratios tie exactly.
        kept_share = _smaller_over_larger(heights * bucket_widths, widths * bucket_heights)
        is_nearest = kept_share == kept_share.max(axis=1, keepdims=True)
        likeness_in_area = _smaller_over_larger(heights * widths, bucket_heights * bucket_widths)
        return np.where(is_nearest, likeness_in_area, 0).argmax(axis=1)

    def _corners(self, spare: Array, keys: Array) -> Array:
        if self._crops_at_random:
            return integers_below(uniform(keys, 2), spare + 1)
        return np.rint(spare / 2).astype(np.int64)  # As `CenterCrop` rounds.


def _checked_sizes(sizes: Any) -> Array:
    pairs = list(sizes) if hasattr(sizes, "__iter__") else []
    if not pairs or any(np.shape(pair) != (2,) for pair in pairs):
        raise ValueError(f"sizes must be a list of (height, width), as in [(512, 512), (448, 576)]; got {sizes!r}.")
    return np.array([size_pair(pair, "sizes") for pair in pairs])


def _smaller_over_larger(first: Array, second: Array) -> Array:
    return np.minimum(first, second) / np.maximum(first, second)


def _covering(sizes: Array, targets: Array) -> Array:
    """The smallest sizes with the images' shapes that hold the targets."""
    factors = (targets / sizes).max(axis=1, keepdims=True)
    return np.maximum(np.rint(sizes * factors).astype(np.int64), targets)


def added_features(op: Op) -> Schema:
    return {name: _FEATURES[name] for name in op._added} if isinstance(op, ResizeToBucket) else {}


def adding_only(op: Op, wanted: Collection[str]) -> Op:
    """For an op whose images nobody wants. Its draw then matters only to the offset."""
    assert isinstance(op, ResizeToBucket)
    op = copy.copy(op)
    op._added = tuple(name for name in op._added if name in wanted)
    op._crops_at_random &= "crop_offset" in op._added
    return op


def added_columns(op: Op, columns: list[Pending], chunk: Chunk) -> Columns:
    """Takes what the op is about to get. It looks at no pixel."""
    assert isinstance(op, ResizeToBucket)
    with blaming_column(chunk.names[next(iter(chunk.roles.zooms))]):
        scene = Scene(columns, chunk)
    sizes = np.broadcast_to(scene.sizes, (len(chunk.request.positions), 2))
    buckets = op._buckets(sizes * scene.cell)
    targets = op._sizes[buckets] // scene.cell
    corners = op._corners(_covering(sizes, targets) - targets, chunk.keys)
    values = {"bucket": buckets, "original_size": sizes * scene.cell, "crop_offset": corners * scene.cell}
    return {name: np.ascontiguousarray(values[name], np.int64) for name in op._added}


def require_no_added_columns(op: Op, place: str) -> None:
    if added_features(op):
        raise TypeError(f"Inside {place}, ResizeToBucket cannot add columns. Put it outside, or pass it columns=().")
