"""Whether two loaders deliver the same, whatever their types of tensor."""

import json
import zlib
from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from headrace._cli.bench.work import CHECKED_SAMPLES, Work
from headrace._core.schema import is_fixed, is_numeric

Batch = Mapping[str, Any]
# Decoders and resizers differ in rounding and in antialiasing.
_PIXEL_LEVELS = 6


class Digest(NamedTuple):
    forms: dict[str, str]
    """Of each column in a batch that was timed."""
    values: dict[str, list[tuple[float, ...]]]
    """Of each column in the first samples."""


def rows_in(batch: Batch) -> int:
    column = next(iter(batch.values()))
    return column.shape[0] if hasattr(column, "shape") else len(column)


def digest(work: Work, timed: Batch, in_order: Iterable[Batch]) -> Digest:
    count = min(work.samples or CHECKED_SAMPLES, CHECKED_SAMPLES)
    batches = list(islice(in_order, -(-count // work.batch_size)))
    values = {}
    for name in work.columns:
        rows = islice(chain.from_iterable(batch[name] for batch in batches), count)
        values[name] = [_colours(row) if name in work.images else _summary(row, work, name) for row in rows]
    return Digest({name: _form(timed[name], work, name) for name in work.columns}, values)


def disagreement(work: Work, ours: Digest, theirs: Digest) -> str | None:
    for name in work.columns:
        if ours.forms[name] != theirs.forms[name]:
            return f"its {name!r} is {theirs.forms[name]}, and Headrace's is {ours.forms[name]}"
        if len(ours.values[name]) != len(theirs.values[name]):
            return f"it gave {len(theirs.values[name])} samples where Headrace gave {len(ours.values[name])}"
        a, b = np.array(ours.values[name]), np.array(theirs.values[name])
        if name in work.images:
            agrees = np.abs(a - b).mean() <= _PIXEL_LEVELS
        else:  # Some libraries narrow floats to 32 bits.
            is_float = getattr(work.columns[name].dtype, "kind", "") == "f"
            agrees = np.allclose(a, b, rtol=1e-4 * is_float, atol=1e-4 * is_float, equal_nan=True)
        if not agrees:
            return f"its values of {name!r} are not those of Headrace"
    return None


def _form(column: Any, work: Work, name: str) -> str:
    feature = work.columns[name]
    if name in work.images:
        images = _channels_last(np.asarray(column))
        return f"{images.dtype} of shape {images.shape}"
    if is_numeric(feature) and is_fixed(feature):
        return f"of shape {tuple(column.shape)}"
    return f"of {rows_in({name: column})} rows"


def _channels_last(images: Any) -> Any:
    return images if images.shape[-1] == 3 else np.moveaxis(images, -3, -1)


def _colours(image: Any) -> tuple[float, ...]:
    """The mean of each channel, in the upper and the lower half."""
    halves = np.array_split(_channels_last(np.asarray(image)), min(2, image.shape[1]))
    return tuple(float(mean) for half in halves for mean in half.mean((0, 1)))


def _summary(value: Any, work: Work, name: str) -> tuple[float, ...]:
    value = value.numpy() if hasattr(value, "numpy") else value
    if is_numeric(work.columns[name]):
        numbers = np.asarray(value, np.float64)
        return numbers.size, float(numbers.sum())
    if not isinstance(value, bytes | str):
        value = json.dumps(value, sort_keys=True, default=lambda other: np.asarray(other, object).tolist())
    data = value.encode(errors="replace") if isinstance(value, str) else value
    return len(data), zlib.crc32(data)
