"""MDS, LitData and ArrayRecord from a bucket."""

import json
import shutil

import numpy as np
import pytest
from array_record_files import write_array_records
from chunked_samples import FIXTURES
from support import ids, plain

import headrace as hr


@pytest.mark.parametrize("name", ["mds/merged", "mds/snappy", "litdata/batch", "litdata/zstd-table"])
def test_a_bucket_gives_what_a_disk_does(name, server):
    shutil.copytree(FIXTURES / name, server.bucket / "data")
    reader = hr.read_mds if name.startswith("mds") else hr.read_litdata
    datasets = reader("s3://bucket/data", storage_options=server.s3_options), reader(FIXTURES / name)
    remote, local = (plain(list(dataset.shuffle().batch(8).to_numpy(seed=0))) for dataset in datasets)
    assert remote == local


def test_array_record_is_counted_by_its_index_and_then_downloaded_once(server):
    write_array_records(server.bucket / "data")
    declared = {"id": hr.Feature("int64")}
    dataset = hr.read_array_record("s3://bucket/data", declared, storage_options=server.s3_options)
    assert len(dataset) == 23
    assert not [request for request in server.served if request.size == 2**17]
    assert sorted(ids(dataset.shuffle().batch(4).to_numpy())) == list(range(23))
    assert len([request for request in server.served if request.size == 2**17]) == 2


def test_shuffled_rows_take_a_few_requests(server):
    count = 5000
    offsets = 4 * (count + 2) + 8 * np.arange(count + 1)
    content = np.uint32([count, *offsets]).tobytes() + np.arange(count).tobytes()
    shard = {"format": "mds", "version": 2, "samples": count, "raw_data": {"basename": "a.mds", "bytes": len(content)}}
    shard |= {"column_names": ["id"], "column_encodings": ["int"], "column_sizes": [8]}
    (server.bucket / "a.mds").write_bytes(content)
    (server.bucket / "index.json").write_text(json.dumps({"shards": [shard]}))
    dataset = hr.read_mds(f"{server.url}/bucket")
    assert sorted(ids(dataset.shuffle().batch(100).to_numpy())) == list(range(count))
    assert len([request for request in server.served if request.path.endswith(".mds")]) <= 3
