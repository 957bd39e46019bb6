"""`from_arrays` on data frames, tuples, HDF5 and Zarr."""

import pickle
from collections import namedtuple

import h5py
import numpy as np
import pandas
import polars
import pytest
import zarr
from support import plain

import headrace as hr
from headrace._sources.lazy import choice, chunked

X = np.arange(40 * 6, dtype=np.int16).reshape(40, 2, 3)


@pytest.fixture(autouse=True)
def _small_arrays_stay_stored(monkeypatch):
    monkeypatch.setattr(choice, "_SMALLEST_LAZY_BYTES", 0)
    monkeypatch.setattr(chunked, "_BYTES_WORTH_A_CALL", 0)


@pytest.fixture(params=["ample", "scarce"])
def _memory(request, monkeypatch):
    if request.param == "scarce":
        monkeypatch.setattr(choice, "memory_state", lambda: (1600, 1600))


def epoch_of(dataset):
    return plain(list(dataset.shuffle().batch(16).to_numpy(seed=1, threads=2)))


def is_lazy(dataset):
    return isinstance(dataset._node.source.whole_column("x"), choice.LazyColumn)


def test_frames_and_tuples_give_rows_by_position():
    columns = {"x": np.float32([1, 2, 3]), "name": ["a", "b", "c"]}
    expected = epoch_of(hr.from_arrays(columns))
    frame = pandas.DataFrame(columns, index=[2, 0, 1]).astype({"name": "category"})
    assert epoch_of(hr.from_arrays(frame)) == expected
    assert epoch_of(hr.from_arrays(polars.DataFrame(columns))) == expected
    assert epoch_of(hr.from_arrays((frame["x"], frame["name"]), ("x", "name"))) == expected
    assert epoch_of(hr.from_arrays(namedtuple("Data", "x name")(**columns))) == expected
    assert list(hr.from_arrays((X, X)).schema) == ["item_0", "item_1"]
    assert list(hr.from_arrays(frame, names="name").schema) == ["name"]
    with pytest.raises(ValueError, match="each of the 2 arrays"):
        hr.from_arrays((X, X), "x")
    with pytest.raises(ValueError, match="'x' holds Python objects"):
        hr.from_arrays(polars.DataFrame({"x": [object()]}))


LAYOUTS = {
    "contiguous": (X, {}),
    "big-endian": (X.astype(">f4"), {}),
    "booleans": (X % 3 == 0, {}),
    "gzip": (X, {"chunks": (7, 1, 3), "compression": "gzip", "shuffle": True}),
    "lzf by column": (X.astype(">i4"), {"chunks": (40, 1, 1), "compression": "lzf"}),
}


@pytest.mark.usefixtures("_memory")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_hdf5_reads_as_if_it_were_loaded_even_after_it_is_closed(tmp_path, layout):
    values, options = LAYOUTS[layout]
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.create_dataset("x", data=values, **options)
    with h5py.File(tmp_path / "a.h5") as file:
        dataset = hr.from_arrays(file)
    loaded = hr.from_arrays({"x": values})
    assert is_lazy(dataset)
    assert epoch_of(dataset) == epoch_of(pickle.loads(pickle.dumps(dataset))) == epoch_of(loaded)
    assert dataset._node.source.fingerprint == loaded._node.source.fingerprint  # Saved states go on.


@pytest.mark.parametrize("locking", [None, False, True])
def test_hdf5_of_varying_lengths_while_the_file_is_open(tmp_path, locking):
    rows = [np.arange(row % 5, dtype=np.uint8) for row in range(40)]
    texts = [f"é{row}" for row in range(40)]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.array(rows, object), dtype=h5py.vlen_dtype(np.uint8))
        file["text"] = texts
        assert not is_lazy(hr.from_arrays(file))  # It may yet change.
        assert hr.from_arrays(file)[1]["text"] == "é1"
    with h5py.File(tmp_path / "a.h5", locking=locking) as file:
        dataset = hr.from_arrays(file)
        assert is_lazy(dataset)
        assert epoch_of(dataset) == epoch_of(hr.from_arrays({"text": texts, "x": rows}))
        as_stored = hr.from_arrays({name: array[:] for name, array in file.items()})
        assert dataset._node.source.fingerprint == as_stored._node.source.fingerprint


def test_a_damaged_chunk_is_named_and_a_changed_file_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        stored = file.create_dataset("x", data=X, chunks=(8, 2, 3), compression="gzip")
        stored.id.write_direct_chunk((8, 0, 0), b"no gzip")
    with h5py.File(tmp_path / "a.h5") as file:
        dataset = hr.from_arrays(file)
    assert (dataset[7]["x"] == X[7]).all()
    with pytest.raises(hr.RecordError, match=r"record 9, column 'x': .*chunk is damaged"):
        dataset[9]
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["more"] = X
    with pytest.raises(hr.ReadError, match="changed after"):
        dataset[20]


@pytest.mark.usefixtures("_memory")
@pytest.mark.parametrize("options", [{"zarr_format": 2}, {"shards": (20, 2, 3)}])
def test_zarr(tmp_path, options):
    array = zarr.create_array(tmp_path, data=X, chunks=(10, 2, 3), **options)
    dataset = hr.from_arrays({"x": array})
    assert is_lazy(dataset)
    assert epoch_of(pickle.loads(pickle.dumps(dataset))) == epoch_of(hr.from_arrays({"x": X}))


def test_each_chunk_of_a_zarr_group_is_decoded_once_and_only_if_needed(tmp_path, monkeypatch):
    group = zarr.open_group(tmp_path)
    group.create_array("x", data=X, chunks=(16, 2, 3))
    names = [f"é{row}" for row in range(40)]
    group.create_array("name", shape=40, dtype=str, chunks=20)[:] = names
    dataset = hr.from_arrays(group)
    starts, read = [], zarr.Array.__getitem__
    monkeypatch.setattr(zarr.Array, "__getitem__", lambda array, rows: starts.append(rows.start) or read(array, rows))
    dataset.select_columns("x")[17]
    assert starts == [16]
    assert epoch_of(dataset) == epoch_of(dataset) == epoch_of(hr.from_arrays({"name": names, "x": X}))
    assert sorted(starts) == [0, 0, 16, 20, 32]
