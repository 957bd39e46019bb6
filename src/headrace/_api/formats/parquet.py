"""Parquet files."""

from headrace._api.formats.format import Format
from headrace._api.readers.shards import read_parquet

PARQUET = Format(
    "parquet",
    "Parquet",
    read_parquet,
    signature=lambda head: head.startswith(b"PAR1"),
    suffixes=(".parquet",),
    is_readers_column=lambda name: "/" in name,  # A field of a struct.
    reads_in_blocks=True,
    has_nulls=True,
)
