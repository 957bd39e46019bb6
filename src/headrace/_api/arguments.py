"""Checks the arguments that several of a dataset's methods take."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any


def column_names(method: str, groups: Iterable[str | Sequence[str]]) -> tuple[str, ...]:
    """Each group is a name, or a list of names."""
    names: list[Any] = []
    for group in groups:
        names += group if isinstance(group, list | tuple) else [group]
    are_names = names and all(isinstance(name, str) for name in names)
    if not are_names or len(set(names)) != len(names):
        raise TypeError(f"{method} takes a column's name or a list of different names; got {names}.")
    return tuple(names)


def checked_function(method: str, function: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(f"{method} takes a function, not {function!r}. For ops, use transform(column, op).")
    return function
