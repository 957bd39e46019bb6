"""What is cached is private, and a change to it is noticed without reading all of it each time."""

import gzip
import os
import stat
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT, headrace_command, ids, numbers

import headrace as hr
import headrace.transforms as T
from headrace._storage import bounded, seals


def scribble(path, offset):
    """It keeps the size and the time of modification."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(bytes(64))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_change_in_a_large_image_is_noticed_under_a_crop_also_after_more_was_stored(tmp_path):
    images = hr.from_arrays({"x": np.full((3, 200, 200, 3), 7, np.uint8)}).cache(tmp_path)
    crops = images.transform("x", T.CenterCrop(198))
    list(crops.take(2))
    scribble(next(tmp_path.glob("*.samples-v1")), 60_000)
    list(crops.skip(2))
    assert np.unique([sample["x"] for sample in crops]).tolist() == [7]


def test_indexed_json_lines_that_kept_their_size_and_time_are_not_served_from_the_cache(tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(b'{"id": 1}\n' * 3000)
    headrace_command("index", path)
    assert hr.read_jsonl(path).cache(tmp_path / "samples")[1500]["id"] == 1
    scribble(path, 15_000)
    with pytest.warns(UserWarning, match="malformed"), pytest.raises(hr.RecordError, match="index is out of date"):
        hr.read_jsonl(path).cache(tmp_path / "samples")[1500]


@pytest.fixture
def packed(tmp_path, cache):
    path = tmp_path / "rows.jsonl.gz"
    path.write_bytes(gzip.compress(b"".join(b'{"id": %d}\n' % id for id in range(100))))
    return path


def test_a_changed_inflated_copy_is_made_again(packed, cache):
    hr.read_jsonl(packed)
    scribble(next(cache.rglob("*.inflated")), 500)
    assert ids(hr.read_jsonl(packed)) == list(range(100))


def test_an_entry_is_read_whole_only_once_after_a_restart(packed, monkeypatch):
    read, checksum_of = [], bounded._checksum_of
    monkeypatch.setattr(bounded, "_checksum_of", lambda path: read.append(path) or checksum_of(path))
    for boot, expected in (("first", 0), ("first", 0), ("second", 1), ("second", 1)):
        monkeypatch.setattr(seals, "_boot", lambda boot=boot: boot)
        assert (ids(hr.read_jsonl(packed)), len(read)) == (list(range(100)), expected)


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def readable_by_others(root):
    def is_reachable(path):
        return all(folder.stat().st_mode & stat.S_IXOTH for folder in path.parents if root in folder.parents)

    files = [path for path in root.rglob("*") if path.is_file() and path.stat().st_size]
    return {path.suffix for path in files if path.stat().st_mode & stat.S_IROTH and is_reachable(path)}


def test_caches_are_private_unless_they_are_shared(packed, tmp_path, monkeypatch, usual_umask):
    def fill():
        return ids(hr.read_jsonl(packed).cache(tmp_path / "samples"))

    monkeypatch.setenv("HEADRACE_CACHE_SHARED", "1")
    fill()
    assert readable_by_others(tmp_path) >= {".index", ".inflated", ".samples-v1"}
    monkeypatch.delenv("HEADRACE_CACHE_SHARED")
    packed.write_bytes(packed.read_bytes())
    fill()
    assert readable_by_others(tmp_path) - {".seal"} == {".gz"}


def test_what_is_written_for_the_user_keeps_the_usual_permissions(cache, usual_umask):
    numbers(3).write_tfrecord(cache / "numbers-v1")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (cache / "numbers-v1").iterdir()} == {0o644}


def test_a_seal_of_version_1_is_read_and_written(tmp_path, monkeypatch):
    stored = (ROOT / "tests" / "golden" / "entry_v1.seal").read_bytes()
    status = SimpleNamespace(st_dev=1, st_ino=2, st_size=3, st_mtime_ns=4, st_ctime_ns=5)
    monkeypatch.setattr(seals, "_boot", lambda: "boot")
    seals.seal(tmp_path / "entry", status, 6)
    assert (tmp_path / "entry.seal").read_bytes() == stored
    seal = seals.seal_of(tmp_path / "entry")
    assert (seal.note, seal.holds_for(status)) == (6, True)


def test_an_entry_without_a_seal_is_made_again(packed, cache):
    hr.read_jsonl(packed)
    next(cache.rglob("*.inflated.seal")).unlink()
    scribble(next(cache.rglob("*.inflated")), 500)
    assert ids(hr.read_jsonl(packed)) == list(range(100))
