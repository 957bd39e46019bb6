"""Against TFDS's own encoders, decoders and slicing."""

import json

import numpy as np
import pytest
import tensorflow_datasets as tfds
from support import SHARED, encoded, example, ids, needs_shared, picture, tensorflow, write_records, write_tfds

import headrace as hr
from headrace import _native

F = tfds.features
PNG = encoded(picture(4, 5), "PNG")


def as_python(value):
    return (
        value.tolist()
        if hasattr(value, "tolist")
        else [as_python(v) for v in value]
        if isinstance(value, list)
        else value
    )


def tensor(shape, dtype, encoding="none"):
    return F.Tensor(shape=shape, dtype=dtype, encoding=encoding)


@pytest.mark.parametrize(
    ("feature", "values", "declared"),
    [
        (F.Scalar(np.bool_), [True, False], hr.Feature("bool")),
        (tensor((), np.uint64), [2**64 - 1, 0], hr.Feature("uint64")),
        (tensor((2, 1), np.float64), [[[0.5], [1]], [[2], [3]]], hr.Feature("float64", (2, 1))),
        (tensor((None, 2), np.int8), [[[1, 2]], [[3, 4], [5, 6]]], hr.Feature("int8", (None, 2))),
        (tensor((2, None), np.int32), [[[1], [2]], [[3, 4], [5, 6]]], hr.Feature("int32", (2, None))),
        (tensor((2,), np.float64, "bytes"), [[0.1, 0.2], [3, 4]], hr.Feature("float64", (2,))),
        (tensor((None,), np.uint8, "zlib"), [[1], [2, 3]], hr.Feature("uint8", (None,))),
        (tensor((None, None), np.int16, "zlib"), [[[1, 2]], [[3], [4]]], hr.Feature("int16", (None, None))),
        (F.Text(), ["é", ""], hr.Feature(str)),
        (F.Sequence(F.Text()), [["a", "b"], []], hr.Feature(str, (None,))),
        (F.Sequence(np.int64, length=2), [[1, 2], [3, 4]], hr.Feature("int64", (2,))),
        (F.Sequence(tensor((2,), np.float32, "zlib")), [[[1, 2], [3, 4]], []], hr.Feature("float32", (None, 2))),
        (F.Sequence(F.Sequence(np.int32)), [[[1], [], [2, 3]], []], hr.Feature("int32", (None, None))),
        (
            F.Sequence(F.Sequence(F.Sequence(F.Text()))),
            [[[["a"], []]], [[], [["b", "c"]]]],
            hr.Feature(str, (None,) * 3),
        ),
    ],
    ids=lambda value: "" if isinstance(value, list) else str(value).replace("\n", "")[:50],
)
def test_features(tmp_path, feature, values, declared):
    given = [
        np.array(value, feature.np_dtype) if isinstance(feature, F.Tensor) and feature.shape else value
        for value in values
    ]
    write_tfds(tmp_path, F.FeaturesDict({"x": feature}), {"train": [[{"x": value} for value in given]]})
    dataset = hr.read_tfds(tmp_path, "train")
    assert dataset.schema == {"x": declared}
    assert [as_python(sample["x"]) for sample in dataset] == values


def test_text_may_hold_any_bytes(tmp_path):
    write_tfds(tmp_path, F.FeaturesDict({"x": F.Text()}), {"train": [[{"x": b"caf\xe9"}]]})
    assert hr.read_tfds(tmp_path, "train")[0]["x"].encode(errors="surrogateescape") == b"caf\xe9"


def test_nested_features_images_boxes_classes_and_other_kinds(tmp_path):
    objects = F.Sequence({"box": F.BBoxFeature(), "label": F.ClassLabel(names=["a b", "é"])})
    features = F.FeaturesDict({"image": F.Image(), "objects": objects, "pair": F.Translation(["de", "en"])})
    sample = {
        "image": PNG,
        "objects": [{"box": F.BBox(0.0, 0.25, 0.5, 1.0), "label": "é"}],
        "pair": {"de": "ja", "en": "yes"},
    }
    dataset = hr.read_tfds(write_tfds(tmp_path, features, {"train": [[sample]]}), "train")
    expected = {
        "image": PNG,
        "objects/box": [[0, 0.25, 0.5, 1]],
        "objects/label": [1],
        "pair/de": b"ja",
        "pair/en": b"yes",
    }
    assert ({name: as_python(value) for name, value in dataset[0].items()}, dataset.classes) == (expected, ["a b", "é"])


@pytest.fixture
def numbered(tmp_path):
    samples = [{"id": id} for id in range(60)]
    splits = {"train": [samples[:20], samples[20:23], samples[23:53]], "test-a": [samples[53:]]}
    return write_tfds(tmp_path / "toy" / "1.10.0", F.FeaturesDict({"id": np.int64}), splits)


@pytest.mark.parametrize(
    "split",
    [
        "train",
        "train[:10%]",
        "train[25%:75%]",
        "train[-10%:]",
        "train[5:-7]",
        "train[:2shard]",
        "train[1shard]",
        "test-a+train[:3]",
        "all",
    ],
)
def test_splits_are_sliced_as_tfds_slices_them(numbered, split):
    template = tfds.core.ShardedFileTemplate(numbered, dataset_name="toy", filetype_suffix="tfrecord")
    lengths = {"train": [20, 3, 30], "test-a": [7]}
    known = tfds.core.SplitDict(
        [tfds.core.SplitInfo(name, counts, 0, template.replace(split=name)) for name, counts in lengths.items()]
    )
    expected = [
        id
        for part in known[split].file_instructions
        for id in ids(hr.read_tfrecord(part.filename))[part.skip :][: part.take]
    ]
    found = ids(hr.read_tfds(numbered, split))
    assert (sorted(found) if split == "all" else found) == (sorted(expected) if split == "all" else expected)


def test_only_the_shards_that_are_read_are_scanned(numbered, cache, monkeypatch):
    scanned, scan = [], _native.scan_records
    monkeypatch.setattr(_native, "scan_records", lambda path, *rest: scanned.append(path[-14:]) or scan(path, *rest))
    dataset = hr.read_tfds(numbered.parent, "train")
    assert (len(dataset), scanned) == (53, [])
    assert (dataset[21]["id"], scanned) == (21, [b"00001-of-00003"])


def test_older_forms_of_its_metadata(tmp_path):
    def node(kind, content):
        return {"type": f"tensorflow_datasets.core.features.{kind}", "content": content}

    write_records(tmp_path / "old-train.tfrecord-00000-of-00001", [example(x=[1, 2], label=1)])
    (tmp_path / "dataset_info.json").write_text(
        json.dumps({"name": "old", "splits": [{"name": "train", "numShards": "1"}]})
    )
    (tmp_path / "label.labels.txt").write_text("no\ryes\r\n", encoding="utf-8-sig", newline="")
    assert hr.read_tfds(tmp_path, "train").schema == {"label": hr.Feature("int64"), "x": hr.Feature("int64", (2,))}
    children = {
        "label": node("ClassLabel", {"num_classes": 2}),
        "x": node("Tensor", json.dumps({"shape": {"dimensions": ["-1"]}, "dtype": "uint8"})),
    }
    (tmp_path / "features.json").write_text(json.dumps(node("FeaturesDict", children)), encoding="utf-8-sig")
    dataset = hr.read_tfds(tmp_path, "train")
    assert (dataset.schema["x"], dataset.classes) == (hr.Feature("uint8", (None,)), ["no", "yes"])


def test_mistakes_are_named(numbered):
    with pytest.raises(ValueError, match=r"'val' is not one of the splits \['train', 'test-a'\]"):
        hr.read_tfds(numbered, "val")
    with pytest.raises(FileNotFoundError, match=r"dataset_info\.json"):
        hr.read_tfds(numbered / "nothing", "train")
    write_records(numbered / "toy-test-a.tfrecord-00000-of-00001", [example(id=1)])
    with pytest.raises(ValueError, match="00000-of-00001 holds 1 records, but its metadata says 7"):
        hr.read_tfds(numbered, "test-a")[0]


@pytest.mark.parametrize(
    "info",
    [
        [],
        {"name": None, "splits": [{"name": "train", "numShards": "1"}]},
        {"name": "toy", "splits": [{"numShards": "1"}]},
        {"name": "toy", "splits": [None]},
        {"name": "toy", "splits": [{"name": "train", "shardLengths": [None]}]},
    ],
)
def test_metadata_of_another_kind_is_named(tmp_path, info):
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    with pytest.raises(FileNotFoundError, match=r"dataset_info\.json is not that of TensorFlow Datasets"):
        hr.read_tfds(tmp_path, "train")


def test_a_null_in_the_metadata_means_the_default_and_damaged_features_are_named(tmp_path):
    write_records(tmp_path / "toy-train.tfrecord-00000-of-00001", [example(id=1)])
    split = {"name": "train", "numShards": "1", "shardLengths": None, "filepathTemplate": None}
    (tmp_path / "dataset_info.json").write_text(json.dumps({"name": "toy", "fileFormat": None, "splits": [split]}))
    assert ids(hr.read_tfds(tmp_path, "train")) == [1]
    (tmp_path / "features.json").write_text('{"featuresDict": {}}')
    with pytest.raises(ValueError, match=r"features\.json does not describe features"):
        hr.read_tfds(tmp_path, "train")


@needs_shared
@pytest.mark.parametrize("split", ["train", "val"])
def test_the_corpus_reads_as_tfds_parses_it(split):
    folder = SHARED / "corpus/tfds-octo/bridge_dataset/1.0.0"
    parser = tfds.core.example_parser.ExampleParser(F.FeatureConnector.from_config(str(folder)).get_serialized_info())
    records = tensorflow().data.TFRecordDataset([str(path) for path in folder.glob(f"*-{split}.*")])
    for sample, record in zip(hr.read_tfds(folder, split), records, strict=True):
        expected = tfds.core.utils.flatten_nest_dict(parser.parse_example(record))
        assert sample.keys() == expected.keys()
        for name, value in sample.items():
            stored = np.vectorize(lambda v: v.encode() if isinstance(v, str) else v, "O")(np.array(value, object))
            assert np.array_equal(stored, expected[name].numpy()), name
