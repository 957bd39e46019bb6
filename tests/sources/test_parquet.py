import datetime

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support import ids, numbers, picture, plain, shared_files

import headrace as hr
import headrace.transforms as T
from headrace._sources.parquet import grouped, source


@pytest.fixture(params=["in memory", "in the cache folder"])
def _kept(request, monkeypatch, cache):
    if request.param != "in memory":
        monkeypatch.setattr(grouped, "memory_state", lambda: (0, 0))


def written(path, row_group_size=2, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=row_group_size)
    return hr.read_parquet(path)


def as_python(value):
    return value.tolist() if hasattr(value, "tolist") else value


@pytest.mark.usefixtures("_kept")
@pytest.mark.parametrize("path", shared_files("croissant/*.parquet"))
def test_the_corpus_reads_as_pyarrow_reads_it(path):
    assert [{name: as_python(v) for name, v in row.items()} for row in hr.read_parquet(path)] == pq.read_table(
        path
    ).to_pylist()


@pytest.mark.usefixtures("_kept")
@pytest.mark.parametrize(
    ("array", "feature"),
    [
        (pa.array([1, 2**63, 3], pa.uint64()), hr.Feature("uint64")),
        (pa.array([True, False, True]), hr.Feature("bool")),
        (pa.array([0.5, 1, 2], pa.float32()), hr.Feature("float32")),
        (pa.array(["é", None, ""]), hr.Feature(str)),
        (pa.array(["a", "b", "a"]).dictionary_encode(), hr.Feature(str)),
        (pa.array([b"", b"\0", b"abc"]), hr.Feature(bytes)),
        (pa.array([b"ab", b"cd", b"ef"], pa.binary(2)), hr.Feature(bytes)),
        (pa.array([[1], [], [2, 3]], pa.large_list(pa.int16())), hr.Feature("int16", (None,))),
        (pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float64(), 2)), hr.Feature("float64", (2,))),
        (pa.array([[[1, 2]], [], [[3, 4], [5, 6]]], pa.list_(pa.list_(pa.int8(), 2))), hr.Feature("int8", (None, 2))),
        (pa.array([[[1], []], [], [[2, 3]]]), hr.Feature("int64", (None, None))),
        (pa.array([[[[1, 2], [3]]], [[[4]]], []]), hr.Feature("int64", (None, None, None))),
        (pa.array([["a"], [], ["b", "c"]]), hr.Feature(str, (None,))),
        (pa.array([[{"a": 1, "b": "x"}], [], []]), hr.Feature(object, None)),
        (pa.array([datetime.date(2020, 1, day) for day in (1, 2, 3)]), hr.Feature(object, None)),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_types(tmp_path, array, feature):
    dataset = written(tmp_path / "t", x=array)
    assert dataset.schema == {"x": feature}
    assert as_python(dataset.subset([2, 0, 1, 2]).batch(4)[0]["x"]) == array.take([2, 0, 1, 2]).to_pylist()
    if not array.null_count:
        dataset.write_tfrecord(tmp_path / "out")
        assert plain(list(hr.read_tfrecord(tmp_path / "out"))) == plain(list(dataset))


def test_structs_are_flattened_and_names_may_hold_dots(tmp_path):
    dataset = written(tmp_path / "t", **{"a": [{"b": 1, "c": {"d": "x"}}], "a.b": [2]})
    assert dataset[0] == {"a/b": 1, "a/c/d": "x", "a.b": 2}


def test_nulls(tmp_path):
    dataset = written(tmp_path / "t", f=[1.0, None, 2.0], l=[[1], None, [2]], n=[[], [1], [1, None]])
    batch = dataset.select_columns("f", "l").batch(3)[0]
    assert (np.isnan(batch["f"]).tolist(), batch["l"].tolist()) == ([False, True, False], [[1], [], [2]])
    with pytest.raises(hr.RecordError, match="record 2, column 'n': it is null"):
        dataset.select_columns("n").batch(3)[0]


def test_what_hugging_face_writes(tmp_path):
    features = datasets.Features(
        image=datasets.Image(), label=datasets.ClassLabel(names=["cat", "dog"]), grid=datasets.Array2D((2, 2), "int32")
    )
    columns = {
        "image": [Image.fromarray(picture(8, 9, seed=n)) for n in range(2)],
        "label": [1, 0],
        "grid": [[[1, 2], [3, 4]]] * 2,
    }
    datasets.Dataset.from_dict(columns, features).to_parquet(tmp_path / "t")
    dataset = hr.read_parquet(tmp_path / "t").transform("image", T.DecodeImage())
    assert (dataset.classes, dataset[1]["label"], dataset[1]["grid"].tolist()) == (["cat", "dog"], 0, [[1, 2], [3, 4]])
    assert np.array_equal(dataset[1]["image"], picture(8, 9, seed=1))


@pytest.mark.usefixtures("_kept")
def test_a_shuffle_decodes_each_row_group_once_and_only_the_columns_in_use(tmp_path, monkeypatch):
    for part in range(2):
        written(tmp_path / f"{part}.parquet", 10, id=range(100 * part, 100 * part + 100), other=["x"] * 100)
    decoded, decode = [], source.ParquetSource._decode
    monkeypatch.setattr(source.ParquetSource, "_decode", lambda *a: decoded.append(a[1:]) or decode(*a))
    loader = hr.read_parquet(tmp_path / "*.parquet").select_columns("id").shuffle().batch(8).to_numpy(threads=3)
    assert [ids(loader) for _ in range(2)] == [ids(numbers(200).shuffle().to_numpy(epoch=epoch)) for epoch in range(2)]
    assert sorted(decoded) == [("id", group) for group in range(20)]


def test_row_groups_that_do_not_fit_are_refused_under_a_shuffle_and_read_in_order(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(grouped, "memory_state", lambda: (0, 0))
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "400kB")
    blobs = [np.random.default_rng(n).bytes(5000) for n in range(300)]
    dataset = written(tmp_path / "t", 10, x=blobs)
    assert plain(list(dataset.to_numpy("x"))) == blobs
    with pytest.raises(ValueError, match="row groups are read whole"):
        list(dataset.shuffle())


def test_bad_files_are_named(tmp_path):
    written(tmp_path / "a", x=[1])
    written(tmp_path / "b", x=["one"])
    with pytest.raises(ValueError, match=r"/a and .*/b differ in the columns \['x'\]"):
        hr.read_parquet([tmp_path / "a", tmp_path / "b"])
    content = (tmp_path / "a").read_bytes()
    (tmp_path / "cut").write_bytes(content[:-9])
    with pytest.raises(ValueError, match="cut is damaged or not Parquet"):
        hr.read_parquet(tmp_path / "cut")
    (tmp_path / "flipped").write_bytes(content[:4] + b"\xff" * 12 + content[16:])
    with pytest.raises(hr.RecordError, match=r"flipped, record 0.*row group is damaged"):
        hr.read_parquet(tmp_path / "flipped")[0]
