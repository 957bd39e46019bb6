"""Arrow tables, data frames and other holders of columns. Indexing them gives a column, and not a row."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace._core.errors import require_columns


def is_instance_of(value: Any, library: str, *names: str) -> bool:
    """Without importing the library."""
    return any(base.__module__.partition(".")[0] == library and base.__name__ in names for base in type(value).__mro__)


def columns_of_table(table: Any, names: Sequence[str] | str | None) -> dict[str, Any] | None:
    """As `from_arrays` takes them. None if it is not a table. A data frame's index is not among them."""
    if (arrow_table := as_arrow_table(table, names)) is not None:
        return dict(zip(arrow_table.column_names, map(_from_arrow, arrow_table.columns), strict=True))
    if not is_instance_of(table, "pandas", "DataFrame"):
        return None
    by_name = {str(label): column for label, column in table.items()}
    chosen = _chosen_names([str(label) for label in table.columns], names)
    return {name: _from_pandas(by_name[name]) for name in chosen}


def as_arrow_table(table: Any, names: Sequence[str] | str | None) -> Any:
    """The chosen columns of a table of Arrow or Polars. None for anything else."""
    if is_instance_of(table, "polars", "LazyFrame"):
        raise TypeError("A LazyFrame has no rows yet. Call its collect() first.")
    if is_instance_of(table, "polars", "DataFrame"):
        chosen = _chosen_names(table.columns, names)
        for name in chosen:
            if table[name].dtype.is_object():  # Arrow would get their addresses.
                raise ValueError(f"The column {name!r} holds Python objects. Pass it as a list, or choose with names=.")
        return table[chosen].to_arrow()
    if is_instance_of(table, "pyarrow", "Table", "RecordBatch"):
        return table.select(_chosen_names(table.column_names, names))
    return None


def named_arrays(data: Any, names: Sequence[str] | str | None) -> Any:
    """The chosen columns of a mapping, a tuple, a data frame or a group of Zarr. Anything else stays as it is."""
    if isinstance(data, tuple):
        numbered = [f"item_{number}" for number in range(len(data))]
        given = getattr(data, "_fields", numbered) if names is None else _listed(names)
        if len(set(given)) != len(given) or len(given) != len(data):
            raise ValueError(f"names must hold a different name for each of the {len(data)} arrays; got {names!r}.")
        return dict(zip(given, map(_rows_of, data), strict=True))
    if (columns := columns_of_table(data, names)) is not None:
        return columns
    if is_instance_of(data, "zarr", "Group") or is_instance_of(data, "h5py", "Group"):
        return _arrays_in_group(data, names)
    if isinstance(data, Mapping):
        return {name: data[name] for name in _chosen_names(list(data), names)}
    return data


def _rows_of(array: Any) -> Any:
    """As in `(x, y)` from scikit-learn, a Series or a frame gives its values by position."""
    return _from_pandas(array) if is_instance_of(array, "pandas", "Series") else array


def _arrays_in_group(group: Any, names: Sequence[str] | str | None) -> dict[str, Any]:
    """A name may be a path, such as `train/x`."""
    members = list(group) if is_instance_of(group, "h5py", "Group") else sorted(group)
    arrays = {}
    for name in members if names is None else _listed(names):
        if name not in group:
            require_columns([name], members)
        arrays[name] = group[name]
        if not hasattr(arrays[name], "shape"):
            raise TypeError(f"{name!r} is a group, and no array. Pass that group, or choose arrays with names=.")
    return arrays


def _listed(names: Sequence[str] | str) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _chosen_names(known: Sequence[str], names: Sequence[str] | str | None) -> list[str]:
    chosen = list(dict.fromkeys(known if names is None else _listed(names)))
    counts = Counter(known)
    require_columns(chosen, counts)
    for name in chosen:
        if counts[name] > 1:
            raise ValueError(f"The table has several columns named {name!r}. Rename them, or choose with names=.")
    return chosen


def values_of_column(column: Any) -> Any:
    """For one column of a table, whose items would be looked up by label, or be Arrow's scalars. Others stay."""
    if is_instance_of(column, "pyarrow", "Array", "ChunkedArray"):
        return _from_arrow(column)
    if is_instance_of(column, "pandas", "Series") and not np.array_equal(column.index, np.arange(len(column))):
        return _from_pandas(column)
    return column


def _from_pandas(column: Any) -> Any:
    """A missing float is NaN, and any other missing value is None."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufc":
        return column.to_numpy()
    is_missing = column.isna().to_numpy()
    numbers = getattr(column.dtype, "numpy_dtype", np.dtype(object))
    if numbers.kind == "f":
        return column.to_numpy(numbers, na_value=np.nan)
    if numbers.kind in "biu" and not is_missing.any():
        return column.to_numpy(numbers)
    return [None if missing else value for value, missing in zip(column.astype(object), is_missing, strict=True)]


def _from_arrow(column: Any) -> Any:
    """Numbers keep their dtype. A null float is NaN, and any other null is None."""
    import pyarrow as pa

    kind = column.type
    if pa.types.is_floating(kind) or (_are_numbers(kind) and not column.null_count):
        return np.asarray(column)
    if isinstance(kind, pa.FixedShapeTensorType) and len(column) and not column.null_count:
        whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        return whole.to_numpy_ndarray()
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    if is_list and _are_numbers(kind.value_type):
        return [None if row.values is None else _from_arrow(row.values) for row in column]
    return column.to_pylist()


def _are_numbers(kind: Any) -> bool:
    import pyarrow as pa

    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))
