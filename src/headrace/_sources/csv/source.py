"""CSV files as one table in memory. The types of its columns come from all cells of all files."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace._core.errors import Origin, require_columns
from headrace._core.memory import Array
from headrace._order.request import Request
from headrace._sources.arrow.in_memory import TableSource
from headrace._sources.csv import labels
from headrace._sources.csv.numbers import BadColumn, is_without_values, typed_columns
from headrace._sources.csv.sheets import CsvOptions, joined, sheets_of
from headrace._sources.csv.training import TrainingSplit
from headrace._sources.sharded import ShardTable
from headrace._storage.file import in_short
from headrace._storage.finding import Storage
from headrace._storage.paths import Paths

_LABEL = "label"


class CsvSource(TableSource):
    def __init__(self, paths: Paths, options: CsvOptions, storage: Storage) -> None:
        files = storage.shards(paths)
        self._name = f"read_csv({in_short(files)})"
        self._options = options
        sheets = sheets_of(files, options)
        self._shards = ShardTable(files, [sheet.rows for sheet in sheets])
        cells = joined(files, sheets)
        require_columns(options.dtypes, cells)

        if options.label is not None:
            require_columns([options.label], cells)
            if options.label != _LABEL and _LABEL in cells:
                raise ValueError(
                    f"label={options.label!r} makes the column 'label', which {files[0]} has already. "
                    "Give the columns other names with names= and header_line=."
                )
        training = TrainingSplit(files[0], cells, options, storage)
        self._versions = [f"{file.key}{tuple(file.stamp())}" for file in [*files, *training.files]]
        columns = self._typed(cells, {sheet.separator for sheet in sheets}, training)
        classes = None
        if options.label is not None:
            columns[options.label], classes = self._numbered(columns[options.label], training)
        names = [_LABEL if name == options.label else name for name in columns]
        super().__init__(pa.table(list(columns.values()), names=names))
        self.classes = classes

    def _typed(self, cells: dict[str, Any], separators: set[str], training: TrainingSplit) -> dict[str, Any]:
        options = self._options
        dtypes = {**training.dtypes, **options.dtypes}
        if options.label is not None:
            dtypes[options.label] = "str"
        # A test split may leave its targets empty, and integers and booleans have no NaN.
        nulls = {
            name: pa.nulls(len(cells[name]), pa.from_numpy_dtype(dtype))
            for name, dtype in training.dtypes.items()
            if str(dtype) in ("int64", "bool") and is_without_values(cells[name])
        }
        filled = {name: column for name, column in cells.items() if name not in nulls}
        try:
            typed = typed_columns(filled, dtypes, options.decimal, separators, training.shown_marks)
        except BadColumn as error:
            message = f"{self.origin(error.row)}, column {error.column!r}: {error.cause}."
            if error.column in training.dtypes:
                message += (
                    f" The column has the type that it has in {training.files[0].name}. For another, pass the same "
                    f"dtypes= for all splits, such as {{{error.column!r}: 'float64'}} or {{{error.column!r}: 'str'}}."
                )
            raise ValueError(message) from None
        return {**cells, **typed.columns, **nulls}

    def _numbered(self, cells: Any, training: TrainingSplit) -> tuple[Any, list[str] | None]:
        """The labels, and the names of their classes. Whole numbers are labels already."""
        options = self._options
        names = labels.names_in(cells)
        if options.classes is None:
            training_names = labels.names_in(training.cells_in(str(options.label)))
            is_declared_text = str(options.dtypes.get(str(options.label))) == "str"
            deciding_names = training_names if training_names.null_count < len(training_names) else names
            if not is_declared_text and labels.as_class_numbers(deciding_names) is not None:
                return self._as_numbers(names), None
            classes = labels.classes_after(labels.sorted_classes(training_names), labels.sorted_classes(names))
        else:
            classes = list(options.classes)
        numbers = pc.index_in(
            names, labels.names_in(pa.chunked_array([classes], pa.large_string())), skip_nulls=True
        ).cast(pa.int64())
        if numbers.null_count > names.null_count:
            row = pc.index(pc.and_(names.is_valid(), numbers.is_null()), True).as_py()
            raise ValueError(f"{self.origin(row)}: {names[row].as_py()!r:.100} is not among classes={classes!s:.200}.")
        return numbers, classes

    def _as_numbers(self, names: Any) -> Any:
        numbers = labels.as_class_numbers(names)
        if numbers is None and names.null_count == len(names):  # A test split may have no labels at all.
            return names.cast(pa.int64())
        if numbers is None:
            raise ValueError(
                f"The labels of {self._shards.shards[0]} are names, but those of its training split are numbers. "
                "Pass the same classes= for both."
            )
        return numbers

    def __str__(self) -> str:
        return self._name

    def origin(self, record: int) -> Origin:
        shard, number = self._shards.locate(record)
        return Origin(self._name, number, str(self._shards.shards[shard]))

    def cache_key(self) -> str:
        dtypes = {name: str(dtype) for name, dtype in self._options.dtypes.items()}
        dialect, *others = self._options._replace(dtypes=dtypes)
        return f"{super().cache_key()} {self._versions} {[*dialect, *others]} {self.classes}"

    def stamps(self, request: Request, columns: Sequence[str]) -> Array:
        """The cache key changes whenever a file does, so a record's number is enough."""
        return request.positions
