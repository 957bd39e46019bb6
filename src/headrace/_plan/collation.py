"""Gives the columns of one batch the form that users get."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import MISSING, Column, Columns, DeviceColumn, RaggedRow, exact_array, is_numbers
from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._core.ragged import Ragged, ragged_from
from headrace._core.schema import UNKNOWN, Feature, Schema, is_numeric, is_ragged
from headrace._core.sounds import SoundRow, require_alike_sounds


def collate(
    columns: Columns, schema: Schema | None, pad: Any = None, multiples: Mapping[str, tuple[int, ...]] | None = None
) -> dict[str, Any]:
    """`pad` is None, a value for all columns, or a mapping of columns to values.

    `multiples` has, for some padded columns, what the size of each axis of a sample is rounded up to.
    """
    batch = {}
    for name, column in columns.items():
        if isinstance(column, list):
            lacking = [value is MISSING for value in column]
            if lacking and all(lacking):
                continue
            if any(lacking):
                raise _unlike_the_first(name, lacking)
        fill = pad.get(name) if isinstance(pad, Mapping) else pad
        feature = schema.get(name, UNKNOWN) if schema else UNKNOWN
        if multiples and name in multiples:
            batch[name] = _padded_to_multiples(name, column, feature, fill, multiples[name])
        else:
            batch[name] = _form(name, column, feature, fill)
    return batch


def _padded_to_multiples(name: str, column: Any, feature: Feature, fill: Any, multiples: tuple[int, ...]) -> Array:
    is_stacked = isinstance(column, np.ndarray) and column.ndim == 1 + len(multiples)
    if is_stacked and not np.remainder(column.shape[1:], multiples).any():
        return column
    rows = list(column)
    is_uniform = all(isinstance(row, np.ndarray) and row.ndim == len(multiples) for row in rows)
    if is_uniform and len({row.dtype for row in rows}) == 1:
        return _padded(name, rows, fill, multiples)

    # The plain way checks unusual rows, at the price of a second copy.
    rows = list(_form(name, column, feature, fill))
    for index, row in enumerate(rows):
        if not is_numbers(row) or (row.ndim != len(multiples) and row.size):
            raise RowError(index, f"it is not an array with {len(multiples)} axes, as the first samples are", name)
    rows = [row if row.ndim == len(multiples) else row.reshape([0] * len(multiples)) for row in rows]
    return _padded(name, rows, fill, multiples)


def _unlike_the_first(name: str, lacking: list[bool]) -> RowError:
    if lacking[0]:
        return RowError(lacking.index(False), "it has this column, unlike the first sample of its batch", name)
    return RowError(lacking.index(True), "it lacks this column, unlike the first sample of its batch", name)


def is_ready(column: Column, feature: Feature) -> bool:
    """Whether any slice of the column already has its final form."""
    return isinstance(column, np.ndarray) and not is_ragged(feature)


def require_numbers(name: str, column: list[Any], feature: Feature) -> None:
    """A sample may have None for a null integer, which an array has no way to hold."""
    if is_numeric(feature) and any(nulls := [value is None for value in column]):
        cause = f"it is null, which {feature.dtype} cannot be. Fill it in with map, filter it out, or pass on_error"
        raise RowError(nulls.index(True), cause, name)


def _form(name: str, column: Column, feature: Feature, fill: Any) -> Any:
    if isinstance(column, Blobs):
        return column.tolist()
    if isinstance(column, DeviceColumn):
        shapes = column.shapes
        if (shapes != shapes[0]).any():
            raise _odd_shape(name, list(map(tuple, shapes.tolist())))
        return column
    if isinstance(column, Ragged):
        return column if fill is None else _padded(name, list(column), fill)
    if isinstance(column, np.ndarray):
        if is_ready(column, feature) or fill is not None or column.ndim < 2:
            return column
        values = column.reshape(len(column) * column.shape[1], *column.shape[2:])
        return Ragged(values, np.arange(len(column) + 1) * column.shape[1])
    column = list(column)
    if all(isinstance(value, Ragged) for value in column):
        return _form(name, ragged_from(column), feature, fill)
    if not all(map(is_numbers, column)):
        require_numbers(name, column, feature)
        # An empty list was taken for numbers before its neighbours were known.
        return [[] if is_numbers(value) and value.shape == (0,) else value for value in column]
    return _form_numbers(name, column, feature, fill)


def _form_numbers(name: str, rows: list[Array], feature: Feature, fill: Any) -> Any:
    if feature.axes or feature.sample_rate or type(rows[0]) is SoundRow:
        require_alike_sounds(name, rows, feature.axes, feature.sample_rate)
    dtypes = {row.dtype.name for row in rows}
    # Pixels have another range in each dtype, so they must not be promoted.
    if len(dtypes) > 1 and dtypes & {"uint8", "uint16"} and rows[0].ndim:
        odd = next(index for index, row in enumerate(rows) if row.dtype != rows[0].dtype)
        raise RowError(odd, f"it is {rows[odd].dtype}, but the batch began with {rows[0].dtype}", name)
    stays_ragged = any(type(row) is RaggedRow for row in rows)
    if all(row.shape == rows[0].shape for row in rows):
        would_become_floats = dtypes == {"int64", "uint64"}
        stacked = exact_array([row.tolist() for row in rows]) if would_become_floats else np.stack(rows)
        if stays_ragged:
            feature = Feature(None, (None,))
        return _form(name, stacked.view(np.ndarray), feature, fill)
    rows = [np.asarray(row) for row in rows]
    # An empty list has the shape (0,), whatever its rows would be.
    model = next(row for row in [*rows, rows[0]] if row.shape != (0,))
    if fill is not None and all(row.ndim == model.ndim or row.shape == (0,) for row in rows):
        return _padded(name, rows, fill)
    # Images of one width but different heights are a mistake, not sequences.
    may_be_ragged = stays_ragged or is_ragged(feature) or model.ndim == 1 or (feature.shape is None and model.ndim == 2)
    if may_be_ragged and all(row.ndim and (row.shape[1:] == model.shape[1:] or row.shape == (0,)) for row in rows):
        return ragged_from(rows)
    raise _odd_shape(name, [row.shape for row in rows])


def _odd_shape(name: str, shapes: Sequence[tuple[int, ...]]) -> RowError:
    odd = next(index for index, shape in enumerate(shapes) if shape != shapes[0])
    cause = f"its shape is {shapes[odd]}, but the batch began with {shapes[0]}"
    return RowError(odd, f"{cause}. Resize or crop to one size, or use batch(pad=0)", name)


def require_fitting_pad(name: str, dtype: np.dtype[Any], fill: Any) -> None:
    if dtype.kind in "iub" and not (np.isfinite(fill) and np.array(fill).astype(dtype) == fill):
        raise ValueError(f"The column {name!r} is {dtype}, which cannot be padded with {fill!r}.")


def _padded(name: str, rows: Sequence[Any], fill: Any, multiples: tuple[int, ...] = ()) -> Array:
    rows = [_padded(name, list(row), fill) if isinstance(row, Ragged) else row for row in rows]
    present = [row for row in rows if row.size] or rows or [np.empty(0)]
    dtype = np.result_type(*{row.dtype for row in present})
    require_fitting_pad(name, dtype, fill)
    # No masks of a large image must still be padded to that image's size.
    largest_shape = np.max([row.shape for row in [*present, *rows] if row.ndim == present[0].ndim], axis=0)
    if multiples:
        largest_shape += -largest_shape % multiples
    padded = np.full((len(rows), *largest_shape), fill, dtype)
    for index, row in enumerate(rows):
        if row.size:
            padded[index][tuple(map(slice, row.shape))] = row
    return padded
