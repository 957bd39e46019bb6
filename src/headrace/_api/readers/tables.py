"""Readers of Arrow and CSV."""

import codecs
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from headrace._api.dataset import Dataset
from headrace._core.errors import optional_whole_number, require_choice
from headrace._core.extras import needing_extra
from headrace._core.schema import as_dtype
from headrace._plan.nodes import Read
from headrace._sources.arrow.folders import find_parts
from headrace._storage.finding import Storage, StorageOptions
from headrace._storage.paths import Paths


def read_arrow(path: Paths, split: str | None = None, *, storage_options: StorageOptions = None) -> Dataset:
    """Reads a data set that Hugging Face saved or cached, or Arrow's IPC files, IPC streams and Feather 2 files.

    The columns are those that `read_parquet` would give for the same table, so images and sounds stay encoded. The
    reader needs the extra `parquet`.

    Args:
        path: A folder that `save_to_disk` wrote, or one in the cache of `load_dataset`. For other Arrow data it is a
            file, a folder, a glob, or a list of them. Each may be a URL.
        split: The split to read, such as `"train"`, or `"all"`. It is needed if the data holds several splits.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        >>> import pyarrow as pa, pyarrow.feather
        >>> pyarrow.feather.write_feather(pa.table({"text": ["good", "bad"], "label": [1, 0]}), "reviews.arrow")
        >>> hr.read_arrow("reviews.arrow")[1]["text"]
        'bad'
    """
    with needing_extra("parquet", "read_arrow"):
        import pyarrow  # noqa: F401
    from headrace._sources.arrow.parts import open_parts

    source, records = open_parts(find_parts(path, Storage(storage_options, split, "arrow")))
    dataset = Dataset(Read(source))
    return dataset if records is None else dataset.subset(records)


def read_csv(
    paths: Paths,
    *,
    label: str | None = None,
    classes: Sequence[str] | None = None,
    dtypes: Mapping[str, Any] | None = None,
    names: Sequence[str] | None = None,
    header_line: int | None = None,
    skip_first: int | None = None,
    skip_last: int | None = None,
    skip_subtotals: bool | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    quoted: bool = True,
    encoding: str = "utf-8",
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Reads CSV and TSV files, plain or compressed, into one table in memory.

    The columns are those of the header. A column holds integers, floats or booleans if all its cells do, and otherwise
    text. An identifier such as `007` stays text. Held-out files take the types of the training split beside them. The
    files' text may take an eighth of the machine's memory. The reader needs the extra `parquet`.

    Args:
        paths: A file, a folder, a glob, a brace range such as `{000..146}`, or a list of them. Each may be a URL.
        label: The name of a column of class names. That column becomes the int64 column `label`, and its sorted names
            become `Dataset.classes`.
        classes: The names that `label` may hold, in the order of their numbers, in place of the sorted ones.
        dtypes: The types of some columns by name, in place of the inferred ones. Each is a type of number, `"bool"` or
            `"str"`.
        names: The names of the columns, for files that have no header. With `header_line`, they replace the header's
            names.
        header_line: The line of the header, counted from 1. By default it is the first row after any titles.
        skip_first: How many rows below each file's header are left out, such as a row of units. By default a row that
            looks like no record is an error, and 0 says that all rows are records.
        skip_last: How many rows at each file's end are left out, such as totals. The default and 0 are as for
            `skip_first`.
        skip_subtotals: Whether rows such as `cats Total`, whose numbers sum up the rows next to them, are left out. By
            default such a row is an error, and False says that it is a record.
        separator: The ASCII character between cells. By default it is a comma, a semicolon, a tab or `|`, whichever
            fits.
        decimal: The decimal mark: `"."` or `","`. The other of the two may group thousands. By default the cells must
            show which it is.
        quoted: Whether quotes enclose cells. Pass False if they are ordinary characters, as in many TSV files of text.
        encoding: The encoding of the files' text, such as `"cp1252"` or `"utf-16"`.
        split: The split to read, such as `"train"`, or `"all"`. It is needed if the names of the files or folders tell
            of several splits.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        >>> with open("pets.csv", "w") as file:
        ...     print("id;weight;species", "007;4,5;dog", "008;3,25;cat", sep="\\n", file=file)
        >>> pets = hr.read_csv("pets.csv", label="species")
        >>> pets.classes, pets[0]["id"], float(pets[0]["weight"]), int(pets[0]["label"])
        (['cat', 'dog'], '007', 4.5, 1)
    """
    with needing_extra("parquet", "read_csv"):
        import pyarrow  # noqa: F401
    from headrace._sources.csv.layout import Dialect
    from headrace._sources.csv.sheets import CsvOptions
    from headrace._sources.csv.source import CsvSource

    if separator is not None and not _is_separator(separator):
        raise ValueError(f"separator must be one ASCII character, such as ';' or '\\t'; got {separator!r}.")
    if label is not None and not isinstance(label, str):
        raise TypeError(f"label must be the name of a column, not {label!r}.")
    if classes is not None and label is None:
        raise ValueError("classes= needs label=, which names the column that holds them.")
    require_choice("decimal", decimal, (None, ".", ","))
    require_choice("skip_subtotals", skip_subtotals, (None, True, False))
    codecs.lookup(encoding)
    header_line = optional_whole_number("header_line", header_line, 1)
    dialect = Dialect(separator, header_line, _distinct_names("names", names), bool(quoted))
    options = CsvOptions(
        dialect,
        encoding,
        decimal,
        _cell_types(dtypes),
        label,
        _distinct_names("classes", classes),
        optional_whole_number("skip_first", skip_first),
        optional_whole_number("skip_last", skip_last),
        None if skip_subtotals is None else bool(skip_subtotals),
    )
    return Dataset(Read(CsvSource(paths, options, Storage(storage_options, split, "csv"))))


def _is_separator(value: Any) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n\0'


def _distinct_names(argument: str, names: Sequence[str] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = () if isinstance(names, str) else tuple(names)
    if not listed or not all(isinstance(name, str) for name in listed) or len(set(listed)) < len(listed):
        raise ValueError(f"{argument} must be a list of different strings; got {names!r:.200}.")
    return listed


def _cell_types(dtypes: Mapping[str, Any] | None) -> dict[str, Any]:
    if dtypes is not None and not isinstance(dtypes, Mapping):
        raise TypeError(f"dtypes must map columns to types, as in {{'zip': 'str'}}; got {dtypes!r}.")
    checked = {name: as_dtype(dtype) for name, dtype in (dtypes or {}).items()}
    for name, dtype in checked.items():
        is_number = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
        if not is_number and str(dtype) != "str":
            raise ValueError(f"The dtype of {name!r} must be a type of number, 'bool' or 'str', not {dtype}.")
    return checked
