"""`read_arrow` against the files of pyarrow, Polars and Hugging Face."""

import datetime
import decimal
import json
import pickle

import datasets
import numpy as np
import polars
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import encoded, picture, plain

import headrace as hr
from headrace._api.formats.detection import detect
from headrace._cli.commands.verify import Verification
from headrace._sources.parquet import grouped

ROWS = 19


def cycled(*values, kind=None):
    return pa.array([values[row % len(values)] for row in range(ROWS)], kind)


TABLE = pa.table(
    {
        "id": np.arange(ROWS),
        "small": cycled(1, -2, 3, kind=pa.int8()),
        "gaps": cycled(1, None, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12),
        "half": np.arange(ROWS, dtype=np.float16),
        "score": cycled(0.5, 2.0),
        "flag": cycled(True, False, False),
        "text": cycled("", "é", None, "longer than twelve bytes"),
        "wide": cycled("a", "bc", kind=pa.large_string()),
        "blob": cycled(b"", b"\0\1", b"x" * 40),
        "digest": cycled(b"abc", b"def", kind=pa.binary(3)),
        "tokens": cycled([1, 2], [], None, [3], kind=pa.list_(pa.int32())),
        "flags": cycled([True] * 9, [], [False, True]),
        "nested": cycled([[1], [], [2, 3]], [], [[4]]),
        "words": cycled(["a", None], [], ["another long word"]),
        "pair": cycled([1, 2], [3, 4], kind=pa.list_(pa.float32(), 2)),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(ROWS * 6).reshape(ROWS, 2, 3)),
        "struct": cycled({"a": 1, "b": {"c": "x"}}, None, {"a": 2, "b": None}),
        "objects": cycled([{"x": 1, "y": "z"}], []),
        "category": cycled("cat", "dog", None).dictionary_encode(),
        "time": cycled(datetime.datetime(2020, 1, 2), None),
        "price": cycled(decimal.Decimal("1.25"), None),
        "map": cycled([("a", 1)], [], kind=pa.map_(pa.string(), pa.int64())),
        "nothing": pa.nulls(ROWS),
    }
)


def write(path, table, new=pa.ipc.new_stream, rows=7, **options):
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=rows)
    return path


def rows_of(dataset):
    """All rows come from one request, in an order that crosses the batches."""
    order = np.random.default_rng(0).permutation(len(dataset))
    wrapped = dataset.subset(order).map(lambda sample: {"row": repr(plain(sample))})
    return [row for batch in wrapped.batch(len(dataset)).to_numpy("row", threads=0) for row in batch]


def column(dataset, name):
    return [value for batch in dataset.batch(50).to_numpy(name, threads=0) for value in batch]


@pytest.fixture(scope="module")
def as_parquet(tmp_path_factory):
    path = tmp_path_factory.mktemp("parquet") / "a.parquet"
    pyarrow.parquet.write_table(TABLE, path)
    return hr.read_parquet(path)


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_every_type_reads_as_from_parquet(tmp_path, as_parquet, new, compression):
    write(tmp_path / "a-0.arrow", TABLE[:10], new, compression=compression)
    write(tmp_path / "a-1.arrow", TABLE[:0], new)
    write(tmp_path / "a-2.arrow", TABLE[10:], new, compression=compression)
    dataset = pickle.loads(pickle.dumps(hr.read_arrow(tmp_path)))
    assert dataset.schema == as_parquet.schema
    assert rows_of(dataset) == rows_of(as_parquet)


def test_a_table_in_memory_has_the_same_columns(as_parquet):
    dataset = hr.from_arrays(pa.concat_tables([TABLE[:4], TABLE[4:]]))
    assert dataset.schema == as_parquet.schema
    assert rows_of(dataset) == rows_of(as_parquet)


def test_only_compressed_batches_go_to_the_cache(tmp_path, cache, monkeypatch, as_parquet):
    monkeypatch.setattr(grouped, "memory_state", lambda: (0, 0))
    assert column(hr.read_arrow(write(tmp_path / "plain", TABLE)), "blob") == TABLE["blob"].to_pylist()
    assert not list(cache.rglob("*.arrow"))
    pyarrow.feather.write_feather(TABLE, tmp_path / "a.feather")
    assert rows_of(hr.read_arrow(tmp_path / "a.feather")) == rows_of(as_parquet)
    assert list(cache.rglob("*.arrow"))


@pytest.mark.parametrize("compression", ["uncompressed", "lz4"])
@pytest.mark.parametrize("method", ["write_ipc", "write_ipc_stream"])
def test_views_and_categories_of_polars(tmp_path, method, compression):
    values = {name: TABLE[name].to_pylist() for name in ("text", "blob", "words", "category", "objects")}
    frame = polars.DataFrame(values, schema_overrides={"category": polars.Categorical})
    getattr(frame, method)(tmp_path / "a.arrow", compression=compression)
    expected = rows_of(hr.from_arrays(pa.table(values)))
    assert rows_of(hr.read_arrow(tmp_path / "a.arrow")) == expected
    assert rows_of(hr.from_arrays(frame)) == expected


@pytest.mark.parametrize("deltas", [False, True])
def test_a_stream_may_change_its_dictionary(tmp_path, deltas):
    parts = [pa.table({"x": pa.array(list(text)).dictionary_encode()}) for text in ("aba", "abcc", "z", "zy")]
    path = write(tmp_path / "a.arrow", pa.concat_tables(parts), emit_dictionary_deltas=deltas)
    assert "".join(column(hr.read_arrow(path), "x")) == "abaabcczzy"


def test_files_may_differ_in_their_columns_but_not_in_types(tmp_path):
    first = write(tmp_path / "a", pa.table({"id": [0], "note": pa.nulls(1)}))
    second = write(tmp_path / "b", pa.table({"note": ["x"], "id": [1]}))
    assert plain(list(hr.read_arrow([first, second]))) == plain(
        list(hr.from_arrays({"id": [0, 1], "note": [None, "x"]}))
    )
    with pytest.raises(ValueError, match=r"differ in the columns \['id'\]"):
        hr.read_arrow([first, write(tmp_path / "c", pa.table({"id": ["x"]}))])


VALUES = st.lists(st.none() | st.lists(st.none() | st.text(max_size=15), max_size=10), min_size=1, max_size=20)


@settings(max_examples=10)
@given(VALUES, st.integers(1, 9), st.sampled_from([pa.string(), pa.string_view()]))
def test_any_lists_of_text_come_back(tmp_path_factory, values, rows, kind):
    table = pa.table({"x": pa.array(values, pa.list_(kind))})
    dataset = hr.read_arrow(write(tmp_path_factory.mktemp("lists") / "a", table, rows=rows))
    assert column(dataset.subset(range(len(values))[::-1]), "x") == values[::-1]


@pytest.fixture(scope="module")
def pets():
    features = {"image": datasets.Image(), "kind": datasets.ClassLabel(names=["dog", "cat"])}
    features |= {"id": datasets.Value("int32"), "grid": datasets.Array2D((2, 3), "uint8")}
    images = [{"bytes": encoded(picture(8, 8, seed=row)), "path": None} for row in range(6)]
    columns = {"image": images, "kind": [0, 1] * 3, "id": range(6), "grid": np.arange(36).reshape(6, 2, 3)}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def test_a_saved_dataset_without_what_map_left_beside_it(tmp_path, pets):
    pets.select([4, 2, 5]).save_to_disk(tmp_path, num_shards=2)
    datasets.load_from_disk(tmp_path).map(lambda row: {"id": -1})
    assert list(tmp_path.glob("cache-*.arrow"))
    for path in (tmp_path, tmp_path / "*.arrow"):
        dataset = hr.read_arrow(path)
        assert column(dataset, "id") == [4, 2, 5]
        assert dataset.classes == ["dog", "cat"]
    assert dataset[0]["image"] == encoded(picture(8, 8, seed=4))
    assert dataset[0]["grid"].tolist() == [[24, 25, 26], [27, 28, 29]]
    next(tmp_path.glob("data-00001*")).unlink()
    with pytest.raises(FileNotFoundError, match="data-00001"):
        hr.read_arrow(tmp_path)


def edit_state(folder, **changes):
    (folder / "state.json").write_text(json.dumps(json.loads((folder / "state.json").read_text()) | changes))


def test_splits_and_mappings_of_indices(tmp_path, pets):
    datasets.DatasetDict(train=pets.select([0, 1]), validation=pets.select([2, 3, 4])).save_to_disk(tmp_path)
    with pytest.raises(ValueError, match="train, validation"):
        hr.read_arrow(tmp_path)
    with pytest.raises(ValueError, match="'test'"):
        hr.read_arrow(tmp_path, "test")
    assert column(hr.read_arrow(tmp_path, "val"), "id") == [2, 3, 4]

    write(tmp_path / "validation/indices.arrow", pa.table({"indices": pa.array([2, 0], pa.uint64())}))
    edit_state(tmp_path / "validation", _indices_data_files=[{"filename": "indices.arrow"}])
    assert column(hr.read_arrow(tmp_path, "all"), "id") == [0, 1, 4, 2]
    found = detect([str(tmp_path)], None)
    assert {name: len(part.dataset()) for name, part in found.splits.items()} == {"train": 2, "validation": 2}
    assert list(Verification(found).damage()) == []

    edit_state(tmp_path / "train", _data_files=[{"filename": "../validation/indices.arrow"}])
    with pytest.raises(ValueError, match="must list names in that folder"):
        hr.read_arrow(tmp_path, "train")


def test_the_cache_of_hugging_face_with_images_that_are_only_paths(tmp_path):
    photo = tmp_path / "a.jpg"
    photo.write_bytes(encoded(picture(8, 8)))
    features = datasets.Features({"image": datasets.Image(), "id": datasets.Value("int64")})
    rows = [{"image": str(photo), "id": id} for id in range(3)]
    made = datasets.Dataset.from_generator(lambda: iter(rows), features, str(tmp_path / "cache"))
    made.filter(lambda id: id > 0, input_columns="id")
    folder = made.cache_files[0]["filename"].rpartition("/")[0]
    dataset = hr.read_arrow(folder, "train")
    assert column(dataset, "id") == [0, 1, 2]
    assert column(dataset, "image/path") == [str(photo)] * 3
    with pytest.raises(hr.RecordError, match="record 0, column 'image': it is null"):
        column(dataset, "image")


def test_a_pickled_column_is_refused_and_the_others_read(tmp_path):
    pickled = pa.field("thing", pa.large_binary(), metadata={"ARROW:extension:name": "ray.data.arrow_pickled_object"})
    table = pa.table([[7], [pickle.dumps(1)]], pa.schema([("id", pa.int64()), pickled]))
    dataset = hr.read_arrow(write(tmp_path / "a", table))
    assert column(dataset, "id") == [7]
    with pytest.raises(ValueError, match=r"'thing' .* pickled"):
        dataset[0]


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, new):
    content = write(tmp_path / "a", TABLE.select(["id"]), new).read_bytes()
    for size in [*range(0, len(content), 56), len(content) - 8]:
        (tmp_path / "cut").write_bytes(content[:size])
        with pytest.raises(ValueError, match=r"cut is (damaged|not Arrow)"):
            hr.read_arrow(tmp_path / "cut")


@pytest.mark.parametrize(
    ("sound", "damaged", "cause"),
    [(b"cd", b"\xff\xfe", "not UTF-8"), (np.int32([2, 4, 6]).tobytes(), np.int32([2, 99, 6]).tobytes(), "beyond")],
)
def test_damage_names_its_record(tmp_path, sound, damaged, cause):
    path = write(tmp_path / "a", pa.table({"x": ["ab", "cd", "ef"]}))
    path.write_bytes(path.read_bytes().replace(sound, damaged))
    assert hr.read_arrow(path)[0]["x"] == "ab"
    with pytest.raises(hr.RecordError, match=f"record 1, column 'x': .*{cause}"):
        hr.read_arrow(path)[1]
