"""`headrace inspect`, and what the other commands do with the formats that it finds."""

import gzip
import json
import re
import shutil

import numpy as np
import pytest
from meta_dataset_files import spec_for
from PIL import Image
from slow_server import SlowServer
from support import SHARED, encoded, needs_shared, picture, write_files, write_idx, write_tar
from typer.testing import CliRunner

import headrace as hr
from headrace._api.formats import overview
from headrace._cli.app import app
from headrace._cli.commands.inspecting import sampling

PNG = encoded(picture(12, 20), "PNG")


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def inspected(*arguments):
    """The report with single spaces, and the datasets that its code makes."""
    report, code = command("inspect", *arguments).split("\nPython\n")
    exec(code.split("\nWrote ")[0], names := {})
    return re.sub(" +", " ", report), {name: value for name, value in names.items() if isinstance(value, hr.Dataset)}


def write_shard(path, **columns):
    hr.from_arrays(columns).write_tfrecord(folder := path.with_name("scratch"))
    next(folder.glob("*.tfrecord")).rename(path)
    shutil.rmtree(folder)
    return path


def test_image_splits_are_listed_and_share_their_labels(tmp_path):
    larger = encoded(picture(30, 40))
    files = {"train/cat/1.png": PNG, "train/dog/1.png": PNG, "train/dog/2.jpg": larger, "val/dog/1.png": PNG}
    photos = write_files(tmp_path / "photos", files)
    report, datasets = inspected(photos, "--preview", tmp_path / "a.png")
    for line in ("image folder, with the splits train, val", "20 x 12 to 40 x 30", " cat 1 33.3%\n dog 2 66.7%\n"):
        assert line in report
    assert (datasets["train"][0]["image"].shape, datasets["val"][0]["label"].tolist()) == ((3, 224, 224, 3), [1])
    assert Image.open(tmp_path / "a.png").width > 300
    assert inspected(photos, "--split", "val")[1].keys() == {"val"}
    assert command("verify", photos) == "Read 4 records: none damaged.\n"
    assert "Wrote 4 samples" in command("convert", photos, tmp_path / "all", "--split", "all")
    assert "Wrote 1 samples" in command("convert", photos, tmp_path / "val", "--split", "val")
    with pytest.raises(ValueError, match="no split 'test'"):
        command("inspect", photos, "--split", "test")


def test_odd_names_are_neither_obeyed_nor_misquoted(tmp_path):
    names = ["[bold]x[red]", "\x1b[2Jb\n", "train", "猫"]
    folder = write_files(tmp_path / 'it\'s "{a,b}" \\ [1]\n', {f"{name}/1.png": PNG for name in names})
    report, datasets = inspected(folder)
    assert datasets["data"].classes == sorted(names)
    assert all(f" {shown} 1 25.0%" in report for shown in ("[bold]x[red]", r"\x1b[2Jb\n", "猫"))
    assert report.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("pixels", "sizes"),
    [
        (picture(28, 28, 1), {}),
        (picture(32, 32), {}),
        (picture(28, 28, 1).astype(np.float32) / 255, {}),
        (picture(9, 16), {"image/height": [9], "image/width": [16]}),
    ],
)
def test_raw_pixels_get_a_fitting_decoder(tmp_path, pixels, sizes):
    path = write_shard(tmp_path / "a.tfrecord", image=[pixels.tobytes()], **sizes)
    assert np.array_equal(inspected(path, "--preview", tmp_path / "a.png")[1]["data"][0]["image"][0], pixels)


def test_idx_files_are_paired_by_split(tmp_path):
    for split, count in (("train", 6), ("t10k", 2)):
        write_idx(tmp_path / f"{split}-images-idx3-ubyte", np.zeros((count, 8, 8), np.uint8))
        labels = write_idx(tmp_path / f"{split}-labels-idx1-ubyte", np.arange(count, dtype=np.uint8) % 2)
        labels.with_suffix(".gz").write_bytes(gzip.compress(labels.read_bytes()))
    report, datasets = inspected(tmp_path)
    assert ("IDX, with the splits train, test" in report, "2 classes, 3 records each" in report) == (True, True)
    assert datasets["test"][0]["image"].shape == (2, 8, 8)
    assert command("verify", tmp_path) == "Read 8 records: none damaged.\n"
    assert "needs no index" in command("index", tmp_path)
    assert "Wrote 2 samples" in command("convert", tmp_path, tmp_path / "out", "--split", "test")


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_token_files_are_counted_and_refused_by_the_other_commands(tmp_path, dtype):
    for name, count in (("train", 3000), ("val", 100)):
        np.arange(count, dtype=dtype).tofile(tmp_path / f"{name}.bin")
    report, datasets = inspected(tmp_path)
    assert f"Tokens 3,000 of {dtype}" in report
    assert datasets["val"][0]["target"].tolist() == [list(range(1, 100))]
    for arguments in (["index", tmp_path], ["verify", tmp_path], ["convert", tmp_path, tmp_path / "out"]):
        with pytest.raises(ValueError, match="takes no token files"):
            command(*arguments)


def test_meta_dataset_is_counted_from_its_spec_and_a_lost_file_hides_no_other_split(tmp_path, monkeypatch):
    for label, count in enumerate(counts := [3, 1, 2]):
        write_shard(tmp_path / f"{label}.tfrecords", image=[PNG] * count, label=[label] * count)
    (tmp_path / "dataset_spec.json").write_text(json.dumps(spec_for(counts, (2, 0, 1))))
    report, datasets = inspected(tmp_path)
    assert "Meta-Dataset, with the splits train, test" in report
    assert datasets["test"][0]["label"].tolist() == [2, 2]
    assert command("verify", tmp_path) == "Read 6 records: none damaged.\n"
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setattr(overview, "SCANNED_BYTES", 100)
    assert "2 classes of 3, 1 to 3 records each" in inspected(tmp_path)[0]
    assert "6 samples in 3 shards" in command("index", tmp_path)
    (tmp_path / "0.tfrecords").unlink()
    result = CliRunner().invoke(app, ["inspect", str(tmp_path)])
    assert (result.exit_code, "is missing" in result.output, "test = " in result.output) == (1, True, True)


def test_large_data_is_sampled_and_not_scanned(tmp_path, monkeypatch, cache):
    (folder := tmp_path / "shards").mkdir()
    paths = [
        write_tar(
            folder / f"{shard:02}.tar", {f"{n}.{k}": v for n in range(5) for k, v in (("cls", b"1"), ("png", PNG))}
        )
        for shard in range(20)
    ]
    for budget, records, indexed in ((100, "not counted", 0), (2 * paths[0].stat().st_size, "about 100", 2)):
        for module in (overview, sampling):
            monkeypatch.setattr(module, "SCANNED_BYTES", budget)
        output = command("inspect", *paths, "--preview", tmp_path / "a.png")
        assert (records in output, "Classes in 'cls' (from a sample of" in output) == (True, True)
        assert f"hr.read_tar('{folder}/*.tar')" in output
        assert len(list(cache.rglob("*.index"))) == indexed


def test_splits_by_name_and_by_folder_of_shards(tmp_path):
    files = {"a/train.jsonl": b'{"label": "x"}\n{"label": "y"}\n', "a/test.jsonl": b'{"label": "x"}\n'}
    write_files(tmp_path, files)
    assert inspected(tmp_path / "a")[1]["test"][0]["label"] == ["x"]
    assert "Wrote 3 samples" in command("convert", tmp_path / "a", tmp_path / "b/train", "--split", "all")
    command("convert", tmp_path / "a", tmp_path / "b/val", "--split", "test")
    report, datasets = inspected(tmp_path / "b")
    assert ("TFRecord, with the splits train, val" in report, len(datasets["train"][0]["label"])) == (True, 3)
    assert command("index", tmp_path / "b").count("Wrote") == 2


def test_damage_is_noted_and_secrets_are_not_printed(tmp_path):
    path = write_shard(tmp_path / "a.tfrecord", text=[b"sound", b"broke", b"sound"], label=[0, 1, 1])
    path.write_bytes(path.read_bytes().replace(b"broke", b"BROKE"))
    output = command("inspect", path, "-o", "secret_access_key=hunter2", "-o", "region=north")
    assert "1 of 3 records that were read are damaged" in output
    assert "{'secret_access_key': os.environ['SECRET_ACCESS_KEY'], 'region': 'north'}" in output


@pytest.mark.usefixtures("cache")
def test_a_bucket_and_a_web_server(tmp_path, monkeypatch):
    files = {"photos/train/a/1.png": PNG, "photos/val/a/1.png": PNG, "a.jsonl": b'{"label": 4}\n'}
    write_files(tmp_path / "served/bucket", files)
    with SlowServer(tmp_path / "served") as server:
        options = [f"-o{name}={value}" for name, value in server.s3_options.items()]
        for name, value in server.s3_options.items():
            monkeypatch.setenv(name.upper(), str(value))
        assert inspected("s3://bucket/photos", *options)[1]["val"][0]["image"].shape == (1, 12, 20, 3)
        report, datasets = inspected(f"{server.url}/bucket/a.jsonl?token=hunter2")
        assert ("hunter2" in report, datasets["data"][0]["label"].tolist()) == (False, [4])


@needs_shared
@pytest.mark.parametrize(
    ("arguments", "fact"),
    [
        (["tfx/cifar10_test.tfrecord"], "PNG, RGB, 32 x 32"),
        (["tfds-octo/bridge_dataset"], "with the splits train, val"),
        (["tfds-octo/bridge_dataset", "--split", "train[:3]"], "Records 3"),
        (["webdataset"], "Records 293"),
        (["grain"], "record bytes text"),
        (["ffcv"], "Records 12"),
        (["croissant"], "Parquet"),
    ],
)
def test_the_printed_code_reads_the_corpus(arguments, fact):
    report, datasets = inspected(SHARED / "corpus" / arguments[0], *arguments[1:])
    assert fact in report
    assert {bool(dataset[0]) for dataset in datasets.values()} == {True}
