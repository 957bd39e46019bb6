"""ArrayRecord files, and folders of TensorFlow Datasets in ArrayRecord or Parquet."""

import json
import os

import numpy as np
import pytest
from array_record_files import write_array_record, write_array_records
from support import example, ids, opened_by
from typer.testing import CliRunner

import headrace as hr
from headrace._api.formats.detection import detect
from headrace._cli.app import app
from headrace._cli.bench.survey import Wishes, survey
from headrace._sources.array_record import readers


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    "options",
    ["", "group_size:1", "group_size:3,uncompressed", "group_size:1,brotli", "group_size:2,snappy", "transpose"],
)
def test_the_options_of_the_writer(options, tmp_path):
    payloads = [b"", *(bytes([number]) * number * 5000 for number in range(1, 8))]
    dataset = hr.read_array_record(write_array_record(tmp_path / "a.array_record", payloads, options), "raw")
    order = [5, 0, 7, 5, 2, 1]
    assert dataset.subset(order, allow_overlap=True).batch(6)[0]["record"] == [payloads[number] for number in order]


@pytest.mark.parametrize("share_of_memory", [0, 0.1])
def test_small_records_are_the_same_whether_or_not_they_are_kept(share_of_memory, tmp_path, monkeypatch):
    monkeypatch.setattr("headrace._sources.array_record.held._SHARE_OF_FREE_MEMORY", share_of_memory)
    payloads = [b"%d" % number for number in range(200)]
    for shard in range(2):
        write_array_record(tmp_path / f"{shard}.array_record", payloads[100 * shard :][:100], "group_size:1")
    order = np.random.default_rng(0).permutation(200)
    loader = hr.read_array_record(tmp_path, "raw").subset(order).batch(16).to_numpy("record")
    for _ in range(2):
        assert [record for batch in loader for record in batch] == [payloads[number] for number in order]


@pytest.fixture
def counts(monkeypatch):
    """How many records each call of the package reads."""
    module, counts = readers.array_record_package(), []

    class CountingReader(module.ArrayRecordReader):
        def read(self, start, stop):
            counts.append(stop - start)
            return super().read(start, stop)

    monkeypatch.setattr(module, "ArrayRecordReader", CountingReader)
    return counts


def test_records_that_inflate_beyond_the_memory_are_not_read_again_and_again(tmp_path, monkeypatch, counts):
    """Their file would fit, so they are read with their neighbours at first."""
    payloads = [b"%4d" % number * 2500 for number in range(1000)]
    path = write_array_record(tmp_path / "a.array_record", payloads, "group_size:1")
    monkeypatch.setattr("headrace._sources.array_record.held.memory_state", lambda: (8 * 10**6, 8 * 10**6))
    order = np.random.default_rng(0).permutation(1000)
    loader = hr.read_array_record(path, "raw").subset(order).batch(16).to_numpy("record", threads=0)
    assert [record for batch in loader for record in batch] == [payloads[number] for number in order]
    assert max(counts) > 1
    assert sum(counts) < 1100


def test_large_records_are_read_one_by_one_however_small_their_file_is(tmp_path, counts):
    payloads = [bytes([number]) * 100_000 for number in range(200)]
    dataset = hr.read_array_record(write_array_record(tmp_path / "a.array_record", payloads, "group_size:1"), "raw")
    assert dataset.batch(200)[0]["record"] == payloads
    assert counts == [1] * 200


def test_examples_are_parsed_as_in_tfrecord(tmp_path):
    folder = write_array_records(tmp_path / "records")
    dataset = hr.read_array_record(folder)
    assert dataset.schema == {
        "id": hr.Feature("int64"),
        "name": hr.Feature(bytes),
        "steps": hr.Feature("int64", (None,)),
    }
    assert ids(dataset.batch(5)) == list(range(23))
    assert hr.read_array_record(folder, {"name": hr.Feature(str)})[22] == {"name": "n22"}
    assert "read_array_record(" in command("inspect", folder).output
    assert command("convert", folder, tmp_path / "out").exit_code == 0
    assert sorted(ids(hr.read_tfrecord(tmp_path / "out"))) == list(range(23))
    with pytest.raises(ValueError, match='features="raw"'):
        hr.read_array_record(write_array_record(tmp_path / "text.array_record", [b"hello"]))


def test_damage_names_the_record(tmp_path):
    payloads = [example(id=number, name=b"name%d" % number) for number in range(6)]
    path = write_array_record(tmp_path / "a.array_record", payloads, "group_size:1,uncompressed")
    content = path.read_bytes()
    path.write_bytes(content.replace(b"name4", b"nami4"))
    dataset = hr.read_array_record(path)
    with pytest.raises(hr.RecordError, match=r"a\.array_record, record 4: .*hash mismatch"):
        dataset.subset([5, 1, 4, 0]).batch(4)[0]
    result = command("verify", path)
    assert (result.exit_code, result.output.count("hash mismatch")) == (1, 1)

    path.write_bytes(content[:-9])
    with pytest.raises(hr.ReadError, match="changed after the dataset was made"):
        dataset[0]
    path.write_bytes(content[:1000])
    with pytest.raises(ValueError, match=r"a\.array_record is truncated"):
        hr.read_array_record(path)
    path.write_bytes(b"PAR1")
    with pytest.raises(ValueError, match="Use read_parquet"):
        hr.read_array_record(path)


def test_a_fork_is_refused_rather_than_left_to_crash(tmp_path, monkeypatch):
    folder = write_array_records(tmp_path / "records")
    dataset = hr.read_array_record(folder)
    monkeypatch.setattr("headrace._sources.array_record.readers._process_with_threads", os.getppid())
    with pytest.raises(RuntimeError, match="'spawn'"):
        list(dataset.batch(2).to_numpy(on_error="replace"))
    with pytest.raises(RuntimeError, match="'spawn'"):
        hr.read_array_record(folder)


def test_only_so_many_files_stay_open(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace._sources.array_record.readers._MAX_OPEN_READERS", 2)
    for number in range(6):
        write_array_record(tmp_path / f"{number}.array_record", [example(id=number)])
    dataset = hr.read_array_record(tmp_path)
    assert ids(dataset) == list(range(6))
    assert len([name for name in opened_by() if name.startswith(str(tmp_path))]) <= 2


@pytest.mark.parametrize("file_format", ["array_record", "parquet"])
def test_a_tfds_folder(file_format, tmp_path):
    import tensorflow_datasets as tfds

    features = tfds.features.FeaturesDict(
        {"id": np.int32, "text": tfds.features.Text(), "label": tfds.features.ClassLabel(names=["café", "thé"])}
    )
    features.save_config(tmp_path)
    adapter = tfds.core.file_adapters.ADAPTER_FOR_FORMAT[tfds.core.FileFormat(file_format)]
    for shard, numbers in enumerate([range(3), range(3, 7)]):
        examples = [(n, features.serialize_example({"id": n, "text": f"é{n}", "label": n % 2})) for n in numbers]
        adapter.write_examples(tmp_path / f"toy-train.{file_format}-0000{shard}-of-00002", iter(examples))

    def describe(lengths):
        info = {"name": "toy", "fileFormat": file_format, "splits": [{"name": "train", "shardLengths": lengths}]}
        (tmp_path / "dataset_info.json").write_text(json.dumps(info))

    describe(["3", "4"])
    dataset = hr.read_tfds(tmp_path, "train")
    assert dataset.classes == ["café", "thé"]
    assert dataset[5] == {"id": 5, "text": "é5", "label": 1}
    assert sorted(ids(dataset.shuffle().batch(4))) == list(range(7))
    assert ids(hr.read_tfds(tmp_path, "train[1shard]+train[:2]")) == [3, 4, 5, 6, 0, 1]
    assert "read_tfds(" in command("inspect", tmp_path).output
    assert command("verify", tmp_path).exit_code == 0
    assert "needs no index" in command("index", tmp_path).output
    work, _ = survey(detect([str(tmp_path)], None), Wishes())
    assert (sorted(work.columns), work.samples) == (["id", "label", "text"], 7)

    describe(["4", "3"])
    with pytest.raises(ValueError, match="holds 3 records, but its metadata says 4"):
        hr.read_tfds(tmp_path, "train")[0]
