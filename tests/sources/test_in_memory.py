"""`from_arrays`, `from_sequence` and `from_source`."""

import time
from collections import namedtuple

import numpy as np
import pytest
import torch
from PIL import Image
from support import ids, numbers, picture, plain

import headrace as hr

CUBE = np.arange(5 * 4 * 6, dtype=np.int32).reshape(5, 4, 6)


@pytest.mark.parametrize(
    "array",
    [
        CUBE,
        CUBE[::-1, ::2],
        np.asfortranarray(CUBE),
        CUBE.astype(">f8"),
        CUBE > 9,
        CUBE[:, :0],
        CUBE[:, 0, 0],
        torch.tensor(CUBE),
    ],
    ids=["plain", "strided", "fortran", "big-endian", "bool", "empty rows", "scalars", "tensor"],
)
def test_arrays_of_any_layout(array):
    expected = np.asarray(array)[[3, 0, 3]]
    batch = next(iter(hr.from_arrays({"x": array}).subset([3, 0, 3]).batch(3).to_torch()))
    dtype = "int64" if expected.ndim == 1 else expected.dtype.name  # Single integers are widened for torch.
    assert plain(batch["x"]) == plain(expected.astype(dtype))


def test_text_bytes_lists_and_ragged():
    columns = {
        "text": np.array(["a", "bé"]),
        "bytes": [b"\0", b""],
        "words": [["x"], []],
        "objects": [None, {"a": 1}],
        "tokens": [[], [1, 2]],
        "ragged": hr.Ragged([1.0, 2.0, 3.0], [0, 1, 3]),
    }
    batch = hr.from_arrays(columns).batch(2)[0]
    assert [batch[name] for name in ("text", "bytes", "words", "objects")] == [list(c) for c in columns.values()][:4]
    assert (batch["tokens"].values.dtype, batch["tokens"].offsets.tolist()) == (np.int64, [0, 0, 2])
    assert batch["ragged"].tolist() == [[1], [2, 3]]


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "'a': 2, 'b': 1"),
        (CUBE, "takes a mapping"),
        ({}, "takes a mapping"),
        ({"a": 3}, "single"),
    ],
)
def test_unusable_arrays_are_refused(mapping, message):
    with pytest.raises((TypeError, ValueError), match=message):
        hr.from_arrays(mapping)


def test_a_function_cannot_change_the_source():
    def clear(sample):
        sample["x"][...] = 0
        return sample

    arrays, items = np.ones((4, 2)), [{"x": np.ones(n)} for n in (1, 2)]
    list(hr.from_arrays({"x": arrays}).map(clear).batch(2))
    list(hr.from_sequence(items).map(clear).batch(2))
    assert arrays.all()
    assert all(item["x"].all() for item in items)


@pytest.mark.parametrize(
    ("items", "names", "expected"),
    [
        ([{"a": 1, "b": "x"}], None, {"a": 1, "b": "x"}),
        ([{"a": 1, "b": "x"}], ["b"], {"b": "x"}),
        ([(1, "x")], None, {"item_0": 1, "item_1": "x"}),
        ([[1, "x"]], ("a", "b"), {"a": 1, "b": "x"}),
        ([namedtuple("Pair", "a b")(1, "x")], None, {"a": 1, "b": "x"}),
        (range(7, 9), None, {"item": 7}),
        (["x"], "text", {"text": "x"}),
    ],
)
def test_items_become_columns(items, names, expected):
    assert hr.from_sequence(items, names)[0] == expected


def test_a_torch_dataset_of_pil_images_and_tensors():
    class Photos(torch.utils.data.Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return Image.fromarray(picture(4, 5, seed=index)), torch.tensor(index)

    dataset = hr.from_sequence(Photos(), ("image", "label"))
    assert dataset.schema == {"image": hr.Feature("uint8", (4, 5, 3)), "label": hr.Feature("int64")}
    images, labels = next(iter(dataset.batch(3).to_numpy(("image", "label"))))
    assert (images[2] == picture(4, 5, seed=2)).all()
    assert labels.tolist() == [0, 1, 2]


def test_an_item_of_another_form_is_named():
    with pytest.raises(hr.RecordError, match=r"record 2: .*one value for each"):
        list(hr.from_sequence([(1, 2), (3, 4), (5, 6, 7)]))


def test_a_sequence_that_is_not_thread_safe_can_take_turns():
    class SeeksThenReads:
        def __len__(self):
            return 40

        def __getitem__(self, index):
            self.position = index
            time.sleep(0.0005)
            return self.position

    dataset = hr.from_sequence(SeeksThenReads(), "id", concurrent=False)
    assert ids(dataset.batch(8).to_numpy(threads=4)) == list(range(40))


class Counting(hr.Source):
    schema = {"id": hr.Feature("int64"), "other": hr.Feature("int64")}  # noqa: RUF012
    fingerprint = "counting"

    def __init__(self, length):
        self.length, self.asked, self.buffer = length, set(), np.empty(10**5, np.int64)

    def read(self, ids, columns):
        self.asked.update(columns)
        self.buffer[: len(ids)] = ids
        return dict.fromkeys(columns, self.buffer[: len(ids)])


def test_a_source_is_asked_only_for_used_columns_and_may_reuse_its_buffer():
    source = Counting(100)
    assert np.concatenate(list(hr.from_source(source).batch(8).to_numpy("id", threads=1))).tolist() == list(range(100))
    assert source.asked == {"id"}


def test_a_trillion_records_shuffle_split_and_resume_at_once():
    train, _ = hr.from_source(Counting(10**12)).split(0.9, 0.1)
    loader = train.shuffle().batch(4).to_numpy(threads=1)
    loader.seek(len(loader) - 1)
    last = ids(loader)
    assert len(set(last)) == 4
    assert all(10**6 < id < 10**12 for id in last)


def test_a_source_that_returns_too_few_rows_is_named():
    source = Counting(5)
    source.read = lambda ids, columns: {"id": ids[1:]}
    with pytest.raises(ValueError, match=r"Counting\.read must return the column 'id'"):
        hr.from_source(source)[0]


def test_lists_in_a_sample_are_the_functions_own():
    items = [{"words": ["a"], "meta": {"seen": []}}]

    def extend(sample):
        sample["words"].append("end")
        sample["meta"]["seen"].append(1)
        return sample

    for dataset in (hr.from_sequence(items), hr.from_arrays({name: [value] for name, value in items[0].items()})):
        assert dataset.map(extend)[0] == dataset.map(extend)[0] == {"words": ["a", "end"], "meta": {"seen": [1]}}


def test_users_code_may_reuse_its_buffer():
    buffer = np.zeros(1, np.int64)

    def fill(value):
        buffer[0] = value
        return buffer

    class Reusing:
        __len__, __getitem__ = lambda self: 9, lambda self, index: fill(index)

    counting = hr.from_arrays({"id": np.arange(9)})
    for dataset in (
        hr.from_sequence(Reusing(), "id"),
        counting.transform("id", fill),
        counting.map(lambda s: {"id": fill(s["id"])}),
    ):
        assert ids(dataset.batch(9).to_numpy(threads=0)) == list(range(9))


def test_unsigned_hashes_are_not_rounded():
    hashes = [2**63 + 12345, 1234567890123456789]
    for dataset in (hr.from_arrays({"id": hashes}), hr.from_sequence(hashes, "id"), hr.from_sequence([hashes], "id")):
        assert ids(dataset.batch(2)) == hashes


def test_a_sequence_that_opens_a_file_is_read_in_turns(tmp_path):
    (tmp_path / "bytes").write_bytes(bytes(range(60)))

    class OpensLazily:
        file = None

        def __len__(self):
            return 60

        def __getitem__(self, index):
            self.file = self.file or (tmp_path / "bytes").open("rb")
            self.file.seek(index)
            time.sleep(0.0005)
            return self.file.read(1)[0]

    wrapped = torch.utils.data.Subset(OpensLazily(), range(60))
    assert ids(hr.from_sequence(wrapped, "id").batch(8).to_numpy(threads=4)) == list(range(60))
    wrapped.dataset.file.close()


def test_a_key_that_the_first_item_lacks_is_not_dropped_silently():
    with pytest.raises(hr.RecordError, match=r"record 1: .*\['a', 'b'\]"):
        list(hr.from_sequence([{"a": 1}, {"a": 2, "b": 3}]))


class Counted:
    def __init__(self):
        self.singles = self.batches = 0

    def __len__(self):
        return 40

    def __getitem__(self, index):
        self.singles += 1
        return {"id": index}

    def __getitems__(self, indices):
        self.batches += 1
        return [{"id": index} for index in indices]


def test_a_batched_getter_is_used_unless_a_subclass_has_outgrown_it():
    class Doubled(Counted):
        def __getitem__(self, index):
            return {"id": 2 * index}

    class Collating(Counted):
        def __getitems__(self, indices):
            return {"id": np.array(indices)}

    counted = Counted()
    assert ids(hr.from_sequence(counted, "id").batch(20).to_numpy(threads=0)) == list(range(40))
    assert (counted.singles, counted.batches) == (0, 2)
    assert ids(hr.from_sequence(Doubled()).batch(20)) == list(range(0, 80, 2))
    assert ids(hr.from_sequence(Collating()).batch(20)) == list(range(40))


def test_a_hugging_face_data_set_is_read_many_rows_at_a_time(monkeypatch):
    import datasets

    asked, rows = [], datasets.Dataset.from_dict({"id": range(60)})
    getter = datasets.Dataset.__getitems__
    monkeypatch.setattr(datasets.Dataset, "__getitems__", lambda self, ids: asked.append(len(ids)) or getter(self, ids))
    assert ids(hr.from_sequence(rows).shuffle().batch(30).to_numpy(threads=0)) == ids(numbers(60).shuffle())
    assert asked == [30, 30]
    centred = rows.with_transform(lambda batch: {"id": [id - min(batch["id"]) for id in batch["id"]]})
    assert ids(hr.from_sequence(centred).batch(30)) == [0] * 60


def test_deep_lake_is_asked_for_whole_chunks():
    """A stand-in with the interface of Deep Lake 3.9, which reports its usage and so is not installed for tests."""
    asked = []

    class Tensor(list):
        def numpy(self, aslist, fetch_chunks):
            asked.append((len(self), fetch_chunks))
            return [np.array([value]) for value in self]

    class View(list):
        __module__ = "deeplake.core.dataset"
        tensors = property(lambda self: {"id": Tensor(self), "text": Tensor(map(str, self))})

        def __getitem__(self, indices):
            return View(list(self)[index] for index in indices)

    batch = hr.from_sequence(View(range(9))).batch(9)[0]
    assert (batch["id"].ravel().tolist(), batch["text"], asked[-1]) == (list(range(9)), list("012345678"), (9, True))
