"""Checks the arguments that several of a dataset's methods take."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from headrace._core.publishing import complaint_about_keywords
from headrace._engine.options import OPTION_NAMES

_OF_BACKENDS = ("device", "on_device", "memory_format", "decode", "gpu_scratch_bytes", "sharding")
_SUPPLIED = ("rng", "epoch")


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


def checked_function_of_dict(method: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """tf.data gives a function one argument for each column, and its users write theirs so."""
    if not inspect.isfunction(function):  # Only a plain function's signature is beyond doubt.
        return checked_function(method, function)
    needed = [
        each.name
        for each in inspect.signature(function, follow_wrapped=False).parameters.values()
        if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD and each.name not in _SUPPLIED
    ]
    if len(needed) > 1:
        raise TypeError(
            f"{method} gives its function one dict of columns, but this one needs ({', '.join(needed)}). "
            f'Write a function of one argument, and take the columns from it, as in sample["{needed[0]}"].'
        )
    return function


def require_backend_options(names: Iterable[str]) -> None:
    """`to_keras` passes on those that only `to_torch` or `to_jax` takes."""
    if unknown := [name for name in names if name not in _OF_BACKENDS]:
        known = ["x", "y", "sample_weight", *OPTION_NAMES, *_OF_BACKENDS]
        raise TypeError(complaint_about_keywords("to_keras", unknown, known, ["any call()"]))


def require_keywords_of(reader: Callable[..., Any], names: Iterable[str]) -> None:
    """`read` passes on any keywords, since it knows their reader only once it has seen the data."""
    known = list(inspect.signature(reader).parameters)
    if unknown := [name for name in names if name not in known]:
        places = [f"{reader.__name__}()", "any call()"]
        raise TypeError(complaint_about_keywords(f"hr.{reader.__name__}", unknown, known, places))
