"""Values on their way between our own processes. Arrays travel beside the pickle, so they are copied only in bulk."""

import io
import os
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._storage.cache import cache_folder
from headrace._storage.secrets import sending_secrets
from headrace._users_code.watching import is_shared_between_processes

_ALIGNMENT = 64
_SMALLEST_APART = 1024


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    note_sharing: Callable[[], None] | None = None

    def reducer_override(self, value: Any) -> Any:
        if self.note_sharing and is_shared_between_processes(value):
            self.note_sharing()
        if type(value) not in (np.ndarray, np.memmap):
            return super().reducer_override(value)
        root = value
        while isinstance(root.base, np.ndarray):
            root = root.base
        if not (isinstance(root, np.memmap) and root.filename and root.mode != "c" and value.size):
            return NotImplemented
        if (path := os.path.realpath(root.filename)) != _file_mapped_at(root.ctypes.data):  # It was replaced or moved.
            return NotImplemented
        # The indexes that are mapped from the cache folder never change.
        if self.note_sharing and not Path(path).is_relative_to(cache_folder().resolve()):
            self.note_sharing()
        start = root.offset + value.ctypes.data - root.ctypes.data
        return _mapped_again, (path, os.stat(path).st_ino, start, value.shape, value.dtype, value.strides)


def _file_mapped_at(address: int) -> str | None:
    with suppress(FileNotFoundError):  # Only Linux says.
        for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
            span, *_, path = line.split(maxsplit=5)
            if address in range(*(int(end, 16) for end in span.split("-"))):
                return path
    return None


def _mapped_again(path: str, inode: int, start: int, shape: Any, dtype: Any, strides: Any) -> Array:
    """A mapped file may be far larger than memory."""
    if os.stat(path).st_ino != inode:
        raise RuntimeError(f"{path} is not the file that the dataset has mapped. Was it replaced?")
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), start, strides)


def packed(value: Any, names_mapped_files: bool = False, note_sharing: Callable[[], None] | None = None) -> list[Array]:
    """The pickle, and then the bytes of each array.

    With `names_mapped_files`, it calls `note_sharing` for each part of which the receiver gets no copy of its own.
    """
    head = io.BytesIO()
    parts = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes < _SMALLEST_APART:
            return True
        parts.append(np.frombuffer(raw, np.uint8))
        return False

    if names_mapped_files:
        pickler = _Pickler(head, protocol=5, buffer_callback=stays_inside)
        pickler.note_sharing = note_sharing
    else:
        pickler = cloudpickle.Pickler(head, protocol=5, buffer_callback=stays_inside)
    with sending_secrets():
        pickler.dump(value)
    return [np.frombuffer(head.getbuffer(), np.uint8), *parts]


def unpacked(parts: Sequence[Array]) -> Any:
    return pickle.loads(parts[0].data, buffers=parts[1:])


def starts_of(sizes: Sequence[int]) -> list[int]:
    """Where the parts lie in one block, and then its size."""
    return offsets_from([size + -size % _ALIGNMENT for size in sizes]).tolist()


def parts_in(block: Array, sizes: Sequence[int]) -> list[Array]:
    return [block[start : start + size] for start, size in zip(starts_of(sizes), sizes, strict=False)]
