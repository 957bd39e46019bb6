"""A download is not served once it, or its object, may have changed."""

import os

import numpy as np
import pytest
import slow_server
from support import write_files

import headrace as hr
from headrace._storage import bounded, files, seals


def write_tokens(server, value):
    write_files(server.bucket, {"a.bin": np.full(100_001, value, np.uint16).tobytes()})
    return f"{server.url}/bucket/a.bin"


def distinct(dataset, batch_size=10):
    return np.unique(list(dataset.batch(batch_size).to_numpy("input", threads=0))).tolist()


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_BYTES", 20_000)


@pytest.mark.parametrize("is_made_anew", [True, False])
def test_only_the_changed_part_of_a_download_is_fetched_again(server, cache, is_made_anew):
    dataset = hr.read_tokens(url := write_tokens(server, 300), 100)
    distinct(dataset)
    entry = max(cache.rglob("*[0-9]-*[0-9]"), key=os.path.getsize)
    with entry.open("r+b") as file:
        file.write(bytes(entry.stat().st_size))
    server.served.clear()
    assert distinct(hr.read_tokens(url, 100) if is_made_anew else dataset) == [300]
    assert server.bytes_sent == entry.stat().st_size


@pytest.mark.parametrize("batch_size", [10, 250, 1000])  # How many reads an epoch takes must not matter.
def test_after_a_restart_downloads_are_verified_as_they_are_used(server, monkeypatch, batch_size):
    distinct(hr.read_tokens(url := write_tokens(server, 300), 100))
    read, checksum_of = [], bounded._checksum_of
    monkeypatch.setattr(bounded, "_checksum_of", lambda path: read.append(path) or checksum_of(path))
    monkeypatch.setattr(seals, "_boot", lambda: "another")
    server.served.clear()
    dataset = hr.read_tokens(url, 100)
    assert sum(map(os.path.getsize, read)) < 100_000
    assert (distinct(dataset, batch_size), server.bytes_sent) == ([300], 0)
    assert len(read) == len(set(read))
    assert dataset._plan.cache_demand.is_here


def test_an_object_with_no_etag_and_no_date_is_fetched_once_by_each_dataset(server, monkeypatch):
    send_header = slow_server._Handler.send_header

    def without_versions(handler, name, value):
        if name not in ("ETag", "Last-Modified"):
            send_header(handler, name, value)

    monkeypatch.setattr(slow_server._Handler, "send_header", without_versions)
    for value in (300, 400):
        dataset = hr.read_tokens(write_tokens(server, value), 100)
        assert distinct(dataset) == [value]
        server.served.clear()
        assert (distinct(dataset), server.served) == ([value], [])
