"""Columns that are pickled or unsupported. Each stays in the schema, and reading it is an error that names it."""

from collections.abc import Mapping

from headrace._core.schema import Feature

REFUSED_FEATURE = Feature(object)
IS_PICKLED = "is pickled, and unpickling could run any code"


class RefusedColumns(ValueError):
    """No record's value can be read, so it is not damage that `on_error` could pass over."""


def refusal_text(source: object, reasons: Mapping[str, str]) -> str:
    """A sentence for each column. A reason completes "The column ...", as `IS_PICKLED` does."""
    return " ".join(f"The column {name!r} of {source} {reason.rstrip('.')}." for name, reason in reasons.items())
