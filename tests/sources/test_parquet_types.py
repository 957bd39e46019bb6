"""Tensors, times and nulls in Parquet, and files whose columns differ."""

import datetime
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace._sources.parquet import grouped

VALUES = np.arange(48, dtype=np.float32).reshape(2, 2, 3, 4)


def read(folder, *tables, **options):
    for number, table in enumerate(tables):
        pq.write_table(pa.table(table), folder / f"{number}.parquet", **options)
    return hr.read_parquet([folder / f"{number}.parquet" for number in range(len(tables))])


def extension(name, metadata, values):
    """As the column of a library that is not imported looks."""
    field = pa.field("x", values.type, metadata={"ARROW:extension:name": name, "ARROW:extension:metadata": metadata})
    return pa.table([values], schema=pa.schema([field]))


def column(dataset, name="x"):
    return [value.tolist() if hasattr(value, "tolist") else value for value in dataset.to_numpy(name, threads=0)]


@pytest.mark.parametrize("permutation", [None, [0, 2, 1], [2, 0, 1]])
def test_arrows_tensors_keep_their_shape(tmp_path, permutation):
    kind = pa.fixed_shape_tensor(pa.float32(), (2, 3, 4), permutation=permutation)
    tensors = pa.ExtensionArray.from_storage(kind, pa.FixedSizeListArray.from_arrays(VALUES.ravel(), 24))
    expected = VALUES.transpose(0, *(1 + axis for axis in permutation or range(3)))
    dataset = read(tmp_path, {"x": tensors, "several": pa.ListArray.from_arrays([0, 0, 2], tensors)})
    assert dataset.schema["x"] == hr.Feature("float32", expected.shape[1:])
    np.testing.assert_array_equal(dataset.batch(2)[0]["x"], expected, strict=True)
    assert column(dataset, "several") == [[], expected.tolist()]


ARRAY_3D = "datasets.features.features.Array3DExtensionType"


@pytest.mark.parametrize("first", [2, None])
def test_hugging_faces_arrays_keep_their_shape(tmp_path, first):
    values = pa.array(VALUES.tolist(), pa.list_(pa.list_(pa.list_(pa.float32()))))
    dataset = read(tmp_path, extension(ARRAY_3D, json.dumps([[first, 3, 4], "float32"]), values))
    assert dataset.schema == {"x": hr.Feature("float32", (first, 3, 4))}
    np.testing.assert_array_equal(dataset[1]["x"], VALUES[1], strict=True)


def test_a_tensor_that_lacks_values_is_named(tmp_path):
    values = pa.array([[1, 2, 3, 4], [5, 6, 7]], pa.large_list(pa.int8()))
    dataset = read(tmp_path, extension("ray.data.arrow_tensor_v2", "[2, 2]", values))
    assert dataset[0]["x"].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(hr.RecordError, match=r"record 1, column 'x'.*has 3 values, and its shape needs 4"):
        dataset[1]


@pytest.mark.parametrize("stored_schema", [False, True])
def test_int96_times_neither_wrap_nor_lose_nanoseconds(tmp_path, stored_schema):
    far = [datetime.datetime(9999, 12, 31), None, datetime.datetime(1, 1, 2, 3, 4, 5, 6)]
    fine = pd.Timestamp("2020-01-01 00:00:00.000000001")
    tables = [
        {"x": pa.array(far, pa.timestamp("us")), "many": pa.array([far] * 3, pa.list_(pa.timestamp("us")))},
        {"x": pa.array([fine], pa.timestamp("ns")), "many": pa.array([[fine]], pa.list_(pa.timestamp("ns")))},
    ]
    dataset = read(tmp_path, *tables, use_deprecated_int96_timestamps=True, store_schema=stored_schema)
    assert dataset.subset([3, 0, 1, 2]).batch(4)[0] == {"x": [fine, *far], "many": [[fine], far, far, far]}


def test_times_that_python_cannot_hold(tmp_path):
    times = pa.array([0, 2**60], pa.timestamp("us"))
    days = pa.array([0, 2**30], pa.date32())
    dataset = read(tmp_path, {"x": times, "day": days, "many": pa.ListArray.from_arrays([0, 1, 2], times)})
    assert dataset.select_columns("x", "day").batch(2)[0] == {
        "x": [datetime.datetime(1970, 1, 1), np.datetime64(2**60, "us")],
        "day": [datetime.date(1970, 1, 1), np.datetime64(2**30, "D")],
    }
    with pytest.raises(hr.RecordError, match="record 1, column 'many'"):
        dataset.batch(2)[0]


def test_a_null_integer_is_none_and_leaves_the_others_exact(tmp_path):
    dataset = read(tmp_path, {"x": [2**62 + 1, None, 3], "flag": [None, True, False]})
    assert (column(dataset), column(dataset, "flag")) == ([2**62 + 1, None, 3], [None, True, False])
    known = dataset.select_columns("x").filter(lambda sample: sample["x"] is not None)
    np.testing.assert_array_equal(next(iter(known.batch(2)))["x"], np.array([2**62 + 1, 3]), strict=True)


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize(
    ("empty", "full", "null"),
    [
        (None, ["a"], None),
        (None, [7], None),
        ([None], [True], None),
        ([None], [[1, 2]], []),
        ([[]], [[1, 2]], []),
        ([[]], [["a"]], []),
        ([None], [datetime.date(2020, 1, 1)], None),
        (pa.array([None], pa.float64()), ["a"], None),
        (pa.array([None], pa.string()), [7], None),
    ],
    ids=str,
)
def test_a_column_that_one_file_lacks_or_has_no_values_of(tmp_path, empty, full, null, is_first):
    tables = [{"id": [0]} if empty is None else {"id": [0], "x": empty}, {"id": [1], "x": full}]
    order = 1 if is_first else -1
    assert column(read(tmp_path, *tables[::order])) == [null, *full][::order]


def test_structs_and_files_that_are_null_throughout_a_file(tmp_path, monkeypatch, cache):
    monkeypatch.setattr(grouped, "memory_state", lambda: (0, 0))
    image = {"bytes": b"pixels", "path": "a.png"}
    dataset = read(tmp_path, {"a": [None], "image": [None]}, {"a": [{"b": 0.5}], "image": [image]})
    assert dataset[1] == {"a/b": 0.5, "image": b"pixels"}
    np.testing.assert_array_equal(column(dataset, "a/b"), [np.nan, 0.5])
    with pytest.raises(hr.RecordError, match=r"0\.parquet, record 0, column 'image': it is null"):
        dataset[0]


def test_lists_of_different_writers_share_a_batch(tmp_path):
    dataset = read(tmp_path, {"x": [[1]]}, {"x": pa.array([[2, 3]], pa.large_list(pa.int64()))})
    assert dataset.batch(2)[0]["x"].tolist() == [[1], [2, 3]]


def test_a_file_of_another_table_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"0\.parquet and .*1\.parquet have no column in common"):
        read(tmp_path, {"text": ["a"]}, {"url": ["b"]})
