"""The annotations of all images as flat arrays, and their entry in the cache folder.

An entry is a header, a description in JSON, and the arrays. It is mapped, so the processes of a machine share it. One
with another key, or a damaged one, is made again and replaced.
"""

import hashlib
import json
import math
import mmap
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs, bytes_of
from headrace._core.memory import Array
from headrace._storage.cache import building, entry_for, index_kind, written_whole

_MAGIC = b"HRANNO\0\x01"
# The magic, the key, the checksum of all that follows the header, and the length of the description.
_HEADER = struct.Struct("<8s32sQQ")
_ALIGNMENT = 8


class Table(NamedTuple):
    classes: list[str] | None
    flip_pairs: list[list[int]] | None
    object_offsets: Array
    """Where each image's objects start, and where the last image's end."""
    of_objects: dict[str, Array]
    """Columns with a row for each object."""
    of_images: dict[str, Array]
    """Columns with a number for each image."""
    blobs: dict[str, Blobs]
    """Columns with bytes for each image."""


def key_of(*facts: object) -> bytes:
    return hashlib.sha256(ascii(facts).encode()).digest()


def stored_or_parsed(format: str, place: str, options: object, key: bytes, parse: Callable[[], Table]) -> Table:
    """`key` must change whenever the files do. Each choice of `options` has an entry of its own."""
    stem = entry_for(place, index_kind(format))
    path = stem.with_name(f"{stem.name}-{key_of(options).hex()[:16]}.index")
    if table := read_table(path, key):
        return table
    with ExitStack() as turn:
        try:
            turn.enter_context(building(path))
        except OSError:  # Only time is lost without a cache folder.
            return parse()
        if table := read_table(path, key):  # Another rank has parsed the files meanwhile.
            return table
        table = parse()
        with suppress(OSError):
            write_table(path, key, table)
        return read_table(path, key) or table


def _arrays_of(table: Table) -> Iterator[tuple[str, str, Array]]:
    """Each with its kind and its name."""
    yield "offsets", "", table.object_offsets
    for name, values in table.of_objects.items():
        yield "objects", name, values
    for name, values in table.of_images.items():
        yield "images", name, values
    for name, blobs in table.blobs.items():
        yield "bytes", name, blobs.buffer
        yield "lengths", name, blobs.lengths


def _checksum(pieces: list[Array]) -> int:
    checksums = []
    for piece in pieces:
        whole = Blobs(piece, np.array([0]), np.array([len(piece)]))
        checksums.append(int(_native.checksums(whole.arrays)[0]))
    return int.from_bytes(key_of(checksums)[:8], "little")


def write_table(path: Path, key: bytes, table: Table) -> None:
    arrays = list(_arrays_of(table))
    layout = [(kind, name, values.dtype.str, values.shape) for kind, name, values in arrays]
    description = json.dumps([table.classes, table.flip_pairs, layout]).encode()
    pieces = [np.frombuffer(description, np.uint8), *(bytes_of(values) for _, _, values in arrays)]
    with written_whole(path) as file:
        file.write(_HEADER.pack(_MAGIC, key, _checksum(pieces), len(description)))
        for piece in pieces:
            file.write(piece.data)
            file.write(bytes(-len(piece) % _ALIGNMENT))


def read_table(path: Path, key: bytes) -> Table | None:
    # Damage to the description may show as any of these errors.
    with suppress(OSError, ValueError, TypeError, SyntaxError, struct.error), open(path, "rb") as file:
        magic, stored_key, checksum, description_bytes = _HEADER.unpack(file.read(_HEADER.size))
        if (magic, stored_key) == (_MAGIC, key):
            content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
            return _table_in(content[_HEADER.size :], description_bytes, checksum)
    return None


def _table_in(content: Array, description_bytes: int, checksum: int) -> Table | None:
    pieces = [content[:description_bytes]]
    classes, flip_pairs, layout = json.loads(pieces[0].tobytes())
    kinds: dict[str, dict[str, Any]] = {kind: {} for kind in ("offsets", "objects", "images", "bytes", "lengths")}
    start = 0
    for kind, name, dtype, shape in layout:
        start += len(pieces[-1]) + -len(pieces[-1]) % _ALIGNMENT
        pieces.append(content[start:][: math.prod(shape) * np.dtype(dtype).itemsize])
        kinds.get(kind, {})[name] = pieces[-1].view(dtype).reshape(shape)
    if _checksum(pieces) != checksum:
        return None
    blobs = {name: Blobs.end_to_end(buffer, kinds["lengths"][name]) for name, buffer in kinds["bytes"].items()}
    return Table(classes, flip_pairs, kinds["offsets"][""], kinds["objects"], kinds["images"], blobs)
