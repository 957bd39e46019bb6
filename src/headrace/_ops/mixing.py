"""`MixUp` and `CutMix`, which mix each sample of a batch with the one before it, or the nearest that is no copy."""

import copy
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from headrace._core.axes import HEIGHT, PLANES, WIDTH
from headrace._core.columns import is_numbers
from headrace._core.errors import RowError, blaming_column, optional_whole_number
from headrace._core.memory import Array
from headrace._core.schema import UNKNOWN, Feature, kind_of
from headrace._ops.layouts import doubt_about_axes, how_to_name_a_clip, looks_channels_first, why_not_an_image
from headrace._ops.op import BuiltInOp, Chunk, Op, Pending
from headrace._ops.roles import Roles
from headrace._order.keys import generators

_BLOCK_BYTES = 2**18  # Stays in the CPU's cache between NumPy's passes.


class Mixture(NamedTuple):
    """What each image of a batch takes from its partner."""

    share: float
    """Of each result, the part that is its own sample."""
    box: tuple[slice, ...] | None = None
    """An index into one image, whose values are replaced. Without it, all values are blended."""
    partners: Array | None = None
    """The row of each image's partner. None if that is always the one before it."""


@dataclass(frozen=True)
class Unmixed:
    """Images that a device will mix, after it has done their last ops. `shape` is the batch's by then."""

    images: Any
    shape: tuple[int, ...]
    mixtures: tuple[Mixture, ...] = ()


class _Mixing(BuiltInOp):
    _is_random = _works_on_batches = True

    def __init__(self, *, alpha: float = 1.0, num_classes: int | None = None, label_smoothing: float = 0.0) -> None:
        if not 0 < alpha < math.inf:
            raise ValueError(f"alpha must be positive, not {alpha}.")
        if not 0 <= label_smoothing <= 1:
            raise ValueError(f"label_smoothing must be between 0 and 1, not {label_smoothing}.")
        self._alpha: float | None = alpha
        self._smoothing = label_smoothing
        self._classes = optional_whole_number("num_classes", num_classes, 1)

    def _mixture(self, shape: tuple[int, ...], feature: Feature, share: float, place: Array) -> Mixture:
        """For a batch of this shape. `place` is two draws."""
        raise NotImplementedError

    def _when_skipped(self) -> list[Op]:
        """Labels need the same form in batches that are not mixed."""
        idle = copy.copy(self)
        idle._alpha = None
        return [idle]

    def _require_roles(self, roles: Roles) -> None:
        if roles.are_declared or len(roles.each) < 2:
            raise TypeError(f"{self} takes a list of images and then labels: transform(['image', 'label'], {self}).")

    def _output_as(self, feature: Feature, roles: Roles, index: int) -> Feature:
        if index < len(roles.each) - 1:
            return feature
        if feature.shape == () and self._classes is None:
            raise ValueError(f"{self} needs num_classes, to turn class numbers into probabilities.")
        return UNKNOWN

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        with blaming_column(chunk.names[-1]):
            labels = self._smoothed(self._probabilities(columns[-1]))
        if self._alpha is None:
            return [*columns[:-1], labels]
        (rng,) = generators(chunk.keys)
        drawn_share = rng.beta(self._alpha, self._alpha)
        place = rng.random(2)
        partners = _partners(chunk.request.originals, labels)
        results: list[Any] = []
        shares = []
        for name, images, feature in zip(chunk.names, columns[:-1], chunk.features, strict=False):
            if not (isinstance(images, Unmixed) or (isinstance(images, np.ndarray) and is_numbers(images))):
                raise TypeError(f"{self} needs {name!r} to be decoded, and of one size.")
            mixture = self._mixture(images.shape, feature, drawn_share, place)._replace(partners=partners)
            shares.append(mixture.share)
            if isinstance(images, Unmixed):
                results.append(Unmixed(images.images, images.shape, (*images.mixtures, mixture)))
            else:
                results.append(_mixed(images, mixture, chunk.request.memory.column(images.shape, images.dtype)))
        own_labels = labels * np.float32(shares[0])
        partners_labels = np.roll(labels, 1, axis=0) if partners is None else labels[partners]
        other_labels = partners_labels * np.float32(1 - shares[0])
        return [*results, own_labels + other_labels]

    def _smoothed(self, probabilities: Array) -> Array:
        """As in timm and in torch's `cross_entropy`, the true class gets its share of the smoothing too."""
        if not self._smoothing:
            return probabilities
        even_share = self._smoothing / probabilities.shape[1]
        return probabilities * np.float32(1 - self._smoothing) + np.float32(even_share)

    def _probabilities(self, labels: Any) -> Array:
        if is_numbers(labels) and labels.ndim == 2 and self._classes in (None, labels.shape[1]):
            return labels.astype(np.float32)
        if not (is_numbers(labels) and labels.ndim == 1 and labels.dtype.kind in "iu" and self._classes):
            raise TypeError(
                f"{self} needs its last column to be class numbers, with num_classes, or a row of that many."
            )
        if (is_outside := (labels < 0) | (labels >= self._classes)).any():
            row = is_outside.argmax()
            raise RowError(row, f"the label {labels[row]} is outside num_classes={self._classes}")
        return (labels[:, None] == np.arange(self._classes)).astype(np.float32)


class MixUp(_Mixing):
    """Blends each image of a batch with another, and blends their labels by the same share.

    The op goes after `batch`, in a `transform` of its own whose last column is the label. Each sample is mixed with the
    one before it, but never with its own copy from `repeat_each`. Labels become rows of float32 probabilities.

    Args:
        alpha: The share is drawn from Beta(alpha, alpha). The larger `alpha` is, the nearer the shares are to a half.
        num_classes: The number of classes. It is needed if the labels are class numbers, and not rows of probabilities.
        label_smoothing: The share of each label that is spread evenly over all classes, also in batches that
            `RandomApply` leaves unmixed. The loss must then not smooth again.

    Example:
        >>> batches = hr.from_arrays({"image": np.zeros((2, 8, 8, 3), np.uint8), "label": [1, 1]}).batch(2)
        >>> mixed = batches.transform(["image", "label"], T.MixUp(num_classes=2, label_smoothing=0.5))
        >>> mixed[0]["label"][0].round(2).tolist()
        [0.25, 0.75]
    """

    def _mixture(self, shape: tuple[int, ...], feature: Feature, share: float, place: Array) -> Mixture:
        return Mixture(share)


class CutMix(_Mixing):
    """Pastes a box of another image into each image of a batch, and blends their labels by area.

    The op goes after `batch`, in a `transform` of its own whose last column is the label. Each sample is mixed with the
    one before it, but never with its own copy from `repeat_each`. Labels become rows of float32 probabilities.

    Args:
        alpha: The box's share of the area is drawn from Beta(alpha, alpha), and the box is then cut at the image's
            edges. The larger `alpha` is, the nearer the drawn shares are to a half.
        num_classes: The number of classes. It is needed if the labels are class numbers, and not rows of probabilities.
        label_smoothing: The share of each label that is spread evenly over all classes, also in batches that
            `RandomApply` leaves unmixed. The loss must then not smooth again.

    Example:
        >>> batches = hr.from_arrays({"image": np.zeros((2, 8, 8, 3), np.uint8), "label": [0, 2]}).batch(2)
        >>> batches.transform(["image", "label"], T.CutMix(num_classes=3))[0]["label"].shape
        (2, 3)
    """

    def _output_as(self, feature: Feature, roles: Roles, index: int) -> Feature:
        is_label = index == len(roles.each) - 1
        if not is_label and feature.axes is not None and not {HEIGHT, WIDTH} <= set(feature.axes):
            raise TypeError(f"{self} {why_not_an_image(feature)}.")
        return super()._output_as(feature, roles, index)

    def _mixture(self, shape: tuple[int, ...], feature: Feature, share: float, place: Array) -> Mixture:
        sample_shape = shape[1:]
        height_axis, width_axis = self._spatial_axes(sample_shape, feature)
        size = np.array([sample_shape[height_axis], sample_shape[width_axis]])
        centre = (place * size).astype(int)
        reach = (size * math.sqrt(1 - share) / 2).astype(int)
        top, left = np.maximum(centre - reach, 0).tolist()
        bottom, right = np.minimum(centre + reach, size).tolist()

        box = [slice(None)] * (max(height_axis, width_axis) + 1)
        box[height_axis] = slice(top, bottom)
        box[width_axis] = slice(left, right)
        pasted_share = (bottom - top) * (right - left) / size.prod()
        return Mixture(1 - pasted_share, tuple(box))

    def _spatial_axes(self, shape: tuple[int, ...], feature: Feature) -> tuple[int, int]:
        """The axes of the height and the width in a sample of this shape."""
        if feature.axes is not None and len(feature.axes) == len(shape):
            return feature.axes.index(HEIGHT), feature.axes.index(WIDTH)
        if len(shape) not in (2, 3):
            advice = f" {how_to_name_a_clip(shape)}." if len(shape) == 4 else ""
            raise TypeError(f"{self} needs a batch of images, but the shape of a sample is {shape}.{advice}")
        if looks_channels_first(shape):
            return PLANES.index(HEIGHT), PLANES.index(WIDTH)
        if doubt_about_axes(shape):
            raise TypeError(
                f"{self} cannot tell whether {shape} is frames x height x width, or an image of many channels. "
                f"{how_to_name_a_clip()}. If it is an image, name them 'height width channel', or apply "
                f"transform({{column: hr.Image()}}, T.ChannelsFirst())."
            )
        return 0, 1


def _partners(originals: Array | None, labels: Array) -> Array | None:
    """For each row, the nearest before it that is no copy of it. None if that is always its neighbour."""
    if originals is None:
        return None
    # Where the chain cannot tell the copies, their labels do.
    marks = originals[:, None] if len(originals) == len(labels) else labels
    starts_a_run = (marks != np.roll(marks, 1, axis=0)).any(axis=1)
    if starts_a_run.all():
        return None
    rows = np.arange(len(labels))
    starts = rows[starts_a_run]
    if not len(starts):  # The batch has only copies, which stay unmixed.
        return rows
    start_of_own_run = starts[starts.searchsorted(rows, side="right") - 1]
    return (start_of_own_run - 1) % len(rows)


def _mixed(images: Array, mixture: Mixture, into: Array) -> Array:
    share, box, partners = mixture
    if box is not None:
        into[...] = images
        ours, theirs = into[:, *box], images[:, *box]
        if partners is None:
            ours[1:] = theirs[:-1]
            ours[0] = theirs[-1]
        else:
            ours[...] = theirs[partners]
        return into

    working = np.promote_types(images.dtype, np.float32)
    block_rows = max(1, _BLOCK_BYTES // max(1, images[0].nbytes))
    # Each block of rows, and the rows before them. The first image is mixed with the last.
    blocks = [(slice(0, 1), slice(-1, None))]
    for start in range(1, len(images), block_rows):
        stop = min(start + block_rows, len(images))
        blocks.append((slice(start, stop), slice(start - 1, stop - 1)))
    for own, before in blocks:
        others = images[before] if partners is None else images[partners[own]]
        blend = np.multiply(others, 1 - share, dtype=working)
        blend += np.multiply(images[own], share, dtype=working)
        into[own] = blend if kind_of(images.dtype) == "f" else np.rint(blend, out=blend)
    return into
