"""`headrace convert --tile-jpeg`: the same photos, in a form of which a crop can be decoded alone."""

import threading
from typing import Any

import headrace as hr
import headrace.transforms as T
from headrace import _native

# Narrower tiles decode less beside a crop, and wider ones have fewer markers. See docs/performance.md.
_TILE_WIDTH = 32
# With fewer, a crop saves less than the markers cost.
_FEWEST_COLUMNS = 4
_MOST_GROWTH = 0.08


class Tile(T.Op):
    """Anything that is not a JPEG, and any JPEG that cannot be tiled, keeps its bytes."""

    def __init__(self, width: int = _TILE_WIDTH) -> None:
        self._width, self._lock = width, threading.Lock()
        self._jpegs = self._tiled = self._bytes_before = self._bytes_after = 0
        self._met_damage = False

    def output(self, feature: hr.Feature) -> hr.Feature:
        return feature

    def apply(self, value: Any, parameters: None) -> Any:
        if isinstance(value, list):
            return [self.apply(frame, None) for frame in value]
        if not (isinstance(value, bytes) and value.startswith(b"\xff\xd8\xff")):
            return value
        most_bytes = int(len(value) * (1 + _MOST_GROWTH))
        try:
            tiled = _native.tiled_jpeg(
                value, tile_width=self._width, fewest_columns=_FEWEST_COLUMNS, most_bytes=most_bytes
            )
        except ValueError:  # One bad photo should not cost a conversion of millions.
            tiled, self._met_damage = None, True
        with self._lock:
            self._jpegs += 1
            self._tiled += tiled is not None
            self._bytes_before += len(value)
            self._bytes_after += len(tiled or value)
        return tiled or value

    def summary(self) -> str:
        if not self._jpegs:
            return "No image was a JPEG, so none was tiled."
        share, growth = self._tiled / self._jpegs, self._bytes_after / self._bytes_before - 1
        text = f"{share:.1%} of the JPEGs are tiled, and their size changed by {growth:+.1%}."
        if self._met_damage:
            text += " Some could not be decoded, and kept their bytes: `headrace verify` names them."
        return text
