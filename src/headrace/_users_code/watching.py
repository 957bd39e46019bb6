"""Tells whether a script has changed what its code can see, as when it sets `transform.size` between epochs."""

import gc
import opcode
import os
import sys
import sysconfig
import zlib
from collections.abc import Iterator, Sequence
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from headrace._users_code.known_safe import full_name

# The consumer waits for a look, so each must take no more than a millisecond or two.
_MOST_VALUES = 2000
_MOST_BYTES = 2**20
_PLAIN = (type(None), bool, int, float, complex, str, bytes)
_IMPORT = opcode.opmap["IMPORT_NAME"]
_SHARED_KINDS = {
    "multiprocessing.managers.BaseProxy",
    "multiprocessing.shared_memory.SharedMemory",
    "multiprocessing.shared_memory.ShareableList",
    "ray.actor.ActorHandle",
}


class _CannotTell(Exception):
    """There is too much to look at, or memory that cannot be read, such as a tensor's."""


def visible_state(owners: Sequence[object]) -> list[Any] | None:
    """A value that differs after a change to these objects, to the variables that they name, or to the environment.

    It is None if a change might go unnoticed among them. Files, and the insides of compiled objects, are not seen.
    """
    if not owners:
        return []
    try:
        return [*_Look().through(owners), dict(os.environ)]
    except (_CannotTell, RuntimeError):  # Another thread may change a container while it is copied.
        return None


def is_shared_between_processes(value: object) -> bool:
    """Whether it only stands for a value that lies elsewhere, so that all its copies see a change."""
    return any(full_name(kind) in _SHARED_KINDS for kind in type(value).__mro__)


class _Look:
    def __init__(self) -> None:
        self._state: list[Any] = []
        self._seen: dict[int, object] = {}
        self._bytes = 0

    def through(self, owners: Sequence[object]) -> list[Any]:
        waiting = list(owners)
        while waiting:
            value = waiting.pop()
            if type(value) in _PLAIN:
                self._state.append((type(value), value))
                continue
            self._state.append(id(value))
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                waiting += self._parts_of(value)
            if len(self._state) + len(waiting) > _MOST_VALUES:
                raise _CannotTell
        return self._state

    def _parts_of(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind.__module__ == "logging":
            return []
        if issubclass(kind, ModuleType):
            return _variables_of(value)
        if issubclass(kind, type):
            return [*vars(value).values(), *value.__bases__] if _is_users(value.__module__) else []
        if kind is FunctionType:
            return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value), *_named_globals(value)]
        if issubclass(kind, list | tuple | dict | set) and len(value) > _MOST_VALUES:
            raise _CannotTell
        if is_shared_between_processes(value):
            raise _CannotTell
        parts = gc.get_referents(value)
        if issubclass(kind, dict):
            parts += dict.keys(value)
        checksum = self._checksum(value)
        if checksum is None and not parts:  # A compiled object. Holding it keeps its id from being reused.
            self._state.append(_Same(value))
        return [*parts, checksum]

    def _checksum(self, value: Any) -> int | None:
        try:
            memory = memoryview(value)
        except (TypeError, ValueError, BufferError):
            if hasattr(type(value), "__array__"):
                raise _CannotTell from None
            return None
        with memory:
            self._bytes += memory.nbytes
            if self._bytes > _MOST_BYTES or memory.format == "O":
                raise _CannotTell
            return zlib.crc32(memory.tobytes())


class _Same:
    """Compares by identity, whatever the object's own `==` does."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._value is self._value


def _variables_of(module: ModuleType) -> list[Any]:
    """All of them, as a module may be passed around, and read with `getattr`."""
    if not _is_users(getattr(module, "__name__", "")):
        return []
    return [value for name, value in vars(module).items() if not name.startswith("__")]


def _named_globals(function: FunctionType) -> Iterator[Any]:
    """Also the modules that it imports as it runs."""
    variables = function.__globals__
    if not _is_users(variables.get("__name__", "")):
        return
    for code in _with_inner_code(function.__code__):
        yield from map(variables.get, code.co_names)
        if _IMPORT in code.co_code[::2]:  # Every other byte is an argument.
            yield from _modules_named(code.co_names, variables.get("__package__") or "")


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


def _modules_named(names: Sequence[str], package: str) -> Iterator[ModuleType]:
    """A name may be absolute, or relative to the package or to any package around that."""
    parts = package.split(".")
    for depth in range(len(parts) + 1):
        for name in names:
            dotted = ".".join([*parts[:depth], name]).strip(".")
            if dotted in sys.modules:
                yield sys.modules[dotted]


@cache
def _is_users(module: str) -> bool:
    """Whether it is neither Python's own nor installed."""
    package = module.partition(".")[0]
    if package == "headrace" or package in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    return not ("site-packages" in path or path.startswith(sysconfig.get_path("purelib")))
