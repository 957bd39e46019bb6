"""The disk is full, or the process has no descriptor left. Each time, the next run must find nothing amiss."""

import errno
import os
import resource
import warnings
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from faults.children import EXECUTORS, result_of
from faults.data import RIGHT, content, outcome, written
from slow_server import SlowServer

import headrace as hr
from headrace._writing import shards


@contextmanager
def limited(kind, limit):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@contextmanager
def descriptors_left(count):
    taken = []
    with limited(resource.RLIMIT_NOFILE, 128):
        with suppress(OSError):
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(count):
            os.close(taken.pop())
        try:
            yield
        finally:
            for descriptor in taken:
                os.close(descriptor)


def during_and_after(fault, opened, caches, **options):
    """Both runs have the same cache folder, which starts empty."""

    def batches():
        return opened().batch(8).to_numpy(threads=1, **options)

    os.environ["HEADRACE_CACHE"] = f"{caches}-reference"
    expected = content(opened().batch(8))
    os.environ["HEADRACE_CACHE"] = str(caches)
    with fault, warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        during = outcome(batches, expected)
    return during, " ".join(str(warning.message) for warning in warned), outcome(batches, expected)


def with_a_full_cache(folder):
    folder = Path(folder)
    sources = {suffix: written(folder / suffix, suffix) for suffix in ("tfrecord", "jsonl", "tar", "gz")}
    with SlowServer(folder) as server:
        sources["download"] = partial(hr.read_tfrecord, server.url + "/tfrecord/{00..01}.tfrecord")
        return {
            name: during_and_after(limited(resource.RLIMIT_FSIZE, 100), opened, folder / f"cache-{name}")
            for name, opened in sources.items()
        }


def test_an_index_is_done_without_and_what_must_be_cached_names_the_folder(tmp_path):
    for name, (during, warned, after) in result_of(with_a_full_cache, tmp_path).items():
        is_needed = name in ("gz", "download")
        assert f"the cache folder {tmp_path}/cache-{name} could not be written" in (during if is_needed else warned)
        assert is_needed or during == RIGHT
        assert after == RIGHT
    assert not list(tmp_path.glob("cache-*/**/*.draft"))


def with_a_full_cache_of_samples(folder):
    rows = hr.from_arrays({"x": np.arange(400_000).reshape(400, -1)})
    with limited(resource.RLIMIT_FSIZE, 2_000_000):  # It bounds shared memory too, so tasks must stay small.
        cached = hr.from_arrays({"id": np.arange(400)}).map(lambda s: {"x": s["id"] * 1000 + np.arange(1000)})
        loader = cached.cache(folder, version="1").batch(8).to_numpy(threads=1, executor="processes", prefetch=4)
        return [outcome(lambda: loader, content(rows.batch(8))) for _ in range(2)]


def test_workers_go_on_when_their_cache_of_samples_is_full(tmp_path):
    assert result_of(with_a_full_cache_of_samples, tmp_path) == [RIGHT, RIGHT]
    assert 0 < next(tmp_path.glob("*.samples-v1")).stat().st_size <= 2_000_000


def overwrite_on_a_full_disk(folder):
    hr.from_arrays({"id": np.arange(5)}).write_tfrecord(folder)
    more, endings = hr.from_arrays({"id": np.arange(2000)}), []
    for room, shard_bytes in ((0, 1e9), (10_000, 1e9), (10_000, 8000)):  # The last has room for all but the index.
        with limited(resource.RLIMIT_FSIZE, room):
            endings.append(outcome(partial(more.write_tfrecord, folder, shard_bytes=shard_bytes, overwrite=True), []))
    return endings


def test_a_writer_without_room_says_where_and_keeps_the_old_data(tmp_path):
    assert all(f"has no room in {tmp_path}" in ending for ending in result_of(overwrite_on_a_full_disk, tmp_path))
    assert hr.read_tfrecord(tmp_path).batch(9)[0]["id"].tolist() == [0, 1, 2, 3, 4]
    assert len(os.listdir(tmp_path)) == 2


def test_a_disk_that_turns_out_full_only_when_a_shard_is_synced(tmp_path, monkeypatch):
    def full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shards, "_finished", full)
    with pytest.raises(OSError, match="has no room"):
        hr.from_arrays({"id": np.arange(99)}).write_tfrecord(tmp_path, shard_bytes=500)
    with pytest.raises(ValueError, match="was interrupted"):
        hr.read_tfrecord(tmp_path)


def opening_with_few_descriptors(folder):
    folder, endings = Path(folder), []
    for suffix in ("tfrecord", "gz", "bin", "jsonl", "tar", "png"):
        opened = written(folder / suffix, suffix)
        endings += [during_and_after(descriptors_left(n), opened, folder / f"{suffix}-{n}") for n in range(3)]
    opened = written(folder / "more", "bin")
    return [*endings, during_and_after(descriptors_left(1), opened, folder / "unused", executor="processes")]


def test_opening_without_descriptors_says_so(tmp_path):
    for during, _, after in result_of(opening_with_few_descriptors, tmp_path):
        assert during == RIGHT or "Too many open files" in during
        assert after == RIGHT


def reading_with_no_descriptors(folder, executor):
    images = written(Path(folder, "images"), "png", files=30)()
    loader = images.cache(Path(folder, "samples")).batch(2).to_numpy(threads=1, prefetch=1, executor=executor)
    expected = content(images.batch(2))
    next(batches := iter(loader))
    with descriptors_left(0):
        during = outcome(lambda: batches, expected[1:])
    loader.set_epoch(1)
    return during, outcome(lambda: loader, expected)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_loader_that_ran_out_of_descriptors_works_and_caches_again(tmp_path, executor):
    during, after = result_of(reading_with_no_descriptors, tmp_path, executor)
    assert during == RIGHT or during.startswith(f"ReadError: {tmp_path}/images/")
    assert after == RIGHT
    assert next(tmp_path.glob("samples/*.samples-v1")).stat().st_size > 30 * 40 * 200 * 3


def test_a_glob_never_silently_passes_over_a_folder(tmp_path, monkeypatch):
    for name in "ab":
        written(tmp_path / name, "jsonl")
    scandir = os.scandir

    def failing(folder):
        if os.path.basename(folder) == "b":
            raise OSError(number, os.strerror(number), folder)
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", failing)
    number = errno.EMFILE
    with pytest.raises(OSError, match="Too many open files"):
        hr.read_jsonl(tmp_path / "*" / "*.jsonl")
    number = errno.EACCES
    with pytest.raises(PermissionError, match="b may not be listed"):
        hr.read_jsonl(tmp_path / "**" / "*.jsonl")
