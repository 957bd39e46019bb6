"""Tables, iterators that rewind, and data sets that open their files late."""

import io
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import ids

import headrace as hr
from headrace._engine.backends.parcel import unpacked
from headrace._engine.backends.task import Work

COLUMNS = {"id": [2**60 + 1, 5, 7], "text": ["a", None, "c"], "score": [0.5, None, 1.0]}


@pytest.mark.parametrize(
    "table",
    [
        pa.table(COLUMNS),
        pa.record_batch(COLUMNS),
        pd.DataFrame(COLUMNS, index=[2, 0, 9]),
        pd.DataFrame(COLUMNS).convert_dtypes(),
    ],
)
def test_a_table_gives_its_rows(table):
    batch = hr.from_sequence(table).batch(3)[0]
    assert (batch["id"].tolist(), batch["text"]) == (COLUMNS["id"], COLUMNS["text"])
    np.testing.assert_array_equal(batch["score"], [0.5, np.nan, 1.0])
    assert hr.from_sequence(table, "text")[2] == {"text": "c"}


def test_arrows_lists_and_tensors_keep_their_dtype_and_shape():
    tensors = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    lists = pa.array([[1], [2, 3]], pa.list_(pa.int16()))
    row = hr.from_sequence(pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors), "y": lists}))[1]
    np.testing.assert_array_equal(row["x"], tensors[1], strict=True)
    np.testing.assert_array_equal(row["y"], np.array([2, 3], np.int16), strict=True)


@pytest.mark.parametrize("column", [pd.Series([4, 5, 6], index=[2, 0, 1]), pa.chunked_array([[4], [5, 6]])])
def test_one_column_goes_by_position(column):
    assert ids(hr.from_sequence(column, "id").batch(2)) == [4, 5, 6]


class Rewinding:
    def __iter__(self):
        self.left = list(range(6))
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        return {"id": self.left.pop(0)}


def test_an_iterator_that_rewinds_serves_every_epoch():
    loader = hr.from_iterable(Rewinding()).batch(2).to_numpy()
    assert ids([next(iter(loader))]) == [0, 1]
    assert [ids(loader) for _ in range(3)] == [list(range(6))] * 3
    assert ids(hr.from_iterable(Rewinding()).skip(1).repeat(2).batch(2)) == [1, 2, 3, 4, 5] * 2


def test_two_loaders_cannot_share_its_position():
    dataset = hr.from_iterable(Rewinding()).batch(2)
    with pytest.raises(RuntimeError, match="another loader has rewound it"):
        list(zip(dataset.to_numpy(threads=0), dataset.to_numpy(threads=0), strict=True))


def test_one_that_only_seems_to_rewind_is_refused():
    class Counting(Rewinding):
        def __init__(self):
            self.left, self.passes = [0, 1], 0

        def __iter__(self):
            self.passes += 1
            return self

    loader = hr.from_iterable(Counting()).batch(2).to_numpy()
    assert ids(loader) == [0, 1]
    with pytest.raises(RuntimeError, match="does not rewind"):
        ids(loader)


class OpensLate:
    def __init__(self, path):
        self.path, self.is_open, self.handles, self.scale = path, False, {}, 1

    def __len__(self):
        return 3

    def __getitem__(self, index):
        if not self.is_open:
            self.is_open, self.lock = True, threading.Lock()
        if index not in self.handles:
            self.handles[index] = io.FileIO(self.path)
        self.handles[index].seek(index)
        return {"id": self.scale * self.handles[index].read(1)[0]}


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_what_a_look_opened_is_not_sent_to_workers(tmp_path):
    (tmp_path / "data").write_bytes(bytes([3, 4, 5]))
    items = OpensLate(tmp_path / "data")
    dataset = hr.from_sequence(items).batch(3)
    assert ids(dataset) == [3, 4, 5]
    items.scale = 2
    sent = unpacked(Work(dataset._plan, "raise", False).parcel(note_sharing=lambda: None)).plan.root.source.items
    assert vars(sent) == {"path": tmp_path / "data", "is_open": False, "handles": {}, "scale": 2}
    assert ids(dataset) == [6, 8, 10]
    for handle in items.handles.values():
        handle.close()
