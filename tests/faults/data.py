"""Small files of each format, written without a framework, and what becomes of reading them."""

import gzip
import io
import json
import tarfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import headrace as hr
import headrace.transforms as T
from headrace import _native

RIGHT = "the right data"


def _field(number, content):
    """Of a protocol buffer, with its length padded to three bytes."""
    size = len(content)
    return bytes([number << 3 | 2, size & 127 | 128, size >> 7 & 127 | 128, size >> 14]) + content


def _tfrecord(path, rows):
    with path.open("wb") as file:
        for row in rows:
            example = _field(1, _field(1, _field(1, b"x") + _field(2, _field(1, _field(1, row)))))
            for part in (len(example).to_bytes(8, "little"), example):
                file.write(part + _native.masked_crc32c(part).to_bytes(4, "little"))


def _gzip(path, rows):
    _tfrecord(path, rows)
    path.write_bytes(gzip.compress(path.read_bytes(), 1))


def _jsonl(path, rows):
    path.write_text("".join(json.dumps({"x": row.decode()}) + "\n" for row in rows))


def _tar(path, rows):
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
        for number, row in enumerate(rows):
            member = tarfile.TarInfo(f"{number}.bin")
            member.size = len(row)
            tar.addfile(member, io.BytesIO(row))


def _tokens(path, rows):
    path.write_bytes(b"".join(rows))


def _image(path, rows):
    Image.fromarray(np.array([list(row) for row in rows], np.uint8)).save(path)


_WRITERS = {
    "tfrecord": _tfrecord,
    "gz": _gzip,
    "jsonl": _jsonl,
    "tar": _tar,
    "bin": _tokens,
    "png": _image,
    "jpg": _image,
}


def written(folder, suffix, files=2, records=40, size=200):
    """Returns a function that opens them. An image is one record."""
    (folder := Path(folder)).mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number in range(files):
        rows = [row.tobytes() for row in rng.integers(97, 123, (records, size), np.uint8)]
        _WRITERS[suffix](folder / f"{number:02}.{suffix}", rows)
    if suffix in ("png", "jpg"):
        return lambda: hr.read_images(folder).transform("image", T.DecodeImage())
    tokens = partial(hr.read_tokens, length=size // 2, dtype="uint16")
    reader = {"jsonl": hr.read_jsonl, "tar": hr.read_tar, "bin": tokens}.get(suffix, hr.read_tfrecord)
    return partial(reader, folder / f"*.{suffix}")


def content(batches):
    return [{name: np.asarray(column).tobytes() for name, column in batch.items()} for batch in batches]


def outcome(make_batches, expected):
    """`RIGHT`, or the error that came after nothing but right batches, or else what was wrong."""
    delivered, ending = [], None
    try:
        for batch in make_batches():
            delivered.append(batch)
    except (OSError, ValueError, RuntimeError, MemoryError) as error:
        ending = f"{type(error).__name__}: {error}"
    if content(delivered) != expected[: len(delivered)]:
        return "wrong data"
    return ending or (RIGHT if len(delivered) == len(expected) else "a silent loss")
