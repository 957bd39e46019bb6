"""Renders several recipes that start from the same files, with one decode of each file.

The decode covers the smallest box around all the crops, and the recipes then start from its raw pixels. A crop of a
decoded image has the pixels of a cropped decode, so only the time differs. Where separate decodes take less time, as
for crops far apart in a large photo, a row keeps them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.columns import Column
from headrace._core.memory import Array
from headrace._ops.decoding_costs import JPEG, RAW, DecodingCosts
from headrace._ops.passes import Pass, Stored, boxes_from, raw_headers
from headrace._ops.pixels import Pixels

# About this many bytes of decoded images exist at a time, however many rows the chunk has.
_GROUP_BYTES = 2**25


def rendered_together(recipes: Sequence[Pixels]) -> list[Column]:
    """The column of each recipe. A `RowError` from here does not tell the row or the recipe."""
    groups: dict[object, list[int]] = {}
    for index, recipe in enumerate(recipes):
        groups.setdefault(_decoding_of(recipe.source), []).append(index)

    columns: dict[int, Column] = {}
    for indices in groups.values():
        alike = [recipes[index] for index in indices]
        if len(alike) > 1 and alike[0].source.mode is not None and alike[0].frame_counts is None:
            columns.update(zip(indices, _from_same_files(alike), strict=True))
        else:
            columns.update(zip(indices, map(Pixels.render, alike), strict=True))
    return [columns[index] for index in range(len(recipes))]


def _decoding_of(source: Stored) -> object:
    """Sources that agree in this have the same pixels."""
    return id(source.images), source.mode, source.sample_bytes, source.checking, source.headers.tobytes()


def _from_same_files(recipes: list[Pixels]) -> list[Column]:
    crops = np.stack([_first_crops(recipe) for recipe in recipes])
    covers = _covering(crops)
    shares = _is_worth_sharing(recipes, crops, covers)
    if not shares.any():
        return [recipe.render() for recipe in recipes]

    columns, places = zip(*[recipe.allocated() for recipe in recipes], strict=True)
    if not shares.all():
        rows = np.flatnonzero(~shares)
        for recipe, into in zip(recipes, places, strict=True):
            _native.render_images(recipe.of_rows(rows), into[rows].arrays)

    shared_rows = np.flatnonzero(shares)
    source = recipes[0].source
    lengths = covers[:, 2] * covers[:, 3] * source.channels * source.sample_bytes
    group_numbers = lengths[shared_rows].cumsum() // _GROUP_BYTES
    groups = np.split(shared_rows, np.flatnonzero(np.diff(group_numbers)) + 1)
    buffer = recipes[0].memory.scratch(max(int(lengths[rows].sum()) for rows in groups))
    for rows in groups:
        decoded = _decoded(recipes[0].of_rows(rows), covers[rows], Blobs.end_to_end(buffer, lengths[rows]))
        for recipe, boxes, into in zip(recipes, crops[:, rows], places, strict=True):
            within_covers = boxes_from(boxes[:, :2] - covers[rows, :2], boxes[:, 2:])
            _native.render_images(_starting_from(decoded, within_covers, recipe.of_rows(rows)), into[rows].arrays)
    return list(columns)


def _first_crops(recipe: Pixels) -> Array:
    """For each row, the box of the stored image outside which the recipe uses nothing."""
    crops = recipe.passes[0].crop_before_resize
    if crops is None:
        sizes = recipe.source.headers[:, 2:]
        crops = boxes_from(np.zeros_like(sizes), sizes)
    return np.broadcast_to(crops, (len(recipe), 4))


def _covering(crops: Array) -> Array:
    """Takes recipes x rows x 4, and returns the smallest box around each row's crops."""
    corners = crops[..., :2].min(axis=0)
    ends = (crops[..., :2] + crops[..., 2:]).max(axis=0)
    return boxes_from(corners, ends - corners)


def _is_worth_sharing(recipes: list[Pixels], crops: Array, covers: Array) -> Array:
    source = recipes[0].source
    formats = source.headers[:, 0]
    may_share: Array = formats != RAW
    for recipe, boxes in zip(recipes, crops, strict=True):
        resized = recipe.passes[0].resized
        if recipe.source.is_draft and resized is not None:
            # As in `Recipe::reduction`. Such a draft has other pixels than the whole decode.
            is_reduced = (boxes[:, 2:] // 2 >= resized).all(axis=1)
            may_share &= ~(is_reduced & (formats == JPEG))
    if not may_share.any():
        return may_share

    costs = DecodingCosts(source)
    apart = np.zeros(len(covers))
    for recipe, boxes in zip(recipes, crops, strict=True):
        apart += costs.of_decoding(_decoded_parts(recipe.passes[0], boxes))
    together = costs.of_decoding(covers) + costs.of_keeping(covers)
    return may_share & (together <= apart)


def _decoded_parts(first_pass: Pass, crops: Array) -> Array:
    """Roughly what a recipe decodes on its own, as a crop after a resize is pushed into the decoder too."""
    windows = first_pass.crop_after_resize
    if windows is None or first_pass.resized is None:
        return crops
    scales = crops[:, 2:] / first_pass.resized
    return boxes_from(crops[:, :2] + windows[:, :2] * scales, windows[:, 2:] * scales)


def _decoded(recipe: Pixels, boxes: Array, into: Blobs) -> Stored:
    """Decodes these boxes of the recipe's files, and does nothing else."""
    source = recipe.source._replace(is_draft=False)
    _native.render_images(replace(recipe, source=source, passes=(Pass(boxes),), is_planar=False), into.arrays)
    return Stored(into, raw_headers(boxes[:, 2:]), source.channels, source.sample_bytes)


def _starting_from(decoded: Stored, crops: Array, recipe: Pixels) -> Pixels:
    first_pass, *later_passes = recipe.passes
    return replace(recipe, source=decoded, passes=(first_pass._replace(crop_before_resize=crops), *later_passes))
