"""What is downloaded, and how the cache stays within its limit. Requests are counted, never timed."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from support import example, headrace_command, ids, numbers, plain, run_python, write_files, write_records, write_tar

import headrace as hr
from headrace._sources import indexing
from headrace._sources.sidecar import Sidecar
from headrace._sources.tar.index import TarIndexer
from headrace._storage.bounded import BoundedCache, entries_in, parse_size, size_text
from headrace._storage.finding import Storage

RECORDS, RECORD_BYTES = 1200, 40_000
TOTAL = RECORDS * RECORD_BYTES


def large(count=RECORDS):
    return numbers(count).map(lambda sample: {**sample, "data": bytes([sample["id"] % 251]) * RECORD_BYTES})


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    large().write_tfrecord(folder := tmp_path_factory.mktemp("shards"), shard_bytes=TOTAL / 5.9)
    return folder


@pytest.fixture
def remote(server, shards):
    (server.bucket / "shards").symlink_to(shards)
    return lambda: hr.read_tfrecord("s3://bucket/shards", storage_options=server.s3_options)


def checked_ids(dataset, **options):
    batches = list(dataset.batch(8).map_batches(check).to_numpy(**options))
    return ids(batches)


def check(batch):
    assert [data == bytes([id % 251]) * RECORD_BYTES for id, data in zip(batch["id"], batch["data"], strict=True)] == [
        True
    ] * len(batch["id"])
    return {"id": batch["id"]}


def cached_bytes(cache):
    return sum(status.st_size for _, status in entries_in(cache / "data-v1"))


def test_a_shuffled_epoch_of_small_records_takes_few_requests_and_many_at_once(server):
    rows = hr.from_arrays({"id": np.arange(60_000), "image": np.zeros((60_000, 28, 28), np.uint8)})
    rows.write_tfrecord(server.bucket, shard_bytes=13e6)
    server.latency = 0.05
    for has_sidecar in (True, False):
        server.served.clear()
        shutil.rmtree(os.environ["HEADRACE_CACHE"], ignore_errors=True)
        dataset = hr.read_tfrecord(f"{server.url}/bucket/data-0000{{0..3}}-of-00004.tfrecord")
        assert (server.bytes_sent < 10**6) == has_sidecar
        assert ids(dataset.shuffle().batch(64)) == ids(rows.shuffle().batch(64))
        assert len(server.served) < 40
        assert server.bytes_sent < 1.02 * 60_000 * 840
        (server.bucket / "headrace.index").unlink(missing_ok=True)
    assert server.most_in_flight >= 8


@pytest.mark.parametrize("window", [None, 100], ids=["in order", "window 100"])
def test_data_of_ten_times_the_cache_is_downloaded_once_an_epoch(server, remote, cache, monkeypatch, window):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", str(TOTAL // 10))
    order, sizes, dataset = (lambda d: d.shuffle(window)) if window else (lambda d: d), [], remote()

    def watch(batch):
        if batch["id"][0] % 4 == 0:
            with BoundedCache().counting():
                sizes.append(cached_bytes(cache))
        return batch

    for epoch in range(2):
        server.served.clear()
        assert checked_ids(order(dataset).map_batches(watch), epoch=epoch) == ids(
            order(numbers(RECORDS)).to_numpy(epoch=epoch)
        )
        assert 0.85 * TOTAL < server.bytes_sent < 1.1 * TOTAL
    assert TOTAL / 20 < max(sizes) <= TOTAL / 10 + 8


def test_neighbouring_records_share_a_request(server, remote, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", str(TOTAL * 0.7))
    checked_ids(remote().shuffle(window=320))
    assert len(server.served) < RECORDS / 4


def test_ranks_on_a_machine_share_their_downloads_and_shards_share_none(server, remote, monkeypatch, tmp_path):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", str(TOTAL * 1.1))
    dataset = remote().shuffle(window=256, seed=0)
    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(lambda rank: checked_ids(dataset, rank=rank, world_size=3), range(3)))
    assert sorted(np.ravel(parts)) == list(range(RECORDS))
    assert server.bytes_sent < 1.1 * TOTAL

    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", str(TOTAL // 4))
    server.served.clear()
    seen = []
    for machine in range(3):
        monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / f"machine{machine}"))
        seen += checked_ids(remote().shuffle(window=100, seed=0).shard(machine, 3))
    assert sorted(seen) == list(range(RECORDS))
    assert server.bytes_sent < 1.1 * TOTAL


def test_shards_are_equally_long_and_share_a_state():
    loaders = [numbers(10).shuffle().shard(index, 3).to_numpy() for index in range(3)]
    order = ids(numbers(10).shuffle())
    assert [ids(loader) for loader in loaders] == [order[:4], order[4:8], order[8:] + order[:2]]
    loaders[1].load_state_dict(loaders[0].state_dict())
    with pytest.raises(ValueError, match="below count=3"):
        numbers(10).shard(3, 3)


def test_a_full_shuffle_that_would_thrash_names_a_window_that_does_not(server, remote, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "4.8MB")
    with pytest.warns(UserWarning, match=r"48.1 MB, but the cache holds 4.8 MB.*thrash.*Use shuffle\(window=47\)"):
        assert checked_ids(remote().shuffle().take(40)) == ids(numbers(RECORDS).shuffle().take(40))
    assert server.bytes_sent < 50 * RECORD_BYTES
    with pytest.raises(ValueError, match=r"shuffle\(window=500\) needs 20.4 MB at once.*window=47"):
        checked_ids(remote().shuffle(window=500))


def test_a_batch_larger_than_the_cache_is_read_and_a_record_larger_than_it_is_an_error(remote, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "500kB")
    assert ids(remote().take(64).batch(64).map_batches(check)) == list(range(64))
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "30kB")
    with pytest.raises(hr.ReadError, match=r"does not fit the cache, whose limit is 30 kB. Raise HEADRACE_CACHE_LIMIT"):
        remote()[700]


def test_compressed_shards_go_through_the_cache_and_local_sources_are_never_evicted(
    server, tmp_path, cache, monkeypatch
):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "1.5MB")
    rows = [example(id=id, data=bytes([id]) * RECORD_BYTES) for id in range(80)]
    places = [tmp_path, server.bucket] * 4
    paths = [write_records(place / f"{n}", rows[10 * n :][:10], "GZIP" * (n > 1)) for n, place in enumerate(places)]
    before = [path.read_bytes() for path in paths]
    dataset = hr.read_tfrecord([str(path).replace(str(server.folder), server.url) for path in paths])
    assert checked_ids(dataset) == checked_ids(dataset) == list(range(80))
    assert cached_bytes(cache) <= 1.5e6
    assert [path.read_bytes() for path in paths] == before
    with pytest.raises(ValueError, match=r"read whole.*stream=True|Use shuffle"):
        checked_ids(dataset.shuffle())


def test_the_cache_is_keyed_by_the_whole_url_and_the_version(server):
    def first_id(folder):
        return hr.read_tfrecord(f"{server.url}/bucket/{folder}/shard")[0]["id"]

    for id, folder in enumerate("aba"):
        (server.bucket / folder).mkdir(exist_ok=True)
        write_records(server.bucket / folder / "shard", [example(id=id)])
        assert first_id(folder) == id
    assert first_id("b") == 1


def test_an_object_replaced_under_a_dataset_is_an_error(server):
    write_files(server.bucket, {"a/1.jpg": b"old", "a/2.jpg": b"old"})
    dataset = hr.read_images("s3://bucket", storage_options=server.s3_options)
    os.utime(write_files(server.bucket, {"a/2.jpg": b"new"}) / "a/2.jpg", (1, 1))
    with pytest.raises(hr.ReadError, match=r"s3://bucket/a/2.jpg changed after the dataset was made"):
        list(dataset.to_numpy(on_error="replace"))


def test_small_files_are_fetched_side_by_side_and_only_if_used(server):
    write_files(server.bucket, {f"{n % 3}/{n}.jpg": bytes([n]) for n in range(200)})
    dataset, server.latency = hr.read_images("s3://bucket", storage_options=server.s3_options).shuffle().batch(4), 0.03
    assert len(list(dataset.to_numpy("label"))) == 50
    assert len(server.served) == 1
    assert sorted(image[0] for images in dataset.to_numpy("image", threads=0) for image in images) == list(range(200))
    assert (len(server.served), server.most_in_flight >= 16) == (201, True)


def test_samples_in_a_cache_of_samples_are_not_downloaded_again(server, remote, cache, tmp_path):
    checked_ids(remote().take(50).cache(tmp_path / "samples"))
    shutil.rmtree(cache)
    dataset = remote().take(50).cache(tmp_path / "samples")
    server.served.clear()
    assert (checked_ids(dataset), server.served) == (list(range(50)), [])


def test_parquet_fetches_only_the_columns_and_row_groups_in_use(server):
    rng = np.random.default_rng(0)
    table = pa.table({"id": range(400), "data": [rng.bytes(10_000) for _ in range(400)]})
    pyarrow.parquet.write_table(table, server.bucket / "t.parquet", row_group_size=40)
    dataset = hr.read_parquet(f"{server.url}/bucket/t.parquet")
    assert sorted(ids(dataset.select_columns("id").shuffle().batch(7))) == list(range(400))
    assert server.bytes_sent < 100_000
    assert [sample["data"] for sample in dataset.skip(80).take(40)] == table["data"][80:120].to_pylist()
    assert server.bytes_sent < 100_000 + 410_000


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_dalis_indexes_spare_the_scan(server, line_end):
    rows = [example(id=id, data=bytes(id * 100)) for id in range(50)]
    write_records(server.bucket / "a.tfrecord", rows)
    sizes = [len(row) + 16 for row in rows]
    lines = [f"{sum(sizes[:n])} {size}{line_end}" for n, size in enumerate(sizes)]
    (server.bucket / "a.tfrecord.idx").write_text("".join(lines), newline="")
    write_tar(server.bucket / "b.tar", {f"{n}.cls": b"%d" % n for n in range(50)})
    lines = ["v1.2 50", *(f"cls {1024 * n + 512} {len(str(n))} {n}.cls" for n in range(50))]
    (server.bucket / "b.idx").write_text(line_end.join(lines), newline="")
    records, members = (
        hr.read_tfrecord(f"{server.url}/bucket/a.tfrecord", "raw"),
        hr.read_tar(f"{server.url}/bucket/b.tar"),
    )
    downloaded = {request.path for request in server.served if request.size and request.start >= 0}
    assert downloaded == {"bucket/a.tfrecord.idx", "bucket/b.idx"}
    assert [sample["record"] for sample in records] == rows
    assert [sample["cls"] for sample in members] == list(range(50))


def test_a_stream_starts_before_the_files_are_read(server, shards, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "4MB")
    for path in shards.glob("*.tfrecord"):
        (server.bucket / path.name).symlink_to(path)
    dataset = hr.read_tfrecord("s3://bucket", stream=True, storage_options=server.s3_options)
    assert next(iter(dataset))["id"] == 0
    assert server.bytes_sent < TOTAL / 8
    assert checked_ids(dataset) == list(range(RECORDS))


READER = """
    import sys, headrace as hr
    batches = hr.read_tfrecord(sys.argv[1]).shuffle(window=64).batch(8)
    print(sum(int(id) for b in batches for id, data in zip(b["id"], b["data"]) if data == bytes([id % 251]) * 40_000))
"""


@pytest.mark.parametrize("limit", [TOTAL * 2, TOTAL // 4])
def test_processes_share_it(server, remote, cache, monkeypatch, limit):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", str(limit))
    with ThreadPoolExecutor(3) as pool:
        sums = list(pool.map(lambda _: int(run_python(READER, f"{server.url}/bucket/shards").stdout), range(3)))
    assert sums == [sum(range(RECORDS))] * 3
    assert cached_bytes(cache) <= limit + 8
    assert limit < TOTAL or server.bytes_sent < 1.01 * TOTAL


def test_a_process_killed_while_it_holds_locks_blocks_nothing(server, remote, cache, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", str(TOTAL // 8))
    stalled = threading.Event()
    server.fault = lambda method, path: (
        stalled.set() or "stall" if method == "GET" and path.endswith("tfrecord") else None
    )
    victim = subprocess.Popen([sys.executable, "-c", f"if True:{READER}", f"{server.url}/bucket/shards"])
    assert stalled.wait(60)
    victim.kill()
    assert victim.wait() == -signal.SIGKILL
    assert list(cache.rglob("*.draft"))
    server.fault = lambda method, path: None
    assert checked_ids(remote()) == list(range(RECORDS))
    assert not list(cache.rglob("*.draft"))


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 10)], ids=["deleted", "cut"])
def test_entries_that_are_harmed_between_epochs_are_fetched_again(remote, cache, harm):
    dataset = remote().take(300)
    checked_ids(dataset)
    for path in (cache / "data-v1").rglob("*-*"):
        harm(path)
    assert checked_ids(dataset) == list(range(300))


def test_leaving_early_stops_the_downloads(server, remote, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "40MB")
    dataset, server.latency = remote().shuffle(window=64).batch(2), 0.2
    next(iter(dataset))
    deadline = time.monotonic() + 30
    while any(thread.name.startswith("headrace") for thread in threading.enumerate()) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not any(thread.name.startswith("headrace") for thread in threading.enumerate())
    assert len(server.served) < 150


def test_a_fork_downloads_on_connections_of_its_own(server, remote):
    code = """
        import os, sys, headrace as hr
        dataset = hr.read_tfrecord(sys.argv[1])
        dataset[0]
        if not (child := os.fork()):
            print(dataset[1100]["id"], flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        print(dataset[600]["id"])
    """
    assert run_python(code, f"{server.url}/bucket/shards").stdout == "1100\n600\n"


def test_the_command_shows_and_clears_only_what_is_ours(remote, cache):
    dataset = remote().take(10)
    expected = plain(list(dataset))
    (cache / "notes.txt").write_text("mine")
    assert "Downloads           4.21 MB" in headrace_command("cache")[1]
    assert headrace_command("cache", "--clear")[1].startswith("Freed 4.2")
    assert "Downloads           0 bytes" in headrace_command("cache")[1]
    assert ((cache / "notes.txt").read_text(), plain(list(dataset))) == ("mine", expected)


def test_sizes():
    assert [parse_size(text, "x") for text in ("12", " 1.5 kB", "2GiB", "3m", "1e+9")] == [
        12,
        1500,
        2**31,
        3_000_000,
        10**9,
    ]
    with pytest.raises(ValueError, match="x must be a size such as 50GB"):
        parse_size("half", "x")
    assert [*map(size_text, (0, 999, 999.7, 999_499, 999_999))] == ["0 bytes", "999 bytes", "1 kB", "999 kB", "1 MB"]


@pytest.mark.parametrize("limit", [0.5, 4])
@pytest.mark.parametrize(
    "part", [lambda d: d.shuffle(window=128, seed=0).shard(1, 4), lambda d: d.skip(600).take(300).shuffle(window=128)]
)
def test_a_part_of_the_data_brings_little_more_than_itself(server, remote, monkeypatch, limit, part):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", str(TOTAL * limit))
    assert len(checked_ids(part(remote()))) == RECORDS / 4
    assert server.bytes_sent < 0.45 * TOTAL


def test_a_window_is_measured_against_the_distinct_records(remote, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", str(TOTAL // 2))
    with pytest.raises(ValueError, match="at once, but the cache holds"):
        checked_ids(remote().repeat(4).shuffle(window=900))


def test_compressed_shards_that_fit_only_one_at_a_time(server, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "2.5MB")
    rng = np.random.default_rng(0)
    for shard in range(6):
        write_tar(server.bucket / f"{shard}.tgz", {f"{n}.x": rng.bytes(50_000) for n in range(10)}, "w:gz")
    dataset = hr.read_tar("s3://bucket", storage_options=server.s3_options)
    assert len(list(dataset)) == 60
    with pytest.raises(ValueError, match=r"split\(\) needs .* at once"):
        list(dataset.split(0.9, 0.1)[0])


def test_a_tar_that_grew_within_its_padding_is_scanned_again(server):
    write_tar(server.bucket / "a.tar", {f"{n}.cls": b"1" for n in range(4)})
    storage = Storage(server.s3_options)
    (shard,) = indexing.scanned(storage.shards("s3://bucket/a.tar"), TarIndexer())
    (server.bucket / "headrace.index").write_bytes(Sidecar("tar", {"a.tar": indexing.listed(shard)}).encode())
    assert len(hr.read_tar(f"{server.url}/bucket/")) == 4
    write_tar(server.bucket / "a.tar", {f"{n}.cls": b"1" for n in range(8)})
    assert len(hr.read_tar(f"{server.url}/bucket/")) == 8


def test_ctrl_c_ends_a_scan_that_a_server_holds_up(server, shards):
    (server.bucket / "a").symlink_to(next(shards.glob("*.tfrecord")))
    stalled = threading.Event()
    server.fault = lambda method, path: (stalled.set() or "stall") if method == "GET" else None
    patient = {"client_options": {"read_timeout": "1h"}}
    code = f"import sys, headrace; headrace.read_tfrecord(sys.argv[1], storage_options={patient})"
    scanning = subprocess.Popen([sys.executable, "-c", code, f"{server.url}/bucket/a"], stderr=subprocess.PIPE)
    assert stalled.wait(60)
    scanning.send_signal(signal.SIGINT)
    assert b"KeyboardInterrupt" in scanning.communicate(timeout=50)[1]
