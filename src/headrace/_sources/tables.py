"""Arrow tables and data frames. Indexing them gives a column, and not a row."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._core.errors import require_columns


def is_instance_of(value: Any, library: str, *names: str) -> bool:
    """Without importing the library."""
    return any(base.__module__.partition(".")[0] == library and base.__name__ in names for base in type(value).__mro__)


def columns_of_table(table: Any, names: Sequence[str] | str | None) -> dict[str, Any] | None:
    """As `from_arrays` takes them. None if it is not a table. A data frame's index is not among them."""
    if is_instance_of(table, "polars", "DataFrame"):
        table = table.to_arrow()
    if is_instance_of(table, "pyarrow", "Table", "RecordBatch"):
        labels, columns, convert = table.column_names, table.columns, _from_arrow
    elif is_instance_of(table, "pandas", "DataFrame"):
        labels, columns, convert = table.columns, [column for _, column in table.items()], _from_pandas
    else:
        return None
    known = [str(label) for label in labels]
    wanted = known if names is None else [names] if isinstance(names, str) else list(names)
    by_name = dict(zip(known, columns, strict=True))
    require_columns(wanted, by_name)
    if twice := [name for name, count in Counter(known).items() if count > 1 and name in wanted]:
        raise ValueError(f"The table has several columns named {twice[0]!r}. Rename them, or choose with names=.")
    return {name: convert(by_name[name]) for name in wanted}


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
    is_missing, numbers = column.isna().to_numpy(), getattr(column.dtype, "numpy_dtype", np.dtype(object))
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
