"""Lengths that claim terabytes, and streams that inflate to far more than the memory and disk that they are given."""

import gzip
import io
import json
import re
import struct
import sys
import tarfile
import zipfile
import zlib
from functools import cache

import numpy as np
import pytest
from support import run_python, write_beton, write_files

import headrace as hr
from headrace import _native
from headrace._sources import inflating
from headrace._sources.tfrecord.index import Scanner
from headrace._storage import compression
from headrace._storage.file import File

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

MIB, TERABYTES = 2**20, 2**42
# The limits that take seconds to reach are lowered. Writing past the cap on files is an error that no case expects.
CHILD = """
    import json, os, resource, sys
    import headrace as hr
    import headrace.transforms as T
    from headrace._sources import inflating
    from headrace._sources.jsonl import lines
    from headrace._sources.tar import index
    from headrace._storage import compression

    index._MAX_PADDING_BYTES, lines.MAX_LINE_BYTES, compression.MAX_INFLATED_BYTES = 2**20, 2**24, 2**27
    inflating._JUDGED_BYTES = 2**22
    hr.from_arrays({"x": [1]})[0]
    with open("/proc/self/statm") as sizes:
        cap = int(sizes.read().split()[0]) * resource.getpagesize() + 256 * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, 2**24))
    outcomes = {}
    for name, call in json.loads(sys.argv[1]).items():
        try:
            list(eval(call, globals(), {"path": os.path.abspath(name)}))
            outcomes[name] = "it was read"
        except Exception as error:
            outcomes[name] = f"{type(error).__name__}: {error}"
    print(json.dumps(outcomes))
"""


@cache
def member(unit):
    return gzip.compress(unit * (4 * MIB // len(unit)))


def endless(start, unit=b"\0"):
    """A gigabyte, as members that cost nothing to make."""
    return gzip.compress(start) + member(unit) * 256


@cache
def endless_zlib():
    """Half a gigabyte in one stream. After a full flush, a block can be repeated."""
    stream = zlib.compressobj()
    first, block = (stream.compress(bytes(MIB)) + stream.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + block * 512


def checksummed(content):
    return content + struct.pack("<I", _native.masked_crc32c(content))


def length(claimed):
    return checksummed(struct.pack("<Q", claimed))


def frame(payload):
    return length(len(payload)) + checksummed(payload)


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, content):
    return bytes([number << 3 | 2]) + varint(len(content)) + content


def holding(value):
    return frame(field(1, field(1, field(1, b"x") + field(2, field(1, field(1, value))))))


def tensor(code, *shape):
    return holding(bytes([8, code]) + field(2, b"".join(field(2, b"\x08" + varint(size)) for size in shape)))


def tar_header(size, name="0.bin", format=tarfile.GNU_FORMAT):
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf(format)


def tar_of(name, content):
    return tar_header(len(content), name) + content + bytes(-len(content) % 512 + 1024)


def lying_npz():
    """Its entry claims 200 bytes."""
    with zipfile.ZipFile(stored := io.BytesIO(), "w") as archive:
        archive.writestr("a.npy", endless_zlib()[2:])
    content = bytearray(stored.getvalue())
    entry = content.rindex(b"PK\1\2")
    struct.pack_into("<H", content, entry + 10, zipfile.ZIP_DEFLATED)
    struct.pack_into("<I", content, entry + 24, 200)
    return bytes(content)


def idx_header(*shape):
    return struct.pack(f">2xBB{len(shape)}I", 8, len(shape), *shape)


def beton_header(samples, table_at):
    return struct.pack("<HHIQQB16s1024s", 2, 1, 2**21, samples, table_at, 1, b"x", b"")


def tfds(size, encoding="zlib"):
    described = {"tensor": {"dtype": "uint8", "shape": {"dimensions": [str(size)]}, "encoding": encoding}}
    return {
        "features.json": json.dumps({"featuresDict": {"features": {"x": described}}}).encode(),
        "dataset_info.json": json.dumps({"name": "a", "splits": [{"name": "b", "shardLengths": ["1"]}]}).encode(),
        "a-b.tfrecord-00000-of-00001": holding(endless_zlib()),
    }


RECORDS, STREAMED_RECORDS = "hr.read_tfrecord(path, 'raw')", "hr.read_tfrecord(path, 'raw', stream=True)"
TENSORS = "hr.read_tfrecord(path).transform('x', T.DecodeTensor())"
IDX, BETON, TFDS = "hr.read_idx({'x': path})", "hr.read_beton(path)", "hr.read_tfds(path, 'b')"
TAR, STREAMED_TAR = "hr.read_tar(path)", "hr.read_tar(path, stream=True)"
LINES, STREAMED_LINES = "hr.read_jsonl(path)", "hr.read_jsonl(path, stream=True)"
CASES = {
    "a record of terabytes": (lambda: length(TERABYTES), RECORDS, "limit is 2 GiB"),
    "a packed record of terabytes": (lambda: endless(length(TERABYTES)), RECORDS, "limit is 2 GiB"),
    "a streamed record of terabytes": (lambda: endless(length(TERABYTES)), STREAMED_RECORDS, "limit is 2 GiB"),
    "a record that never ends": (lambda: endless(length(2**31)), RECORDS, "does not fit the cache"),
    "a long record and then zeros": (lambda: endless(length(48 * MIB)), RECORDS, "record 1.*length is wrong"),
    "records without end": (lambda: endless(b"", frame(bytes(4080))), RECORDS, "does not fit the cache"),
    "zlib zeros as records": (endless_zlib, RECORDS, "not a TFRecord"),
    "a field of terabytes": (lambda: frame(b"\x0a" + varint(TERABYTES)), "hr.read_tfrecord(path)", "no features"),
    "a tensor of terabytes": (lambda: tensor(1, TERABYTES), TENSORS, "over 2 GiB"),
    "a tensor of empty lists": (lambda: tensor(7, 2**30, 0), TENSORS, "over 2 GiB"),
    "a tensor that widens": (lambda: tensor(14, 2**30), TENSORS, "over 2 GiB"),
    "IDX of terabytes": (lambda: idx_header(2**22, 2**20), IDX, "holds fewer"),
    "packed IDX of terabytes": (lambda: endless(idx_header(2**22, 2**20)), IDX, "does not fit the cache"),
    "IDX that goes on": (lambda: endless(idx_header(48, MIB)), IDX, "holds more"),
    "a beton of terabytes": (lambda: beton_header(TERABYTES, 0), BETON, "shorter than its header says"),
    "a beton that goes on": (lambda: endless(beton_header(1, 2**21)), BETON, "does not end where its header says"),
    "a member of terabytes": (lambda: tar_header(TERABYTES), TAR, "limit is 2 GiB"),
    "a later member of terabytes": (lambda: endless(tar_header(0) + tar_header(TERABYTES)), TAR, "limit is 2 GiB"),
    "a pax size of terabytes": (
        lambda: endless(tar_header(TERABYTES, format=tarfile.PAX_FORMAT)),
        STREAMED_TAR,
        "limit is 2 GiB",
    ),
    "a tar and then zeros": (lambda: endless(tar_header(0)), TAR, "zeros go on"),
    "a streamed tar and then zeros": (lambda: endless(tar_header(0)), STREAMED_TAR, "zeros go on"),
    "a tar and then rubbish": (lambda: endless(tar_header(0), b"x"), TAR, "a header is wrong"),
    "a packed member": (lambda: tar_of("0.bin.gz", endless_zlib()), TAR, "above the limit"),
    "an npz that lies": (lambda: tar_of("0.npz", lying_npz()), TAR, "Bad CRC"),
    "a line without end": (lambda: endless(b'{"a": "', b"x"), LINES, "longer than the limit"),
    "blank lines": (lambda: endless(b'{"a": 1}', b"\n"), LINES, "blank lines"),
    "streamed blank lines": (lambda: endless(b'{"a": 1}', b"\n"), STREAMED_LINES, "blank lines"),
    "a zlib tensor": (lambda: tfds(10), TFDS, "more than the 10 bytes"),
    "a zlib tensor of any size": (lambda: tfds(-1), TFDS, "above the limit"),
    "a TFDS shape of terabytes": (lambda: tfds(TERABYTES, "none"), TFDS, "RecordError.*'x'"),
    "tokens of terabytes": (
        lambda: struct.pack("<7sQBQ", b"LITPKDS", 1, 8, TERABYTES),
        "hr.read_tokens(path, 4)",
        "truncated",
    ),
}


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """One child reads them all."""
    folder = tmp_path_factory.mktemp("endless")
    for name, (make, *_) in CASES.items():
        if isinstance(content := make(), dict):
            write_files(folder / name, content)
        else:
            (folder / name).write_bytes(content)
    calls = json.dumps({name: call for name, (_, call, _) in CASES.items()})
    environment = {"HEADRACE_CACHE": str(folder / "cache"), "HEADRACE_CACHE_LIMIT": "64MiB", "MALLOC_ARENA_MAX": "1"}
    return json.loads(run_python(CHILD, calls, cwd=folder, environment=environment).stdout), folder / "cache"


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused_under_a_cap_on_memory_and_files(capped, name):
    assert re.match(r"(Record|Value|OS)Error|CacheTooSmall", outcome := capped[0][name]), outcome
    assert name in outcome
    assert re.search(CASES[name][2], outcome), outcome


def test_nothing_inflated_is_left(capped):
    assert not [*capped[1].rglob("*.inflated*")]


def test_valid_files_that_shrink_as_well_are_read(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(inflating, "_JUDGED_BYTES", 1)
    zeros, line = bytes(5 * MIB), b'{"x": "%b"}\n' % (b"0" * MIB)
    beton = write_beton(tmp_path / "plain", [zeros], [1], np.zeros((1, 2), np.float32), [0]).read_bytes()
    for content, read, column, expected in [
        (frame(zeros) * 2 + frame(b"x"), lambda path: hr.read_tfrecord(path, "raw"), "record", [5 * MIB, 5 * MIB, 1]),
        (idx_header(1, len(zeros)) + zeros, lambda path: hr.read_idx({"x": path}), "x", [5 * MIB]),
        (tar_of("0.bin", zeros) + bytes(10240), hr.read_tar, "bin", [5 * MIB]),
        (line * 2, hr.read_jsonl, "x", [MIB, MIB]),
        (beton, hr.read_beton, "image", [5 * MIB]),
    ]:
        (tmp_path / "a").write_bytes(gzip.compress(content, 1))
        assert [len(sample[column]) for sample in read(tmp_path / "a")] == expected


def test_a_value_that_was_measured_first_is_whole(monkeypatch):
    monkeypatch.setattr(compression, "_UNMEASURED_BYTES", 100)
    for size in (0, 99, 100, 101, 1000):
        assert (
            compression.inflated_value(zlib.compress(bytes(size)))
            == compression.inflated_value(gzip.compress(bytes(size)), size)
            == bytes(size)
        )
        with pytest.raises(ValueError, match="ends early"):
            compression.inflated_value(zlib.compress(bytes(size))[:-1])


@pytest.mark.parametrize("piece_bytes", [1, 7, 13, 50])
def test_skipping_payloads_gives_the_same_index(piece_bytes):
    content = b"".join(frame(bytes(range(size))) for size in (0, 1, 40, 0, 4, 100, 3))
    scanner = Scanner(File("a", len(content), "0"))
    for at in range(0, len(content), piece_bytes):
        scanner.skip(content[at : at + piece_bytes])
    ends, digest, _ = _native.scan_buffer(np.frombuffer(content, np.uint8), 0)
    assert (scanner.finish().tolist(), scanner.digest) == (ends.tolist(), digest)
