"""No image is left out and no label shifts, unless the call says so."""

import ast
import re

import numpy as np
import pytest
from support import encoded, picture, write_files, write_tar
from typer.testing import CliRunner

import headrace as hr
from headrace._cli.app import app
from headrace._storage import splits

JPEG = encoded(picture(8, 8))


def folder_of(root, names):
    return write_files(root, dict.fromkeys(names.split(), JPEG))


def labels(dataset):
    return [int(sample["label"]) for sample in dataset]


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("cover.jpg", "in no class"),
        ("cat/2.HEIC", "cannot be decoded"),
        ("cat/2.jpg.part", "unfinished"),
        ("annotations/all.txt", "annotations holds no images"),
    ],
)
def test_the_error_gives_the_exclude_that_reads_the_rest(tmp_path, extra, cause):
    folder_of(tmp_path, f"cat/0.jpg dog/1.jpg {extra}")
    with pytest.raises(ValueError, match=cause) as caught:
        hr.read_images(tmp_path)
    exclude = ast.literal_eval(re.search(r"exclude=(\[.*?\])", str(caught.value))[1])
    assert labels(hr.read_images(tmp_path, exclude=exclude)) == [0, 1]
    assert f"exclude={exclude}" in command("inspect", tmp_path, "--exclude", exclude[0])


def test_what_loses_no_image_and_shifts_no_label_passes(tmp_path):
    folder_of(tmp_path, "cat/0.jpg cat/0.dng cat/._1.heic dog/1.jpg logs/run.txt")
    assert labels(hr.read_images(tmp_path)) == [0, 1]


def test_classes_says_whether_an_empty_folder_counts(tmp_path):
    folder_of(tmp_path, "ant/notes.txt cat/0.jpg")
    assert [labels(hr.read_images(tmp_path, classes)) for classes in (["ant", "cat"], ["cat"])] == [[1], [0]]


@pytest.mark.parametrize(("train", "val"), [("train", "val"), ("Training", "Test"), ("seg_train", "seg_test")])
def test_a_held_out_folder_has_the_labels_of_the_training_folder_beside_it(tmp_path, train, val):
    folder_of(tmp_path / train, "cat/0.jpg dog/1.jpg emu/2.jpg")
    folder_of(tmp_path / val, "ant/3.jpg cat/none.txt emu/4.jpg")
    assert labels(hr.read_images(tmp_path / train)) == labels(hr.read_images(tmp_path, split=train)) == [0, 1, 2]
    for held_out in (hr.read_images(tmp_path / val), hr.read_images(tmp_path, split=val)):
        assert (held_out.classes, labels(held_out)) == (["cat", "dog", "emu", "ant"], [2, 3])


def test_choosing_a_split_looks_at_each_name_a_few_times(tmp_path, monkeypatch):
    write_files(tmp_path, {f"{split}-{n}.jsonl": b'{"a": 1}\n' for split in ("train", "test") for n in range(40)})
    command("index", tmp_path)
    names, words_in = [], splits.words_in
    monkeypatch.setattr(splits, "words_in", lambda name: names.append(name) or words_in(name))
    assert len(hr.read_jsonl(tmp_path, split="train")) == 40
    assert 80 <= len(names) < 5 * 80


def test_inspect_prints_the_columns_that_a_tar_of_mixed_formats_needs(tmp_path):
    write_tar(tmp_path / "a.tar", {"0.jpg": JPEG, "1.png": encoded(picture(8, 8), "PNG")})
    assert "columns={'image': 'jpg;png'}" in command("inspect", tmp_path)


@pytest.mark.parametrize(("name", "shape"), [("joints", (17, 3)), ("pose", (17, 2))])
def test_max_side_refuses_points_in_pixels(tmp_path, name, shape):
    hr.from_arrays({"image": [JPEG], name: np.full((1, *shape), 7, np.float32)}).write_tfrecord(tmp_path / "a")
    with pytest.raises(ValueError, match=f"{name}' holds positions in pixels"):
        command("convert", tmp_path / "a", tmp_path / "b", "--max-side", 4)
