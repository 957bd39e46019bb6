"""Example and SequenceExample records as columns. The C++ core counts and copies; mismatches are judged here."""

import math
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.columns import Column, Columns
from headrace._core.errors import RowError
from headrace._core.memory import Array, Memory
from headrace._core.ragged import Ragged, offsets_from
from headrace._core.schema import Feature, Schema, is_fixed, is_numeric, is_ragged
from headrace._sources.tfrecord.inference import KINDS, LIST_SUFFIX, features_to_paste, format_features, infer_schema

_ABSENT, _WRONG_KIND = -1, -2
_NO_KEY = b"\xff"  # Not UTF-8, so no feature has it.
NOT_AN_EXAMPLE = 'If the records are not tf.train.Example, read their bytes with features="raw".'


class _Misfit(RowError):
    """A record's values do not have the declared shape."""


class ExampleParser:
    def __init__(self, schema: Schema, inferred: bool, escaped: Collection[str] = ()) -> None:
        """In the text of the `escaped` features, bytes that are not UTF-8 become surrogate escapes."""
        self._schema, self._inferred = schema, inferred
        self._fields = {name: _Field(name, feature, schema, name in escaped) for name, feature in schema.items()}

    def request_for(self, name: str) -> tuple[bytes, bytes, int]:
        """A feature's keys and its kind, as the core takes them."""
        return self._fields[name].request

    def allows_other_keys(self, columns: Sequence[str]) -> bool:
        """If all of an inferred schema is read, a key that it lacks is data that would be lost."""
        return not self._inferred or len(columns) < len(self._schema)

    def parse(self, records: Blobs, columns: Sequence[str], memory: Memory) -> Columns:
        fields = [self._fields[name] for name in columns]
        destinations = [field.destination(records, memory) for field in fields]
        requests = [(*field.request, rows) for field, rows in zip(fields, destinations, strict=True)]
        try:
            results, rows_with_other_keys = _native.parse_examples(records.arrays, requests)
        except RowError as error:
            raise RowError(error.row, f"{error.cause}. {NOT_AN_EXAMPLE}") from None
        if len(rows_with_other_keys) and not self.allows_other_keys(columns):
            self._refuse_new_features(records, rows_with_other_keys)

        parsed: Columns = {}
        for field, rows, (filled, counts, values, steps, step_counts) in zip(
            fields, destinations, results, strict=True
        ):
            try:
                if rows is not None:
                    parsed[field.name] = field.fixed(records, rows, counts if filled < len(rows) else None)
                else:
                    parsed[field.name] = field.variable(records, values, counts, steps, step_counts)
            except _Misfit as misfit:
                raise self._explain(records, misfit.row, field.name, str(misfit.cause)) from None
        return parsed

    def _refuse_new_features(self, records: Blobs, rows: Array) -> None:
        for row in rows.tolist():
            held = infer_schema(records[row : row + 1])
            if new := [name for name in held if name not in self._schema]:
                paste = features_to_paste(self._schema, held, new)
                raise RowError(row, f"the records that gave the schema had no {new}. Pass\n{paste}", new[0])

    def _explain(self, records: Blobs, row: int, name: str, cause: str) -> RowError:
        record, feature = records[row : row + 1], self._schema[name]
        expected = f"{'the records that gave the schema fit' if self._inferred else 'it is declared as'} {feature}"
        held = infer_schema(record)
        if not self._inferred and name.removesuffix(LIST_SUFFIX) not in held:
            unread = [key for key in held if key not in self._schema]
            advice = f"Its other keys are {unread}; if the name is right, give the feature a default"
            return RowError(row, f"{cause}, but {expected}. {advice}", name)
        if cause:
            paste = features_to_paste(self._schema, held, [name])
            return RowError(row, f"{cause}, but {expected}. Pass\n{paste}", name)
        found = held.get(name) or held.get(name.removesuffix(LIST_SUFFIX), feature)
        # Inferred from other records, the kind varies, and no dtype can read the column.
        corrected = {**self._schema, name: Feature(found.dtype, feature.shape)}
        paste = format_features({key: kept for key, kept in corrected.items() if key != name or not self._inferred})
        return RowError(row, f"the record holds {found.dtype} values, but {expected}. Pass\n{paste}", name)


class _Field:
    """Reads one feature."""

    def __init__(self, name: str, feature: Feature, schema: Schema, escapes_text: bool) -> None:
        self.name, self._feature = name, feature
        self._text_errors = "surrogateescape" if escapes_text else "strict"
        self._stored = _stored_dtype(name, feature)
        self._shape: Any = feature.shape
        self._default = _checked_default(name, feature)
        key = name.encode(errors="surrogateescape")
        if name.endswith(LIST_SUFFIX) and name.removesuffix(LIST_SUFFIX) in schema:
            keys = _NO_KEY, key[: -len(LIST_SUFFIX)]
        else:
            keys = key, _NO_KEY if name + LIST_SUFFIX in schema else key
        self.request = *keys, KINDS[self._stored]

    def destination(self, records: Blobs, memory: Memory) -> Array | None:
        """None also if a record is too short for the shape, which may come from a file and claim anything."""
        if not is_fixed(self._feature):
            return None
        rows, size = len(records), math.prod(self._shape)
        if self._default is None and size * rows > len(records.buffer) and size > records.lengths.min():
            return None
        if self._stored == "bytes":
            return np.empty((rows, *self._shape, 2), np.int64)
        return memory.column((rows, *self._shape), self._stored)

    def fixed(self, records: Blobs, rows: Array, counts: Array | None) -> Column:
        """`counts` is needed only if some row was not filled."""
        size, absent = math.prod(self._shape), None
        if counts is not None:
            absent = counts == _ABSENT
            _refuse(counts != size if self._default is None else (counts != size) & ~absent, counts)
            rows[absent] = 0
        if self._stored != "bytes":
            values = self._cast(rows, size)
        elif self._shape or absent is not None or self._feature.dtype == "str":
            values = self._listed(_strings(records, rows), np.full(len(rows), size)).reshape(rows.shape[:-1])
        else:
            return _strings(records, rows)
        if absent is not None:
            values[absent] = self._default
        return values.tolist() if self._stored == "bytes" else values

    def variable(self, records: Blobs, data: Array, counts: Array, steps: Array, step_counts: Array) -> Column:
        _refuse(counts != math.prod(self._shape) if is_fixed(self._feature) else counts == _WRONG_KIND, counts)
        counts = np.maximum(counts, 0)
        if self._stored == "bytes":
            values = self._listed(_strings(records, data.view(np.int64)), counts)
        else:
            values = self._cast(data.view(self._stored), counts)

        if is_ragged(self._feature):
            step = math.prod(self._shape[1:])
            if (odd_steps := np.flatnonzero(step_counts != step)).size:
                row = _row_holding(odd_steps[0], np.maximum(steps, 0))
                raise _Misfit(row, f"a step of the feature list holds {step_counts[odd_steps[0]]} values")
            _refuse(counts % step != 0, counts)
            ragged = Ragged(values.reshape(-1, *self._shape[1:]), offsets_from(counts // step))
        else:
            _refuse((steps == _ABSENT) & (counts > 0), counts)
            ragged = Ragged(Ragged(values, offsets_from(step_counts)), offsets_from(np.maximum(steps, 0)))
        return ragged.tolist() if self._stored == "bytes" else ragged

    def _cast(self, values: Array, counts: Array | int) -> Array:
        """Gives numbers the declared dtype. An integer that it cannot hold is an error."""
        if values.dtype == self._feature.dtype:
            return values
        cast = values.astype(self._feature.dtype)
        if self._stored == "int64" and (changed := np.flatnonzero(cast.astype(np.int64) != values)).size:
            cause = f"{values.flat[changed[0]]} does not fit the declared dtype {cast.dtype}"
            raise RowError(
                _row_holding(changed[0], counts) if np.ndim(counts) else changed[0] // counts, cause, self.name
            )
        return cast

    def _listed(self, strings: Blobs, counts: Array) -> Array:
        listed = np.array(strings.tolist(), object)
        if self._feature.dtype == "str":
            for row, (start, stop) in enumerate(pairwise(offsets_from(counts).tolist())):
                try:
                    listed[start:stop] = [value.decode(errors=self._text_errors) for value in listed[start:stop]]
                except UnicodeDecodeError as error:
                    raise RowError(row, error, self.name) from None
        return listed


def _strings(records: Blobs, spans: Array) -> Blobs:
    starts, lengths = np.ascontiguousarray(spans.reshape(-1, 2).T)
    return Blobs(records.buffer, starts, lengths)


def _row_holding(index: int, counts: Any) -> int:
    return int(counts.cumsum().searchsorted(index, side="right"))


def _refuse(misfits: Array, counts: Array) -> None:
    if misfits.any():
        row = int(misfits.argmax())
        causes = {_ABSENT: "the record lacks this feature", _WRONG_KIND: ""}
        raise _Misfit(row, causes.get(counts[row], f"the record holds {counts[row]} values"))


def _stored_dtype(name: str, feature: Feature) -> str:
    kind = feature.dtype.kind if is_numeric(feature) else feature.dtype
    stored = {"b": "int64", "i": "int64", "u": "int64", "f": "float32", "bytes": "bytes", "str": "bytes"}
    if kind not in stored:
        raise ValueError(f"The feature {name!r} must hold integers, floats, 'bytes' or 'str'; got {feature}.")
    if not (is_fixed(feature) or feature.shape == (None, None) or (is_ragged(feature) and 0 not in feature.shape)):  # type: ignore[operator]
        raise ValueError(f"The feature {name!r} may vary only in its first size, or be (None, None): {feature}.")
    return stored[kind]


def _checked_default(name: str, feature: Feature) -> Array | None:
    if feature.default is None:
        return None
    if not is_fixed(feature):
        raise ValueError(f"The feature {name!r} varies in length, so absent means empty. Drop its default.")
    shape: Any = feature.shape
    try:
        default = np.array(feature.default, feature.dtype if is_numeric(feature) else object)
        if feature.dtype == "bytes":
            default = np.array([v.encode() if isinstance(v, str) else v for v in default.flat], object)
        return np.broadcast_to(default.reshape(()), shape) if default.size == 1 else default.reshape(shape)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"The default of the feature {name!r} does not fit {feature}: {error}") from None
