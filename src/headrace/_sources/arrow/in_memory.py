"""An Arrow table in memory, with the columns that it would have in a file."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from headrace._core.columns import Column, Columns, take
from headrace._core.errors import blaming_column
from headrace._core.memory import Array
from headrace._order.request import Request
from headrace._sources.arrow.layout import storage_of
from headrace._sources.arrow.refusals import refusal_of
from headrace._sources.parquet.arrow import column_of, leaf_array, objects_of
from headrace._sources.parquet.leaves import Leaf, leaves_of
from headrace._sources.parquet.schema import classes_in_schema
from headrace._sources.refused import REFUSED_FEATURE
from headrace._sources.sampling import digest, spread
from headrace._sources.source import IndexedSource

_FINGERPRINTED_ROWS = 256


class TableSource(IndexedSource):
    """A column of several chunks is joined once, as taking rows from many arrays costs a call for each."""

    def __init__(self, table: Any) -> None:
        if not table.num_columns:
            raise ValueError("The table has no columns.")
        if isinstance(table, pa.RecordBatch):
            table = pa.Table.from_batches([table])
        self.length = table.num_rows
        self.classes = classes_in_schema(table.schema)
        self._leaves: dict[str, Leaf] = {}
        self._arrays: dict[str, Any] = {}
        self._numbers: dict[str, Array] = {}
        """Plain numbers, as views. NumPy's calls cost less than Arrow's."""
        self.refused = {field.name: reason for field in table.schema if (reason := refusal_of(field))}
        for field, column in zip(table.schema, table.columns, strict=True):
            if field.name in self.refused:
                continue
            for name, leaf in leaves_of(field):
                self._add(name, leaf._replace(kind=storage_of(leaf.kind)), column)
        self.schema = {name: leaf.feature for name, leaf in self._leaves.items()}
        self.schema |= dict.fromkeys(self.refused, REFUSED_FEATURE)

    def _add(self, name: str, leaf: Leaf, column: Any) -> None:
        if name in self._leaves:
            raise ValueError(f"The table has several columns named {name!r}. Rename them.")
        self._leaves[name] = leaf
        array = leaf_array(pa.table([column], names=[name]), leaf)
        are_numbers = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
        if are_numbers and not array.null_count:
            self._numbers[name] = array.to_numpy()
        else:
            self._arrays[name] = array

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        rows = spread(self.length, _FINGERPRINTED_ROWS)
        values: list[Any] = []
        for name in sorted(self._leaves):
            is_numbers = name in self._numbers
            values += [name, self._numbers[name][rows] if is_numbers else objects_of(self._arrays[name].take(rows))]
        return digest(values)

    def __str__(self) -> str:
        return f"from_arrays({', '.join(self._leaves)})"

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        self.require_readable(columns)
        return {name: self._fetch_column(name, request) for name in columns}

    def _fetch_column(self, name: str, request: Request) -> Column:
        if name in self._numbers:
            return take(self._numbers[name], request.positions, request.memory)
        with blaming_column(name):
            return column_of(self._arrays[name].take(request.positions), self._leaves[name], request.memory)
