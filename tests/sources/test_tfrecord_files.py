"""Framing, compression, finding files, and the index."""

import gzip
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from support import example, ids, run_python, write_records

import headrace as hr
from headrace import _native
from headrace._sources.tfrecord import index


def numbered(path, count=10, start=0, compression="", padding=b""):
    return write_records(path, [example(id=id, padding=padding) for id in range(start, start + count)], compression)


def records(path):
    return [sample["record"] for sample in hr.read_tfrecord(path, "raw")]


@pytest.mark.usefixtures("kernels")
def test_checksums_match_the_published_values():
    values = [_native.masked_crc32c(data) for data in (b"", bytes(8), b"123456789")]
    assert values == [0xA282EAD8, 0x07980329, 0xC78AB0E5]


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("sizes", [range(70), [0, 5, 300_000, 1, 17_000, 3, 5_000_000, 0]])
def test_payloads_of_any_size_under_a_name_that_tells_nothing(tmp_path, compression, sizes):
    payloads = [np.random.default_rng(size).bytes(size) for size in sizes]
    assert records(write_records(tmp_path / "data.bin", payloads, compression)) == payloads


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78])
def test_a_plain_length_may_begin_like_a_compressed_stream(tmp_path, length):
    assert records(write_records(tmp_path / "a", [bytes(length)])) == [bytes(length)]


def test_concatenated_gzip_members_and_padding(tmp_path):
    parts = [numbered(tmp_path / str(n), 5, 5 * n, "GZIP").read_bytes() for n in range(3)]
    (tmp_path / "all").write_bytes(b"".join(parts) + bytes(700))
    assert ids(hr.read_tfrecord(tmp_path / "all")) == list(range(15))


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_an_empty_file_has_no_records(tmp_path, compression):
    empty = write_records(tmp_path / "empty", [], compression)
    assert list(hr.read_tfrecord(empty).shuffle().batch(2)) == []
    assert ids(hr.read_tfrecord([empty, numbered(tmp_path / "full", 3), empty])) == [0, 1, 2]


def test_a_path_a_folder_a_glob_and_a_list(tmp_path):
    folder = tmp_path / "my dätä [v1]"
    folder.mkdir()
    paths = [numbered(folder / f"train-{n}.tfrecord", 2, 2 * n) for n in range(3)]
    for name in ("README.md", "train-0.tfrecord.idx", "._train-0.tfrecord", "dataset_info.json", "_SUCCESS"):
        (folder / name).write_text("not a shard")
    for everything in (folder, str(folder / "train-*"), folder / "train-[0-2].tfrecord", paths, folder.glob("t*d")):
        assert sorted(ids(hr.read_tfrecord(everything))) == list(range(6))
    assert ids(hr.read_tfrecord(folder)) == list(range(6))
    assert ids(hr.read_tfrecord(paths[::-1])) == [4, 5, 2, 3, 0, 1]
    assert len(hr.read_tfrecord(tmp_path / "**" / "*.tfrecord")) == 6


def test_a_link_back_up_the_tree_does_not_repeat_shards(tmp_path):
    for number, name in enumerate(("data/a", "elsewhere")):
        (tmp_path / name).mkdir(parents=True)
        numbered(tmp_path / name / "0.tfrecord", 2, 2 * number)
    (tmp_path / "data/a/up").symlink_to("..")
    (tmp_path / "data/b").symlink_to("../elsewhere")
    assert ids(hr.read_tfrecord(tmp_path / "data/**/*.tfrecord")) == [0, 1, 2, 3]


def test_nothing_to_read_is_named(tmp_path):
    for nothing in (tmp_path / "train-*.tfrecord", tmp_path / "missing", tmp_path):
        with pytest.raises(FileNotFoundError) as caught:
            hr.read_tfrecord(nothing)
        assert str(nothing) in str(caught.value)
    with pytest.raises(FileNotFoundError, match="empty"):
        hr.read_tfrecord([])


def test_relative_paths_survive_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(numbered(tmp_path / "a").parent)
    dataset = hr.read_tfrecord("a", {"id": hr.Feature("int64")})
    monkeypatch.chdir("/")
    assert ids(dataset) == list(range(10))


@pytest.mark.parametrize("padding", [b"abc", b"abc" * 20_000], ids=["mapped", "read"])
def test_a_flipped_payload_byte_names_file_record_and_offset(tmp_path, padding):
    first, second = numbered(tmp_path / "first", 4, padding=padding), numbered(tmp_path / "second", padding=padding)
    content = bytearray(second.read_bytes())
    offset = len(content) // 10 * 7
    content[content.index(b"abc", offset)] ^= 1
    second.write_bytes(content)
    delivered = []
    with pytest.raises(hr.RecordError, match=f"second, record 7 at offset {offset}: .*checksum") as caught:
        delivered.extend(hr.read_tfrecord([first, second]).batch(2))
    assert (len(delivered), caught.value.file, caught.value.record) == (5, str(second), 7)
    assert len(list(hr.read_tfrecord(second, verify=False))) == 10


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("missing", [1, 7, 30])
def test_a_truncated_file_is_refused_and_leaves_no_entry(tmp_path, cache, compression, missing):
    path = numbered(tmp_path / "cut.tfrecord", 200, compression=compression)
    path.write_bytes(path.read_bytes()[:-missing])
    with pytest.raises(hr.RecordError, match=r"cut\.tfrecord, record \d+ at offset \d+: .*truncated"):
        hr.read_tfrecord(path)
    assert {entry.suffix for entry in cache.rglob("*.*")} <= {".lock"}


def test_a_damaged_length_is_refused(tmp_path):
    path = numbered(tmp_path / "a")
    content = bytearray(path.read_bytes())
    content[len(content) // 10 * 3] ^= 4
    path.write_bytes(content)
    with pytest.raises(hr.RecordError, match=r"record 3 at .*length is wrong"):
        hr.read_tfrecord(path)


def test_other_files_and_absurd_lengths_are_refused(tmp_path):
    length = struct.pack("<Q", 2**42)
    contents = {
        "not a TFRecord": b"id,label\n1,2\n3,4\n",
        "limit is 2 GiB": length + struct.pack("<I", _native.masked_crc32c(length)),
        "record 0 at offset 0": gzip.compress(bytes(2**25), 1),
    }
    for message, content in contents.items():
        (tmp_path / "a").write_bytes(content)
        with pytest.raises(hr.RecordError, match=message):
            hr.read_tfrecord(tmp_path / "a")


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_the_index_is_built_once_and_outside_the_data(tmp_path, cache, monkeypatch, compression):
    (tmp_path / "data").mkdir()
    path = numbered(tmp_path / "data" / "a", compression=compression)
    hr.read_tfrecord(path)
    assert os.listdir(tmp_path / "data") == ["a"]
    assert len(list(cache.rglob("*.index"))) == 1
    monkeypatch.delattr(_native, "scan_records")
    assert ids(hr.read_tfrecord(path)) == list(range(10))


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_a_rewritten_file_is_indexed_again_even_with_its_old_size_and_time(tmp_path, cache, compression):
    path = write_records(tmp_path / "a", [b"a", b"bbb"], compression)
    before = path.stat()
    assert records(path) == [b"a", b"bbb"]
    write_records(path, [b"ccc", b"d"], compression)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert records(path) == [b"ccc", b"d"]
    assert len(list(cache.rglob("*.index"))) == 1


@pytest.mark.parametrize("suffix", [".index", ".inflated"])
@pytest.mark.parametrize("damage", [lambda b: b[:-3], lambda b: b"", None], ids=["cut", "emptied", "deleted"])
def test_a_damaged_cache_entry_is_rebuilt(tmp_path, cache, suffix, damage):
    path = numbered(tmp_path / "a", compression="GZIP")
    hr.read_tfrecord(path)
    (entry,) = cache.rglob(f"*{suffix}")
    entry.write_bytes(damage(entry.read_bytes())) if damage else entry.unlink()
    assert ids(hr.read_tfrecord(path)) == list(range(10))


def test_an_unwritable_cache_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.warns(UserWarning, match="HEADRACE_CACHE"):
        assert ids(hr.read_tfrecord(numbered(tmp_path / "plain"))) == list(range(10))
    with pytest.raises(OSError, match=r"packed.*HEADRACE_CACHE"):
        hr.read_tfrecord(numbered(tmp_path / "packed", compression="GZIP"))


def test_the_default_cache_is_the_users(tmp_path):
    environment = {"HEADRACE_CACHE": "", "HOME": str(tmp_path), "XDG_CACHE_HOME": ""}
    run_python(
        "import sys, headrace; headrace.read_tfrecord(sys.argv[1])", numbered(tmp_path / "a"), environment=environment
    )
    assert len(list(tmp_path.glob("**/headrace/*/*.index"))) == 1


def test_ranks_that_start_together_share_one_inflated_copy(tmp_path, cache):
    path = numbered(tmp_path / "a", 2000, compression="GZIP", padding=bytes(3000))
    code = "import sys, headrace; print(sum(b['id'].sum() for b in headrace.read_tfrecord(sys.argv[1]).batch(64)))"
    ranks = [subprocess.Popen([sys.executable, "-c", code, path], stdout=subprocess.PIPE) for _ in range(4)]
    assert [int(rank.communicate(timeout=120)[0]) for rank in ranks] == [sum(range(2000))] * 4
    assert sorted(path.suffix for path in cache.rglob("*.inflated*")) == [".inflated", ".seal"]


def test_scanning_in_steps_gives_the_same_index(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(index, "_SCAN_STEP_BYTES", 50)
    payloads = [bytes([size]) * size for size in range(0, 200, 7)]
    assert records(write_records(tmp_path / "a", payloads)) == payloads


def test_a_slow_index_shows_a_bar_only_on_a_terminal(tmp_path, cache):
    code = """
        import sys, headrace, headrace._core.progress
        headrace._core.progress._PATIENCE_SECONDS = 0
        headrace.read_tfrecord(sys.argv[1])
    """
    assert run_python(code, numbered(tmp_path / "a")).stderr == ""
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm"}
    assert "Indexing" in run_python(code, numbered(tmp_path / "b"), environment=terminal).stderr


def test_more_files_than_descriptors(tmp_path):
    content = numbered(tmp_path / "0", 1).read_bytes()
    for name in range(1, 300):
        (tmp_path / str(name)).write_bytes(content)
    code = """
        import resource, sys, headrace
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
        print(len(list(headrace.read_tfrecord(sys.argv[1]).shuffle())))
    """
    assert run_python(code, tmp_path).stdout == "300\n"


@pytest.mark.parametrize("padding", [100, 40_000], ids=["mapped", "read"])
def test_a_file_truncated_under_a_reader_is_an_error_not_a_crash(tmp_path, padding):
    code = """
        import os, sys, headrace as hr
        loader = hr.read_tfrecord(sys.argv[1]).batch(8).to_numpy(on_error="replace")
        next(iter(loader))
        os.truncate(sys.argv[1], 0)
        try:
            list(loader)
        except hr.ReadError as error:
            print(error)
    """
    assert "shard, record 0" in run_python(code, numbered(tmp_path / "shard", 100, padding=bytes(padding))).stdout


def test_an_index_of_version_1_still_opens():
    body = struct.pack("<qqqqQq2q", 40, 1, 2, 3, 2**63 + 4, 1, 17, 40)
    golden = b"HRINDEX\x01" + struct.pack("<Q", zlib.crc32(body)) + body
    decoded = index.Index.decode(golden)
    assert (*decoded[:3], decoded.ends.tolist()) == ((40, 1, 2, 3), 2**63 + 4, True, [17, 40])
    assert decoded.encode() == golden


def test_new_permissions_do_not_disturb_a_running_job(tmp_path):
    path = numbered(tmp_path / "a", compression="GZIP", padding=bytes(50_000))
    running = hr.read_tfrecord(path)
    path.chmod(0o640)
    assert ids(hr.read_tfrecord(path)) == ids(running)
