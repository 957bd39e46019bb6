"""Tables beside images, with a row for each `file_name`, as Hugging Face's image folders have."""

import io
import json
import posixpath
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from headrace._core.extras import needing_extra
from headrace._core.schema import Feature
from headrace._sources.arrays import ArraySource
from headrace._sources.csv.metadata import FILE_NAME, BadTable, metadata_rows
from headrace._sources.text import text_of
from headrace._storage.file import File
from headrace._storage.pointers import refuse_pointer
from headrace._storage.sequential import content_of

Row = dict[str, Any]

_ADVICE = "To read the images without it, pass metadata=False (--no-metadata)."


class MetadataSource(ArraySource):
    """As in JSON Lines, a column with absent values or with values of several types holds Python objects."""

    def __init__(self, columns: Mapping[str, list[Any]]) -> None:
        super().__init__(columns)
        self.schema = {
            name: Feature(object) if feature.dtype is None or feature.shape is None else feature
            for name, feature in self.schema.items()
        }


def metadata_columns(tables: Sequence[File], images: Sequence[str], tops: Sequence[str]) -> dict[str, list[Any]]:
    """A value for each image, in each column of the tables.

    Args:
        images: Their paths.
        tops: The folders whose images are all among them. Rows for images elsewhere are another split's.
    """
    rows: dict[str, tuple[File, Row]] = {}
    for table in tables:
        for name, row in _named_rows(table):
            path = _comparable(posixpath.join(posixpath.dirname(table.path), name.replace("\\", "/")))
            if path in rows and rows[path][0] == table:
                raise ValueError(
                    f"{table} has several rows for {name}. For a sample for each row, read the table, and its images "
                    f"with T.ReadFile. {_ADVICE}"
                )
            # Two tables may each give some of an image's columns.
            earlier = rows[path][1] if path in rows else {}
            if clashes := [key for key in earlier.keys() & row.keys() if earlier[key] != row[key]]:
                raise ValueError(f"{rows[path][0]} and {table} disagree on {min(clashes)!r} of {name}. {_ADVICE}")
            rows[path] = table, earlier | row

    paths = list(map(_comparable, images))
    if bare := [path for path in paths if path not in rows]:
        raise ValueError(
            f"{tables[0]} has no row for {len(bare):,} of the images, such as {posixpath.basename(bare[0])}. {_ADVICE}"
        )
    scopes = tuple(_comparable(top) + "/" for top in tops)
    if lost := sorted(path for path in rows.keys() - paths if path.startswith(scopes)):
        raise FileNotFoundError(
            f"{rows[lost[0]][0]} names {len(lost):,} images that are not there, such as "
            f"{posixpath.basename(lost[0])}. {_ADVICE}"
        )
    found = [rows[path][1] for path in paths]
    names = dict.fromkeys(name for row in found for name in row)
    return {name: [row.get(name) for row in found] for name in names}


def _comparable(path: str) -> str:
    """macOS decomposes accented letters in names, and other systems do not."""
    return unicodedata.normalize("NFC", posixpath.normpath(path))


def _named_rows(table: File) -> Iterator[tuple[str, Row]]:
    readers = {"jsonl": _json_rows, "csv": _csv_rows, "parquet": _parquet_rows}
    for number, row in enumerate(readers[table.name.lower().rpartition(".")[2]](table), 1):
        key = next(filter(FILE_NAME.fullmatch, row), "")
        name = row.pop(key, None)
        if not isinstance(name, str):
            raise ValueError(f"Row {number} of {table} has no file_name, so its image is unknown. {_ADVICE}")
        yield name, row


def _json_rows(table: File) -> Iterator[Row]:
    for number, line in enumerate(io.StringIO(text_of(table), newline=None), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise ValueError(f"Line {number} of {table} is not one JSON object. {_ADVICE}")
        yield row


def _parquet_rows(table: File) -> list[Row]:
    with needing_extra("parquet", f"Reading {table}", _ADVICE):
        import pyarrow.parquet

    content = content_of(refuse_pointer(table))
    try:
        return pyarrow.parquet.ParquetFile(io.BytesIO(content)).read().to_pylist()
    except (ValueError, OSError) as error:
        raise ValueError(f"{table} is damaged or not Parquet: {error}. {_ADVICE}") from None


def _csv_rows(table: File) -> list[Row]:
    try:
        return metadata_rows(text_of(table))
    except BadTable as error:
        raise ValueError(f"{table}: {error}. {_ADVICE}") from None
