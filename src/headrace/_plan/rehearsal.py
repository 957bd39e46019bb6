"""Runs ops on the recipe of an imaginary image, to see which of them fuse. So the rules stand only in `Pixels`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, NoReturn

import numpy as np

from headrace._core.errors import RowError
from headrace._core.memory import Memory
from headrace._core.schema import Feature, is_numeric
from headrace._ops import op_traits
from headrace._ops.layouts import WITH_CHANNELS_LAST, is_image_shape, parts_of
from headrace._ops.op import Chunk, Op
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Image, Roles
from headrace._order.request import request_for

# Where a size is unknown. It is large enough that no usual crop needs padding.
_SIDE = 4096
_ONE_IMAGE = Roles((Image(),), True)


class Rehearsal(NamedTuple):
    passes: list[list[Op]]
    """Padding, which depends on each image's size, can add one."""
    last_recipe: list[Op]
    """The ops that are still only noted at the end."""
    pixels: Pixels | None


class _WouldRender(Exception):
    pass


def _refuse(size: int) -> NoReturn:
    raise _WouldRender


_NO_MEMORY = Memory(_refuse)


def rehearsed(steps: Iterable[tuple[Op, Feature]]) -> Rehearsal:
    """Takes each op of one column, with the feature that it gets."""
    passes: list[list[Op]] = []
    recipe: list[Op] = []
    pixels = None
    for op, feature in steps:
        starts_a_recipe = op_traits.fuses_as(op) in ("decode", "view")
        before = None if starts_a_recipe else pixels
        pixels = noted(op, feature, before)
        if before is None or pixels is None:
            recipe = []
            passes.append([])
        elif len(pixels.passes) > len(before.passes):
            passes.append([])
        passes[-1].append(op)
        if pixels is not None:
            recipe.append(op)
    return Rehearsal(passes, recipe, pixels)


def noted(op: Op, feature: Feature, pixels: Pixels | None) -> Pixels | None:
    """The imaginary recipe after the op. None if the op needs its images rendered."""
    kind = op_traits.fuses_as(op)
    if kind in ("decode", "view"):
        blank = _blank(op.output(feature))
        if blank is not None and kind == "decode":
            return replace(blank, source=blank.source._replace(mode=0))
        return blank
    if kind in ("python", "array", "erase"):
        return None
    if kind == "choice" and not op_traits.can_skip_rows(op, [feature]):
        return None
    if (pixels := pixels or _blank(feature)) is None:
        return None
    request = request_for(np.arange(1))._replace(memory=_NO_MEMORY)
    try:
        (result,) = op_traits.run(op, [pixels], Chunk(request, ("",), (feature,), _ONE_IMAGE, request.final_positions))
    except (_WouldRender, RowError):
        return None
    return result if isinstance(result, Pixels) else None


def _blank(feature: Feature) -> Pixels | None:
    """What is unknown is taken to be as in a photo. One frame stands for a clip."""
    if feature.dtype is not None and not is_numeric(feature):
        return None
    if feature.axes is not None:
        holds_images = feature.axes in WITH_CHANNELS_LAST
    else:
        holds_images = feature.shape is None or is_image_shape(feature.shape)
    if not holds_images:
        return None
    shape = parts_of(feature)
    sizes = np.array([[side or _SIDE for side in shape.size]])
    pixel = tuple(channels or 3 for channels in shape.pixel)
    return Pixels.raw([np.empty(0, np.uint8)], sizes, pixel, feature.dtype or np.uint8, _NO_MEMORY)
