"""What a reader knows of the cache without looking, and the room that small entries take."""

import random

import pytest
from slow_server import SlowServer

import headrace as hr
from headrace._storage.bounded import BoundedCache
from headrace._storage.extents import Extent, Extents


def test_adding_extents_gives_what_sorting_them_all_does():
    rng = random.Random(0)
    for _ in range(300):
        starts = [rng.randrange(30) for _ in range(12)]
        extents = [Extent(start, start + rng.randrange(1, 8), "entry") for start in starts]
        first = Extents(extents[:6])
        joined, expected = first.plus(extents[6:]), Extents(extents)
        assert joined.each == expected.each
        assert list(joined.parts(0, 40)) == list(expected.parts(0, 40))
        assert first.each == Extents(extents[:6]).each


def test_an_entry_that_is_damaged_before_its_first_read_is_not_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path))
    cache = BoundedCache()
    path = cache.entry("0123", ".whole")
    cache.make(path, 5, lambda write: write(b"sound"))
    with open(path, "r+b") as entry:
        entry.write(b"wrong")
    assert cache.verified(path, 5) is None


def test_a_window_is_refused_if_it_fits_only_without_the_overhead_of_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "1MB")
    hr.from_sequence([{"data": bytes(1000)}] * 2000).write_tfrecord(tmp_path / "bucket")
    with SlowServer(tmp_path) as server:
        records = hr.read_tfrecord("s3://bucket/", storage_options=server.s3_options)
        with pytest.raises(ValueError, match=r"at once, but the cache holds 1 MB. Use shuffle\(window=\d+\)"):
            next(iter(records.shuffle(window=800).batch(8).to_numpy()))
