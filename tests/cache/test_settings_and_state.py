"""The settings of users' code name its cache file, and its working state does not."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from support import encoded, numbers, picture, write_files

import headrace as hr


def cached(function, folder):
    return numbers(1000).transform("id", function).cache(folder, version=1).batch(1000)[0]["id"]


def count_files(folder):
    return len(list(folder.glob("*.samples-v1")))


class Clip:
    def __init__(self, limit):
        self.limit, self.calls, self.log, self.born = limit, random.random(), [], random.random()

    def __call__(self, x):
        self.calls += 1
        self.log.append(x)
        return self.clipped(x)

    def clipped(self, x):
        return min(x, self.limit)


@dataclass(slots=True)
class SlottedClip:
    limit: int

    def __call__(self, x):
        return min(x, self.limit)


class ModuleClip(torch.nn.Module):
    def __init__(self, limit):
        super().__init__()
        self.limit = limit

    def forward(self, x):
        return min(x, self.limit)


@dataclass
class Chain:
    ops: list

    def __call__(self, x):
        return self.ops[0](x)


def looking_up(limit):
    table = np.arange(1000).clip(0, limit)

    def look_up(x):
        result = {}
        result["x"] = table[x]
        return result["x"]

    return look_up


@pytest.mark.parametrize(
    "make", [Clip, SlottedClip, ModuleClip, lambda n: Clip(n).clipped, lambda n: Chain([Clip(n)]), looking_up]
)
def test_a_setting_that_few_samples_show_gets_its_own_file(tmp_path, make):
    for limit in (990, 999, 990):
        assert cached(make(limit), tmp_path).max() == limit
    assert count_files(tmp_path) == 2


def scratching():
    scratch = np.random.default_rng().random(2)

    def by_slice(x):
        scratch[:] = x
        return scratch.sum()

    def by_item(x):
        scratch[0] = x
        return scratch[0] * 2

    def by_keyword(x):
        return np.add(x, (0.0, 0.0), out=scratch).sum()

    return by_slice, by_item, by_keyword


def test_a_scratch_array_starts_no_new_file(tmp_path):
    for function in (*scratching(), *scratching()):
        assert numbers(3).transform("id", function).cache(tmp_path, version=1)[2]["id"] == 4
    assert count_files(tmp_path) == 3


def test_code_that_is_seldom_random_is_found():
    draws = random.Random(0)
    noisy = numbers(2000).map(lambda sample: {"id": sample["id"] + (draws.random() < 0.01)})
    with pytest.raises(ValueError, match="check=False"):
        list(noisy.cache().batch(100).to_numpy(threads=0))


def test_with_classes_needs_no_version_and_each_order_has_its_own_samples(tmp_path):
    photo = encoded(picture(4, 4))
    photos = hr.read_images(write_files(tmp_path / "photos", {"cat/0.jpg": photo, "dog/0.jpg": photo}))
    for names, labels in [(["dog", "cat"], [1, 0]), (["ant", "cat", "dog"], [1, 2]), (["cat", "ant", "dog"], [0, 2])]:
        assert [sample["label"] for sample in photos.with_classes(names).cache(tmp_path / "samples")] == labels
