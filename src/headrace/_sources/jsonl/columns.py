"""Lines as columns. A value that its feature would change is an error."""

import math
import reprlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Column, Columns, detached
from headrace._core.errors import RowError
from headrace._core.memory import HEAP, Array, Memory
from headrace._core.ragged import Ragged, offsets_from
from headrace._core.schema import Feature, Schema, is_fixed, is_numeric, is_ragged
from headrace._sources.jsonl.inference import EXACT_IN_FLOAT, features_to_paste
from headrace._sources.jsonl.objects import object_of
from headrace._sources.jsonl.token_lists import with_lists_apart
from headrace._sources.partitions import Partition

# Cutting a list out of its line costs as much as parsing this much of it.
_WORTH_CUTTING_BYTES = 160


class _Misfit(Exception):
    pass


class LineParser:
    def __init__(self, schema: Schema, inferred: bool) -> None:
        self.schema, self._inferred = schema, inferred
        self._fields = {name: _Field(name, feature) for name, feature in schema.items()}
        self._token_lists = [name for name, field in self._fields.items() if field.holds_tokens]

    def parse(
        self, records: Blobs, columns: Sequence[str], memory: Memory, partitions: Sequence[Partition] = ()
    ) -> Columns:
        """`partitions` has the values that the folders above each line give, if they give any."""
        lines = records.tolist()
        names, apart = self._token_lists, None
        if names and records.lengths.sum() > _WORTH_CUTTING_BYTES * len(lines) * len(names):
            apart = with_lists_apart(lines, names)
        objects, lists = apart or (_objects_of(lines), {})
        if partitions:
            objects = [partition | found for partition, found in zip(partitions, objects, strict=True)]
        if self._inferred and len(columns) == len(self.schema) and not self.schema.keys() >= set().union(*objects):
            self._refuse_new_keys(objects)
        parsed: Columns = {}
        for name in columns:
            field = self._fields[name]
            try:
                if name in lists:
                    parsed[name] = Ragged(field.narrowed(lists[name].values), lists[name].offsets)
                else:
                    parsed[name] = field.column([found.get(name) for found in objects], lines, memory)
            except _Misfit:
                raise self._explain(lines, name, partitions) from None
        return parsed

    def _refuse_new_keys(self, objects: list[dict[str, Any]]) -> None:
        for row, found in enumerate(objects):
            if new := [name for name, value in found.items() if name not in self.schema and value is not None]:
                paste = features_to_paste(self.schema, found, new)
                raise RowError(row, f"the lines that gave the schema had no {new}. Pass\n{paste}", new[0])

    def _explain(self, lines: list[bytes], name: str, partitions: Sequence[Partition]) -> RowError:
        for row, line in enumerate(lines):
            found = (partitions[row] if partitions else {}) | object_of(line)
            if not self._fields[name].takes(found.get(name), line):
                break
        feature = self.schema[name]
        held = "holds null" if name in found else f"lacks this key (it has {list(found)!s:.200})"
        if (value := found.get(name)) is not None:
            held = f"holds {reprlib.repr(value)}"
        expected = f"{'the lines that gave the schema fit' if self._inferred else 'it is declared as'} {feature}"
        advice = "Give the feature a default, or pass" if value is None else "Pass"
        paste = features_to_paste(self.schema, found, [name])
        return RowError(row, f"the line {held}, but {expected}. {advice}\n{paste}", name)


def _objects_of(lines: list[bytes]) -> list[dict[str, Any]]:
    objects = []
    try:
        for line in lines:
            objects.append(object_of(line))
    except ValueError as error:
        raise RowError(len(objects), str(error)) from None
    return objects


class _Field:
    """Reads one key. Null and absent are the same."""

    def __init__(self, name: str, feature: Feature) -> None:
        self._name, self._feature, self._default = name, feature, feature.default
        self._kind = feature.dtype.kind if is_numeric(feature) else feature.dtype or "object"
        self._shape = feature.shape or ()
        self.holds_tokens = self._kind in ("i", "u") and self._shape == (None,)
        if self._kind == "object":
            return
        if self._kind not in ("b", "i", "u", "f", "str", "bytes"):
            raise ValueError(f"The feature {name!r} must hold booleans, integers, floats, text or 'object': {feature}.")
        if not (is_fixed(feature) or is_ragged(feature) or feature.shape == (None, None)):
            raise ValueError(f"The feature {name!r} may vary only in its first size, or be (None, None): {feature}.")
        if is_fixed(feature):
            self._default = None if feature.default is None else self._checked_default()
        elif feature.default is None:
            self._default = []
        else:
            raise ValueError(f"The feature {name!r} varies in length, so absent means empty. Drop its default.")

    def _checked_default(self) -> Any:
        with suppress(ValueError, _Misfit):
            given = self._default.decode() if isinstance(self._default, bytes) else self._default
            default = np.broadcast_to(np.array(given, object), self._shape).tolist()  # type: ignore[arg-type]
            self.column([default], [b"Infinity"], HEAP)
            return default
        raise ValueError(f"The default of the feature {self._name!r} does not fit {self._feature}.")

    def takes(self, value: Any, line: bytes) -> bool:
        try:
            with suppress(RowError):  # That is another fault, and is found in its turn.
                self.column([value], [line], HEAP)
        except _Misfit:
            return False
        return True

    def column(self, values: list[Any], lines: list[bytes], memory: Memory) -> Column:
        rows = values
        if self._default is not None:
            values = [detached(self._default) if value is None else value for value in values]
        if self._kind == "object":
            return values
        leaves, offsets = self._flattened(values)
        if self._kind in ("str", "bytes"):
            return self._texts(values, leaves)
        numbers = self._numbers(leaves)
        if self._kind == "f" and np.isinf(numbers).any():
            self._refuse_overflow(rows, lines)
        if not offsets:
            column = memory.column((len(values), *self._shape), numbers.dtype)  # type: ignore[arg-type]
            column[...] = numbers.reshape(column.shape)
            return column
        if len(offsets) == 2:
            return Ragged(Ragged(numbers, offsets[1]), offsets[0])
        return Ragged(numbers.reshape(offsets[0][-1], *self._shape[1:]), offsets[0])

    def _flattened(self, values: list[Any]) -> tuple[list[Any], list[Array]]:
        """The innermost values, and the offsets of each axis that varies."""
        offsets = []
        for size in self._shape:
            if set(map(type, values)) - {list} or (size is not None and set(map(len, values)) - {size}):
                raise _Misfit
            if size is None:
                offsets.append(offsets_from([*map(len, values)]))
            values = list(chain.from_iterable(values))
        return values, offsets

    def _texts(self, values: list[Any], leaves: list[Any]) -> list[Any]:
        if set(map(type, leaves)) - {str}:
            raise _Misfit
        try:
            return values if self._kind == "str" else _encoded(values)
        except UnicodeEncodeError:
            raise _Misfit from None

    def _numbers(self, values: list[Any]) -> Array:
        """NumPy alone would take text and booleans for numbers, and round what does not fit."""
        types = set(map(type, values))
        if types - ({bool} if self._kind == "b" else {int, float}):
            raise _Misfit
        if self._kind == "b":
            return np.array(values, bool)
        if self._kind == "f":
            whole = [value for value in values if type(value) is int] if int in types else []
            if max(map(abs, whole), default=0) > EXACT_IN_FLOAT:
                raise _Misfit
            return self.narrowed(np.fromiter(values, np.float64, len(values)))
        # Writers that hold all numbers as floats give 3.0 for 3.
        if float in types and not all(type(v) is int or (v.is_integer() and abs(v) <= EXACT_IN_FLOAT) for v in values):
            raise _Misfit
        limits = np.iinfo(self._feature.dtype)
        if values and not limits.min <= min(values) <= max(values) <= limits.max:
            raise _Misfit
        return np.fromiter(values, self._feature.dtype, len(values))

    def narrowed(self, wide: Array) -> Array:
        """Floats may round, but not overflow."""
        if wide.dtype == self._feature.dtype:
            return wide
        with np.errstate(over="ignore"):
            narrow = wide.astype(self._feature.dtype)
        if (np.isinf(narrow) != np.isinf(wide) if self._kind == "f" else narrow != wide).any():
            raise _Misfit
        return narrow

    def _refuse_overflow(self, values: list[Any], lines: list[bytes]) -> None:
        """`json` reads 1e999 as infinity."""
        for row, (value, line) in enumerate(zip(values, lines, strict=True)):
            if value is not None and b"Infinity" not in line and any(map(math.isinf, self._flattened([value])[0])):
                raise RowError(row, "the line holds a number that is too large for a float", self._name)


def _encoded(value: Any) -> Any:
    return value.encode() if isinstance(value, str) else [*map(_encoded, value)]
