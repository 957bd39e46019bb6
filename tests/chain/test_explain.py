import numpy as np
from support import numbers

import headrace as hr
import headrace.transforms as T

PHOTOS = hr.from_arrays({"image": [b""] * 10, "label": np.arange(10), "depth": np.zeros(10)})


def passes(*ops):
    lines = PHOTOS.transform("image", T.DecodeImage(), *ops).explain().splitlines()
    return [line.count(" + ") + 1 for line in lines if line.startswith("  ")]


def test_shows_the_plan_after_its_passes():
    dataset = PHOTOS.transform("image", T.DecodeImage()).transform("depth", np.log).shuffle()
    dataset = dataset.transform("image", T.RandomResizedCrop(224), T.Normalize(mean=0.5)).batch(4)
    assert dataset.explain(["image", "label"]).splitlines() == [
        "from_arrays(image, label, depth): 10 records; reads image, label; skips depth",
        "shuffle(): a full permutation, new each epoch",
        "transform(image):",
        "  DecodeImage() + RandomResizedCrop(224) + Normalize(mean=0.5): fused into one native pass;"
        " only the crop of a JPEG is decoded, and a PNG down to its last row",
        "batch(4): 3 batches on one rank",
        "",
        "Indexed: resumes at once, and on any number of ranks, so it is elastic.",
        "Samples depend only on the seed, the epoch and their position.",
    ]


def test_what_must_not_fuse():
    assert passes(T.Resize(9), T.CenterCrop(8), T.RandomHorizontalFlip(), T.ChannelsFirst()) == [5]
    assert passes(T.Resize(9), T.Resize(8)) == [2, 1]
    assert passes(T.RandomHorizontalFlip(), T.Resize(8)) == [2, 1]
    assert passes(np.copy, T.CenterCrop(8)) == [1, 1, 1]
    across_map = PHOTOS.transform("image", T.DecodeImage()).map(dict).transform("image", T.CenterCrop(8))
    assert "fused" not in across_map.explain()


def test_a_number_is_a_cuda_device_as_for_torch():
    dataset = PHOTOS.transform("image", T.DecodeImage(), T.Resize((8, 8)), T.Normalize()).batch(4)
    assert dataset.explain(device=0) == dataset.explain(device="cuda") != dataset.explain()


def test_shows_branches_and_what_is_not_guaranteed():
    text = hr.concat([numbers(2).shuffle(), numbers(3)]).batch(2).map_batches(dict).explain()
    assert "concat of\n  - from_arrays(id): 2 records; reads id\n    shuffle()" in text
    assert text.endswith("That does not cover map_batches.")
