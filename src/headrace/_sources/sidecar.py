"""`headrace.index`: the indexes of a folder's shards, and for converted data its columns. See docs/formats.md."""

import json
import mmap
import os
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from headrace._core.memory import Array
from headrace._storage.names import SIDECAR

NAME = SIDECAR
VERSION = 1
SOUND_JPEGS = "sound_jpegs"
"""An optional array of a shard: the identities that the C++ core gave to its JPEGs that decode."""
_MAGIC = b"HRSIDE\0"
_HEADER = struct.Struct("<7sBQQ")
_SMALLEST_OWN_MAPPING = 2**16
_ARRAY_DTYPES = ("|u1", "<u4", "<i8")


class ShardIndex(NamedTuple):
    """What a format knows of one shard. The facts always have its `size`, inflated, and whether it is `compressed`."""

    facts: dict[str, Any]
    arrays: dict[str, Array]

    def has_arrays(self, dtypes: Mapping[str, str]) -> bool:
        return all(name in self.arrays and self.arrays[name].dtype == dtype for name, dtype in dtypes.items())


class Listed(NamedTuple):
    size: int
    edges_crc: int | None
    index: ShardIndex  # type: ignore[assignment]


@dataclass
class Sidecar:
    format: str
    shards: dict[str, Listed] = field(default_factory=dict)
    dataset: Mapping[str, Any] | None = None
    """From `write_tfrecord`: the `columns` and `classes`, or only that it is `unfinished`."""

    def encode(self) -> bytes:
        shards, arrays = {}, []
        for name, (size, edges_crc, index) in self.shards.items():
            described = {key: [array.dtype.str, len(array)] for key, array in index.arrays.items()}
            shards[name] = {"size": size, "edges_crc": edges_crc, "facts": index.facts, "arrays": described}
            arrays += [array.tobytes() for array in index.arrays.values()]
        text = json.dumps({"format": self.format, "dataset": self.dataset, "shards": shards}).encode()
        body = b"".join([text, *arrays])
        return _HEADER.pack(_MAGIC, VERSION, zlib.crc32(body), len(text)) + body

    @classmethod
    def decode(cls, stored: bytes | memoryview) -> "Sidecar":
        """Raises ValueError, with a reason that follows the file's name."""
        if len(stored) < _HEADER.size or stored[: len(_MAGIC)] != _MAGIC:
            raise ValueError("is not an index of Headrace's")
        _, version, checksum, text_bytes = _HEADER.unpack_from(stored)
        if version != VERSION:
            raise ValueError(f"has format version {version}, and this Headrace reads version {VERSION}")
        if zlib.crc32(body := memoryview(stored)[_HEADER.size :]) != checksum:
            raise ValueError("is damaged")
        try:
            described, at = json.loads(bytes(body[:text_bytes])), text_bytes
            sidecar = cls(described["format"], dataset=described["dataset"])
            _require(isinstance(sidecar.format, str) and isinstance(sidecar.dataset, dict | None))
            for name, shard in described["shards"].items():
                arrays, facts = {}, shard["facts"]
                _require("/" not in name and b"\0" not in os.fsencode(name) and is_count(shard["size"]))
                _require(is_count(facts["size"]) and isinstance(facts["compressed"], bool))
                for key, (dtype, count) in shard["arrays"].items():
                    _require(is_count(count))
                    _require(dtype in _ARRAY_DTYPES)
                    unaligned = np.frombuffer(body, dtype, count, at)
                    arrays[key] = returnable_bytes(unaligned.nbytes).view(dtype)
                    arrays[key][:] = unaligned
                    at += arrays[key].nbytes
                sidecar.shards[name] = Listed(shard["size"], shard["edges_crc"], ShardIndex(facts, arrays))
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError, RecursionError):
            raise ValueError("is damaged") from None
        return sidecar


def returnable_bytes(size: int) -> Array:
    """Memory that goes back to the system when it is freed. The heap would keep the room of all shards' indexes."""
    if size < _SMALLEST_OWN_MAPPING:
        return np.empty(size, np.uint8)
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)


def is_count(value: Any, limit: int = 2**60) -> bool:
    return type(value) is int and 0 <= value < limit


def _require(condition: bool) -> None:
    """A right checksum says only that the bytes are as they were written."""
    if not condition:
        raise ValueError
