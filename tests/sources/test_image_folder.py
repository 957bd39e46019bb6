import os
import tracemalloc

import pytest
from support import encoded, picture

import headrace as hr
import headrace.transforms as T

JPEG = encoded(picture(8, 8))


def make(root, *names, content=JPEG):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def listing(dataset, root):
    return [(os.path.relpath(sample["path"], root), sample["label"]) for sample in dataset]


def test_clutter_is_ignored_and_labels_do_not_shift(tmp_path):
    make(tmp_path, "cat/a.jpg", "dog/b.jpg", ".ipynb_checkpoints/x.jpg", "__MACOSX/cat/a.jpg", "cat/.cache/a.jpg")
    make(tmp_path, ".DS_Store", "cat/._a.jpg", "dog/Thumbs.db", "dog/notes.txt", "labels.csv", content=b"junk")
    dataset = hr.read_images(tmp_path)
    assert dataset.classes == dataset.shuffle().batch(2).classes == ["cat", "dog"]
    assert listing(dataset, tmp_path) == [("cat/a.jpg", 0), ("dog/b.jpg", 1)]
    assert dataset[0]["image"] == JPEG


def test_order_and_labels_match_torchvision(tmp_path):
    from torchvision.datasets import ImageFolder

    make(tmp_path, "b/2.png", "b/10.png", "b/deep/1.jpg", "B/z.JPEG", "a 1/x.bmp", "10/y.webp", "9/y.jpg")
    theirs = ImageFolder(tmp_path)
    assert [(sample["path"], sample["label"]) for sample in hr.read_images(tmp_path)] == theirs.samples


def test_classes_keep_the_labels_of_another_folder(tmp_path):
    train = hr.read_images(make(tmp_path / "train", *(f"{name}/0.jpg" for name in "abcd")))
    test = make(tmp_path / "elsewhere", "a/0.jpg", "c/0.jpg", "d/0.jpg")
    assert [sample["label"] for sample in hr.read_images(test, classes=train.classes)] == [0, 2, 3]
    with pytest.raises(ValueError, match="different classes"):
        hr.concat([train, hr.read_images(test)])
    with pytest.raises(ValueError, match=r"no label: \['d'\]"):
        hr.read_images(test, classes=["a", "c"])


def test_odd_names_and_links(tmp_path):
    root = make(tmp_path / "my [data]", "Ünï 猫/A (1) [x].JPG", "Ünï 猫/" + os.fsdecode(b"caf\xe9.Png"))
    (root / "linked").symlink_to(make(tmp_path / "elsewhere", "1.jpg"))
    (root / "linked" / "2.jpg").symlink_to(tmp_path / "elsewhere" / "1.jpg")
    (root / "linked" / "loop").symlink_to(root)
    dataset = hr.read_images(root)
    assert [label for _, label in listing(dataset, root)] == [0, 0, 1, 1]
    assert dataset.transform("image", T.DecodeImage()).batch(4)[0]["image"].shape == (4, 8, 8, 3)


def test_a_folder_without_classes_has_no_labels(tmp_path):
    dataset = hr.read_images(make(tmp_path, "1.jpg", "2.jpg"))
    assert (list(dataset[1]), dataset.classes) == (["image", "path"], None)


def test_no_images_is_an_error(tmp_path):
    for folder in (make(tmp_path, "cat/notes.txt"), tmp_path / "missing"):
        with pytest.raises(FileNotFoundError, match=folder.name):
            hr.read_images(folder)


def test_a_vanished_file_is_never_replaced(tmp_path):
    dataset = hr.read_images(make(tmp_path, "cat/1.jpg", "cat/2.jpg"))
    (tmp_path / "cat/2.jpg").unlink()
    with pytest.raises(hr.ReadError, match=r"cat/2\.jpg.*No such file"):
        list(dataset.to_numpy(on_error="replace"))
    assert list(dataset.to_numpy("label")) == [0, 0]


def test_paths_are_kept_in_flat_arrays(tmp_path):
    make(tmp_path, *(f"{index % 5}/{index:06}.jpg" for index in range(5000)), content=b"")
    hr.read_images(tmp_path)  # So that loading code is not counted.
    tracemalloc.start()
    dataset = hr.read_images(tmp_path)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held / len(dataset) < 32
