"""Tells the settings of users' code from its working state, by what its bytecode reads and what it writes."""

import dis
import inspect
import types
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from headrace._sample_cache.code import PLAIN

_WRITING_CALLS = {"fill", "copyto", "readinto"}
_DESTINATION_KEYWORDS = {"out", "dst"}
# How many values an assignment to an item has on the stack, from its container upwards.
_ITEM_STORES = {"STORE_SUBSCR": 2, "STORE_SLICE": 3}


def settings_of(owner: Any, methods: Iterable[Any]) -> dict[str, Any]:
    """The plain attributes and the functions that these methods, and those that they call, read and never assign to."""
    read: dict[str, Any] = {}
    assigned: set[str] = set()
    waiting = list(methods)
    while waiting:
        method = waiting.pop()
        if not isinstance(method, types.FunctionType) or is_ours(method):
            continue
        assigned.update(step.argval for step in dis.get_instructions(method) if step.opname == "STORE_ATTR")
        for name in names_in(method.__code__):
            if name not in read:
                read[name] = _attribute(owner, name)
                waiting.append(read[name])
    return {name: value for name, value in read.items() if name not in assigned and _is_setting(value)}


def _attribute(owner: Any, name: str) -> Any:
    """Runs none of the owner's code. A property stands for its function, and what is absent is None."""
    value = inspect.getattr_static(owner, name, None)
    if isinstance(value, types.MemberDescriptorType):  # One of its `__slots__`.
        return getattr(owner, name, None)
    return value.fget if isinstance(value, property) else value


def _is_setting(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_setting, value))
    if isinstance(value, list):  # The ops of a Compose, and not a log.
        return bool(value) and all(map(callable, value))
    return isinstance(value, (*PLAIN, PurePath, np.generic)) or callable(value)


def writes_into(function: types.FunctionType, name: str) -> bool:
    """Whether it seems to use the array that it closes over under this name as room to work in."""
    body = function.__code__
    keywords = {word for constant in body.co_consts if isinstance(constant, tuple) for word in constant}
    if keywords & _DESTINATION_KEYWORDS or _WRITING_CALLS.intersection(body.co_names):
        return True
    height = 0  # Of the stack, from the array upwards. It is 0 while the array is not on it.
    for step in dis.get_instructions(body):
        if step.opname == "LOAD_DEREF" and step.argval == name:
            height = 1
        elif height == _ITEM_STORES.get(step.opname):
            return True
        elif height:
            height = max(height + dis.stack_effect(step.opcode, step.arg), 0)
    return False


def names_in(body: types.CodeType) -> Iterator[str]:
    yield from body.co_names
    for constant in body.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant)


def is_ours(function: types.FunctionType) -> bool:
    """Built-in ops have versions instead."""
    return str(function.__module__).partition(".")[0] == "headrace"
