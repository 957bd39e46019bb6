"""A digest of users' code and of the arguments bound to it, so that an edit starts a new file of a cache on disk.

The attributes of objects, and the lists and dicts that a function closes over, are left out. They often hold a count,
a log or a temporary path, and would start a new file in each run. Spot checks notice when those change the samples.
"""

import functools
import hashlib
import types
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from headrace._sample_cache.code import PLAIN, closed_over
from headrace._sample_cache.stored_names import stored_name
from headrace._sample_cache.values import native_bytes
from headrace.transforms._op import Function
from headrace.transforms._torchvision import Torchvision

_DEPTH = 16
_METHODS = ("__init__", "__call__", "forward", "transform", "apply")


def code_digest(code: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(tuple(code), _DEPTH, {}):
        digest.update(b"%d:" % len(piece))
        digest.update(piece)
    return digest.hexdigest()


def _pieces(value: Any, depth: int, seen: dict[int, Any]) -> Iterator[bytes | memoryview]:
    """`seen` holds each value as well as its id, so that no id is used again."""
    if isinstance(value, (*PLAIN, PurePath, np.generic, np.dtype, range)):
        yield ascii(value).encode()
    elif type(value) is np.ndarray and value.dtype.kind in "biufcSU":  # A mapped file may be too large to read.
        yield f"{value.dtype.name}{value.shape}".encode()
        yield native_bytes(value).data
    else:
        yield ascii(stored_name(value)).encode()
        if depth and id(value) not in seen:
            seen[id(value)] = value
            for part in _parts_of(value):
                yield from _pieces(part, depth - 1, seen)
            yield b"end"


def _parts_of(value: Any) -> Iterable[Any]:
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, set | frozenset):  # Their order differs from run to run.
        return sorted(code_digest([item]) for item in value)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.MethodType):
        return [value.__func__]
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, value.co_consts
    if isinstance(value, types.FunctionType):
        held = [item for item in closed_over(value) if isinstance(item, np.ndarray) or callable(item)]
        return value.__code__, value.__defaults__, value.__kwdefaults__, held, _neighbours_called(value)
    if isinstance(value, Function):
        return [value._function]
    if isinstance(value, Torchvision):
        return [value._op]
    methods = (getattr(type(value), name, None) for name in _METHODS)
    return [method for method in methods if isinstance(method, types.FunctionType) and not _is_ours(method)]


def _neighbours_called(function: types.FunctionType) -> list[types.FunctionType]:
    """The functions of its own module that it names."""
    named = (function.__globals__.get(name) for name in _names_in(function.__code__))
    return [item for item in named if isinstance(item, types.FunctionType) and item.__module__ == function.__module__]


def _names_in(body: types.CodeType) -> Iterator[str]:
    yield from body.co_names
    for constant in body.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _is_ours(function: types.FunctionType) -> bool:
    """Built-in ops have versions instead."""
    return str(function.__module__).startswith("headrace.")
