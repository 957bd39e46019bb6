import base64
import datetime
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from conformance_cases import CASES, Data
from support import ROOT, example, ids, numbers, plain, tensorflow, write_records

import headrace as hr
import headrace.transforms as T
from headrace import _native


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return Data(tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("samples"))


def assert_round_trip(dataset, folder):
    assert dataset.write_tfrecord(folder, shard_bytes=3000) == len(dataset)
    back = hr.read_tfrecord(folder)
    assert plain(list(back)) == plain(list(dataset))
    assert (list(back.schema), back.classes) == (list(dataset.schema), dataset.classes)
    return back


@pytest.mark.parametrize("name", CASES)
def test_every_chain_reads_back_the_same(data, tmp_path, name):
    dataset = CASES[name](data)
    if name == "read_files optional":  # TFRecord has no None, and an empty value would stand for an empty file.
        with pytest.raises(hr.RecordError, match="column 'mask': None does not fit"):
            dataset.write_tfrecord(tmp_path)
        dataset = dataset.subset([row for row, sample in enumerate(dataset) if sample["mask"] is not None])
    if name == "DecodeAudio":  # A column of TFRecord has one rate.
        with pytest.raises(ValueError, match="Give all sounds one rate"):
            dataset.write_tfrecord(tmp_path)
        return
    assert assert_round_trip(dataset, tmp_path).schema == dataset.schema


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "uint64", "int64", "float16", "bfloat16", "float32", "float64", "complex64"]
)
@pytest.mark.parametrize("shapes", [[()], [(3,)], [(2, 3)], [(0,), (2,)], [(2, 1), (2, 4)], [(0, 2)]], ids=str)
@pytest.mark.parametrize("is_declared", [True, False])
def test_every_dtype_and_shape_keeps_its_bits(tmp_path, dtype, shapes, is_declared):
    dtype, rng = hr.Feature(dtype).dtype, np.random.default_rng(0)
    values = [
        (rng.integers(-(2**62), 2**62, shape) / 3e17).astype(dtype)
        if dtype.kind not in "iu"
        else rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
        for shape in shapes * 2
    ]
    dataset = hr.from_arrays({"x": [value[()] for value in values]})
    assert_round_trip(dataset if is_declared else dataset.map(dict), tmp_path)


def test_a_shape_that_varies_only_rarely_is_noticed(tmp_path):
    dataset = numbers(100).map(
        lambda s: {"a": np.zeros(1 + (s["id"] == 50)), "b": np.ones((2, 1 + (s["id"] == 3)), np.uint8)}
    )
    back = assert_round_trip(dataset, tmp_path)
    assert back.schema == {"a": hr.Feature("float64", (None,)), "b": hr.Feature("uint8", (2, None))}


def test_text_objects_streams_and_no_samples(tmp_path):
    assert_round_trip(hr.from_arrays({"t": ["é", ""], "o": [{"a": [1, None]}, {}], "l": [["a"], []]}), tmp_path / "a")
    odd = [{1: (b"a", np.ones(2))}, [1, 2], datetime.date(2020, 1, 2)]
    assert_round_trip(hr.from_arrays({"o": [{"value": value} for value in odd]}), tmp_path / "odd")
    assert hr.from_iterable([{"id": 1}, {"id": 2}]).write_tfrecord(tmp_path / "b") == 2
    assert ids(hr.read_tfrecord(tmp_path / "b", stream=True)) == [1, 2]
    assert assert_round_trip(numbers(3).take(0), tmp_path / "c").schema == {"id": hr.Feature("int64")}
    with pytest.raises(hr.RecordError, match="record 0, column 'o': it cannot be written"):
        hr.from_arrays({"o": [{"a": {1}}]}).write_tfrecord(tmp_path / "d")


def test_tensorflow_reads_the_shards(tmp_path):
    tf, pixels = tensorflow(), np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
    columns = {"id": [-1, 0, 2**40, 3], "f": np.float32([0.5] * 4), "name": list("abcd"), "pixels": pixels}
    columns |= {"tokens": [[1, 300], [], [2], [3]], "grid": [np.ones((n, n)) for n in (1, 2, 3, 4)]}
    hr.from_arrays(columns).write_tfrecord(tmp_path, shard_bytes=300)
    paths = sorted(map(str, tmp_path.glob("*.tfrecord")))
    assert [os.path.basename(path) for path in paths] == [f"data-0000{n}-of-00002.tfrecord" for n in range(2)]
    spec = {name: tf.io.FixedLenFeature((), "string") for name in ("name", "pixels", "grid")}
    spec |= {
        "id": tf.io.FixedLenFeature((), "int64"),
        "f": tf.io.FixedLenFeature((), "float32"),
        "tokens": tf.io.RaggedFeature("int64"),
    }
    (parsed,) = tf.data.TFRecordDataset(paths).batch(4).map(lambda records: tf.io.parse_example(records, spec))
    assert (parsed["id"].numpy().tolist(), parsed["tokens"].to_list()) == (columns["id"], columns["tokens"])
    assert (parsed["f"][0], parsed["name"][3]) == (0.5, b"d")
    assert np.array_equal(tf.io.decode_raw(parsed["pixels"], "uint8"), pixels.reshape(4, 6))
    assert np.array_equal(tf.io.parse_tensor(parsed["grid"][2], "float64"), np.ones((3, 3)))


def test_the_sidecar_spares_the_scan_until_a_shard_changes(tmp_path, cache, monkeypatch):
    numbers(20).write_tfrecord(folder := tmp_path / "a", shard_bytes=200)
    with monkeypatch.context() as patch:
        patch.delattr(_native, "scan_records")
        state = hr.read_tfrecord(folder).to_numpy().state_dict()
    first, *_, last = sorted(folder.glob("*.tfrecord"))
    assert ids(hr.read_tfrecord(last, hr.read_tfrecord(folder).schema))[-1] == 19
    kept = (folder / "headrace.index").read_bytes()
    (folder / "headrace.index").unlink()
    hr.read_tfrecord(folder).to_numpy().load_state_dict(state)
    (folder / "headrace.index").write_bytes(kept)
    os.truncate(first, 0)
    with pytest.raises(ValueError, match=f"{first.name} has only 0 of its"):
        hr.read_tfrecord(folder)
    write_records(first, [example(id=999)])
    assert ids(hr.read_tfrecord(folder))[:1] == [999]
    last.rename(aside := tmp_path / last.name)
    with pytest.raises(FileNotFoundError, match=f"lacks 1 of its shards, such as {last.name}"):
        hr.read_tfrecord(folder)
    aside.rename(last)
    (folder / "headrace.index").write_bytes(kept[:-1])
    with pytest.raises(ValueError, match=r"headrace\.index is damaged"):
        hr.read_tfrecord(folder)


@pytest.mark.parametrize("moment", ["writing", "moving"])
def test_a_killed_run_never_looks_complete_and_can_be_repeated(tmp_path, moment):
    code = """if True:
        import os, pathlib, sys, numpy as np, headrace as hr
        def die_if(is_time):
            if is_time:
                os.kill(os.getpid(), 9)
        rename = pathlib.Path.rename
        pathlib.Path.rename = lambda self, to: die_if(self.name == "2") or rename(self, to)
        rows = hr.from_arrays({"id": np.arange(5000)})
        rows = rows.map(lambda s: die_if(sys.argv[2] == "writing" and s["id"] == 4000) or s, features=rows.schema)
        rows.write_tfrecord(sys.argv[1], shard_bytes=20_000)
    """
    assert subprocess.run([sys.executable, "-c", code, tmp_path, moment]).returncode == -signal.SIGKILL
    for path in (tmp_path, tmp_path / "*.tfrecord"):
        with pytest.raises((ValueError, FileNotFoundError), match=r"was interrupted|No file matches"):
            hr.read_tfrecord(path)
    assert_round_trip(numbers(30), tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["data-00000-of-00001.tfrecord", "headrace.index"]


def test_nothing_is_replaced_unless_asked_and_a_failure_keeps_the_old_data(tmp_path):
    numbers(9).write_tfrecord(tmp_path, shard_bytes=50)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        numbers(3).write_tfrecord(tmp_path)
    with pytest.raises(hr.RecordError, match="record 5"):
        numbers(9).map(lambda s: {"id": 1 // int(s["id"] - 5)}).write_tfrecord(tmp_path, overwrite=True)
    hr.read_tfrecord(tmp_path).skip(6).write_tfrecord(tmp_path, overwrite=True)
    assert ids(hr.read_tfrecord(tmp_path)) == [6, 7, 8]
    write_records(tmp_path / "theirs.tfrecord", [])
    with pytest.raises(FileExistsError, match=r"holds other data, such as theirs\.tfrecord"):
        numbers(3).write_tfrecord(tmp_path, overwrite=True)


def test_a_damaged_sidecar_in_the_way_is_named(tmp_path):
    (tmp_path / "headrace.index").write_bytes(b"?")
    with pytest.raises(ValueError, match=r"headrace\.index is not an index of Headrace's\. Empty the folder"):
        numbers(3).write_tfrecord(tmp_path, overwrite=True)


def golden_dataset():
    columns = {"id": [1, -2], "text": ["é", ""], "raw": np.uint8([[[1, 2]], [[3, 4]]]), "other": [{"a": None}, {}]}
    return hr.from_arrays({**columns, "tensor": [np.ones((1, 2)), np.ones((2, 1))]}).transform("raw", T.ChannelsFirst())


def test_a_folder_of_version_1_opens_without_a_scan(tmp_path, cache, monkeypatch):
    for name, content in json.loads((ROOT / "tests/golden/sidecars_v1.json").read_text()).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(base64.b64decode(content))
    records, members = hr.read_tfrecord(tmp_path / "records"), hr.read_tar(tmp_path / "tars")
    assert not list(cache.rglob("*.index"))
    assert (plain(list(records)), records.schema) == (plain(list(golden_dataset())), golden_dataset().schema)
    assert list(members) == [{"__key__": "a/0", "cls": 4, "txt": "é"}, {"__key__": "1", "cls": 5}]
