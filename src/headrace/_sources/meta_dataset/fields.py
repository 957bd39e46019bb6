"""Typed access to the JSON of a spec. Errors name the field."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

SPLITS = ("train", "valid", "test")

Value = TypeVar("Value")
Check = Callable[[Any], Value]


class BadSpec(ValueError):
    """Its message follows the name of the spec's file."""


def parsed(content: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(content, object_pairs_hook=_without_repeats)
    except BadSpec:
        raise
    except (ValueError, RecursionError) as error:
        raise BadSpec(f"this is not valid JSON: {error}") from None
    return checked(fields, "the spec", an_object)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise BadSpec(f"the key {most_repeated([key for key, _ in pairs])!r} appears twice in one object")
    return fields


def most_repeated(names: list[str]) -> str:
    return Counter(names).most_common(1)[0][0]


def checked(value: Any, where: str, check: Check[Value]) -> Value:
    try:
        return check(value)
    except TypeError as wanted:
        raise BadSpec(f"{where} must be {wanted}, not {json.dumps(value, ensure_ascii=False):.60}") from None


def field(fields: dict[str, Any], key: str, check: Check[Value], within: str = "") -> Value:
    if key not in fields:
        raise BadSpec(f"{within or 'the spec'} lacks {key!r}")
    return checked(fields[key], f"{within}[{key!r}]" if within else key, check)


def by_id(fields: dict[str, Any], key: str, check: Check[Value], count: int, counted: str) -> list[Value]:
    """An object whose keys are the ids below `count`, in any order. `counted` says where that count is from."""
    table = field(fields, key, an_object)
    if len(table) != count:
        raise BadSpec(f"{key} has {len(table):,} entries, but {counted} {count:,}")
    return [field(table, str(id), check, key) for id in range(count)]


def by_split(fields: dict[str, Any], key: str, check: Check[Value], absent: Value) -> dict[str, Value]:
    table = field(fields, key, an_object)
    if unknown := [name for name in table if name.lower() not in SPLITS or not name.isupper()]:
        raise BadSpec(f"the keys of {key} must be TRAIN, VALID and TEST, not {unknown[0]!r}")
    return {split: field(table, split.upper(), check, key) if split.upper() in table else absent for split in SPLITS}


def an_object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise TypeError("an object")
    return value


def a_list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError("a list")
    return value


def a_count(value: Any) -> int:
    if type(value) not in (int, float) or value < 0 or value % 1:
        raise TypeError("a whole number from 0 up")
    return int(value)


def a_name(value: Any) -> str:
    """Converters for digits name their classes by numbers."""
    if type(value) not in (str, int):
        raise TypeError("text")
    return str(value)


def some_names(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(type(name) in (str, int) for name in value):
        raise TypeError("a list of names")
    return list(map(str, value))
