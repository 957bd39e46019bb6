"""The compact form of instance masks: one bytes value for each sample, with a record for each instance.

A sample is its records end to end, so a reader can slice it from a flat array, and `b""` has no instances. A record
is little-endian 32-bit words: its kind, the number of words in its body, and its body.

| Kind | Body |
|---|---|
| `POLYGONS` | For each polygon: its number of points, and then x and y of each as float32, in pixels |
| `POLYGONS_IN_SHARES` | The same, in shares of the image's width and height |
| `RUNS` | Height, width, and COCO's counts: down the columns, and starting with a run of zeros |

Users store these values, so the layout must not change. The C++ core has two more kinds, which exist only between ops.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from headrace._core.memory import Array

POLYGONS, POLYGONS_IN_SHARES, RUNS = 0, 1, 2
WORD = np.dtype("<u4")

# COCO writes a count as characters that each hold five of its bits, and a sixth that says whether more follow.
_FIRST_CHARACTER, _BITS, _MORE_FOLLOW, _SIGN = 48, 5, 0x20, 0x10
_MOST_BITS = 35


def encoded_masks(segmentations: Iterable[Any], normalized: bool) -> bytes:
    if isinstance(segmentations, Mapping | str | bytes):
        raise TypeError("Masks.encode takes a list with the segmentation of each instance of one image.")
    records = []
    for number, segmentation in enumerate(segmentations):
        try:
            records.append(record_of(segmentation, normalized))
        except (TypeError, ValueError) as error:
            raise ValueError(f"Segmentation {number} cannot be encoded: {error}.") from None
    return b"".join(records)


def record_of(segmentation: Any, normalized: bool = False) -> bytes:
    """Takes one of COCO's segmentations. Raises `ValueError` or `TypeError` with a clause that says what is wrong."""
    if isinstance(segmentation, Mapping):
        return _record(RUNS, _runs_body(segmentation))
    body = b"".join(_polygon_body(polygon) for polygon in segmentation)
    return _record(POLYGONS_IN_SHARES if normalized else POLYGONS, body)


def _record(kind: int, body: bytes) -> bytes:
    return _words([kind, len(body) // WORD.itemsize]) + body


def _words(numbers: Any) -> bytes:
    return np.asarray(numbers, WORD).tobytes()


def _polygon_body(polygon: Any) -> bytes:
    points = np.asarray(polygon, "<f4")
    if points.ndim == 0:
        raise ValueError("it must be a list of polygons, as in [[x, y, x, y, x, y]], and not one flat list")
    if points.size % 2 or points.shape[1:] not in ((), (2,)):
        raise ValueError(f"a polygon must be pairs of x and y, but one has the shape {points.shape}")
    if not np.isfinite(points).all():
        raise ValueError("a polygon has a point that is not finite")
    return _words([points.size // 2]) + points.tobytes()


def _runs_body(segmentation: Mapping[str, Any]) -> bytes:
    if not segmentation.keys() >= {"size", "counts"}:
        raise ValueError(f"run lengths need 'size' and 'counts', but the keys are {list(segmentation)}")
    size = _whole_numbers("size", segmentation["size"])
    if len(size) != 2:
        raise ValueError(f"size must be [height, width], not {size.tolist()}")
    counts = segmentation["counts"]
    if isinstance(counts, str):
        counts = counts.encode()
    if isinstance(counts, bytes):
        counts = _decompressed(counts)
    counts = _whole_numbers("counts", counts)
    height, width = size.tolist()
    if counts.sum() != height * width:
        raise ValueError(f"the runs of a mask of {height} x {width} add up to {counts.sum()} pixels")
    return _words(size) + _words(counts)


def _whole_numbers(name: str, given: Any) -> Array:
    numbers = np.asarray(given, float)
    if numbers.ndim != 1 or not ((numbers >= 0) & (numbers < 2**32) & (numbers == np.floor(numbers))).all():
        raise ValueError(f"{name} must be a list of whole numbers that are not negative")
    return numbers.astype(np.int64)


def _decompressed(text: bytes) -> list[int]:
    counts: list[int] = []
    count = bits = 0
    for character in text:
        digit = character - _FIRST_CHARACTER
        if not 0 <= digit < 2 * _MORE_FOLLOW or bits >= _MOST_BITS:
            raise ValueError("counts is not in COCO's compressed form")
        count |= (digit % _MORE_FOLLOW) << bits
        bits += _BITS
        if digit & _MORE_FOLLOW:
            continue
        if digit & _SIGN:
            count -= 1 << bits
        if len(counts) > 2:  # From the fourth on, a count is written as the change since the last of its colour.
            count += counts[-2]
        counts.append(count)
        count = bits = 0
    if bits:
        raise ValueError("counts ends in the middle of a number")
    return counts
