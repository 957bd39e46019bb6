"""Inputs that once gave a bare exception, a hang or a huge allocation."""

import bz2
import gzip
import json
import struct
import tarfile
import zlib

import numpy as np
import pytest
from support import plain, run_python, write_beton, write_tar

import headrace as hr
import headrace.transforms as T
from headrace._sources import indexing
from headrace._sources.jsonl.index import JsonlIndexer
from headrace._sources.sidecar import NAME, Sidecar
from headrace._sources.tar.index import TarIndexer
from headrace._sources.tfrecord import summary
from headrace._sources.tfrecord.index import TFRecordIndexer
from headrace._storage.finding import Storage


def test_an_empty_idx_array_cannot_have_absurd_other_sizes(tmp_path):
    (tmp_path / "a").write_bytes(struct.pack(">2xBB5I", 8, 5, 2, 0, 2**31, 2**31, 2**31))
    with pytest.raises(ValueError, match=r"a: a record of shape .* above the limit"):
        hr.read_idx({"x": tmp_path / "a"})


@pytest.mark.parametrize("shape", [(0, 2**62), (2**63, 3), (2**20, 2**20)])
def test_a_beton_array_cannot_have_an_absurd_shape(tmp_path, shape):
    path = write_beton(tmp_path / "a", [b"x"], [1], np.zeros((1, 77, 3), np.float32), [0])
    path.write_bytes(path.read_bytes().replace(struct.pack("<2Q", 77, 3), struct.pack("<2Q", *shape)))
    with pytest.raises(ValueError, match=r"a: the field 'array' has the shape .* above the limit"):
        hr.read_beton(path)


@pytest.mark.parametrize("stream", [False, True])
def test_extended_tar_headers_cannot_loop(tmp_path, stream):
    backwards = tarfile.TarInfo("1.bin")
    backwards.pax_headers = {"size": "-1536"}
    long_name = tarfile.TarInfo("x" * 200).tobuf(tarfile.GNU_FORMAT)[:1024]
    for content in (backwards.tobuf(tarfile.PAX_FORMAT), long_name * 1000):
        (tmp_path / "a.tar").write_bytes(tarfile.TarInfo("0.bin").tobuf() + content + bytes(1024))
        with pytest.raises(hr.RecordError, match="damaged or not a tar"):
            list(hr.read_tar(tmp_path / "a.tar", stream=stream))


def tfrecord(folder):
    hr.from_arrays({"x": [1, 2, 3]}).write_tfrecord(folder)
    (folder / NAME).unlink()
    return next(folder.glob("*.tfrecord")), TFRecordIndexer(), hr.read_tfrecord


def tar(folder):
    return write_tar(folder / "a.tar", {"0.a": b"1", "0.b": b"2", "1.a": b"3"}), TarIndexer(), hr.read_tar


def jsonl(folder):
    (folder / "a.jsonl").write_text('{"x": 1}\n\n{"x": 2}\n')
    return folder / "a.jsonl", JsonlIndexer(), hr.read_jsonl


@pytest.mark.parametrize(
    ("make", "array", "values"),
    [
        (tfrecord, "ends", lambda ends: [2**40, *ends[1:]]),
        (tfrecord, "ends", lambda ends: [-5, *ends[1:]]),
        (tfrecord, "ends", lambda ends: ends[:-1]),
        (tar, "sizes", [1, 2**32 - 1, 1]),
        (tar, "offsets", [0, 512, 512]),
        (tar, "fields", [0, 9, 0]),
        (tar, "fields", [0, 0, 0]),
        (tar, "firsts", [2, 0]),
        (tar, "key_ends", [1, 99]),
        (tar, "checksums", []),
        (jsonl, "lengths", [8, 2**32 - 1]),
        (jsonl, "starts", [-1, 10]),
        (jsonl, "unbraced", [2]),
        (jsonl, "gap_lines", []),
    ],
)
def test_an_index_with_a_right_checksum_is_still_checked(tmp_path, cache, make, array, values):
    path, indexer, read = make(tmp_path / "data" if make is tfrecord else tmp_path)
    expected, file = plain(list(read(path))), Storage(None).file(str(path))
    shard = indexing.scanned([file], indexer)[0]
    arrays = shard.index.arrays
    arrays[array] = np.array(values(arrays[array]) if callable(values) else values, arrays[array].dtype)

    next(cache.rglob("*.index")).write_bytes(indexer.encoded(shard.index, file.stamp()))
    assert plain(list(read(path))) == expected
    path.with_name(NAME).write_bytes(Sidecar(indexer.format, {path.name: indexing.listed(shard)}).encode())
    with pytest.raises(ValueError, match=r"headrace\.index is damaged\. Restore it"):
        read(path)


def with_value(path, keys, value):
    """Changes the JSON of a sidecar, and repairs its checksum. A key of None is the only one."""
    stored = path.read_bytes()
    end = 24 + int.from_bytes(stored[16:24], "little")
    holder = described = json.loads(stored[24:end])
    for key in keys[:-1]:
        holder = holder[key or next(iter(holder))]
    holder[keys[-1]] = value
    text = json.dumps(described).encode()
    path.write_bytes(stored[:8] + struct.pack("<QQ", zlib.crc32(text + stored[end:]), len(text)) + text + stored[end:])


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["dataset"], [1]),
        (["dataset", "classes"], 3),
        (["dataset", "columns"], None),
        (["dataset", "columns", "x", "encoding"], "pickle"),
        (["dataset", "columns", "x", "dtype"], "M8"),
        (["dataset", "columns", "x", "shape"], [2**40]),
        (["dataset", "columns", "x", "shape"], [1] * 70),
        (["shards", "../a"], {"size": 0, "edges_crc": 0, "facts": {"size": 0, "compressed": False}, "arrays": {}}),
        (["shards", None, "size"], "1"),
        (["shards", None, "facts"], {}),
        (["shards", None, "facts", "size"], 2**40),
        (["shards", None, "arrays"], {}),
        (["shards", None, "arrays", "ends"], ["<i8", 2**70]),
    ],
)
def test_a_sidecar_with_the_wrong_json_is_damaged(tmp_path, keys, value):
    hr.from_arrays({"x": [1, 2, 3]}).write_tfrecord(tmp_path)
    with_value(tmp_path / NAME, keys, value)
    with pytest.raises(ValueError, match=r"headrace\.index is damaged\. Restore it"):
        hr.read_tfrecord(tmp_path)


def test_a_shape_that_no_record_could_fill_is_not_allocated(tmp_path):
    hr.from_arrays({"x": [1, 2, 3]}).write_tfrecord(tmp_path)
    with pytest.raises(hr.RecordError, match="record 0 at offset 0, column 'x': the record holds 1 values"):
        hr.read_tfrecord(tmp_path, {"x": hr.Feature("int64", (2**50,))})[0]


@pytest.mark.parametrize(
    "rest", [[], [2, 1, 0, 1, 2**40, 40], [2, 1, 0, 1, 20, 39], [2**64 - 1, 1, 0, 1], [2, 1, 0, 1, 20, 40]]
)
def test_a_summary_is_checked_as_an_index_is(tmp_path, rest):
    (tmp_path / "a").write_bytes(bytes(40))
    stamps = np.zeros((2, 4), np.int64)
    body = stamps.tobytes() + np.array(rest, np.uint64).tobytes()
    shards = summary._decoded(summary._header(body) + body, [Storage(None).file(str(tmp_path / "a"))], stamps)
    assert (shards is not None) == (rest[-2:] == [20, 40])


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress])
def test_an_index_cannot_claim_more_than_a_file_could_inflate_to(tmp_path, cache, pack):
    (path := tmp_path / "a.jsonl").write_bytes(pack(b'{"x": "%b"}' % (b"0" * 2**18)))
    file, indexer = Storage(None).file(str(path)), JsonlIndexer()
    index = indexing.scanned([file], indexer)[0].index
    assert indexer.describes(index, file)
    index.facts["size"] = 2**31
    assert indexer.describes(index, file) == (pack is bz2.compress)


def test_an_edge_from_far_away_is_not_walked_step_by_step():
    """Each column took up to a billion steps."""
    masks = hr.Masks.encode([[[0, -2e8, 4096, 2e8, 0, 2e8]]])
    scenes = hr.from_arrays({"image": np.zeros((1, 2, 4096, 1), np.uint8), "masks": [masks]})
    drawn = scenes.transform({"image": hr.Image(), "masks": hr.Masks()}, T.DrawMasks())[0]["masks"]
    assert drawn.tolist() == [[[1] * 2048 + [0] * 2048] * 2]


def test_a_thread_that_is_in_the_core_at_exit_does_not_abort_the_process():
    code = """
        import threading, time
        import numpy as np
        from headrace import _native

        def work(arrays=(np.zeros(2**22, np.uint8), np.array([0]), np.array([2**22]))):
            while True:
                _native.checksums(arrays)

        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        threading.Thread(target=work, daemon=True).start()
        time.slow_exit = SlowExit()
        time.sleep(0.02)
    """
    assert run_python(code).stderr == ""
