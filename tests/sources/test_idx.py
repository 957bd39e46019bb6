import gzip

import numpy as np
import pytest
from support import FASHION_MNIST, SHARED, needs_fashion_mnist, needs_shared, plain, write_idx

import headrace as hr


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "float32", "float64"])
@pytest.mark.parametrize("shape", [(6,), (6, 2, 3)])
def test_every_type_plain_and_gzipped(tmp_path, dtype, shape):
    array = np.random.default_rng(0).uniform(0, 127, shape).astype(dtype)
    (tmp_path / "packed").write_bytes(gzip.compress(write_idx(tmp_path / "plain", array).read_bytes()))
    dataset = hr.read_idx({"a": tmp_path / "plain", "b": tmp_path / "packed"})
    assert plain(dataset.batch(6)[0]) == plain({"a": array, "b": array})


def test_a_rewritten_file_is_inflated_again(tmp_path, cache):
    for value in (1, 2):
        content = write_idx(tmp_path / "plain", np.full(3, value, np.uint8)).read_bytes()
        (tmp_path / "packed").write_bytes(gzip.compress(content))
        assert hr.read_idx({"x": tmp_path / "packed"})[0]["x"] == value
    assert len(list(cache.rglob("*.inflated"))) == 1


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda b: b[:-1], "holds fewer"),
        (lambda b: b + b"\0", "holds more"),
        (lambda b: b[:4] + b"\xff" * 4 + b[8:], "holds fewer"),
        (lambda b: b[:6], "inside its IDX header"),
        (lambda b: b"label\n1\n", "not an IDX file"),
        (lambda b: b"", "not an IDX file"),
    ],
)
def test_damage_is_named(tmp_path, pack, damage, message):
    path = write_idx(tmp_path / "images", np.zeros((4, 2, 2), np.uint8))
    path.write_bytes(pack(damage(path.read_bytes())))
    with pytest.raises(ValueError, match=f"images.*{message}"):
        hr.read_idx({"x": path})


def test_files_of_different_lengths_are_named(tmp_path):
    paths = {name: write_idx(tmp_path / name, np.zeros(count, np.uint8)) for name, count in (("a", 3), ("b", 4))}
    with pytest.raises(ValueError, match=r"a': 3, .*b': 4"):
        hr.read_idx(paths)


@needs_fashion_mnist
def test_fashion_mnist():
    path = FASHION_MNIST / "t10k-images-idx3-ubyte.gz"
    images = hr.read_idx({"image": path}).batch(10_000)[0]["image"]
    assert images.shape == (10_000, 28, 28)
    assert images.tobytes() == gzip.decompress(path.read_bytes())[16:]


@needs_shared
def test_mnist_labels():
    labels = hr.read_idx({"label": SHARED / "corpus/tensorflow-io/t10k-labels-idx1-ubyte.gz"})
    assert (len(labels), labels.batch(5)[0]["label"].tolist()) == (10_000, [7, 2, 1, 0, 4])


def test_a_file_rewritten_under_a_dataset_is_an_error(tmp_path):
    dataset = hr.read_idx({"x": write_idx(tmp_path / "x", np.full(100, 7, np.uint8))})
    assert dataset[0]["x"] == 7
    write_idx(tmp_path / "x", np.full(10, 3, np.uint8))
    with pytest.raises(hr.ReadError, match="changed after the dataset was made"):
        dataset[50]
