"""Renders several recipes that start from the same files, with one decode of each file.

The decode covers the smallest box around all the crops, and the recipes then start from its raw pixels. A crop of a
decoded image has the pixels of a cropped decode, so only the time differs. Where separate decodes take less time, as
for crops far apart in a large photo, a row keeps them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.columns import Column
from headrace._core.errors import blaming_rows
from headrace._core.memory import Array
from headrace._ops.decoding_costs import JPEG, RAW, DecodingCosts
from headrace._ops.passes import Pass, Stored, boxes_from, raw_headers
from headrace._ops.pixels import Pixels

# About this many bytes of decoded images exist at a time, however many rows the chunk has.
_GROUP_BYTES = 2**25


class Copies(ABC):
    """A recipe with `count` consecutive rows for each file, and what is to become of those rows."""

    def __init__(self, recipe: Pixels, count: int) -> None:
        self.recipe = recipe
        self.count = count

    @abstractmethod
    def finish(self, rows: Array, recipe: Pixels) -> None:
        """Takes some of its rows, with a recipe that gives their pixels. That recipe is valid only during the call."""

    def rows_of(self, files: Array) -> Array:
        return (files[:, None] * self.count + np.arange(self.count)).ravel()

    def render(self, files: Array | None = None) -> None:
        """Finishes the rows of these files, or of all, each from its own decode. A `RowError` names the file."""
        rows = np.arange(len(self.recipe)) if files is None else self.rows_of(files)
        with blaming_rows(rows // self.count):
            self.finish(rows, self.recipe if files is None else self.recipe.of_rows(rows))


class RenderedCopies(Copies):
    """Writes each row to its place."""

    def __init__(self, recipe: Pixels, count: int, places: Blobs) -> None:
        super().__init__(recipe, count)
        self._places = places

    def finish(self, rows: Array, recipe: Pixels) -> None:
        _native.render_images(recipe, self._places[rows].arrays)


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
    columns, places = zip(*[recipe.allocated() for recipe in recipes], strict=True)
    jobs = [RenderedCopies(recipe, 1, into) for recipe, into in zip(recipes, places, strict=True)]
    _render_sharing(recipes[0], jobs)
    return list(columns)


def render_from_one_decode(files: Pixels | None, jobs: Sequence[Copies]) -> None:
    """`files` is the recipe that the jobs were made from, with a row for each file. A `RowError` has its row."""
    sharing = []
    for job in jobs:
        if files is not None and _starts_from(job, files.source):
            sharing.append(job)
        else:  # An op has rendered the files already, or there were none.
            job.render()
    if files is not None and sharing:
        _render_sharing(files, sharing)


def _starts_from(job: Copies, files: Stored) -> bool:
    own, images = job.recipe.source.images, files.images
    if not (isinstance(own, Blobs) and isinstance(images, Blobs) and own.buffer is images.buffer):
        return False
    return job.recipe.source.mode == files.mode and np.array_equal(own.starts, images.starts.repeat(job.count))


def _render_sharing(files: Pixels, jobs: Sequence[Copies]) -> None:
    # For each job: its copies x files x 4.
    crops = [first_crops(job.recipe).reshape(-1, job.count, 4).swapaxes(0, 1) for job in jobs]
    covers = _covering(np.concatenate(crops))
    shares = _is_worth_sharing(files.source, jobs, covers)
    if not shares.all():
        for job in jobs:
            job.render(np.flatnonzero(~shares) if shares.any() else None)
    if not shares.any():
        return

    shared_rows = np.flatnonzero(shares)
    lengths = covers[:, 2] * covers[:, 3] * files.source.channels * files.source.sample_bytes
    group_numbers = lengths[shared_rows].cumsum() // _GROUP_BYTES
    groups = np.split(shared_rows, np.flatnonzero(np.diff(group_numbers)) + 1)
    buffer = files.memory.scratch(max(int(lengths[rows].sum()) for rows in groups))
    for rows in groups:
        with blaming_rows(rows):
            decoded = _decoded(files.of_rows(rows), covers[rows], Blobs.end_to_end(buffer, lengths[rows]))
            for job in jobs:
                _render_from(decoded, covers[rows], job, job.rows_of(rows))


def _render_from(decoded: Stored, covers: Array, job: Copies, rows: Array) -> None:
    """These rows of the job go on from the decoded boxes of their files."""
    recipe = job.recipe.of_rows(rows)
    file_of_row = np.arange(len(covers)).repeat(job.count)
    crops = first_crops(recipe)
    within_covers = boxes_from(crops[:, :2] - covers[file_of_row, :2], crops[:, 2:])
    assert isinstance(decoded.images, Blobs)
    source = decoded._replace(images=decoded.images[file_of_row], headers=decoded.headers[file_of_row])
    first_pass, *later_passes = recipe.passes
    passes = (first_pass._replace(crop_before_resize=within_covers), *later_passes)
    with blaming_rows(file_of_row):
        job.finish(rows, replace(recipe, source=source, passes=passes))


def first_crops(recipe: Pixels) -> Array:
    """For each row, the box of the stored image outside which the recipe uses nothing."""
    crops = recipe.passes[0].crop_before_resize
    if crops is None:
        sizes = recipe.source.headers[:, 2:]
        crops = boxes_from(np.zeros_like(sizes), sizes)
    return np.broadcast_to(crops, (len(recipe), 4))


def _covering(crops: Array) -> Array:
    """Takes copies x files x 4, and returns the smallest box around each file's crops."""
    corners = crops[..., :2].min(axis=0)
    ends = (crops[..., :2] + crops[..., 2:]).max(axis=0)
    return boxes_from(corners, ends - corners)


def _is_worth_sharing(files: Stored, jobs: Sequence[Copies], covers: Array) -> Array:
    formats = files.headers[:, 0]
    may_share: Array = formats != RAW
    for job in jobs:
        recipe, count = job.recipe, job.count
        resized = recipe.passes[0].resized
        if recipe.source.is_draft and resized is not None:
            # As in `Recipe::reduction`. Such a draft has other pixels than the whole decode.
            is_reduced = (first_crops(recipe)[:, 2:] // 2 >= resized).all(axis=1)
            may_share = may_share & ~(is_reduced.reshape(-1, count).any(axis=1) & (formats == JPEG))
    if not may_share.any():
        return np.zeros(len(covers), bool)

    costs = DecodingCosts(files)
    apart = np.zeros(len(covers))
    for job in jobs:
        recipe, count = job.recipe, job.count
        parts = _decoded_parts(recipe.passes[0], first_crops(recipe))
        for copy in range(count):
            apart += costs.of_decoding(parts[copy::count])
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
