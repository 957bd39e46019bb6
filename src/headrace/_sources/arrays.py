"""Arrays and lists in memory, which are not copied, and arrays that stay in their stores."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from headrace._core.columns import Column, Columns, copy_of, exact_array, is_numbers, take
from headrace._core.errors import RowError, blaming_column
from headrace._core.ragged import Ragged
from headrace._core.schema import Feature, feature_of_ragged
from headrace._order.request import Request, request_for
from headrace._sources.lazy.choice import is_hdf5_text, lazy_columns
from headrace._sources.lazy.column import LazyColumn
from headrace._sources.sampling import digest, feature_for, spread
from headrace._sources.source import IndexedSource

_FINGERPRINTED_ROWS = 256


class ArraySource(IndexedSource):
    def __init__(self, arrays: Mapping[str, Any]) -> None:
        if not isinstance(arrays, Mapping) or not arrays:
            raise TypeError(
                "from_arrays takes a mapping of column names to their data, such as {'x': ...}, a tuple of arrays, "
                "a data frame, an Arrow table, or a group of HDF5 or Zarr."
            )
        self._columns: dict[str, Any] = {}
        self._stored_as_bytes = {column for column, values in arrays.items() if is_hdf5_text(values)}
        self.schema = schema = {}
        for column, values in {**arrays, **lazy_columns(arrays)}.items():
            self._columns[column], schema[column] = _adopt(column, values)
        lengths = {column: len(values) for column, values in self._columns.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The columns given to from_arrays have different lengths: {lengths}.")
        self.length = lengths.popitem()[1]

    @property
    def is_in_memory(self) -> bool:
        return not any(isinstance(column, LazyColumn) for column in self._columns.values())

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        rows = spread(self.length, _FINGERPRINTED_ROWS).tolist()
        return digest(self._stored_value_at(name, row) for name in sorted(self._columns) for row in rows)

    def _stored_value_at(self, name: str, row: int) -> Any:
        value = self._value_at(name, row)
        return value.encode() if name in self._stored_as_bytes and isinstance(value, str) else value

    def _value_at(self, name: str, row: int) -> Any:
        column = self._columns[name]
        if not isinstance(column, LazyColumn):
            return column[row]
        try:
            return next(iter(column.fetch(request_for(np.array([row])))))
        except RowError as error:
            if error.is_io_failure:
                raise error.naming([self.origin(row)]) from None
            return None  # The damage is reported at the step that reads the row.

    def cache_key(self) -> str:
        versions = [column.version for column in self._columns.values() if isinstance(column, LazyColumn)]
        return " ".join([super().cache_key(), *filter(None, versions)])

    def whole_column(self, name: str) -> Column | LazyColumn:
        """The user's own data, which must not be written to."""
        return self._columns[name]

    def __str__(self) -> str:
        return f"from_arrays({', '.join(self._columns)})"

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        return {name: self._fetch_column(name, request) for name in columns}

    def _fetch_column(self, name: str, request: Request) -> Column:
        with blaming_column(name):
            column = self._columns[name]
            if isinstance(column, LazyColumn):
                return column.fetch(request)
            rows = take(column, request.positions, request.memory)
            return copy_of(rows, request.memory, self.schema[name]) if isinstance(rows, list) else rows


def _adopt(name: str, values: Any) -> tuple[Column | LazyColumn, Feature]:
    if not isinstance(name, str):
        raise TypeError(f"Column names must be strings, not {name!r}.")
    if isinstance(values, LazyColumn):
        return values, values.feature
    if is_hdf5_text(values):
        return values.asstr()[:].tolist(), Feature(str)
    if isinstance(values, Ragged):
        return values, feature_of_ragged(values)
    if not isinstance(values, list | tuple):
        is_arrow_tensor = hasattr(values, "to_numpy_ndarray")  # As a plain array, each of its rows would be flat.
        values = values.to_numpy_ndarray() if is_arrow_tensor else np.asarray(values)
        if values.ndim == 0:
            raise TypeError(f"The column {name!r} is a single value. It needs one row for each sample.")
        if is_numbers(values):
            return values, Feature(values.dtype, values.shape[1:])
        if values.dtype.kind not in "OSTU":
            raise TypeError(f"The column {name!r} has dtype {values.dtype}. Convert it to numbers or text.")
        values = values.tolist()
    if values and all(isinstance(value, int | float | np.number) for value in values):
        numbers = exact_array(values)
        if is_numbers(numbers):
            return numbers, Feature(numbers.dtype)
    return list(values), feature_for(values)
