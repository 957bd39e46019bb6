"""A sample that lacks a value can be looked at, but spoils a batch like a damaged one."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import write_tar

import headrace as hr


def tar(folder):
    members = [(f"{number}.{field}", b"%d" % number) for number in range(6) for field in ("id", "cls")]
    members.remove(("3.cls", b"3"))
    return hr.read_tar(write_tar(folder / "a.tar", members)), "it lacks this column"


def parquet(folder):
    pq.write_table(pa.table({"id": range(6), "cls": [0, 1, 2, None, 4, 5]}), folder / "a.parquet")
    return hr.read_parquet(folder / "a.parquet"), "it is null"


@pytest.mark.parametrize("make", [tar, parquet])
def test_on_error_covers_it(tmp_path, make):
    dataset, cause = make(tmp_path)
    assert dataset[3].get("cls") is None
    with pytest.raises(hr.RecordError, match=f"record 3.*column 'cls': {cause}"):
        list(dataset.batch(2))
    for size in (1, 2, 6):
        batches = list(dataset.batch(size).to_numpy(on_error="mask"))
        assert all(batch["cls"].tolist() == batch["id"].tolist() for batch in batches)
        assert [id for batch in batches for id in batch["id"][batch["valid"]]] == [0, 1, 2, 4, 5]
    (ids,) = dataset.batch(6).to_numpy("id", on_error="replace")
    assert ids.tolist() == list(range(6))


@pytest.mark.parametrize("make", [tar, parquet])
def test_a_function_may_fill_it_in(tmp_path, make):
    filled = make(tmp_path)[0].map(lambda sample: {"cls": -1 if sample.get("cls") is None else sample["cls"]})
    (labels,) = filled.batch(6).to_numpy("cls", on_error="replace")
    assert labels.tolist() == [0, 1, 2, -1, 4, 5]


@pytest.mark.parametrize("name", ["cls", "renamed"])
def test_a_null_that_a_function_passes_on_makes_no_list_of_its_batch(tmp_path, name):
    batches = parquet(tmp_path)[0].map(lambda sample: {name: sample["cls"]}).batch(6)
    with pytest.raises(hr.RecordError, match="record 3, column 'cls': it is null"):
        list(batches)
    (labels,) = batches.to_numpy(name, on_error="replace")
    assert labels.dtype == "int64"
