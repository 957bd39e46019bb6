"""Reads lists of small integers without a Python object for each, which is most of the cost of tokenized data.

The lists are cut out of their lines and parsed together. This accepts only what `json` would read to the same values.
For anything else it gives up, and the usual path reads the lines or says what is wrong.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._core.ragged import Ragged, offsets_from
from headrace._sources.jsonl.objects import object_of

_COMMA, _SPACE, _MINUS, _ZERO = b", -0"
_MAX_DIGITS = 8
_MARK = b"\\u0000"
# Temporaries of this much text stay in the CPU's cache, and in the allocator's.
_BYTES_AT_ONCE = 2**16
# Each round joins neighbouring groups of digits: 8 of 1, 4 of 2, 2 of 4.
_ROUNDS = np.array(
    [
        (0x0F0F0F0F0F0F0F0F, 10 << 8 | 1, 8),
        (0x00FF00FF00FF00FF, 100 << 16 | 1, 16),
        (0xFFFF0000FFFF, 10_000 << 32 | 1, 32),
    ],
    np.uint64,
)


def with_lists_apart(lines: list[bytes], names: Sequence[str]) -> tuple[list[dict[str, Any]], dict[str, Ragged]] | None:
    """Returns the lines' objects, in which the values of `names` mean nothing, and those columns."""
    keys = [(json.dumps(name).encode() + b":", b'"%b%d"' % (_MARK, n)) for n, name in enumerate(names)]
    marks = [f"\0{n}" for n in range(len(names))]
    objects, texts = [], [list[bytes]() for _ in names]
    for line in lines:
        expected: list[str | None] = []
        for (key, stand_in), mark, cut in zip(keys, marks, texts, strict=True):
            start = (at := line.find(key)) + len(key)
            start += line.startswith(b" ", start)
            if at >= 0 and line.startswith(b"[", start) and (end := line.find(b"]", start)) > 0:
                cut.append(line[start + 1 : end])
                line = line[:start] + stand_in + line[end + 1 :]
                expected.append(mark)
            else:
                cut.append(b"")
                expected.append(None)
        try:
            objects.append(found := object_of(line))
        except ValueError:
            return None
        # Where a stand-in turns up shows that the cut was at the top level, and not in a nested object.
        if [*map(found.get, names)] != expected or line.count(_MARK) != len(names) - expected.count(None):
            return None
    columns = {name: column for name, cut in zip(names, texts, strict=True) if (column := _ragged(cut)) is not None}
    return (objects, columns) if len(columns) == len(names) else None


def _ragged(lists: list[bytes]) -> Ragged | None:
    """Takes what stood between each pair of brackets."""
    text = b",".join([*filter(None, lists), bytes(_MAX_DIGITS)])
    data = np.frombuffer(text, np.uint8)
    commas = np.flatnonzero(data == _COMMA)
    offsets = commas.searchsorted(offsets_from([len(cut) + bool(cut) for cut in lists]))
    words = np.ndarray(len(text) - _MAX_DIGITS + 1, "<u8", text, strides=(1,))
    values, digits = np.empty(len(commas), np.int64), 0
    step = _BYTES_AT_ONCE // values.itemsize
    has_signs = b"-" in text
    for first in range(0, len(commas), step):
        ends = commas[first : first + step]
        starts = (commas[first - 1 : first - 1 + len(ends)] if first else np.append(-1, ends[:-1])) + 1
        starts += data.take(starts) == _SPACE
        if has_signs:
            starts += (is_negative := data.take(starts) == _MINUS)
        widths = ends - starts
        if widths.min() < 1 or widths.max() > _MAX_DIGITS or ((data.take(starts) == _ZERO) & (widths > 1)).any():
            return None
        digits += int(widths.sum())
        numbers = words[starts] << (8 * (_MAX_DIGITS - widths)).view(np.uint64)
        for mask, factor, shift in _ROUNDS:
            numbers &= mask
            numbers *= factor
            numbers >>= shift
        values[first : first + step] = signed = numbers.view(np.int64)
        if has_signs:
            np.negative(signed, out=values[first : first + step], where=is_negative)
    # All that lies between the numbers is known to be no digit, so this shows that they hold nothing else.
    return Ragged(values, offsets) if digits == np.count_nonzero(data - np.uint8(_ZERO) < 10) else None
