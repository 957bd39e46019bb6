"""What saved states depend on. These values were released: a change here breaks users' checkpoints."""

import json

import numpy as np
import pytest
from support import ROOT, example, ids, numbers, write_idx, write_records

import headrace as hr
import headrace.transforms as T

GOLDEN = ROOT / "tests" / "golden"

ORDERS = {
    "small shuffle": lambda: numbers(12).shuffle(),
    "large shuffle": lambda: numbers(100_000).shuffle(),
    "own seed": lambda: numbers(1000).shuffle(seed=2**63 + 1),
    "fixed shuffle": lambda: numbers(1000).shuffle(reshuffle=False),
    "window": lambda: numbers(10_007).shuffle(window=640),
    "repeats": lambda: numbers(3).shuffle().repeat(2).take(5).repeat(),
    "two shuffles": lambda: numbers(300).shuffle().shuffle(),
    "split": lambda: numbers(5000).split(0.7, 0.2, 0.1, seed=4)[1],
}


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
        "zipped": hr.zip([listed.shuffle(), hr.from_arrays({"x": np.ones((20, 2))}).shuffle()]),
    }


def golden(name):
    return json.loads((GOLDEN / name).read_text())


@pytest.mark.parametrize("name", ORDERS)
def test_the_order_for_a_seed(name):
    assert first_ids(ORDERS[name]()) == golden("orders.json")[name]


def test_the_random_parameters_for_a_seed():
    assert random_parameters() == golden("random_parameters.json")


def test_states_of_version_1_resume(tmp_path):
    datasets, cases = stored_datasets(tmp_path), golden("states_v1.json")
    assert {case["dataset"] for case in cases} == set(datasets)
    for case in cases:
        loader = datasets[case["dataset"]].batch(2).to_numpy(steps_per_epoch=case["steps_per_epoch"])
        loader.load_state_dict(case["state"])
        assert ids(loader) == case["rest"]
