import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import headrace as hr
import headrace.transforms as T

IMAGES = np.random.default_rng(0).random((7, 3, 90, 120), np.float32)
SAMPLES = hr.from_arrays({"image": IMAGES, "label": np.arange(7)})
BOTH = ["image", "label"]


def by_torchvision(op, parameters):
    images, labels = torch.from_numpy(IMAGES), torch.arange(7)
    op.make_params = lambda _: parameters
    return [result.numpy() for result in op(images, labels)]


def own_shares(op, batches=1500):
    tiny = hr.from_arrays({"image": np.zeros((2, 16, 16), np.float32), "label": np.arange(2)})
    return np.array([y[0, 0] for y in tiny.repeat(batches).batch(2).transform(BOTH, op).to_numpy("label")])


@pytest.mark.parametrize("seed", range(3))
def test_mix_up_equals_torchvision_with_the_same_share(seed):
    (images, labels), *_ = SAMPLES.batch(7).transform(BOTH, T.MixUp(num_classes=9)).to_numpy(BOTH, seed=seed)
    expected = by_torchvision(v2.MixUp(num_classes=9), {"lam": float(labels[0, 0])})
    assert (images.dtype, labels.dtype) == (np.float32, np.float32)
    np.testing.assert_allclose(images, expected[0], atol=1e-6)
    np.testing.assert_allclose(labels, expected[1], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_cut_mix_equals_torchvision_with_the_same_box_in_either_layout(seed):
    op = T.CutMix(num_classes=7)
    (images, labels), *_ = SAMPLES.batch(7).transform(BOTH, op).to_numpy(BOTH, seed=seed)
    pasted = np.argwhere(images[0, 0] != IMAGES[0, 0])
    box = (*pasted.min(axis=0)[::-1], *pasted.max(axis=0)[::-1] + 1)
    expected = by_torchvision(v2.CutMix(num_classes=7), {"box": box, "lam_adjusted": 1 - len(pasted) / (90 * 120)})
    assert np.array_equal(images, expected[0])
    np.testing.assert_allclose(labels, expected[1], atol=1e-6)
    last = hr.from_arrays({"image": IMAGES.transpose(0, 2, 3, 1), "label": np.arange(7)}).batch(7).transform(BOTH, op)
    assert np.array_equal(next(iter(last.to_numpy("image", seed=seed))).transpose(0, 3, 1, 2), images)


@pytest.mark.parametrize(("ours", "theirs"), [(T.MixUp, v2.MixUp), (T.CutMix, v2.CutMix)])
def test_shares_are_distributed_as_torchvisions(ours, theirs):
    torch.manual_seed(0)
    op = theirs(alpha=0.4, num_classes=2)
    expected = [op(torch.zeros(2, 1, 16, 16), torch.arange(2))[1][0, 0] for _ in range(1500)]
    shares = own_shares(ours(alpha=0.4, num_classes=2))
    assert (shares.mean(), shares.std()) == pytest.approx((np.mean(expected), np.std(expected)), abs=0.035)


def test_a_choice_of_both_or_neither_always_gives_probabilities():
    either = T.RandomChoice([T.MixUp(alpha=50, num_classes=2), T.CutMix(alpha=50, num_classes=2)])
    shares = own_shares(T.RandomApply([either], p=0.5))
    is_cut = (shares < 1) & (shares * 256 % 1 == 0)
    assert [(shares == 1).mean(), is_cut.mean()] == pytest.approx([0.5, 0.25], abs=0.05)


def test_draws_repeat_on_any_threads_and_after_a_resume_but_not_across_epochs_or_ranks():
    mixed = SAMPLES.repeat(4).batch(2).transform(BOTH, T.MixUp(num_classes=7))

    def shares(loader):
        return [labels.max() for labels in loader]

    loader, resumed = mixed.to_numpy("label", threads=3), mixed.to_numpy("label", threads=0)
    first, second = shares(loader), shares(loader)
    resumed.seek(5)
    assert shares(resumed) == first[5:]
    assert len({*first, *second}) == 28
    ranks = [shares(mixed.to_numpy("label", rank=rank, world_size=2)) for rank in range(2)]
    assert len({*ranks[0], *ranks[1]}) == 14


def test_uint8_is_rounded_and_a_batch_of_one_is_kept():
    pixels = hr.from_arrays({"image": np.uint8([[[0]], [[255]], [[7]]]), "label": np.arange(3)})
    pair, single = pixels.batch(2).transform(BOTH, T.MixUp(num_classes=3))
    assert pair["image"].ravel().tolist() == np.rint(255 * pair["label"][:, 1]).tolist()
    assert (single["image"].tolist(), single["label"][0]) == ([[[7]]], pytest.approx([0, 0, 1]))


def test_schema_and_explain():
    mixed = SAMPLES.batch(4).transform(BOTH, T.MixUp(num_classes=7))
    assert mixed.schema["label"] == hr.Feature("float32", (7,))
    assert "does not cover MixUp(num_classes=7)" in mixed.explain()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: SAMPLES.transform(BOTH, T.MixUp(num_classes=7)), r"after batch\(\)"),
        (lambda: SAMPLES.batch(2).transform(BOTH, T.Normalize(), T.MixUp(num_classes=7)), "of their own"),
        (lambda: SAMPLES.batch(2).transform("image", T.MixUp(num_classes=7)), "images and then labels"),
        (lambda: SAMPLES.batch(2).transform(BOTH, T.CutMix()), "needs num_classes"),
        (lambda: SAMPLES.batch(2).transform(BOTH[::-1], T.MixUp(num_classes=7))[0], "last column"),
        (lambda: SAMPLES.batch(2).transform(BOTH, T.MixUp(num_classes=5))[2], "record 5.*outside num_classes=5"),
        (lambda: SAMPLES.batch(2).map_batches(T.MixUp(num_classes=7)), r"transform\(column, op\)"),
    ],
)
def test_misuse(use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        use()
