"""Nested tuples, lists and dicts whose leaves are column names: the form in which a batch is delivered."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from headrace._core.errors import require_columns

Structure: TypeAlias = Any


def names_in(structure: Structure) -> list[str]:
    if structure is None or isinstance(structure, str):
        return [] if structure is None else [structure]
    if isinstance(structure, set | frozenset):
        raise ValueError(f"Columns must be a name, or names in the order wanted; got {structure!r}.")
    parts = structure.values() if isinstance(structure, Mapping) else structure
    return [name for part in parts for name in names_in(part)]


def arrange(structure: Structure, columns: Mapping[str, Any]) -> Any:
    """Puts each column in the place of its name."""
    if isinstance(structure, str):
        if structure not in columns:
            require_columns([structure], columns)
        return columns[structure]
    if isinstance(structure, Mapping):
        return {key: arrange(part, columns) for key, part in structure.items()}
    return None if structure is None else tuple([arrange(part, columns) for part in structure])


def arrange_each(structure: Structure, columns: Mapping[str, list[Any]], count: int) -> Iterable[Any]:
    """`arrange` for `count` batches, given a list of them for each column."""
    if isinstance(structure, str):
        return arrange(structure, columns)
    if not structure:
        return [arrange(structure, columns) for _ in range(count)]
    parts = structure.values() if isinstance(structure, Mapping) else structure
    rows = zip(*(arrange_each(part, columns, count) for part in parts), strict=True)
    return [dict(zip(structure, row, strict=True)) for row in rows] if isinstance(structure, Mapping) else rows
