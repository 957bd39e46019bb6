"""What saved states depend on. These values were released: a change here breaks users' checkpoints."""

import base64
import json
import zlib

import numpy as np
import pytest
from support import ROOT, example, ids, numbers, plain, write_idx, write_records

import headrace as hr
import headrace.transforms as T

GOLDEN = ROOT / "tests" / "golden"

ORDERS = {
    "small shuffle": lambda: numbers(12).shuffle(),
    "large shuffle": lambda: numbers(100_000).shuffle(),
    "own seed": lambda: numbers(1000).shuffle(seed=2**63 + 1),
    "fixed shuffle": lambda: numbers(1000).shuffle(reshuffle=False),
    "repeats": lambda: numbers(3).shuffle().repeat(2).take(5).repeat(),
    "two shuffles": lambda: numbers(300).shuffle().shuffle(),
    "split": lambda: numbers(5000).split(0.7, 0.2, 0.1, seed=4)[1],
}

WINDOWS = {f"{window} of {length}": (window, length) for window, length in [(5, 23), (640, 10_007), (6400, 100_003)]}


def first_ids(dataset):
    return ids([next(iter(dataset.batch(12).to_numpy(seed=7, epoch=3)))])


def random_parameters():
    grid = hr.from_arrays({"id": np.arange(40 * 50, dtype=np.float32).reshape(1, 40, 50)}).repeat(4)
    ops = {
        "RandomCrop": [T.RandomCrop(1)],
        "RandomResizedCrop and flip": [T.RandomResizedCrop(2, interpolation="nearest"), T.RandomHorizontalFlip()],
        "rng": [lambda _, rng: rng.bit_generator.random_raw() % 1000],
    }
    return {name: first_ids(grid.transform("id", *steps)) for name, steps in ops.items()}


def augmentation_parameters():
    """Each op's results on a few copies of one image, summed with weights that tell places apart."""
    ops = [T.RandomVerticalFlip(), T.RandomRot90(), T.ColorJitter(0.5, 0.5, 0.5, 0.3), T.GaussianBlur(9, (0.5, 3))]
    ops += [T.RandomAffine(90, (0.3, 0.3), (0.5, 2), (-9, 9, -9, 9), "bilinear"), T.RandomErasing(0.8)]
    ops += [T.RandAugment(), T.TrivialAugmentWide(), T.RandomApply([T.RandomRot90()])]
    ops += [T.RandomChoice([T.RandomVerticalFlip(1), T.RandomRot90()])]
    rows, columns = np.mgrid[:24, :24]
    image = np.uint8(np.dstack([rows * 9, columns * 9, (rows + columns) // 3 % 2 * 200]))
    copies = hr.from_arrays({"x": image[None]}).repeat(6)
    batches = {repr(op): next(iter(copies.transform("x", op).batch(6).to_numpy("x", seed=7, epoch=3))) for op in ops}
    return {
        name: (batch * (image / image.sum())).sum(axis=(1, 2, 3)).round(1).tolist() for name, batch in batches.items()
    }


def cached_chain(folder, function, check=True):
    """Its key and its stamps depend on no path and no time."""
    columns = {"x": np.arange(36, dtype=np.uint8).reshape(2, 3, 2, 3), "boxes": [[[0, 0, 1, 2]], []], "name": ["é", ""]}
    roles = {"x": hr.Image(), "boxes": hr.Boxes()}
    chain = hr.from_arrays(columns).shuffle().transform(roles, T.Pad(1, fill=7)).map(function)
    return chain.cache(folder, version=1, check=check)


def stored_datasets(folder):
    for name in ("cat/1.jpg", "cat/2.jpg", "dog/1.png"):
        (folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "images" / name).write_bytes(name.encode())
    records = hr.read_tfrecord(write_records(folder / "shard", [example(id=id) for id in range(20)]))
    idx = hr.read_idx({"id": write_idx(folder / "idx", np.arange(20, dtype=np.int16))})
    images = hr.read_images(folder / "images").select_columns("label").rename_columns(label="id")
    listed = hr.from_sequence([{"id": id, "name": f"/mount/{id}"} for id in range(20)])
    return {
        "tfrecord": records.shuffle(window=8),
        "idx": idx.split(0.8, 0.2)[0].shuffle(seed=1),
        "images": images.shuffle().repeat(5),
        "combined": hr.concat([numbers(9).skip(2).take(5), numbers(9).subset([8, 1] * 5)]).shuffle(reshuffle=False),
        "files": hr.read_files({"a": folder / "images/cat", "b": folder / "images/c?t/*"}, key=lambda path: path.name)
        .map(lambda sample: {"id": int(sample["a"][4:5])})
        .shuffle()
        .repeat(6),
        "zipped": hr.zip([listed.shuffle(), hr.from_arrays({"x": np.ones((20, 2))}).shuffle()]),
    }


def golden(name):
    return json.loads((GOLDEN / name).read_text())


@pytest.mark.parametrize("name", ORDERS)
def test_the_order_for_a_seed(name):
    assert first_ids(ORDERS[name]()) == golden("orders.json")[name]


def test_the_windowed_order_of_version_1():
    loader = numbers(10_007).shuffle(window=640).batch(12).to_numpy()
    loader.load_state_dict({**loader.state_dict(), "version": 1, "seed": 7, "epoch": 3})
    assert ids([next(iter(loader))]) == golden("orders.json")["window"]


def windowed_loader(name):
    window, length = WINDOWS[name]
    return numbers(length).shuffle(window=window).batch(4096).to_numpy(seed=7)


def summary(loader):
    order = ids(loader)
    return {"first": order[:12], "checksum": zlib.crc32(np.array(order, "<i8").tobytes())}


@pytest.mark.parametrize("name", WINDOWS)
def test_states_of_version_2_resume(name):
    case, loader = golden("states_v2.json")[name], windowed_loader(name)
    loader.load_state_dict(case["state"])
    assert loader.state_dict() == case["state"]
    assert [summary(loader), summary(loader)] == case["epochs"]


def test_the_random_parameters_for_a_seed():
    assert random_parameters() == golden("random_parameters.json")


def test_the_augmentations_for_a_seed():
    """A later version may round a pixel differently. Other draws would differ far more."""
    expected = golden("augmentations.json")
    assert augmentation_parameters() == {name: pytest.approx(sums, abs=1) for name, sums in expected.items()}


def test_a_cache_of_version_1_is_found_and_read(tmp_path):
    stored, computed = golden("samples_v1.json"), []
    (tmp_path / stored["name"]).write_bytes(base64.b64decode(stored["content"]))

    def annotate(sample):
        computed.append(sample)
        return {**sample, "bytes": b"\0", "other": [None, {"a": (1.5, np.int8(2))}]}

    from_the_file = plain(list(cached_chain(tmp_path, annotate, check=False)))
    assert not computed
    assert from_the_file == plain(list(cached_chain(tmp_path, annotate)))
    assert from_the_file == plain(list(cached_chain(None, annotate)))


def test_states_of_version_1_resume(tmp_path):
    datasets, cases = stored_datasets(tmp_path), golden("states_v1.json")
    assert {case["dataset"] for case in cases} == set(datasets)
    for case in cases:
        loader = datasets[case["dataset"]].batch(2).to_numpy(steps_per_epoch=case["steps_per_epoch"])
        loader.load_state_dict(case["state"])
        assert ids(loader) == case["rest"]
