"""What machines with a cache each download together."""

import numpy as np
import pytest
from support import ids

import headrace as hr


@pytest.mark.parametrize(("machines", "limit"), [(4, "100MB"), (3, "6MB")])
def test_machines_download_each_byte_about_once(server, monkeypatch, tmp_path, machines, limit):
    records = hr.from_arrays({"id": np.arange(256), "data": np.zeros((256, 40_000), np.uint8)})
    records.write_tfrecord(server.bucket)
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", limit)
    seen = []
    for machine in range(machines):
        monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / f"machine{machine}"))
        dataset = hr.read_tfrecord("s3://bucket/", storage_options=server.s3_options).shuffle(window=128)
        seen += ids(dataset.batch(8).to_numpy(rank=machine, world_size=machines))
    assert sorted(seen) == list(range(256))
    assert server.bytes_sent < 1.1 * 256 * 40_000
