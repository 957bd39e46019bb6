"""What a function of the user's asks for by the names of its parameters: `rng` and `epoch`."""

import inspect
from collections.abc import Callable
from itertools import repeat
from typing import Any

import numpy as np

from headrace._order.keys import Purpose, generators
from headrace._order.request import Request

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def asks_for(function: Callable[..., Any], name: str, given: int = 1) -> bool:
    """Whether it has this parameter, and nothing else fills it: no default, and none of the `given` values."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # Some built-in functions have no signature.
        return False
    if name not in parameters or parameters[name].default is not inspect.Parameter.empty:
        return False
    positional = [each.name for each in parameters.values() if each.kind in _POSITIONAL]
    return name not in positional[:given]


def epoch_of_each_row(request: Request) -> list[int]:
    return list(np.broadcast_to(request.epochs, len(request.positions)).tolist())


def keywords_for_rows(request: Request, ordinal: int | None, wants_epoch: bool) -> list[dict[str, Any]]:
    """The keyword arguments of each row's call. With an ordinal, they hold a generator."""
    rows = len(request.positions)
    if ordinal is None and not wants_epoch:
        return list(repeat({}, rows))
    keywords: list[dict[str, Any]] = [{} for _ in range(rows)]
    if ordinal is not None:
        for own, rng in zip(keywords, generators(request.keys(Purpose.AUGMENT, ordinal)), strict=True):
            own["rng"] = rng
    if wants_epoch:
        for own, epoch in zip(keywords, epoch_of_each_row(request), strict=True):
            own["epoch"] = epoch
    return keywords


def keywords_for_batch(request: Request, first_row: int, ordinal: int | None, wants_epoch: bool) -> dict[str, Any]:
    """A batch gets the generator and the epoch of its first row."""
    if ordinal is None and not wants_epoch:
        return {}
    (keywords,) = keywords_for_rows(request.rows(slice(first_row, first_row + 1)), ordinal, wants_epoch)
    return keywords
