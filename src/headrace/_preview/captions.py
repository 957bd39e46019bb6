"""The words for labels and other small values."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._core.schema import kind_of

_SOFT_CLASSES = 3
_LISTED_VALUES = 8
_LONGEST_TEXT = 400


def is_small(value: Any) -> bool:
    return isinstance(value, str | int | float | np.generic) or (isinstance(value, np.ndarray) and not value.ndim)


def text_of(value: Any, classes: Sequence[str] | None = None) -> str:
    value = value[: _LISTED_VALUES + 1] if isinstance(value, np.ndarray) and value.ndim else value
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list):
        texts = [text_of(item, classes) for item in value[:_LISTED_VALUES]]
        return ", ".join(texts + ["..."] * (len(value) > _LISTED_VALUES))
    if isinstance(value, bytes):
        return value[:_LONGEST_TEXT].decode(errors="backslashreplace")
    if type(value) is int and classes and 0 <= value < len(classes):
        return classes[value]
    return f"{value:.4g}" if isinstance(value, float) else str(value)[:_LONGEST_TEXT]


def label_lines(value: Any, classes: Sequence[str] | None) -> list[str]:
    """Probabilities get a line for each of the likeliest classes, with the number first so that no cut loses it."""
    if not (isinstance(value, np.ndarray) and value.ndim == 1 and value.size > 1 and kind_of(value.dtype) == "f"):
        return [text_of(value, classes)]
    shares = value.astype(float)
    if shares.min() < 0 or not np.isclose(shares.sum(), 1, atol=0.01):
        return [text_of(value)]
    likeliest = np.argsort(-shares, kind="stable")[:_SOFT_CLASSES].tolist()
    # Label smoothing gives every class the least share.
    named = [number for number in likeliest if shares[number] > shares.min() or len(shares) == 2] or likeliest
    return [f"{shares[number]:.0%} {text_of(number, classes or None)}" for number in named if shares[number]]


def line_for(name: str, value: Any) -> str:
    """Text speaks for itself, and a number needs its column's name."""
    if isinstance(value, str) and name.endswith("path"):
        return os.path.basename(value)
    return text_of(value) if isinstance(value, str | bytes) else f"{name}: {text_of(value)}"
