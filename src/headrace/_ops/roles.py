"""What each column of a joint transform is: an image, a mask, boxes, or values that follow boxes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeAlias

from headrace._core.errors import require_choice

_BOX_FORMATS = ("xyxy", "xywh", "cxcywh", "yxyx")
_FINEST_SCALE = 1024


def _ratio(scale: float) -> Fraction:
    ratio = Fraction(scale).limit_denominator(_FINEST_SCALE) if 0 < scale < math.inf else Fraction(0)
    if not ratio or not math.isclose(ratio, scale, rel_tol=1e-6):
        raise ValueError(f"scale must be a positive ratio of small whole numbers, such as 1 / 3; got {scale!r}.")
    return ratio


@dataclass(frozen=True)
class Image:
    """A column of images. One with a `scale` has that many pixels for each that the ops' sizes count."""

    scale: float = 1

    def __post_init__(self) -> None:
        _ratio(self.scale)


@dataclass(frozen=True)
class Mask:
    """A column of class indices. It moves with the images, is never interpolated, and skips ops on values.

    Args:
        fill: The index of what padding or a rotation brings into view.
        scale: As for `Image`.
    """

    fill: float = 0
    _: KW_ONLY
    scale: float = 1

    def __post_init__(self) -> None:
        _ratio(self.scale)


@dataclass(frozen=True)
class Boxes:
    """A column with any number of boxes for each sample. They move with the images, and are cut at their edges.

    Args:
        format: `"xyxy"`, `"xywh"`, `"cxcywh"` or `"yxyx"`.
        follow: Columns with a value for each box, such as labels. A dropped box takes its values along.
        normalized: Whether coordinates are shares of the image's size, and not pixels. By default they are pixels,
            and boxes that look like shares are an error.
        min_size: A box that is cut to fewer pixels than this, across or down, is dropped.
        unrelated: Columns that have as many values as there are boxes, but must not follow them.
        unpadded: Whether normalized boxes are meant to stay shares of their image without a batch's padding.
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
class Follower:
    boxes: int
    """The index of their column."""


Role: TypeAlias = Image | Mask | Boxes | Follower


@dataclass(frozen=True)
class Roles:
    """One role for each column of a transform."""

    each: tuple[Role, ...]
    are_declared: bool
    """If not, all are images, and they need the same size only where a draw depends on it."""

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

    def has(self, kind: Any) -> bool:
        return any(isinstance(role, kind) for role in self.each)


def declared_roles(mapping: Mapping[str, Any]) -> tuple[list[str], Roles]:
    """The columns of the mapping, then those that follow boxes."""
    names, roles = list(mapping), list(mapping.values())
    for index, (name, role) in enumerate(mapping.items()):
        if not isinstance(role, Image | Mask | Boxes):
            raise TypeError(f"The role of {name!r} must be hr.Image(), hr.Mask() or hr.Boxes(); got {role!r}.")
        if isinstance(role, Boxes):
            names += role.follow
            roles += [Follower(index)] * len(role.follow)
    declared = Roles(tuple(roles), True)
    if not declared.zooms:
        raise ValueError("transform needs an hr.Image() or an hr.Mask() among the roles, to measure the boxes by.")
    return names, declared
