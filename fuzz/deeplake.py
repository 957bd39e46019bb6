"""Deep Lake's metadata and chunks. The first byte chooses the release, and the rest is its files, between marks."""

import json
import shutil
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import lz4.block

import headrace as hr
from fuzz.checks import clear_errors, read_some, written
from headrace._sources import shapes

_MARK = b"\xfe\xfd"
_FILES_3 = (
    *("x/tensor_meta.json", "x/chunks_index/unsharded", "x/chunks/1", "x/chunks/2"),
    *("x/tiles_index/unsharded", "x/sequence_index/unsharded"),
)
_FILES_4 = ("_deeplake_log/b/0000000001m00000000.jsonl", "chunk")
_FIXED_FILES = {
    _FILES_3: ("dataset_meta.json", b'{"tensors":["x"]}'),
    _FILES_4: ("_deeplake_log/_meta/0000000001c00000000.jsonl", b'{"createBranch":{"id":"b","name":"main"}}'),
}
_RELEASE = b"\x053.9.1"


def _chunk(data: bytes, last: int = 1, before: bytes = b"") -> bytes:
    """Samples of two bytes."""
    return _RELEASE + before + struct.pack("<8I", 1, 2, 2, last, 1, 2, 0, last) + data


def _version_3(index: tuple[int, ...], *files: bytes, **changes: Any) -> bytes:
    meta = {"htype": "generic", "dtype": "uint8", "sample_compression": None, "length": 2}
    meta |= {"min_shape": [1], "max_shape": [4]} | changes
    ids = _RELEASE + b"\4" + struct.pack(f"<{len(index)}I", *index)
    return b"\0" + _MARK.join([json.dumps(meta).encode(), ids, *files])


def _version_4(format: str, chunk: bytes) -> bytes:
    array = {"t": {"d": "uint8"}, "s": [2] if format == "3" else [-1]}
    column_type: Any = {"k": "generic", "d": {"t": array}}
    if format == "3":
        column_type = {"k": "sequence", "d": {"type": column_type}}
    stored = {"t": format, "d": {"t": array}}
    block = {"p": ["chunk"], "c": [""], "b": [len(chunk)], "n": [2], "f": stored}
    update = {"p": "chunk", "c": "", "b": len(chunk), "s": 2, "f2": stored}
    actions = [
        {"createColumn": {"i": 1, "n": "x", "t": column_type}},
        {"addBlock": {"c": 1, "b": 0, "d": block, "si": [[1, 0, 1]]}},
        {"updateData": {"c": 1, "r": [1, 0], "f": update, "si": [[1, 0, 1]]}},
        {"deleteRows": {"rowIds": [[0, 1]]}},
    ]
    return b"\1" + "\n".join(map(json.dumps, actions)).encode() + _MARK + chunk


def seeds() -> Iterator[bytes]:
    plain = _chunk(b"1234")
    yield _version_3((1, 1), plain)
    yield _version_3((1, 1), plain, htype="json")
    yield _version_3((1, 1), _chunk(lz4.block.compress(b"1234")), chunk_compression="lz4")
    yield _version_3((1, 1), plain, b"", b"", _RELEASE + struct.pack("<3I", 1, 0, 1), is_sequence=True)
    tile = _chunk(b"12", last=0)
    yield _version_3((1, 0, 2, 0), tile, tile, _RELEASE + struct.pack("<5Q", 1, 1, 0, 4, 2), length=1)
    yield _version_4("1", plain)
    yield _version_4("3", _chunk(b"1234", before=struct.pack("<4I", 1, 1, 0, 1)))
    yield _version_4("2", b"\3\0\0\0\0\1\0" + struct.pack("<3Q", 2, 2, 2) + b"1234")
    yield _version_4("2", b"\3\0\0\0\1\1\0" + struct.pack("<13Q", 2, 1, 1, 1, 3, 2, 0, 2, 0, 3, 0, 1, 4) + b"1234")


def run(data: bytes, folder: Path) -> None:
    lake = folder / "deeplake"
    shutil.rmtree(lake, ignore_errors=True)
    names = _FILES_4 if sum(data[:1]) % 2 else _FILES_3
    for name, content in (_FIXED_FILES[names], *zip(names, data[1:].split(_MARK), strict=False)):
        written(lake / name, content)
    small_tiles = mock.patch.object(shapes, "MAX_SAMPLE_BYTES", 2**16)  # Unwritten tiles rightly stand for 2 GiB.
    with clear_errors(folder), warnings.catch_warnings(action="ignore"), small_tiles:
        read_some(hr.read_deeplake(lake), folder)
