"""Works out a schema from some objects, and the schema that would also fit one more."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from headrace._core.schema import Feature, Schema, is_numeric
from headrace._sources.tfrecord.inference import format_features

EXACT_IN_FLOAT = 2**53
_OBJECT = Feature(object)
_EXAMPLES = {"b": True, "i": 0, "u": 0, "f": 0.5, "str": "", "bytes": ""}


def infer_schema(objects: Sequence[Mapping[str, Any]]) -> dict[str, Feature]:
    """The columns are sorted, so that they do not depend on which line comes first."""
    held: dict[str, list[Any]] = {}
    for found in objects:
        for name, value in found.items():
            held.setdefault(name, []).append(value)
    for values in held.values():
        if len(values) < len(objects):  # A key that some lines lack counts as null there.
            values.append(None)
    return {name: _feature_for(held[name]) for name in sorted(held)}


def _feature_for(values: list[Any]) -> Feature:
    """The plainest that changes no value."""
    types = set(map(type, values))
    if types == {str}:
        return Feature(str)
    is_list = types - {type(None)} == {list}
    dtype = _number_dtype(list(chain.from_iterable(filter(None, values))) if is_list else values)
    return Feature(dtype, (None,) if is_list else ()) if dtype else _OBJECT


def _number_dtype(values: list[Any]) -> str | None:
    types = set(map(type, values))
    if types == {bool}:
        return "bool"
    if types <= {int}:
        return "int64" if min(values, default=0) >= -(2**63) and max(values, default=0) < 2**63 else None
    is_exact = types <= {int, float} and all(type(value) is float or abs(value) <= EXACT_IN_FLOAT for value in values)
    return "float64" if is_exact else None


def features_to_paste(schema: Schema, found: Mapping[str, Any], misfits: Sequence[str]) -> str:
    """Loosens the `misfits` so that they also take the object `found`."""
    loosened = dict(schema)
    for name in misfits:
        loosened[name] = _feature_for([_example(schema[name]) if name in schema else None, found.get(name)])
        if loosened[name] != _OBJECT and name in schema and schema[name].default is not None:
            loosened[name] = _OBJECT if schema[name].shape else Feature(loosened[name].dtype, (), schema[name].default)
    return re.sub(r"(?<=default=)(nan|-?inf)\b", r"float('\1')", format_features(loosened))


def _example(feature: Feature) -> Any:
    """Stands for the values that fit it."""
    value: Any = _EXAMPLES[feature.dtype.kind if is_numeric(feature) else feature.dtype]
    for _ in feature.shape or ():
        value = [value]
    return value
