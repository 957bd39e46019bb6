"""As much of FlatBuffers as Arrow's metadata needs. Every offset is checked against the buffer."""

import struct

import numpy as np

from headrace._core.memory import Array


class DamagedMetadata(ValueError):
    pass


def _number_at(content: bytes, code: str, position: int) -> int:
    if not 0 <= position <= len(content) - struct.calcsize(code):
        raise DamagedMetadata("its metadata points outside itself")
    return struct.unpack_from(code, content, position)[0]


class Table:
    """Its fields are asked for by their numbers in the format's definition."""

    def __init__(self, content: bytes, position: int) -> None:
        self._content = content
        self._position = position
        self._directory = position - _number_at(content, "<i", position)
        self._directory_bytes = _number_at(content, "<H", self._directory)

    @classmethod
    def root_of(cls, content: bytes) -> "Table":
        return cls(content, _number_at(content, "<I", 0))

    def _place_of(self, field: int) -> int | None:
        entry = 4 + 2 * field
        if entry >= self._directory_bytes:
            return None
        offset = _number_at(self._content, "<H", self._directory + entry)
        return self._position + offset if offset else None

    def _target_of(self, field: int) -> int | None:
        place = self._place_of(field)
        return None if place is None else place + _number_at(self._content, "<I", place)

    def number(self, field: int, code: str) -> int:
        """`code` is that of `struct`. An absent number is 0."""
        place = self._place_of(field)
        return 0 if place is None else _number_at(self._content, code, place)

    def table(self, field: int) -> "Table | None":
        target = self._target_of(field)
        return None if target is None else Table(self._content, target)

    def _vector(self, field: int, item_bytes: int) -> tuple[int, int]:
        """Where its items start, and their count."""
        target = self._target_of(field)
        if target is None:
            return 0, 0
        count = _number_at(self._content, "<I", target)
        start = target + 4
        if start + count * item_bytes > len(self._content):
            raise DamagedMetadata("a list in its metadata is longer than the metadata")
        return start, count

    def tables(self, field: int) -> list["Table"]:
        start, count = self._vector(field, 4)
        places = range(start, start + 4 * count, 4)
        return [Table(self._content, place + _number_at(self._content, "<I", place)) for place in places]

    def structs(self, field: int, width: int) -> Array:
        """A row for each struct of `width` int64s."""
        start, count = self._vector(field, 8 * width)
        return np.frombuffer(self._content, "<i8", count * width, start).reshape(count, width).copy()
