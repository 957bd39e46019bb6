"""HDF5 and Zarr in a bucket."""

import pickle

import h5py
import numpy as np
import pytest
import zarr
from support import plain

import headrace as hr

X = np.random.default_rng(0).integers(0, 99, (600, 20, 20), np.int16)
COLUMNS = {"name": [f"é{row}" for row in range(600)], "x": X, "y": np.arange(600)}


def epoch_of(dataset):
    return plain(list(dataset.select_columns("name", "y").shuffle().batch(300).to_numpy(seed=1)))


def assert_reads_all(dataset):
    (pixels,) = dataset.batch(600).to_numpy("x")
    np.testing.assert_array_equal(pixels, X)
    assert epoch_of(pickle.loads(pickle.dumps(dataset))) == epoch_of(hr.from_arrays(COLUMNS))


@pytest.mark.parametrize("layout", [{}, {"chunks": (10, 5, 20), "compression": "gzip"}])
@pytest.mark.parametrize("cache_limit", ["1GB", "300kB"])
def test_hdf5(server, monkeypatch, layout, cache_limit):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", cache_limit)
    with h5py.File(server.bucket / "a.h5", "w") as file:
        file.create_dataset("x", data=X, **layout)
        file["name"], file["y"] = COLUMNS["name"], COLUMNS["y"]
    dataset = hr.read("s3://bucket/a.h5", storage_options=server.s3_options)
    if cache_limit == "1GB":
        assert_reads_all(dataset)
        assert len(server.served) < 30
    else:
        np.testing.assert_array_equal(np.concatenate(list(dataset.batch(50).to_numpy("x"))), X)


@pytest.mark.parametrize(("version", "layout"), [(2, {}), (3, {"shards": (300, 20, 20)})])
def test_zarr(server, version, layout):
    group = zarr.open_group(server.bucket / "a.zarr", zarr_format=version)
    group.create_array("x", data=X, chunks=(150, 10, 20), **layout)
    group.create_array("y", data=COLUMNS["y"])
    group.create_array("name", shape=600, dtype=str)[:] = COLUMNS["name"]
    assert_reads_all(hr.read("s3://bucket/a.zarr", storage_options=server.s3_options))
    assert len(server.served) < 30
