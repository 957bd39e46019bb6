"""Zstandard is read wherever gzip is."""

import io
import json
import sys

import numpy as np
import pyarrow as pa
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from support import example, write_idx, write_records, write_tar

import headrace as hr
from headrace._storage.compression import DamagedStream, inflate, inflated_value

SKIPPABLE = b"\x50\x2a\x4d\x18\4\0\0\0abcd"
LINES = "".join(json.dumps({"id": id}) + "\n" for id in range(40)).encode()


def in_tiny_blocks(content):
    """With a checksum, no stated size, and the largest window."""
    parameters = zstandard.ZstdCompressionParameters(compression_level=1, write_checksum=1, window_log=31)
    writer = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    blocks = [
        writer.compress(content[start : start + 300]) + writer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        for start in range(0, len(content), 300)
    ]
    return b"".join(blocks) + writer.flush()


WRITERS = {
    "pyarrow": lambda content: pa.compress(content, "zstd", asbytes=True),
    "blocks": in_tiny_blocks,
    "frames": lambda content: b"".join(SKIPPABLE + zstandard.compress(part) for part in (content[:5], content[5:])),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_each_reader_takes_it(tmp_path, writer):
    def packed(path):
        path.write_bytes(WRITERS[writer](path.read_bytes()))
        return path

    (tmp_path / "a.jsonl.zst").write_bytes(LINES)
    write_records(tmp_path / "a.tfrecord.zst", [example(id=id) for id in range(40)])
    write_tar(tmp_path / "a.tar.zst", [(f"{id}.id", b"%d" % id) for id in range(40)])
    for name, reader in {"jsonl": hr.read_jsonl, "tfrecord": hr.read_tfrecord, "tar": hr.read_tar}.items():
        path = packed(tmp_path / f"a.{name}.zst")
        for stream in (False, True):
            assert [sample["id"] for sample in reader(path, stream=stream)] == list(range(40))
    write_idx(tmp_path / "ids", np.arange(40, dtype=np.int16))
    assert [sample["id"] for sample in hr.read_idx({"id": packed(tmp_path / "ids")})] == list(range(40))


def test_members_of_a_tar_are_inflated(tmp_path):
    write_tar(tmp_path / "a.tar", [("0.txt.zst", zstandard.compress(b"text")), ("0.cls", b"1")])
    assert hr.read_tar(tmp_path / "a.tar")[0]["txt.zst"] == "text"


@settings(max_examples=30, deadline=None)
@given(st.lists(st.binary(max_size=400), min_size=1, max_size=4), st.booleans())
def test_frames_are_joined(parts, has_checksum):
    compressor = zstandard.ZstdCompressor(write_checksum=has_checksum)
    assert inflated_value(b"".join(map(compressor.compress, parts))) == b"".join(parts)


def test_a_cut_anywhere_is_an_error():
    whole = zstandard.ZstdCompressor(write_checksum=True).compress(LINES)
    for size in range(4, len(whole)):
        with pytest.raises(DamagedStream, match="ends early"):
            inflated_value(whole[:size])
    with pytest.raises(DamagedStream, match="damaged"):
        inflated_value(whole[:-1] + bytes([whole[-1] ^ 1]))


def test_pieces_are_bounded():
    sizes = [len(piece) for piece in inflate(io.BytesIO(zstandard.compress(bytes(2**23))))]
    assert sum(sizes) == 2**23
    assert max(sizes) <= 2**17


def test_the_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "a.jsonl.zst").write_bytes(zstandard.compress(LINES))
    monkeypatch.setitem(sys.modules, "zstandard", None)
    with pytest.raises(ImportError, match=r"headrace\[zstd\]"):
        hr.read_jsonl(tmp_path / "a.jsonl.zst")
