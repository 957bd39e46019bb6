"""The columns of a transform that show the same area, and the ops that move them together."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from headrace._core.errors import RowError, blaming_column
from headrace._core.memory import Array
from headrace._core.schema import Feature, is_numeric
from headrace._ops.annotations import Annotations, moved_annotation, with_mask_sizes
from headrace._ops.boxes import NOT_AN_IMAGE, BoxSet
from headrace._ops.changes import changes_of, recoloured, warped
from headrace._ops.inputs import as_pixels, require_clear_axes_in, require_image
from headrace._ops.instance_masks import drawn_masks, masks_feature, masks_size
from headrace._ops.layouts import parts_of
from headrace._ops.op import BuiltInOp, Chunk, Pending
from headrace._ops.passes import MIRRORED, TRANSPOSED, UPSIDE_DOWN, Border, Resampling, boxes_from, pixel_of
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Boxes, Follower, Image, Keypoints, Mask, Masks, Role, Roles

_NEAREST = Resampling("nearest", False)
# A point has two or three numbers, and a box four, or five with its label.
_WIDEST_TABLE = 5


class Scene:
    """Sizes and crops count in cells, so that they are whole pixels at every scale. See `Roles.cell`.

    Matrices are 3 x 3, for (x, y, 1) in pixels at a scale of 1, from the image's corner. One may stand for all rows.
    """

    def __init__(self, columns: list[Pending], chunk: Chunk) -> None:
        self.chunk = chunk
        self.cell = chunk.roles.cell
        self._columns = columns
        self._pixels: dict[int, Pixels] = {}
        for index in chunk.roles.zooms:
            with blaming_column(chunk.names[index]):
                feature = chunk.features[index]
                self._pixels[index] = as_pixels(columns[index], feature, chunk.request.memory)
                require_clear_axes_in(self._pixels[index], feature, chunk.roles)
        self.sizes = shared_sizes({index: pixels.sizes for index, pixels in self._pixels.items()}, chunk)
        self.annotations = Annotations(columns, chunk, self.sizes * self.cell) if chunk.roles.has_annotations else None

    @property
    def box_sets(self) -> list[BoxSet]:
        return list(self.annotations.box_sets.values()) if self.annotations else []

    def crop(self, boxes: Array, border: Border | None = None) -> None:
        def note(pixels: Pixels, zoom: int, mask: Mask | None) -> Pixels:
            own_border = border._replace(fill=(mask.fill,)) if mask and border else border
            return _cropped(pixels, boxes * zoom, own_border)

        self._for_pictures(note)
        self.sizes = boxes[:, 2:]
        if self.annotations:
            tops, lefts = boxes[:, 0] * self.cell, boxes[:, 1] * self.cell
            self._move_annotations(matrices(1, 0, -lefts, 0, 1, -tops))

    def resize(self, sizes: Array, resampling: Resampling) -> None:
        def note(pixels: Pixels, zoom: int, mask: Mask | None) -> Pixels:
            own_resampling = _NEAREST._replace(align_corners=resampling.align_corners) if mask else resampling
            return pixels.resized(sizes * zoom, own_resampling)

        self._for_pictures(note)
        sizes_before = self.sizes
        self.sizes = sizes
        if self.annotations:
            self._move_annotations(self._stretching(sizes_before, resampling.align_corners))

    def _stretching(self, before: Array, align_corners: bool) -> Array:
        old, new = self.in_first_image(before), self.in_first_image(self.sizes)
        # Aligned corners pin the centres of the outer pixels, not their edges. One pixel alone has no such span.
        inset = 0.5 * ((old > 1) & (new > 1) & align_corners)
        scales = (new - 2 * inset) / (old - 2 * inset)
        shifts = inset * (1 - scales) * self.cell * before / old
        return matrices(scales[:, 1], 0, shifts[:, 1], 0, scales[:, 0], shifts[:, 0])

    def turn(self, turns: Array) -> None:
        if self.chunk.chosen is not None:
            turns = turns * self.chunk.chosen
        self._for_pictures(lambda pixels, zoom, mask: pixels.turned(turns))
        index, pixels = next(iter(self._pixels.items()))
        self.sizes = pixels.sizes // self.chunk.roles.zooms[index]
        if self.annotations:
            self._move_annotations(_turning(turns, self.sizes * self.cell))

    def warp(self, forward: Array, moves: Array | None, resampling: Resampling, border: Border) -> None:
        """`moves` says which rows do, by default all. The others must have the identity matrix."""
        backward = np.linalg.inv(forward)
        chosen = self.chunk.chosen
        if moves is not None:
            chosen = moves if chosen is None else moves & chosen

        def note(pixels: Pixels, zoom: int, mask: Mask | None) -> Pixels:
            scale = zoom / self.cell
            to_pixels = matrices(scale, 0, -0.5, 0, scale, -0.5)  # Pixels are numbered by their centres.
            backward_in_pixels = to_pixels @ backward @ np.linalg.inv(to_pixels)
            if mask:
                return warped(pixels, backward_in_pixels, chosen, _NEAREST, Border(fill=(mask.fill,)))
            return warped(pixels, backward_in_pixels, chosen, resampling, border)

        self._for_pictures(note)
        self._move_annotations(forward)

    def recolour(self, kinds: Array, *amounts: Any) -> None:
        """Masks stay as they are."""
        changes = changes_of(kinds, *amounts, chosen=self.chunk.chosen)
        self._for_pictures(lambda pixels, zoom, mask: pixels if mask else recoloured(pixels, changes))

    def images(self) -> dict[str, Pixels]:
        """By name, and without the masks."""
        return {self.chunk.names[index]: pixels for index, pixels in self._pixels.items() if not self._mask(index)}

    def in_first_image(self, cells: Array) -> Array:
        """In the pixels of the column that errors blame."""
        return cells * next(iter(self.chunk.roles.zooms.values()))

    def columns(self) -> list[Pending]:
        """Instance masks are not drawn yet."""
        moved: dict[int, Pending] = dict(self._pixels)
        if self.annotations:
            moved |= self.annotations.columns()
        return [moved[index] for index in range(len(self._columns))]

    def _mask(self, index: int) -> Mask | None:
        role = self.chunk.roles.each[index]
        return role if isinstance(role, Mask) else None

    def _for_pictures(self, note: Callable[[Pixels, int, Mask | None], Pixels]) -> None:
        for index, zoom in self.chunk.roles.zooms.items():
            with blaming_column(self.chunk.names[index]):
                self._pixels[index] = note(self._pixels[index], zoom, self._mask(index))

    def _move_annotations(self, motion: Array) -> None:
        if self.annotations:
            self.annotations.move(motion, self.sizes * self.cell)


def _cropped(pixels: Pixels, boxes: Array, border: Border | None) -> Pixels:
    """Padding with a constant needs only the part that shows, so a resize before it computes no more than that."""
    plain = pixels.cropped(boxes, border)
    last = plain.passes[-1]
    if last.frames is None or last.resized is None or border is None or border.mode != "constant":
        return plain
    starts = boxes[:, :2].clip(0, pixels.sizes - 1)
    ends = (boxes[:, :2] + boxes[:, 2:]).clip(starts + 1, pixels.sizes)
    visible = pixels.cropped(boxes_from(starts, ends - starts))
    return visible.cropped(boxes_from(boxes[:, :2] - starts, boxes[:, 2:]), border)


class GeometricOp(BuiltInOp):
    """Moves pixels. It works out crops, sizes or matrices for a whole chunk, and a `Scene` does the rest."""

    _acts_on = (Image, Mask, Boxes, Masks, Keypoints, Follower)
    _only_views_input = True
    _minds_axes = True
    _needs_one_size = False
    """Whether equal draws give the same area only on equal sizes."""
    _lengths: tuple[int, ...] = ()
    """The arguments that count pixels."""
    _border = Border()

    def _move(self, scene: Scene, keys: Array) -> None:
        raise NotImplementedError

    def _output_size(self, height: int | None, width: int | None, cell: int) -> tuple[int | None, int | None]:
        """In cells."""
        return height, width

    def _require_roles(self, roles: Roles) -> None:
        if any(length % roles.cell for length in self._lengths):
            raise ValueError(f"With these scales, the sizes of {self} must be multiples of {roles.cell}.")
        if self._border.mode != "constant" and roles.has_annotations:
            raise ValueError(
                f"{self} would repeat objects without their boxes, masks or points. Use padding_mode='constant'."
            )

    def output(self, feature: Feature) -> Feature:
        return self._output_as(feature, Roles.plain(1), 0)

    def _output_as(self, feature: Feature, roles: Roles, index: int) -> Feature:
        if index not in roles.zooms:
            return self._annotation_output(feature, roles, index)
        require_image(self, feature)
        self._require_fitting_fill(feature, roles.each[index])
        if feature.shape is None:
            return Feature(feature.dtype, None, axes=feature.axes)
        frames, size, pixel = parts_of(feature)
        zoom = roles.zooms[index]
        height, width = [(side // zoom or None) if side else None for side in size]
        size_in_cells = self._output_size(height, width, roles.cell)
        new_size = [side and side * zoom for side in size_in_cells]
        return Feature(feature.dtype, (*frames, *new_size, *pixel), axes=feature.axes)

    def _annotation_output(self, feature: Feature, roles: Roles, index: int) -> Feature:
        if not isinstance(roles.each[index], Masks):
            return moved_annotation(feature, roles, index)
        height, width = [(side // roles.cell or None) if side else None for side in masks_size(feature)]
        size_in_cells = self._output_size(height, width, roles.cell)
        return masks_feature(*[side and side * roles.cell for side in size_in_cells])

    def _require_fitting_fill(self, feature: Feature, role: Role) -> None:
        """Or it would show only when some sample first needs padding, and blame the wrong one."""
        if isinstance(role, Mask) and is_numeric(feature):
            try:
                pixel_of("hr.Mask's fill", (role.fill,), 1, feature.dtype)
            except RowError as error:
                raise ValueError(f"{error.cause}.") from None

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        if len(columns) > 1 and not chunk.roles.are_declared:
            require_no_tables(columns, chunk)
            if not self._needs_one_size:
                return [self._run([column], chunk.for_column(index))[0] for index, column in enumerate(columns)]
        with blaming_column(chunk.names[next(iter(chunk.roles.zooms))]):
            scene = Scene(columns, chunk)
            self._move(scene, chunk.keys)
        return self._with_masks_drawn(scene.columns(), scene.sizes, chunk) if scene.annotations else scene.columns()

    def _with_masks_drawn(self, columns: list[Pending], sizes: Array, chunk: Chunk) -> list[Pending]:
        """Takes the op's results, and their sizes in cells."""
        roles = chunk.roles
        if not (roles.draws_masks and roles.has(Masks)):
            return columns
        outputs = [self._output_as(feature, roles, index) for index, feature in enumerate(chunk.features)]
        features = with_mask_sizes(outputs, roles)
        results: list[Any] = list(columns)
        for index, role in enumerate(roles.each):
            if isinstance(role, Masks):
                with blaming_column(chunk.names[index]):
                    results[index] = drawn_masks(
                        results[index], sizes * roles.cell, features[index], chunk.request.memory
                    )
        return results


class MaskableGeometricOp(GeometricOp):
    """Only turns, warps or recolours, all of which a `Scene` can do to some rows alone."""

    def _can_skip_rows(self, features: Sequence[Feature]) -> bool:
        return True


def require_no_tables(columns: list[Pending], chunk: Chunk) -> None:
    """Beside a wider image, a narrow array of two axes holds boxes or points."""
    shapes = [_first_shape(column) for column in columns]
    if max(shape[1] if len(shape) > 1 else 0 for shape in shapes) <= _WIDEST_TABLE:
        return
    for name, feature, column, shape in zip(chunk.names, chunk.features, columns, shapes, strict=True):
        is_narrow = len(shape) == 2 and shape[1] <= _WIDEST_TABLE
        if is_narrow and feature.axes is None and not isinstance(column, Pixels):
            raise TypeError(f"Column {name!r}: {NOT_AN_IMAGE}.")


def _first_shape(column: Any) -> tuple[int, ...]:
    return tuple(column.sizes[0]) if isinstance(column, Pixels) else getattr(column[0], "shape", ())


def shared_sizes(sizes: Mapping[int, Array], chunk: Chunk) -> Array:
    """Takes the sizes of some columns, by index, and returns them in cells. Raises unless they agree."""
    zooms, names = chunk.roles.zooms, chunk.names
    first, *others = sizes
    first_sizes, first_zoom = sizes[first], zooms[first]
    for index in others:
        differs = (first_sizes * zooms[index] != sizes[index] * first_zoom).any(axis=1)
        if differs.any():
            row = int(differs.argmax())
            cause = (
                f"the image is {size_text(sizes[index], row)}, but {names[first]!r} is {size_text(first_sizes, row)}"
            )
            if zooms[index] != first_zoom:
                cause += f", and their scales are as {zooms[index]} to {first_zoom}"
            error = RowError(row, f"{cause}, so one crop cannot fit both", names[index])
            error.involves_partners = True
            raise error
    if first_zoom == 1:
        return first_sizes

    is_uneven = (first_sizes % first_zoom).any(axis=1)
    if is_uneven.any():
        row = int(is_uneven.argmax())
        cause = f"the image is {size_text(first_sizes, row)}, but its scale needs multiples of {first_zoom}"
        raise RowError(row, cause, names[first])
    return first_sizes // first_zoom


def size_text(sizes: Array, row: int) -> str:
    return " x ".join(map(str, sizes[row % len(sizes)]))


def matrices(*top_rows: Any) -> Array:
    """Takes the six numbers above (0, 0, 1), each one value or one for each row."""
    numbers = np.zeros((np.broadcast(*top_rows).size, 9))
    for index, number in enumerate(top_rows):
        numbers[:, index] = number
    numbers[:, 8] = 1
    return numbers.reshape(-1, 3, 3)


def _turning(turns: Array, sizes_after: Array) -> Array:
    """The matrices of these turns. Each flag is 1.0 for the rows that it holds for, and 0.0 for the others."""
    swaps = (turns & TRANSPOSED > 0) * 1.0
    mirrors = (turns & MIRRORED > 0) * 1.0
    inverts = (turns & UPSIDE_DOWN > 0) * 1.0
    heights, widths = sizes_after[:, 0], sizes_after[:, 1]
    transposing = matrices(1 - swaps, swaps, 0, swaps, 1 - swaps, 0)
    flipping = matrices(1 - 2 * mirrors, 0, mirrors * widths, 0, 1 - 2 * inverts, inverts * heights)
    return flipping @ transposing
