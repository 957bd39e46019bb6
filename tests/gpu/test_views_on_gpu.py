"""A GPU finishes the stacks of `views` from their shared decode, with the CPU's bits."""

import numpy as np
import pytest
import torch
from gpu_batches import assert_as_on_the_cpu
from gpu_support import MEAN, STD
from support import encoded, picture

import headrace as hr
import headrace.transforms as T
from headrace._engine.sizing import CostModel, JobSize
from headrace._ops import shared_decoding

FILES = [encoded(picture(30 + n, 44 - n, seed=n)) for n in range(5)]
PHOTOS = hr.from_arrays({"image": FILES, "label": np.arange(5)})
CROP = [T.RandomResizedCrop(16), T.RandomHorizontalFlip()]
FINISH = [T.Normalize(MEAN, STD), T.ChannelsFirst()]
ERASED = [*CROP, *FINISH, T.RandomErasing(0.9, value="random")]
DINO = {"global": [(1, [*CROP, T.GaussianBlur(3), *FINISH]), (2, ERASED)], "local": (3, [T.RandomResizedCrop(12)])}

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize("size", [JobSize(2, 1), JobSize(1, 2, width=2)], ids=["grouped", "split"])
def test_the_kernels_render_every_view(monkeypatch, size):
    monkeypatch.setattr(CostModel, "job_size", lambda *_: size)
    monkeypatch.setattr(shared_decoding, "_GROUP_BYTES", 5000)
    views = PHOTOS.shuffle().views("image", DINO).batch(4)
    assert assert_as_on_the_cpu(views, threads=2).gpu_share == 1
    assert "on the device: RandomResizedCrop(12) of local" in views.explain(device="cuda")


@pytest.mark.parametrize(
    "options", [{"decode": "cpu"}, {"decode": "auto"}, {"memory_format": torch.channels_last}], ids=str
)
def test_other_shares_and_layouts(options):
    views = PHOTOS.views("image", DINO | {"alike": [(1, [*CROP, *FINISH]), (2, [T.CenterCrop(16), *FINISH])]})
    assert_as_on_the_cpu(views.batch(3).transform(["alike", "label"], T.MixUp(num_classes=5)), **options)


def test_other_chains():
    roles = {"image": hr.Image(), "masks": hr.Masks()}
    scenes = hr.from_arrays({"image": FILES, "masks": [hr.Masks.encode([[[5, 5, 30, 5, 20, 25]]])] * 5})
    views = PHOTOS.views("image", {"v": (2, [*CROP, *FINISH])})
    chains = {
        "masks": scenes.views(roles, {"v": (2, ERASED)}),
        "late ops": PHOTOS.views("image", {"v": [(1, [T.RandomErasing(), *ERASED]), (2, ERASED)]}),
        "cache": PHOTOS.transform("image", T.DecodeImage()).cache().views("image", {"v": (2, ERASED)}),
        "concat": hr.concat([views, PHOTOS.views("image", {"v": (2, ERASED)})]).shuffle(),
        "zip": hr.zip([views, views.select_columns("v").rename_columns(v="w")]),
    }
    for name, chain in chains.items():
        assert assert_as_on_the_cpu(chain.batch(4)).gpu_share == 1, name


def test_a_view_that_shrinks_much_stays_on_the_cpu():
    views = PHOTOS.views("image", {"v": (2, [T.Resize((4, 4))]), "w": (2, [T.Resize((16, 16))])})
    assert assert_as_on_the_cpu(views.batch(5)).gpu_share == 0.5


@pytest.mark.parametrize("shares_decode", [True, False])
def test_damage_is_replaced_as_on_the_cpu(monkeypatch, shares_decode):
    monkeypatch.setattr(shared_decoding, "_is_worth_sharing", lambda _, __, covers: np.full(len(covers), shares_decode))
    with_gap = FILES[1][:-150].rstrip(b"\xff") + b"\xff\xd9"
    views = hr.from_arrays({"image": [FILES[0], with_gap, *FILES[2:]]}).views("image", {"v": (2, CROP)})
    assert assert_as_on_the_cpu(views.batch(5), on_error="replace").replaced == 1


@pytest.mark.parametrize("mixing", [T.MixUp(num_classes=5), T.CutMix(num_classes=5)], ids=repr)
def test_copies_get_other_partners_on_the_device_too(mixing):
    copies = PHOTOS.take(2).repeat_each(3).transform("image", T.DecodeImage(), *CROP, *FINISH)
    assert_as_on_the_cpu(copies.batch(3).transform(["image", "label"], mixing))
