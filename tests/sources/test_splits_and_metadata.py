"""What the readers make of folders that hold splits, wrappers, metadata or pointers."""

import io
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import encoded, ids, numbers, picture, write_files, write_tar
from typer.testing import CliRunner

import headrace as hr
from headrace._cli.app import app

JPEG = encoded(picture(8, 8))
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"5e" * 32 + b"\nsize 52428800\n"


def photos(root, names, others=None):
    return write_files(root, {**{f"{name}.jpg": JPEG for name in names.split()}, **(others or {})})


def labelled(dataset):
    """Each image's name, after that of its class."""
    names = [sample["path"].rpartition("/")[2].removesuffix(".jpg") for sample in dataset]
    if dataset.classes is None:
        assert "label" not in dataset.schema
        return " ".join(names)
    return " ".join(f"{dataset.classes[sample['label']]}:{name}" for sample, name in zip(dataset, names, strict=True))


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        ("train/cat/0 train/dog/1 val/dog/2", {"split": "validation"}, "dog:2"),
        ("train/cat/0 train/dog/1 val/dog/2", {"split": "all"}, "cat:0 dog:1 dog:2"),
        ("train/cat/0 train/dog/1", {}, "cat:0 dog:1"),
        ("train/cat/0 train/dog/1 test/2", {"split": "test"}, "2"),
        ("seg_train/seg_train/cat/0 seg_test/seg_test/cat/1 seg_pred/2", {"split": "train"}, "cat:0"),
        ("images/train2017/0 images/val2017/1", {"split": "val"}, "1"),
        ("train/images/0 valid/images/1", {"split": "train"}, "0"),
        ("cat/train/0 cat/test/1 dog/train/2", {"split": "train"}, "cat:0 dog:2"),
        ("train_0 test_1", {"split": "test"}, "test_1"),
        ("cat/train_0 cat/test_1 dog/train_2", {"split": "train"}, "cat:train_0 dog:train_2"),
        ("train/train_0 test/test_1", {"classes": ["train", "test"]}, "train:train_0 test:test_1"),
        ("trainA/0 trainB/1 testA/2", {"split": "trainB"}, "1"),
        ("Training/a/0 Training_masks/a/1 Test/a/2", {"split": "train"}, "a:0"),
        ("images/0 images/1", {}, "0 1"),
        ("PetImages/cat/0 PetImages/dog/1", {"classes": ["PetImages"]}, "PetImages:0 PetImages:1"),
        ("images/0", {"classes": ["images"]}, "images:0"),
        ("cat/0", {}, "cat:0"),
        ("bus/0 train/1", {}, "bus:0 train:1"),
        ("a/0 b/1 bullet_train/2 c/3 test_tube/4", {}, "a:0 b:1 bullet_train:2 c:3 test_tube:4"),
        ("train/0 test/1", {"classes": ["train", "test"]}, "train:0 test:1"),
    ],
)
def test_splits_and_wrappers_are_no_classes(tmp_path, names, options, expected):
    assert labelled(hr.read_images(photos(tmp_path, names), **options)) == expected


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("train/cat/0 val/cat/1", "splits train, val.*split='train'"),
        ("Training/0 Testing/1", "splits Training, Testing"),
        ("train/cat/0 train/dog/1 unlabeled/2", "splits train"),
        ("a/0 b/1 c/2 d/3 test/a/4 test/b/5", "splits test"),
        ("0 1 test/2", "splits test"),
        ("cat/train/0 cat/test/1 dog/train/2", "splits train, test"),
        ("train_0 test_1", "splits train, test"),
        ("cat/train_0 cat/test_1 dog/train_2", "splits train, test"),
        ("trainA/0 testA/1", "splits trainA, testA"),
        ("TrainImages/a/0 TestImages/a/1", "splits TrainImages, TestImages"),
        ("pets/cat/0 pets/dog/1", "only one subfolder"),
        ("images/0 masks/0", "read_files"),
        ("0 1 cat/2", "2 images .* are in no class"),
    ],
)
def test_a_folder_that_could_be_misread_is_refused(tmp_path, names, cause):
    with pytest.raises(ValueError, match=cause):
        hr.read_images(photos(tmp_path, names))


def test_a_class_has_one_label_in_all_splits_unless_each_has_its_own_classes(tmp_path):
    shared = photos(tmp_path / "shared", "train/cat/0 train/dog/1 val/dog/2")
    assert [sample["label"] for sample in hr.read_images(shared, split="val")] == [1]
    assert hr.read_images(photos(tmp_path / "own", "train/cat/0 val/dog/1"), split="val").classes == ["dog"]


def test_a_cache_on_disk_tells_splits_and_edited_metadata_apart(tmp_path):
    root = photos(tmp_path / "photos", "train/0 val/1")

    def cached(split, caption):
        table = f"file_name,text\ntrain/0.jpg,{caption}\nval/1.jpg,other\n".encode()
        write_files(root, {"metadata.csv": table})
        return hr.read_images(root, split=split).cache(tmp_path / "samples")[0]["text"]

    assert [cached("train", "a"), cached("val", "a"), cached("train", "bb")] == ["a", "other", "bb"]


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "metadata.jsonl",
            '{"file_name": "1.jpg", "text": "é", "n": 2}\r\n\n{"file_name": "./0.jpg", "text": "a,b", "n": 1}',
        ),
        ("metadata.csv", 'file_name,text,n\n1.jpg,é,2\n0.jpg,"a,b",1\n'),
        ("Metadata.CSV", "\ufeff;file_name;text;n\r\n0;1.jpg;é;2\r\n1;0.jpg;a,b;1\r\n;;;\r\n"),
        ("metadata.parquet", parquet(file_name=["1.jpg", "0.jpg"], text=["é", "a,b"], n=[2, 1])),
    ],
    ids=["jsonl", "csv", "spreadsheet", "parquet"],
)
def test_metadata_becomes_columns(tmp_path, name, content):
    dataset = hr.read_images(photos(tmp_path, "0 1", {name: content.encode() if isinstance(content, str) else content}))
    batch = dataset.batch(2)[0]
    assert (list(dataset.schema), list(batch["text"])) == (["image", "path", "text", "n"], ["a,b", "é"])
    assert (batch["n"].dtype, batch["n"].tolist()) == (np.int64, [1, 2])
    assert list(hr.read_images(tmp_path, metadata=False).schema) == ["image", "path"]


def test_cells_become_numbers_only_if_that_loses_nothing(tmp_path):
    table = b"File_Name;code;score;ok\n0.jpg;007;0,5;TRUE\n \n1.jpg;12;n/a;false\n"
    first, second = hr.read_images(photos(tmp_path, "0 1", {"metadata.csv": table}))
    assert (first["code"], first["score"], first["ok"], second["ok"]) == ("007", 0.5, True, False)
    assert np.isnan(second["score"])


@pytest.mark.parametrize(
    "table",
    [
        "sep=;\nfile_name;n;x\n0.jpg;1200;0,5\n1.jpg;3;1234,5\n",
        "Photos, 2024\n\nfile_name|n|x\n0.jpg|1200|0.5\n1.jpg|3|1234.5\n",
        "file_name;n;x\n0.jpg;1.200;0,5\n1.jpg;3;1.234,5\n",
        "file_name,n,x\n,pcs,kg\n0.jpg,1200,0.5\n1.jpg,3,1234.5\n,601.5,Mean\n",
    ],
    ids=["hint", "title", "thousands", "units and totals"],
)
def test_metadata_as_spreadsheets_save_it_needs_no_pyarrow(tmp_path, monkeypatch, table):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    batch = hr.read_images(photos(tmp_path, "0 1", {"metadata.csv": table.encode()})).batch(2)[0]
    assert (batch["n"].dtype, batch["n"].tolist(), batch["x"].tolist()) == (np.int64, [1200, 3], [0.5, 1234.5])


@pytest.mark.parametrize("cells", [["1,5", "2"], ["120,340", "100,200"]])
def test_lists_of_numbers_in_metadata_stay_text(tmp_path, cells):
    table = 'file_name,items\n0.jpg,"{}"\n1.jpg,"{}"\n'.format(*cells)
    assert hr.read_images(photos(tmp_path, "0 1", {"metadata.csv": table.encode()})).batch(2)[0]["items"] == cells


def test_labels_come_from_the_metadata_if_the_folders_are_no_classes(tmp_path):
    def read(*labels):
        table = "file_name,label\na/0.jpg,{}\na/1.jpg,{}\nb/2.jpg,{}\n".format(*labels)
        return hr.read_images(photos(tmp_path, "a/0 a/1 b/2", {"metadata.csv": table.encode()}))

    assert [(sample["label"], sample["metadata/label"]) for sample in read(7, 7, 5)] == [(0, 7), (0, 7), (1, 5)]
    assert ([sample["label"] for sample in read(7, 5, 7)], read(7, 5, 7).classes) == ([7, 5, 7], None)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (b"file_name,a\n0.jpg,1\n", r"no row for 1 of the images, such as 1\.jpg.*metadata=False"),
        (b"file_name,a\n0.jpg,1\n1.jpg,1\n2.jpg,1\n", r"not there, such as 2\.jpg"),
        (b"file_name,a\n0.jpg,1\n0.jpg,2\n", "several rows"),
        (b"id,a\n0,1\n", "no file_name"),
        (b"file_name,a\n0.jpg,1,2\n", "line 2 .* 3 cells"),
        (b"file_name;a\n0.jpg;1.234\n1.jpg;2\n", r"'1\.234' in the column 'a' .* several ways.*decimal="),
        (b"file_name,a\n0.jpg,1\n1.jpg,2\nTotal,3\n", "line 4 .*'Total' has no suffix.*totals"),
        (b"file_name,a\n0.jpg,caf\xe9\n", r"metadata\.csv is not UTF-8 text, from line 2"),
    ],
)
def test_metadata_that_does_not_fit_is_named(tmp_path, table, cause):
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        hr.read_images(photos(tmp_path, "0 1", {"metadata.csv": table}))


def test_convert_keeps_the_metadata_unless_told_not_to(tmp_path):
    table = b'{"file_name": "train/0.jpg", "boxes": [[1, 2, 3, 4]], "n": 1}\n{"file_name": "train/1.jpg", "boxes": []}'
    root = photos(tmp_path / "photos", "train/0 train/1 val/2", {"metadata.jsonl": table})
    command("convert", root, tmp_path / "a", "--split", "train")
    first, second = hr.read_tfrecord(tmp_path / "a")
    assert (np.asarray(first["boxes"]).tolist(), len(second["boxes"])) == ([[1, 2, 3, 4]], 0)
    assert (first["n"], second["n"]) == (1, None)
    assert "columns image, path." in command("convert", root, tmp_path / "b", "--split", "all", "--no-metadata")


def test_the_other_readers_choose_a_split(tmp_path):
    for split, count in {"train": 3, "val": 2}.items():
        numbers(count).write_tfrecord(tmp_path / "records" / split)
        write_files(tmp_path / "tokens", {f"{split}.bin": np.full(count + 1, 300, np.uint16).tobytes()})
        photos(tmp_path / "pairs" / split, " ".join(f"{kind}/{n}" for kind in "ab" for n in range(count)))
    write_files(tmp_path / "pairs/val/a", {"0.jpg.part": b"", "_SUCCESS": b""})
    readers = [
        lambda **split: hr.read_tfrecord(tmp_path / "records", **split),
        lambda **split: hr.read_tfrecord(tmp_path / "records", stream=True, **split),
        lambda **split: hr.read_tokens(tmp_path / "tokens", 1, **split),
        lambda **split: hr.read_files({kind: tmp_path / "pairs/*" / kind / "*" for kind in "ab"}, **split),
    ]
    for read in readers:
        assert [sum(1 for _ in read(split=split)) for split in ("train", "val", "all")] == [3, 2, 5]
        with pytest.raises(ValueError, match="splits train, val"):
            read()


def test_each_reader_tells_its_shards_from_their_neighbours(tmp_path):
    write_files(tmp_path, {"0.parquet": parquet(id=[0]), "a.jsonl": b'{"id": 1}\n', "b.json": b'{"id": 2}\n'})
    write_tar(tmp_path / "0.tar", {"0.id": b"3"})
    assert [ids(read(tmp_path)) for read in (hr.read_parquet, hr.read_jsonl, hr.read_tar)] == [[0], [1, 2], [3]]


def test_a_shard_that_the_sidecar_lists_is_missed_until_the_folder_is_indexed_again(tmp_path):
    for name in "abc":
        write_tar(tmp_path / f"{name}.tar", {f"{name}.cls": b"1"})
    command("index", tmp_path)
    (tmp_path / "b.tar").unlink()
    for path in (tmp_path, tmp_path / "*.tar"):
        with pytest.raises(FileNotFoundError, match=r"b\.tar.*headrace index"):
            hr.read_tar(path)
    assert len(hr.read_tar(tmp_path / "[ac].tar")) == 2
    command("index", tmp_path)
    assert len(hr.read_tar(tmp_path)) == 2


def test_the_commands_find_shards_and_splits_in_subfolders(tmp_path):
    shards = {"train-00000-of-00001": [0, 1], "test-00000-of-00001": [2]}
    hub = write_files(tmp_path / "hub", {f"data/{name}.parquet": parquet(id=rows) for name, rows in shards.items()})
    assert "split='test')" in command("inspect", hub)
    assert "Read 3 records: none damaged" in command("verify", hub)
    with pytest.raises(ValueError, match=r"splits train, test.*--split all"):
        command("convert", hub, tmp_path / "out")
    for split, expected in {"train": [0, 1], "all": [2, 0, 1]}.items():
        command("convert", hub, tmp_path / split, "--split", split)
        assert ids(hr.read_tfrecord(tmp_path / split)) == expected


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("a.tar", hr.read_tar),
        ("a.tfrecord", hr.read_tfrecord),
        ("a.parquet", hr.read_parquet),
        ("a.jpg", hr.read_images),
        ("a.wav", lambda folder: hr.read_files({"sound": folder})),
        ("a.beton", lambda folder: hr.read_beton(folder / "a.beton")),
        ("a-ubyte", lambda folder: hr.read_idx({"x": folder / "a-ubyte"})),
        ("dataset_info.json", lambda folder: hr.read_tfds(folder, "train")),
    ],
)
def test_a_pointer_of_git_lfs_is_called_one(tmp_path, name, read):
    with pytest.raises(ValueError, match=f"{name} is a pointer of Git LFS"):
        read(write_files(tmp_path, {name: POINTER}))


def test_a_tfds_folder_is_not_misread(tmp_path):
    info = '{"name": "a", "fileFormat": "%s", "splits": [{"name": "train", "shardLengths": []}]}'
    labels = '{"type": "tensorflow_datasets.core.features.features_dict.FeaturesDict", "content": {"label": %s}}'
    label = (
        '{"type": "tensorflow_datasets.core.features.class_label_feature.ClassLabel", "content": {"num_classes": 1}}'
    )
    files = {"dataset_info.json": info % "tfrecord", "features.json": labels % label, "label.labels.txt": "café"}
    write_files(tmp_path, {name: text.encode("cp1252") for name, text in files.items()})
    with pytest.raises(ValueError, match=r"label\.labels\.txt is not UTF-8"):
        hr.read_tfds(tmp_path, "train")
    write_files(tmp_path, {"dataset_info.json": (info % "riegeli").encode(), "a-train.parquet": parquet(data=[b""])})
    for read in (lambda: hr.read_tfds(tmp_path, "train"), lambda: command("inspect", tmp_path)):
        with pytest.raises(ValueError, match="its shards are riegeli"):
            read()
