"""Sidecars, cache indexes and DALI's, each beside an intact shard and with its checksum repaired.

An input is a byte that chooses the kind, three edits of the JSON of two bytes each, and the index after its checksum.
Few mutations of the text leave it JSON, so the edits replace whole values.
"""

import json
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import headrace as hr
from fuzz import tar
from fuzz.checks import clear_errors, read_some, written
from fuzz.encoding import example, frame, packed
from headrace._sources import indexing, sidecar
from headrace._sources.jsonl.index import JsonlIndexer
from headrace._sources.tar.index import TarIndexer
from headrace._sources.tfrecord import summary
from headrace._sources.tfrecord.index import TFRecordIndexer
from headrace._sources.tfrecord.records import Records
from headrace._storage.finding import Storage

_DELETED = object()
_VALUES = [_DELETED, None, True, False, 0, 1, -1, 3, 2**31, 2**40, 2**63, 2**70, 0.5, "", "x", "../x", "\0", [], {}]
_VALUES += [[None], [0], [2**40], [None, None], [1] * 70, ["x"], {"x": 1}, "|u1", "<u4", "<i8", "V9", "S", "O", "M8"]
_VALUES += ["list", "raw", "tensor", "json", "bytes", "str", "object", "float32", "bfloat16", "tar", "jsonl"]
_NO_EDITS = b"\xff" * 6
_RECORDS = b"".join(frame(example(a=[n], b=[b"x" * n])) for n in range(3))
_LINES = b'{"a": 1}\n\n{"a": 2}\n {"a": 3}'


class _Format(NamedTuple):
    name: str
    content: bytes
    indexer: indexing.Indexer
    read: Callable[[Path], hr.Dataset]


_FORMATS = [
    _Format("a.tfrecord", _RECORDS, TFRecordIndexer(), hr.read_tfrecord),
    _Format("a.tar", tar.archive(), TarIndexer(), hr.read_tar),
    _Format("a.jsonl", _LINES, JsonlIndexer(), hr.read_jsonl),
]
_FORMATS += [format._replace(name=f"{format.name}.gz", content=packed(1, format.content)) for format in _FORMATS]
_CACHED = len(_FORMATS)
_WRITTEN, _SUMMARY, _DALI_RECORDS, _DALI_TAR = range(2 * _CACHED, 2 * _CACHED + 4)


def seeds() -> Iterator[bytes]:
    with tempfile.TemporaryDirectory() as name:
        for kind, format in enumerate(_FORMATS):
            file = Storage(None).file(str(_shard(Path(name), kind)))
            shard = indexing.scanned([file], format.indexer)[0]
            stored = sidecar.Sidecar(format.indexer.format, {format.name: indexing.listed(shard)}).encode()
            yield bytes([kind]) + _NO_EDITS + stored[16:]
            if format.indexer.format == "tfrecord":
                yield bytes([_CACHED + kind]) + _NO_EDITS + format.indexer.encoded(shard.index, file.stamp())[48:]
            else:
                yield bytes([_CACHED + kind]) + _NO_EDITS + stored[16:]
        yield bytes([_WRITTEN]) + _NO_EDITS + (_converted(Path(name)) / sidecar.NAME).read_bytes()[16:]
        ends = np.array([len(frame(example(a=[n], b=[b"x" * n]))) for n in range(3)]).cumsum()
        yield bytes([_SUMMARY]) + _NO_EDITS + struct.pack("<4Q", 3, 1, 0, 1) + ends.tobytes()
        spans = b"".join(b"%d %d\n" % (start, end - start) for start, end in pairwise([0, *ends]))
        yield bytes([_DALI_RECORDS]) + _NO_EDITS + spans
        yield bytes([_DALI_TAR]) + _NO_EDITS + b"v1.2 2\ncls 512 1 0.cls\ncls 2560 1 1.cls\n"


def _format(kind: int) -> _Format:
    return _FORMATS[kind % _CACHED if kind < _WRITTEN else kind == _DALI_TAR]


@cache
def _shard(folder: Path, kind: int) -> Path:
    format = _format(kind)
    return written(folder / f"indexes-{kind}" / format.name, format.content)


@cache
def _converted(folder: Path) -> Path:
    columns = {"n": [1, 2], "raw": np.ones((2, 2, 2), np.uint8), "json": [{"a": 1}, {"a": b"x"}]}
    hr.from_arrays({**columns, "tensor": [np.ones(1), np.ones(2)]}).write_tfrecord(folder / "converted")
    return folder / "converted"


def _slots(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(value[key])


def _sidecar(edits: bytes, body: bytes, renamed: dict[str, str]) -> bytes:
    size = int.from_bytes(body[:8], "little")
    text, arrays = body[8:][:size], body[8:][size:]
    with suppress(ValueError, RecursionError):
        described = json.loads(text)
        for slot, choice in zip(edits[::2], edits[1::2], strict=True):
            if slot < len(slots := list(_slots(described))):
                (holder, key), value = slots[slot], _VALUES[choice % len(_VALUES)]
                holder.pop(key) if value is _DELETED else holder.__setitem__(key, json.loads(json.dumps(value)))
        text = json.dumps(described).encode()
        for old, new in renamed.items():
            text = text.replace(old.encode(), new.encode())
        size = len(text)
    return b"HRSIDE\0\1" + struct.pack("<QQ", zlib.crc32(text + arrays), size) + text + arrays


def _checksummed(magic: bytes, body: bytes) -> bytes:
    return magic + struct.pack("<Q", zlib.crc32(body)) + body


def _read_with_summary(body: bytes, path: Path) -> None:
    files, stamps = [Storage(None).file(str(path))], np.zeros((2, 4), np.int64)
    if shards := summary._decoded(_checksummed(b"HRINDEXS", stamps.tobytes() + body), files, stamps):
        records = Records(files, shards, verify=True)
        records.surveyed("read_meta_dataset") if records.length else records.fingerprint


def run(data: bytes, folder: Path) -> None:
    kind, edits, body = sum(data[:1]) % (_DALI_TAR + 1), data[1:7].ljust(6, b"\xff"), data[7:]
    format = _format(kind)
    path = _converted(folder) if kind == _WRITTEN else _shard(folder, kind)
    if kind < _CACHED or kind == _WRITTEN:
        written((path if kind == _WRITTEN else path.parent) / sidecar.NAME, _sidecar(edits, body, {}))
    elif kind >= _DALI_RECORDS:
        written(path.with_suffix(".idx"), body)
    elif kind < _WRITTEN:
        file = Storage(None).file(str(path))
        if format.indexer.format == "tfrecord":
            stored = _checksummed(b"HRINDEX\1", struct.pack("<4q", *file.stamp()) + body)
        else:
            stored = _sidecar(edits, body, {format.name: str(tuple(file.stamp()))})
        written(indexing._entry(file, format.indexer).with_suffix(".index"), stored)
    with clear_errors(folder):
        _read_with_summary(body, path) if kind == _SUMMARY else read_some(format.read(path), folder)
