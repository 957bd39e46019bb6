"""Columns of an Arrow table that cannot be read. The others still can."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from headrace._sources.parquet.leaves import leaves_of
from headrace._sources.refused import IS_PICKLED

_PICKLED_EXTENSIONS = ("ray.data.arrow_pickled_object",)


def refusal_of(field: Any) -> str | None:
    """It completes "The column ..."."""
    for part in _with_descendants(field):
        if _extension_of(part) in _PICKLED_EXTENSIONS:
            return IS_PICKLED
        if pa.types.is_run_end_encoded(part.type) or pa.types.is_union(part.type):
            return f"has the type {part.type!s:.100}, which is not supported"
    try:
        list(leaves_of(field))
    except ValueError as error:
        return f"cannot be read: {error}"
    return None


def without_refused_fields(schema: Any) -> Any:
    return pa.schema([field for field in schema if not refusal_of(field)], schema.metadata)


def _with_descendants(field: Any) -> Iterator[Any]:
    yield field
    for index in range(field.type.num_fields):
        yield from _with_descendants(field.type.field(index))


def _extension_of(field: Any) -> str:
    """Whether or not its library has been imported."""
    stored_name = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode("latin-1")
    return getattr(field.type, "extension_name", stored_name)
