"""A draft finds its resize across stages, and not across a cache or a function."""

import numpy as np
import pytest
from support import encoded, picture, plain

import headrace as hr
import headrace.transforms as T
from headrace._plan.reference import reference_samples

DRAFT, RESIZE = T.DecodeImage(draft=True), T.Resize((12, 12))
FILES = [encoded(picture(100, 131, seed=seed)) for seed in range(3)]
PAIRS = hr.from_arrays({"x": FILES, "y": FILES, "id": np.arange(3)})


def images(dataset):
    return {int(sample["id"]): plain(sample["x"]) for sample in dataset}


@pytest.mark.parametrize(
    "chain",
    [
        lambda d: d.transform("x", DRAFT).shuffle().transform("x", RESIZE),
        lambda d: d.transform(["x", "y"], DRAFT).select_columns("x", "id").transform({"x": hr.Image()}, RESIZE),
        lambda d: d.select_columns("y", "id").transform("y", DRAFT).rename_columns(y="x").transform("x", RESIZE),
        lambda d: d.transform("x", DRAFT).transform("y", DRAFT).transform(["y", "x"], RESIZE).cache(),
    ],
)
def test_two_transforms_equal_one(chain):
    dataset = chain(PAIRS)
    assert images(dataset) == images(reference_samples(dataset._node, 3)) == images(PAIRS.transform("x", DRAFT, RESIZE))
    assert "draft: JPEGs of" in dataset.explain()


@pytest.mark.parametrize("between", [lambda d: d.cache(), lambda d: d.map(dict), lambda d: hr.concat([d, d]).take(3)])
def test_what_needs_whole_images_gets_them(between):
    dataset, full = between(PAIRS.transform("x", DRAFT)).transform("x", RESIZE), PAIRS.transform("x", T.DecodeImage())
    assert images(dataset) == images(reference_samples(dataset._node, 3)) == images(full.transform("x", RESIZE))
    assert "draft: no effect" in dataset.explain()


def test_a_draft_whose_resize_is_dropped_does_not_escape():
    dataset = PAIRS.transform(["x", "y"], DRAFT).transform("x", RESIZE)
    assert next(iter(hr.concat([dataset, dataset]).batch(6).to_numpy("y"))).shape == (6, 100, 131, 3)


def test_a_cache_on_disk_changes_no_pixel(tmp_path):
    decoded = PAIRS.transform("x", DRAFT)
    for before in (decoded, decoded.cache(), decoded.cache(tmp_path / "inner")):
        resized = before.transform("x", RESIZE)
        assert images(resized.cache(tmp_path / "outer")) == images(resized)
