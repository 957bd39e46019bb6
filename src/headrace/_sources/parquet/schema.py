"""The columns of several Parquet or Arrow files together. A file that lacks a column has nulls in it."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from headrace._core.schema import Feature
from headrace._sources.parquet.leaves import Leaf, innermost, leaves_of
from headrace._sources.partitions import Partition
from headrace._storage.file import File


class CommonSchema:
    """The columns of all files, and which files store each.

    Args:
        schemas: Arrow's, one for each file.
        is_all_null: Whether the file of that number is known to have no value in a column.
    """

    def __init__(self, files: Sequence[File], schemas: Sequence[Any], is_all_null: Callable[[int, Leaf], bool]) -> None:
        self._files = files
        self._schemas = schemas
        self._own: list[dict[str, Leaf]] = []
        self.first_of_schema: list[int] = []
        """For each file, the first of the run of files that have the same schema."""
        for number, (file, schema) in enumerate(zip(files, self._schemas, strict=True)):
            is_as_before = number and schema.equals(self._schemas[number - 1], check_metadata=True)
            self._own.append(self._own[-1] if is_as_before else _leaves_in(file, schema))
            # Writers name the inner levels of a list differently, but only the outer names are looked up.
            self.first_of_schema.append(self.first_of_schema[-1] if is_as_before else number)
        self.top_names = [{leaf.path[0] for leaf in own.values()} for own in self._own]
        """The columns of each file, before structs are flattened."""
        self._require_common_column()
        names = dict.fromkeys(name for leaves in self._own for name in leaves)
        self.leaves = {name: self._common_leaf(name, is_all_null) for name in names}
        structs = {"/".join(leaf.path[:end]) for leaf in self.leaves.values() for end in range(1, len(leaf.path))}
        for name in structs & self.leaves.keys():  # A struct that is null throughout a file has no fields there.
            if pa.types.is_null(self.leaves[name].kind):
                del self.leaves[name]
        self._holders = {
            name: {number for number, own in enumerate(self._own) if name in own and _can_be_read_as(own[name], leaf)}
            for name, leaf in self.leaves.items()
        }

    def is_stored(self, name: str, number: int) -> bool:
        """Whether that file has the column in a type that can be read as the common one."""
        return number in self._holders.get(name, ())

    def classes(self) -> list[str] | None:
        classes, *others = map(classes_in_schema, self._schemas)
        for file, other in zip(self._files[1:], others, strict=True):
            if other != classes:
                raise ValueError(
                    f"{self._files[0]} and {file} have different classes, so their labels cannot be mixed."
                )
        return classes

    def _require_common_column(self) -> None:
        """Otherwise a stray file would give rows of nothing but nulls."""
        first = self.top_names[0]
        for file, own in zip(self._files, self.top_names, strict=True):
            if first and own.isdisjoint(first):
                names = f"{sorted(first)!s:.200} and {sorted(own)!s:.200}"
                raise ValueError(f"{self._files[0]} and {file} have no column in common: {names}.")

    def _common_leaf(self, name: str, is_all_null: Callable[[int, Leaf], bool]) -> Leaf:
        found = {number: own[name] for number, own in enumerate(self._own) if name in own}
        leaf = next(iter(found.values()))
        if all(other is leaf for other in found.values()):  # Files with one schema share their leaves.
            return leaf
        # Writers guess the type of a column that has no values: null, a list of nulls, a float or an integer.
        first = max(found, key=lambda number: _knownness(found[number]))
        if all(_can_be_read_as(leaf, found[first]) for leaf in found.values()):
            return found[first]
        with_values = {number: leaf for number, leaf in found.items() if not is_all_null(number, leaf)}
        found = with_values or found
        first = max(found, key=lambda number: _knownness(found[number]))
        for number, leaf in found.items():
            if not (_can_be_read_as(leaf, found[first]) or is_all_null(number, leaf)):
                raise ValueError(
                    f"{self._files[first]} and {self._files[number]} differ in the columns {[name]}: "
                    f"{found[first].feature} and {leaf.feature}. Read them apart, and join them with hr.concat."
                )
        return found[first]


class NullStatistics:
    """What the footers of Parquet files say of nulls."""

    def __init__(self, footers: Sequence[Any]) -> None:
        self._footers = footers
        self._dotted_paths: dict[int, dict[str, list[int]]] = {}

    def is_all_null(self, number: int, leaf: Leaf) -> bool:
        footer = self._footers[number]
        if number not in self._dotted_paths:
            self._dotted_paths[number] = _parts_by_dotted_path(footer)
        return _is_all_null(footer, self._dotted_paths[number], leaf)


def _leaves_in(file: File, schema: Any) -> dict[str, Leaf]:
    if len(set(schema.names)) < len(schema.names):
        raise ValueError(f"{file} has two columns with one name: {schema.names}.")
    try:
        return dict(leaf for field in schema for leaf in leaves_of(field))
    except ValueError as error:
        raise ValueError(f"{file}: {error}.") from None


def _knownness(leaf: Leaf) -> tuple[bool, int]:
    """Ranks any real type above a list of nulls, and that above null."""
    values, depth = innermost(leaf.kind)
    return (False, depth) if pa.types.is_null(values) else (True, 0)


def _can_be_read_as(own: Leaf, common: Leaf) -> bool:
    if own is common:
        return True
    if own.path != common.path:
        return False
    values, depth = innermost(own.kind)
    if pa.types.is_null(values) and depth <= innermost(common.kind)[1]:
        return True
    return (own.feature, own.permutation) == (common.feature, common.permutation)


def _is_all_null(footer: Any, parts_by_path: dict[str, list[int]], leaf: Leaf) -> bool:
    """By the statistics, which say so only for single values."""
    if pa.types.is_null(leaf.kind):
        return True
    parts = parts_by_path.get(".".join(leaf.path), [])
    if len(parts) != 1:
        return False
    chunks = (footer.row_group(group).column(parts[0]) for group in range(footer.num_row_groups))
    return all(chunk.statistics is not None and chunk.statistics.null_count == chunk.num_values for chunk in chunks)


def _parts_by_dotted_path(footer: Any) -> dict[str, list[int]]:
    parts: dict[str, list[int]] = {}
    for number in range(footer.num_columns):
        parts.setdefault(footer.schema.column(number).path, []).append(number)
    return parts


def partition_leaves(partitions: Sequence[Partition]) -> dict[str, Leaf]:
    leaves: dict[str, Leaf] = {}
    for partition in partitions:
        for name, value in partition.items():
            if isinstance(value, int):
                leaves[name] = Leaf((name,), Feature("int64"), pa.int64())
            else:
                leaves.setdefault(name, Leaf((name,), Feature(str), pa.large_string()))
    return leaves


def classes_in_schema(schema: Any) -> list[str] | None:
    """Hugging Face notes its features in the metadata of a schema."""
    with suppress(KeyError, TypeError, ValueError):
        return classes_in_features(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    return None


def classes_in_features(features: Any) -> list[str] | None:
    """Hugging Face's names for the column `label`, or for its only column of classes."""
    with suppress(KeyError, AttributeError):
        names_by_column = {
            column: feature["names"]
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
        if names_by_column.get("label"):
            return names_by_column["label"]
        if len(names_by_column) == 1:
            return next(iter(names_by_column.values()))
    return None
