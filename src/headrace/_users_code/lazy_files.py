"""Keeps what users' code opened on its first call here out of the copy that is sent to workers.

Code that is written for DataLoader's workers opens its files when it is first called, so that each worker has its own.
But Headrace may have called it in this process, as to find its columns.
"""

import io
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

_DEPTH = 6
# A longer list or dict is the data itself.
_MOST_PARTS = 1024
_MOST_PLACES = 4096
_ABSENT = object()


class _Place(NamedTuple):
    """An object's attributes, a function's globals, a dict or a list, with what it held before the call."""

    kept: Any
    """The dict or list, or a weak reference to the object, whose attributes may lead back to the code."""
    before: Any
    names: tuple[str, ...] | None = None
    """Those that count, if not all."""

    @property
    def holder(self) -> Any:
        if not isinstance(self.kept, weakref.ref):
            return self.kept
        owner = self.kept()
        return {} if owner is None else object.__getattribute__(owner, "__dict__")

    def now(self) -> Any:
        if self.names is None:
            return self.holder.copy()
        return {name: self.holder.get(name, _ABSENT) for name in self.names}

    def changed_part(self) -> "_Place | None":
        """Of attributes and globals, only the names that changed, since the user may set the others later."""
        now = self.now()
        if isinstance(now, list):
            holds_the_same_objects = list(map(id, now)) == list(map(id, self.before))
            return None if holds_the_same_objects else self
        keys = tuple(key for key in {*now, *self.before} if now.get(key, _ABSENT) is not self.before.get(key, _ABSENT))
        if not keys:
            return None
        if type(self.kept) is dict and not self.before:  # An empty dict of handles, which later calls go on filling.
            return self
        return _Place(self.kept, {key: self.before.get(key, _ABSENT) for key in keys}, keys)

    def new_values(self) -> list[Any]:
        now = self.now()
        return now if isinstance(now, list) else [value for value in now.values() if value is not _ABSENT]

    def restore(self) -> None:
        if isinstance(self.holder, list):
            self.holder[:] = self.before
            return
        if self.names is None:
            self.holder.clear()
        for key, value in self.before.items():
            if value is _ABSENT:
                self.holder.pop(key, None)
            else:
                self.holder[key] = value


_first_changes: dict[int, list[_Place]] = {}
"""By the id of each living object that has been called."""


@contextmanager
def noting_first_call(code: object) -> Iterator[None]:
    if id(code) in _first_changes or not _is_forgotten_in_time(code):
        yield
        return
    _first_changes[id(code)] = []
    places = _places_in(code)
    try:
        yield
    finally:
        _first_changes[id(code)] = [part for place in places if (part := place.changed_part())]


def _is_forgotten_in_time(code: object) -> bool:
    try:
        weakref.finalize(code, _first_changes.pop, id(code), None)
    except TypeError:
        return False
    return True


def undo_opening(codes: Iterable[object], send: Callable[[Any], Any]) -> None:
    """Takes back each first call that left something that cannot be sent. The next call here opens it again."""
    for code in codes:
        changes = _first_changes.get(id(code), [])
        if not all(_can_be_sent(value, send) for place in changes for value in place.new_values()):
            for place in changes:
                place.restore()
            del _first_changes[id(code)]


def _can_be_sent(value: Any, send: Callable[[Any], Any]) -> bool:
    if isinstance(value, io.IOBase):  # A text file would be sent as its whole content.
        return False
    try:
        send(value)
    except Exception:
        return False
    return True


def _places_in(code: object) -> list[_Place]:
    places: list[_Place] = []
    seen = set()
    level = [code]
    for _ in range(_DEPTH):
        following: list[Any] = []
        for value in level:
            if id(value) not in seen and len(places) < _MOST_PLACES:
                seen.add(id(value))
                following += _hidden_parts(value)
                if place := _place_of(value):
                    places.append(place._replace(before=place.now()))
                    following += place.new_values()
        level = following
    return places


def _place_of(value: Any) -> _Place | None:
    kind = type(value)
    if issubclass(kind, dict | list):
        return _Place(value, None) if kind in (dict, list) and len(value) <= _MOST_PARTS else None
    if kind is FunctionType:
        return _Place(value.__globals__, None, value.__code__.co_names)
    if issubclass(kind, type | ModuleType):
        return None
    if kind.__dictoffset__ and kind.__weakrefoffset__:
        with suppress(AttributeError):
            object.__getattribute__(value, "__dict__")
            return _Place(weakref.ref(value), None)
    return None


def _hidden_parts(value: Any) -> list[Any]:
    kind = type(value)
    if kind is MethodType:
        return [value.__self__]
    if kind is partial:
        return [value.func, *value.args, value.keywords]
    if kind is not FunctionType:
        return []
    parts = []
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # The cell is empty.
            parts.append(cell.cell_contents)
    return parts
