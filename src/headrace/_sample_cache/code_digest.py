"""A digest of users' code and of the arguments bound to it, so that an edit starts a new file of a cache on disk.

What the code may change as it runs is left out, as it would start a new file in each run: attributes that it assigns
to, arrays that it writes to, and the lists and dicts that it holds. Spot checks notice when those change the samples.
"""

import functools
import hashlib
import types
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from headrace._ops import op_traits
from headrace._ops.op import Function
from headrace._ops.torchvision import Torchvision
from headrace._sample_cache.code import PLAIN, closed_over
from headrace._sample_cache.settings import is_ours, names_in, settings_of, writes_into
from headrace._sample_cache.stored_names import stored_name
from headrace._sample_cache.values import native_bytes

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
        return value.__func__, settings_of(value.__self__, [value.__func__])
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, value.co_consts
    if isinstance(value, types.FunctionType):
        return value.__code__, value.__defaults__, value.__kwdefaults__, _held(value), _neighbours_called(value)
    if isinstance(value, Function):
        return [op_traits.wrapped(value)]
    if isinstance(value, Torchvision):
        return [op_traits.wrapped(value)]
    found = (getattr(type(value), name, None) for name in _METHODS)
    methods = [method for method in found if isinstance(method, types.FunctionType) and not is_ours(method)]
    return *methods, settings_of(value, [method for method in methods if method.__name__ != "__init__"])


def _held(function: types.FunctionType) -> list[Any]:
    """The functions and the tables that it closes over."""
    return [
        item
        for name, item in closed_over(function).items()
        if callable(item) or (isinstance(item, np.ndarray) and not writes_into(function, name))
    ]


def _neighbours_called(function: types.FunctionType) -> list[types.FunctionType]:
    """The functions of its own module that it names."""
    named = (function.__globals__.get(name) for name in names_in(function.__code__))
    return [item for item in named if isinstance(item, types.FunctionType) and item.__module__ == function.__module__]
