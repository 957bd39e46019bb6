"""What a member's extension says about its content. Nothing is unpickled: what is not listed here stays bytes."""

import io
import json
import struct
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._core.memory import Array
from headrace._core.schema import UNKNOWN, Feature
from headrace._ops.npy import header_of
from headrace._sources.tar.json_keys import JsonKey
from headrace._sources.tar.names import unpacked
from headrace._storage.compression import MAX_INFLATED_BYTES, inflated_value

_CHUNK = struct.Struct("<8sq")


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig")


def _integer(data: bytes) -> np.int64:
    return np.int64(int(_text(data)))


def _npy(data: bytes) -> Array:
    return header_of(data).view(data).copy()


def _npz(data: bytes) -> dict[str, Array]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_INFLATED_BYTES:
            raise ValueError("the arrays are above the limit of 2 GiB")
        # Without a count, zipfile inflates a gigabyte before it looks at the size that the entry claims.
        contents = ((entry.filename, archive.open(entry).read(entry.file_size)) for entry in archive.infolist())
        return {name.removesuffix(".npy"): _npy(content) for name, content in contents}


def _tenbin(data: bytes) -> list[Array]:
    chunks, at = [], 0
    while at < len(data):
        magic, length = _CHUNK.unpack_from(data, at)
        if magic != b"~TenBin~" or not 0 <= length <= len(data) - at - _CHUNK.size:
            raise ValueError("it is not in the TenBin format")
        chunks.append(data[at + _CHUNK.size :][:length])
        at += _CHUNK.size + -(-length // 64) * 64
    arrays = []
    for header, values in zip(chunks[::2], chunks[1::2], strict=True):
        _, _, rank, *sizes = np.frombuffer(header, "<i8").tolist()
        arrays.append(np.frombuffer(values, header[:8].rstrip(b"\0").decode()).reshape(sizes[:rank]).copy())
    return arrays


_Decoder = tuple[Feature, Callable[[bytes], Any] | None]
_OBJECT = Feature(object, None)
_DECODERS: dict[str, _Decoder] = {
    **dict.fromkeys(("txt", "text", "transcript"), (Feature(str), _text)),
    **dict.fromkeys(("cls", "cls2", "index", "inx", "id"), (Feature("int64"), _integer)),
    **dict.fromkeys(("json", "jsn"), (_OBJECT, json.loads)),
    **dict.fromkeys(("ten", "tb"), (_OBJECT, _tenbin)),
    "npy": (UNKNOWN, _npy),
    "npz": (_OBJECT, _npz),
}
_AS_IT_IS: _Decoder = Feature(bytes), None


class Field:
    """With a `key`, it gives only that part of a JSON member."""

    def __init__(self, name: str, decodes: bool, key: JsonKey | None = None) -> None:
        decodes = decodes or key is not None
        self._is_packed = decodes and unpacked(name) != name
        extension = unpacked(name).rpartition(".")[2]
        self.feature, self._decode = _DECODERS.get(extension, _AS_IT_IS) if decodes else _AS_IT_IS
        self.is_plain = not (self._is_packed or self._decode)
        self.is_integer = self._decode is _integer and not self._is_packed
        self._key = key
        if key is not None:
            if self._decode is not json.loads:
                raise ValueError(f"Only JSON members have keys, so columns cannot take {name}:{key.text}.")
            self.feature = key.feature

    def decoded(self, data: bytes) -> Any:
        """Raises ValueError."""
        try:
            data = inflated_value(data) if self._is_packed else data
            value = self._decode(data) if self._decode else data
        except ImportError:  # A missing package is no damage.
            raise
        except Exception as error:  # These parsers raise many types, and none of them is I/O here.
            raise ValueError(f"it cannot be decoded ({error}). To get its bytes, pass decode=False") from None
        return value if self._key is None else self._key.value_in(value)
