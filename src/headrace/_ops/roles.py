"""What each column of a joint transform is: a picture, an annotation, or values that follow boxes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeAlias

from headrace._core.errors import require_choice, whole_number
from headrace._ops.mask_records import encoded_masks

_BOX_FORMATS = ("xyxy", "xywh", "cxcywh", "yxyx")
_FINEST_SCALE = 1024


def _ratio(scale: float) -> Fraction:
    ratio = Fraction(scale).limit_denominator(_FINEST_SCALE) if 0 < scale < math.inf else Fraction(0)
    if not ratio or not math.isclose(ratio, scale, rel_tol=1e-6):
        raise ValueError(f"scale must be a positive ratio of small whole numbers, such as 1 / 3; got {scale!r}.")
    return ratio


@dataclass(frozen=True)
class Image:
    """The role of a column of images.

    A role tells the ops of `Dataset.transform` what a column holds. Images are interpolated as each op says, and ops on
    values apply to them. The argument is also a read-only attribute.

    Args:
        scale: How many pixels the image has for each pixel that the ops' sizes count, as for the small image of a pair
            in super-resolution. It is a ratio of small whole numbers, such as `1 / 4`.

    Example:
        >>> sharp, small = np.zeros((1, 32, 32, 3), np.uint8), np.zeros((1, 8, 8, 3), np.uint8)
        >>> roles = {"sharp": hr.Image(), "small": hr.Image(scale=1 / 4)}
        >>> sample = hr.from_arrays({"sharp": sharp, "small": small}).transform(roles, T.RandomCrop(16))[0]
        >>> sample["sharp"].shape, sample["small"].shape
        ((16, 16, 3), (4, 4, 3))
    """

    scale: float = 1

    def __post_init__(self) -> None:
        _ratio(self.scale)


@dataclass(frozen=True)
class Mask:
    """The role of a column with a class index for each pixel, as in semantic segmentation.

    A mask moves with the images, but is never interpolated, and ops on values skip it. Each argument is also a
    read-only attribute.

    Args:
        fill: The index of the area that padding or a rotation brings into view, such as the 255 that a loss ignores.
        scale: How many pixels the mask has for each pixel that the ops' sizes count. It is a ratio of small whole
            numbers, such as `1 / 4`.

    Example:
        >>> scenes = hr.from_arrays({"image": np.zeros((1, 1, 2, 3), np.uint8), "mask": np.uint8([[[1, 2]]])})
        >>> roles = {"image": hr.Image(), "mask": hr.Mask(fill=255)}
        >>> scenes.transform(roles, T.Pad((1, 0)))[0]["mask"].tolist()
        [[255, 1, 2, 255]]
    """

    fill: float = 0
    _: KW_ONLY
    scale: float = 1

    def __post_init__(self) -> None:
        _ratio(self.scale)


@dataclass(frozen=True)
class Boxes:
    """The role of a column with any number of boxes for each sample.

    Boxes move with the images, and are cut at their edges. A sample's boxes are n x 4, or flat. After an op that moves
    them, they are float32 of n x 4, and an `hr.Ragged` in a batch. Each argument is also a read-only attribute.

    Args:
        format: What the four numbers are. `"xyxy"` is left, top, right and bottom, and `"yxyx"` is top, left, bottom
            and right. `"xywh"` is left, top, width and height, and `"cxcywh"` is the centre's x and y, the width and
            the height.
        follow: The columns that have a value for each box, such as labels. When a box is dropped, so are its values.
        normalized: Whether coordinates are shares of the image's size, and not pixels. By default they are pixels, and
            boxes that look like shares are an error.
        min_size: A box that is cut to fewer pixels than this, across or down, is dropped.
        unrelated: The columns that have as many values as there are boxes by chance, and must not follow them.
        unpadded: Whether normalized boxes are meant to stay shares of their image without a batch's padding, as DETR
            expects. Otherwise padding such a batch is refused.

    Example:
        >>> boxes = [[[0, 0, 5, 5], [15, 5, 35, 10]]]
        >>> scenes = hr.from_arrays({"image": np.zeros((1, 20, 40, 3), np.uint8), "boxes": boxes, "labels": [[3, 7]]})
        >>> roles = {"image": hr.Image(), "boxes": hr.Boxes("xyxy", follow="labels")}
        >>> sample = scenes.transform(roles, T.CenterCrop(20))[0]
        >>> sample["boxes"].tolist(), sample["labels"].tolist()
        ([[5.0, 5.0, 20.0, 10.0]], [7])
    """

    format: str = "xyxy"
    follow: str | Sequence[str] = ()
    _: KW_ONLY
    normalized: bool | None = None
    min_size: float = 1
    unrelated: str | Sequence[str] = ()
    unpadded: bool = False
    _checks_units: bool = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "format", str(getattr(self.format, "value", self.format)).lower())
        object.__setattr__(self, "follow", _as_names(self.follow))
        object.__setattr__(self, "unrelated", _as_names(self.unrelated))
        object.__setattr__(self, "_checks_units", self.normalized is None)
        object.__setattr__(self, "normalized", bool(self.normalized))
        require_choice("format", self.format, _BOX_FORMATS)


def checks_units(boxes: Boxes) -> bool:
    """Whether the user left `normalized` open, so that boxes which look like shares are an error."""
    return boxes._checks_units


def with_columns(boxes: Boxes, follow: Sequence[str], unrelated: Sequence[str]) -> Boxes:
    normalized = None if boxes._checks_units else boxes.normalized
    return replace(boxes, follow=follow, unrelated=tuple(dict.fromkeys(unrelated)), normalized=normalized)


def with_trusted_units(boxes: Boxes) -> Boxes:
    """For boxes that an op has moved, which may have left only a sliver in the image's corner."""
    return replace(boxes, normalized=boxes.normalized)


def _as_names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


@dataclass(frozen=True)
class Masks:
    """The role of a column with a mask for each object, as in instance segmentation.

    The masks move with the images, may overlap, and are dropped with their boxes. A sample is an array of n x height x
    width, or the bytes that `Masks.encode` makes of polygons and run lengths. After an op that moves the image, it is
    uint8 of n x height x width, and may take up to 4 GiB. Polygons are drawn once, by the last such op.

    Example:
        >>> masks = np.ones((1, 2, 20, 40), np.uint8)
        >>> scenes = hr.from_arrays({"image": np.zeros((1, 20, 40, 3), np.uint8), "masks": masks})
        >>> scenes.transform({"image": hr.Image(), "masks": hr.Masks()}, T.Resize(10))[0]["masks"].shape
        (2, 10, 20)
    """

    @staticmethod
    def encode(segmentations: Iterable[Any], *, normalized: bool = False) -> bytes:
        """Packs COCO's polygons and run lengths for the objects of one image into bytes.

        The bytes suit a column with the role `hr.Masks()`, and can be stored in a file.

        Args:
            segmentations: COCO's `segmentation` of each object. That is a list of polygons, each `[x, y, x, y, ...]`,
                or run lengths as `{"size": [height, width], "counts": ...}`, compressed or not.
            normalized: Whether the polygons are in shares of the image's size, as YOLO's are, and not in pixels.

        Example:
            >>> triangle = [[0, 0, 4, 0, 0, 4]]
            >>> crowd = {"size": [4, 4], "counts": [10, 6]}
            >>> len(hr.Masks.encode([triangle, crowd]))
            60
        """
        return encoded_masks(segmentations, normalized)


@dataclass(frozen=True)
class Keypoints:
    """The role of a column of points that move with the images, such as the joints of people.

    A sample is n x k x 2, for the k points of each of n objects, or k x 2. In pixels, (0, 0) is the centre of the first
    pixel, as in COCO, so a flip takes x to `width - 1 - x`. A third number is a point's visibility. A point that has
    one and leaves the image becomes (0, 0, 0), as in COCO. Each argument is also a read-only attribute.

    Args:
        flip_pairs: The pairs of indices of the points that trade places in a mirrored image, such as the left and the
            right eye. A flip is refused without them, so pass `()` if there are none.
        normalized: Whether coordinates are shares of the image's size from its corner, and not pixels.

    Example:
        >>> eyes = [[[[5, 8, 2], [9, 8, 1]]]]
        >>> faces = hr.from_arrays({"image": np.zeros((1, 20, 40, 3), np.uint8), "eyes": eyes})
        >>> roles = {"image": hr.Image(), "eyes": hr.Keypoints(flip_pairs=[(0, 1)])}
        >>> faces.transform(roles, T.RandomHorizontalFlip(1))[0]["eyes"].tolist()
        [[[30.0, 8.0, 1.0], [34.0, 8.0, 2.0]]]
    """

    flip_pairs: Sequence[Sequence[int]] | None = None
    _: KW_ONLY
    normalized: bool = False

    def __post_init__(self) -> None:
        if self.flip_pairs is not None:
            object.__setattr__(self, "flip_pairs", _as_pairs(self.flip_pairs))


def _as_pairs(given: Iterable[Any]) -> tuple[tuple[int, ...], ...]:
    pairs = []
    for pair in given:
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise ValueError(f"flip_pairs must be pairs of the points' numbers, as in [(1, 2), (3, 4)]; got {given!r}.")
        pairs.append(tuple(whole_number("A point in flip_pairs", number) for number in pair))
    numbers = [number for pair in pairs for number in pair]
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"A point may stand only once in flip_pairs; got {given!r}.")
    return tuple(pairs)


@dataclass(frozen=True)
class Follower:
    boxes: int
    """The index of their column."""


Annotation: TypeAlias = Boxes | Masks | Keypoints
"""What moves with the pictures of a scene, and is none itself."""
Declared: TypeAlias = Image | Mask | Annotation
Role: TypeAlias = Declared | Follower


@dataclass(frozen=True)
class Roles:
    """One role for each column of a transform."""

    each: tuple[Role, ...]
    are_declared: bool
    """If not, all are images, and they need the same size only where a draw depends on it."""
    owners: tuple[tuple[int, int], ...] = ()
    """The index of each column of masks or keypoints that belongs to boxes, with the index of those."""
    named_followers: tuple[int, ...] = ()
    """Those of them that the boxes name in `follow`."""
    draws_masks: bool = True
    """If not, an op leaves instance masks as records, since a later op moves them again."""

    @classmethod
    def plain(cls, columns: int) -> "Roles":
        return cls((Image(),) * columns, False)

    @cached_property
    def cell(self) -> int:
        """The fewest pixels, at a scale of 1, that are whole pixels at every scale. Geometry counts in cells."""
        return math.lcm(*(_ratio(role.scale).denominator for role in self.each if isinstance(role, Image | Mask)))

    @cached_property
    def zooms(self) -> dict[int, int]:
        """The pixels in a cell, by the index of each image and mask."""
        pictures = [(index, role) for index, role in enumerate(self.each) if isinstance(role, Image | Mask)]
        return {index: int(_ratio(role.scale) * self.cell) for index, role in pictures}

    @cached_property
    def has_annotations(self) -> bool:
        return self.has(Annotation)

    def has(self, kind: Any) -> bool:
        return any(isinstance(role, kind) for role in self.each)

    def owner_of(self, index: int) -> int | None:
        return dict(self.owners).get(index)


def declared_roles(mapping: Mapping[str, Any]) -> tuple[list[str], Roles]:
    """The columns of the mapping, then those that follow boxes."""
    names, roles = list(mapping), list(mapping.values())
    instances = [name for name, role in mapping.items() if isinstance(role, Masks | Keypoints)]
    for index, (name, role) in enumerate(mapping.items()):
        if not isinstance(role, Declared):
            raise TypeError(
                f"The role of {name!r} must be hr.Image(), hr.Mask(), hr.Boxes(), hr.Masks() or hr.Keypoints(); "
                f"got {role!r}."
            )
        if isinstance(role, Boxes):
            followers = [follower for follower in role.follow if follower not in instances]
            names += followers
            roles += [Follower(index)] * len(followers)

    owners, named_followers = [], []
    for name in instances:
        if (owner := _owner_of(name, mapping)) is not None:
            owners.append((names.index(name), names.index(owner)))
            if name in mapping[owner].follow:
                named_followers.append(names.index(name))
    declared = Roles(tuple(roles), True, tuple(owners), tuple(named_followers))
    if not declared.zooms:
        raise ValueError("transform needs an hr.Image() or an hr.Mask() among the roles, to measure the boxes by.")
    return names, declared


def _owner_of(name: str, mapping: Mapping[str, Any]) -> str | None:
    """The boxes that a column of masks or keypoints belongs to."""
    boxes = {column: role for column, role in mapping.items() if isinstance(role, Boxes)}
    naming = [column for column, role in boxes.items() if name in role.follow]
    candidates = naming or [column for column, role in boxes.items() if name not in role.unrelated]
    if len(candidates) > 1:
        raise ValueError(
            f"{name!r} could belong to {candidates[0]!r} or to {candidates[1]!r}. Name it in the follow=[...] of just "
            f"one hr.Boxes, or in the unrelated=[...] of all."
        )
    return candidates[0] if candidates else None
