"""`hr.read` and the commands tell formats apart, and `read_folder` reads any files by class."""

import shutil

import numpy as np
import pytest
from running_commands import command
from sound_files import sound_file
from support import write_files, write_tar

import headrace as hr

SOUND = sound_file("wav", 0.1)


def write_arrays(folder, names, array):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / name, array)
    return folder


def test_suffixes_choose_the_files(tmp_path):
    write_files(tmp_path, {"audio/no/1.WAV": b"a", "audio/no/1.txt": b"", "audio/yes/2.flac": b"b"})
    words = hr.read_folder(tmp_path, ["wav", "*.flac"])
    assert [(sample["file"], sample["label"]) for sample in words] == [(b"a", 0), (b"b", 1)]
    with pytest.raises(FileNotFoundError, match=r"no files under .*\.mp3"):
        hr.read_folder(tmp_path, ".mp3")
    for suffixes in ([], "", "wav,flac", None):
        with pytest.raises(TypeError, match="suffixes must"):
            hr.read_folder(tmp_path, suffixes)


@pytest.mark.parametrize("is_zipped", [False, True])
def test_sound_in_splits(tmp_path, is_zipped):
    names = "train/no/1.wav", "train/no/2.wav", "train/yes/3.wav", "test/yes/4.mp3"
    path = write_files(tmp_path / "words", {**dict.fromkeys(names, SOUND), "train/no/cover.jpg": b""})
    if is_zipped:
        path = shutil.make_archive(tmp_path / "words", "zip", tmp_path, "words")
    assert [sample["label"] for sample in hr.read(path, split="test")] == [1]
    assert len(hr.read(path, split="all")) == 4
    with pytest.raises(ValueError, match=r"train, test\. Name one of them with split=, or pass split='all'"):
        hr.read(path)
    output = command("inspect", path)
    assert "folder of files, with the splits train, test" in output
    exec(output[output.index("import headrace") :], variables := {})
    assert variables["test"][0]["file"].shape[::2] == (1, 1)
    assert "Read 4 records" in command("verify", path)
    command("convert", path, tmp_path / "converted", "--split", "train")
    assert [sample["label"] for sample in hr.read(tmp_path / "converted")] == [0, 0, 1]


ARRAYS = [
    np.ones((28, 28), np.uint8),
    np.ones((9, 8), np.uint16),
    np.ones((8, 8, 3), np.uint16),
    np.ones(9, np.float32),
]


@pytest.mark.parametrize("array", ARRAYS)
@pytest.mark.parametrize("names", [["a/0.npy", "b/0.npy"], ["0.npy", "1.npy"]])
def test_arrays_are_not_taken_for_tokens(tmp_path, array, names):
    output = command("inspect", write_arrays(tmp_path, names, array))
    exec(output[output.index("import headrace") :], variables := {})
    np.testing.assert_array_equal(variables["data"][0]["file"], [array, array])


def test_verify_decodes_arrays(tmp_path):
    write_arrays(tmp_path, ["a/0.npy", "b/0.npy"], np.ones(9))
    (tmp_path / "b/0.npy").write_bytes((tmp_path / "b/0.npy").read_bytes()[:-1])
    assert "truncated" in command("verify", tmp_path, exit_code=1)


def test_options_reach_the_reader(tmp_path):
    write_arrays(tmp_path, ["train.npy", "val.npy"], np.arange(9, dtype=np.uint16))
    assert hr.read(tmp_path, split="val", length=8)[0]["target"].tolist() == list(range(1, 9))
    tar = write_tar(tmp_path / "a.tar", {"0.cls": b"3"})
    assert hr.read([tar], decode=False)[0]["cls"] == b"3"


def test_other_trees_are_not_taken_for_images(tmp_path):
    write_files(tmp_path, {"a/x/1.pdf": b"%PDF", "a/y/1.pdf": b"%PDF"})
    with pytest.raises(ValueError, match=r"none of the known formats.*read_folder"):
        hr.read(tmp_path / "a")
    with pytest.raises(ValueError, match="none of the known formats"):
        hr.read(write_arrays(tmp_path / "c", ["x.npy", "y.npy"], np.ones((5, 2))))


def test_a_lone_array_with_two_axes_is_tokens_only_if_the_user_says_so(tmp_path):
    path = write_arrays(tmp_path, ["a.npy"], np.arange(15, dtype=np.uint16).reshape(3, 5)) / "a.npy"
    with pytest.raises(TypeError, match=r"pass length=.*3 x 5 of uint16.*table or an image.*from_arrays.*read_folder"):
        hr.read(path)
    assert "a guess. a.npy holds 3 x 5 of uint16" in command("inspect", path)
    assert [window["input"].tolist() for window in hr.read(path, length=3)] == [[0, 1, 2], [5, 6, 7], [10, 11, 12]]

    np.save(path, np.arange(15, dtype=np.uint16))
    with pytest.raises(TypeError, match=r"pass length=.*window\.$"):
        hr.read(path)
    assert "guess" not in command("inspect", path).partition("\n")[2].partition("Python")[0]
