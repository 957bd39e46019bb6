"""The training split beside held-out CSV files. It decides their types and their classes, so that all splits agree."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._sources.csv.labels import training_files
from headrace._sources.csv.numbers import BadColumn, typed_columns
from headrace._sources.csv.sheets import CsvOptions, sheets_of
from headrace._storage.file import File
from headrace._storage.finding import Storage

_ADVICE = "To do without it, declare all columns in dtypes=, and pass classes= with label=."


class TrainingSplit:
    """It is empty if there is none, or if nothing is left to decide.

    Args:
        columns: Those of the held-out files.
    """

    def __init__(self, held_out: File, columns: Collection[str], options: CsvOptions, storage: Storage) -> None:
        undeclared = [name for name in columns if name not in options.dtypes and name != options.label]
        needs_classes = options.label is not None and options.classes is None
        self.files = training_files(held_out, storage) if undeclared or needs_classes else []
        try:
            self._sheets = sheets_of(self.files, options)
        except ValueError as error:
            raise ValueError(f"{error} It is read as the training split of {held_out.name}. {_ADVICE}") from None

        # All its columns are typed, as any of them may show the decimal mark.
        names = dict.fromkeys(name for sheet in self._sheets if sheet.rows for name in sheet.columns)
        cells = {name: self.cells_in(name) for name in names}
        declared = dict(options.dtypes)
        if options.label is not None:
            declared[options.label] = "str"
        try:
            typed = typed_columns(cells, declared, options.decimal, {sheet.separator for sheet in self._sheets})
        except BadColumn as error:
            raise ValueError(
                f"{self.files[0]}, column {error.column!r}: {error.cause}. It is read as the training split of "
                f"{held_out.name}. {_ADVICE}"
            ) from None
        self.shown_marks = typed.shown_marks
        self.dtypes = {name: _dtype_of(typed.columns[name]) for name in undeclared if name in cells}
        """For the held-out columns that the user has not declared."""

    def cells_in(self, column: str) -> Any:
        having = [sheet.columns[column] for sheet in self._sheets if column in sheet.columns]
        return pa.chunked_array([chunk for cells in having for chunk in cells.chunks], pa.large_string())


def _dtype_of(column: Any) -> Any:
    return column.dtype if isinstance(column, np.ndarray) else "str"
