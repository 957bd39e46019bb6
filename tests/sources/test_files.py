"""`read_files` and `T.ReadFile`. Each file holds its own name."""

import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from support import encoded, picture, write_files

import headrace as hr
import headrace.transforms as T


@pytest.fixture(autouse=True)
def _in_a_folder_with_awkward_name(tmp_path, monkeypatch):
    (folder := tmp_path / "sharp [1] é").mkdir()
    monkeypatch.chdir(folder)


def files(*names):
    write_files(Path(), {name: name.encode() for name in names})


def pairs(dataset):
    return [tuple(value.decode() for value in sample.values()) for sample in dataset]


def test_pairs_by_what_the_wildcards_matched():
    expected = [(f"g/{s}/blur/{n}.png", f"g/{s}/sharp/{n}.png") for s in ("a [2]", "sharp ü") for n in (1, 10, 2)]
    files(*np.ravel(expected), "g/a [2]/blur_gamma/1.png", "g/a [2]/blur/._1.png", "g/.ipynb_checkpoints/blur/7.png")
    dataset = hr.read_files({"blur": "g/*/blur/*.png", "sharp": Path("g/*/sharp/*.png").absolute()})
    assert pairs(dataset) == expected
    assert dataset.schema == {"blur": hr.Feature(bytes), "sharp": hr.Feature(bytes)}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("HR/*.png", "LR/*x4.png", [("HR/1.png", "LR/1x4.png"), ("HR/1a.png", "LR/1ax4.png")]),
        ("i/??[0-4].jpg", "m/*.png", [("i/001.JPG", "m/001.png"), ("i/002.jpg", "m/002.PNG")]),
        ("i/**/*.jpg", "m/**/*_gt.png", [("i/1.jpg", "m/1_gt.png"), ("i/a/b/1.jpg", "m/a/b/1_gt.png")]),
        ("i/*/*.jpg", "m/**/*.png", [("i/a/1.jpg", "m/a/1.png")]),
        ("i", "m", [("i/a/1.x.webp", "m/a/1.x.png"), ("i/b.jpg", "m/b.png")]),
        ("i/*.jpg", "m", [("i/b.jpg", "m/b.png")]),
        ("d/*.jpg", "d/*.txt", [("d/1.jpg", "d/1.txt")]),
        (["i/2.jpg", "i/1.jpg"], ["m/1.png", "m/2.png"], [("i/2.jpg", "m/2.png"), ("i/1.jpg", "m/1.png")]),
        ("i/*.jpg", "m/*.png", [("i/é.jpg", unicodedata.normalize("NFD", "m/é.png"))]),
    ],
)
def test_layouts(first, second, expected):
    files(*np.ravel(expected), "i/Thumbs.db", "m/.DS_Store")
    assert pairs(hr.read_files({"a": first, "b": second})) == expected


def test_the_paths_may_be_in_an_array():
    files("1.jpg", "2.jpg")
    assert pairs(hr.read_files({"a": np.array(["2.jpg", "1.jpg"])})) == [("2.jpg",), ("1.jpg",)]


def test_a_folder_of_images_may_hold_a_readme_and_a_folder_of_text_is_read():
    files("i/1.jpg", "i/2.jpg", "i/README.md", "t/1.txt", "t/2.txt")
    assert pairs(hr.read_files({"a": "i", "b": "t"})) == [("i/1.jpg", "t/1.txt"), ("i/2.jpg", "t/2.txt")]


def test_no_file_is_listed_twice_or_passed_over_for_its_suffix():
    files("e/x/x/1.npy", "e/x/2.npy", "e/x/3.csv")
    assert [len(hr.read_files({"x": pattern})) for pattern in ("e", "e/**/x/**/*", "e/**/**/*.npy")] == [3, 3, 2]
    with pytest.raises(FileNotFoundError, match="must name single files"):
        hr.read_files({"x": ["e/x/*.npy"]})


def test_links_are_followed_without_looping_and_a_broken_one_is_reported():
    files("real/1.png")
    Path("d").mkdir()
    Path("d/link").symlink_to("../real")
    Path("real/up").symlink_to("../d")
    Path("d/broken.png").symlink_to("nowhere")
    dataset = hr.read_files({"x": "d/**/*.png"})
    assert (len(dataset), dataset[1]["x"]) == (2, b"real/1.png")
    with pytest.raises(hr.ReadError, match=r"broken\.png"):
        dataset[0]


def test_pairs_by_key_functions_and_gives_paths():
    files("n/0001_NOISY_010.png", "n/0002_NOISY_011.png", "c/gt-2.png", "c/gt-1.png")
    keys = {"noisy": lambda path: int(path.name[:4]), "clean": lambda path: int(path.stem[3:])}
    dataset = hr.read_files({"noisy": "n/*.png", "clean": "c/*.png"}, key=keys, with_paths=True)
    assert dataset[1]["clean"] == b"c/gt-2.png"
    assert dataset[1]["noisy_path"] == str(Path("n/0002_NOISY_011.png").absolute())
    with pytest.raises(ValueError, match=r"0001_NOISY_010.png and .*0002_NOISY_011.png, both for 'noisy'"):
        hr.read_files({"noisy": "n/*.png", "clean": "c/*.png"}, key=lambda path: path.suffix)


def test_files_without_a_partner_are_named_on_either_side():
    files("a/1.png", "a/2.png", "b/2.png", *(f"b/x{n}.png" for n in range(1000)))
    with pytest.raises(ValueError, match="1,001 files have no partner") as caught:
        hr.read_files({"blur": "a/*.png", "sharp": "b/*.png"})
    lines = str(caught.value).splitlines()
    assert lines[1].endswith("a/1.png (key '1') has no 'sharp'")
    assert lines[2].endswith("b/x0.png (key 'x0') has no 'blur'")
    assert len(lines) < 10


@pytest.mark.parametrize(
    ("mapping", "message"),
    [({"a": "a/*.jpg"}, r"No file matches .*a/\*.jpg"), ({"a": []}, "empty"), ("a/*.png", "takes a mapping")],
)
def test_nothing_to_read(mapping, message):
    files("a/1.png")
    with pytest.raises((FileNotFoundError, TypeError), match=message):
        hr.read_files(mapping)


def test_a_state_fits_a_copy_elsewhere_but_not_other_files():
    files(*(f"one/{kind}/{n}.png" for kind in "ab" for n in range(5)))
    shutil.copytree("one", "two")

    def loader(root):
        return hr.read_files({kind: f"{root}/{kind}/*.png" for kind in "ab"}).shuffle().to_numpy()

    loader("two").load_state_dict(state := loader("one").state_dict())
    for kind in "ab":
        Path(f"two/{kind}/4.png").rename(f"two/{kind}/9.png")
    with pytest.raises(ValueError, match="read_files"):
        loader("two").load_state_dict(state)


def test_an_error_blames_the_file_of_its_column_also_after_renaming():
    write_files(Path(), {"a/1.png": encoded(picture(8, 8), "PNG"), "b/1.png": b"not an image"})
    swapped = hr.read_files({"a": "a", "b": "b"}).rename_columns(a="b", b="a")
    with pytest.raises(hr.RecordError, match="no known format") as caught:
        swapped.transform(["a", "b"], T.DecodeImage())[0]
    assert caught.value.file.endswith("b/1.png")


@pytest.mark.parametrize(
    ("values", "arguments"),
    [
        (["d/007.jpg"], ()),
        ([Path("007.jpg")], ("d",)),
        ([b"007"], ("d/{}.jpg",)),
        ([7], (Path("d/{:03d}.jpg"),)),
        (["\ufeff007\r\n"], ("d/{}.jpg",)),
    ],
)
def test_read_file_takes_paths_names_and_numbers(values, arguments, monkeypatch):
    files("d/007.jpg")
    dataset = hr.from_arrays({"x": values}).transform("x", T.ReadFile(*arguments))
    monkeypatch.chdir("/")
    assert pairs(dataset) == [("d/007.jpg",)]


def test_errors_after_read_file_name_its_files():
    sizes = {"i/a.png": 8, "m/a.png": 8, "i/b.png": 8, "m/b.png": 9}
    write_files(Path(), {name: encoded(picture(size, size, 1), "PNG") for name, size in sizes.items()})
    names = hr.from_arrays(dict.fromkeys(["image", "mask"], ("a", "b", "c", None))).shuffle(seed=0, reshuffle=False)
    files = names.transform("image", T.ReadFile("i/{}.png")).transform("mask", T.ReadFile("m/{}.png"))
    dataset = files.transform({"image": hr.Image(), "mask": hr.Mask()}, T.DecodeImage(), T.RandomCrop(4))
    order = [sample["image"] for sample in names]
    with pytest.raises(hr.RecordError, match=r"i/b.png, record 1 and .*m/b.png, record 1, column 'mask'"):
        dataset[order.index("b")]
    with pytest.raises(hr.ReadError, match=r"i/c.png.*No such file") as caught:
        dataset[order.index("c")]
    assert caught.value.file.endswith("i/c.png")
    with pytest.raises(hr.RecordError, match=r"record 3.*None names no file"):
        dataset[order.index(None)]


@pytest.mark.parametrize("pattern", ["clips", "clips/*.wav"])
def test_an_unfinished_download_is_never_passed_over(pattern):
    write_files(Path("clips"), dict.fromkeys(["a.wav", "a.wav.part", "README.md.part"], b"a"))
    assert len(hr.read_files({"sound": pattern})) == 1
    write_files(Path("clips"), {"b.wav.part": b"b"})
    with pytest.raises(FileNotFoundError, match=r"b\.wav\.part is unfinished.*pass a list"):
        hr.read_files({"sound": pattern})
    assert len(hr.read_files({"sound": ["clips/a.wav"]})) == 1
