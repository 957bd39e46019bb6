"""Solarizing, random grey, rotation, noise and label smoothing, against torchvision and torch."""

import math

import numpy as np
import pytest
import torch
from support import applied, by_torchvision, picture, variations
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

import headrace as hr
import headrace.transforms as T
from headrace import _native

IMAGE = picture(45, 62)
FLOATS = np.float32(IMAGE / 255)
GREY = np.full((64, 80, 3), 0.5, np.float32)


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize(("image", "threshold"), [(IMAGE, 128), (IMAGE, 99.5), (IMAGE[..., :1], 0), (FLOATS, 0.4)])
def test_solarizing_equals_torchvisions(image, threshold):
    expected = by_torchvision(F.solarize, image, threshold)
    assert np.array_equal(applied(image, T.RandomSolarize(threshold, p=1)), expected)


def test_solarizing_sixteen_bits():
    deep = IMAGE * np.uint16(257)
    assert np.array_equal(applied(deep, T.RandomSolarize(40_000, p=1)), np.where(deep >= 40_000, 65535 - deep, deep))


@pytest.mark.parametrize(("image", "threshold"), [(IMAGE, 0.5), (IMAGE, 300), (FLOATS, 128)])
def test_a_threshold_for_another_range_is_refused(image, threshold):
    with pytest.raises(ValueError, match="in the range of the image"):
        applied(image, T.RandomSolarize(threshold))


def test_random_grey_keeps_the_channels():
    expected = by_torchvision(F.rgb_to_grayscale, IMAGE, 3)
    assert abs(applied(IMAGE, T.RandomGrayscale(1)).astype(int) - expected).max() <= 1
    assert np.array_equal(applied(IMAGE[..., 0], T.RandomGrayscale(1)), IMAGE[..., 0])


@pytest.mark.parametrize(
    ("op", "share"),
    [
        (T.RandomGrayscale(), 0.1),
        (T.RandomSolarize(128), 0.5),
        (T.RandomApply([T.RandomSolarize(128)]), 0.25),
        (T.RandomApply([T.GaussianNoise()], p=0.3), 0.3),
        (T.RandomApply([T.RandomRotation((30, 60))], p=0.3), 0.3),
    ],
    ids=repr,
)
def test_the_share_of_images_that_change(op, share):
    small = IMAGE[:8, :8]
    changed = [not np.array_equal(result, small) for result in variations(small, op, count=1000)]
    assert np.mean(changed) == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize("degrees", [0, 17, -61, 90, 135, 180, 270])
@pytest.mark.parametrize("options", [{}, {"expand": True}, {"center": (10, 30)}], ids=str)
def test_rotation_moves_images_masks_and_boxes_as_torchvision_does(degrees, options):
    mask = np.zeros((45, 62), np.uint8)
    mask[15:30, 20:45] = 1
    box = [20.0, 15, 45, 30]
    scene = hr.from_arrays({"image": IMAGE[None], "mask": mask[None], "boxes": [[box]]})
    roles = {"image": hr.Image(), "mask": hr.Mask(255), "boxes": hr.Boxes()}
    sample = scene.transform(roles, T.RandomRotation((degrees, degrees), "bilinear", fill=9, **options))[0]

    image = by_torchvision(F.rotate, IMAGE, degrees, F.InterpolationMode.BILINEAR, fill=9, **options)
    assert sample["image"].shape == image.shape
    assert (abs(sample["image"].astype(int) - image) > 2).mean() < 0.06  # torchvision fades the rim twice.
    if degrees % 90 == 0 and not options.get("expand"):  # All pixels lie halfway between two.
        return
    assert (sample["mask"] != by_torchvision(F.rotate, mask, degrees, fill=255, **options)[..., 0]).mean() < 0.003
    boxes = tv_tensors.BoundingBoxes([box], format="XYXY", canvas_size=mask.shape)
    expected = F.rotate(boxes, degrees, **options).numpy()
    expected = expected[(expected[:, 2:] - expected[:, :2]).min(axis=1) >= 1]
    if options.get("expand"):  # torchvision's boxes ignore that its canvas is rounded up, so they miss its image.
        assert sample["boxes"] == pytest.approx(expected, abs=1)
        rows, columns = np.nonzero(sample["mask"] == 1)
        expected = np.array([columns.mean(), rows.mean()]) + 0.5
        assert sample["boxes"].reshape(2, 2).mean(axis=0) == pytest.approx(expected, abs=0.1)
    else:
        assert sample["boxes"] == pytest.approx(expected, abs=0.01)


def test_an_expanded_rotation_loses_no_pixel_of_a_thin_image():
    for result in variations(np.full((9, 120), 255, np.uint8), T.RandomRotation(180, "bilinear", True), count=40):
        assert result.sum() / 255 == pytest.approx(9 * 120, rel=0.01)


def test_noise_is_normal_and_independent():
    noisy = np.array(variations(GREY, T.GaussianNoise(0.25, 2.0, clip=False), count=32), float)
    normal = (noisy - 0.75) / 2
    for level in (-3.5, -2, -1, -0.3, 0, 0.3, 1, 2, 3.5):
        share = (1 + math.erf(level / math.sqrt(2))) / 2
        assert (normal < level).mean() == pytest.approx(share, abs=4 * math.sqrt(share * (1 - share) / normal.size))
    for axis in range(4):  # Samples, rows, columns and channels.
        assert abs((normal * np.roll(normal, 1, axis)).mean()) < 0.006


def test_noise_on_integers_counts_in_shares_and_is_clipped():
    for dtype, white in ((np.uint8, 255), (np.uint16, 65535)):
        noisy = applied(np.full(GREY.shape, white // 2, dtype), T.GaussianNoise(0.1, 0.05)) / white
        assert (noisy.mean(), noisy.std()) == pytest.approx((0.6, 0.05), abs=0.004)
    assert applied(np.full(GREY.shape, 250, np.uint8), T.GaussianNoise(sigma=0.05)).min() > 150
    clipped = applied(GREY, T.GaussianNoise(sigma=1))
    assert (clipped.min(), clipped.max()) == (0, 1)


def test_noise_as_meta_dataset_adds_it():
    scaled = applied(IMAGE, T.Normalize(0.5, 0.5))
    noisy = applied(IMAGE, T.Normalize(0.5, 0.5), T.GaussianNoise(sigma=0.5, clip=False))
    assert (noisy - scaled).std() == pytest.approx(0.5, abs=0.02)
    assert noisy.min() < -1.5
    assert np.array_equal(applied(IMAGE, T.Normalize(0.5, 0.5), T.GaussianNoise(sigma=0, clip=False)), scaled)


def test_each_column_and_frame_gets_noise_of_its_own():
    clips = np.full((2, 3, 8, 8, 3), 128, np.uint8)
    pair = hr.from_arrays({"a": clips, "b": clips}).with_axes(a="time height width channel")
    sample = pair.transform("a", T.CenterCrop(8)).transform(["a", "b"], T.GaussianNoise())[0]
    assert len({frame.tobytes() for frame in (*sample["a"], *sample["b"])}) == 6


def test_noise_on_arrays_of_different_lengths_does_not_depend_on_the_batch():
    waves = hr.from_arrays({"x": [np.zeros(length, np.float32) for length in (5, 0, 9)]})
    noisy = waves.transform("x", T.GaussianNoise(clip=False))
    together = [row.tolist() for row in noisy.batch(3)[0]["x"]]
    assert together == [noisy[index]["x"].tolist() for index in range(3)]
    assert len(set(together[2])) == 9


def test_noise_that_would_ruin_an_image_is_refused():
    with pytest.raises(hr.RecordError, match="Pass clip=False"):
        applied(IMAGE, T.Normalize(0.5, 0.2), T.GaussianNoise())
    with pytest.raises(ValueError, match="would wrap uint8 around"):
        applied(IMAGE, T.GaussianNoise(clip=False))
    with pytest.raises(ValueError, match="divide its levels by 255"):
        applied(IMAGE, T.GaussianNoise(sigma=10))
    with pytest.raises(ValueError, match="sigma not negative"):
        T.GaussianNoise(sigma=-1)


@pytest.mark.parametrize("op", [T.GaussianNoise(), T.TimmRandAugment("rand-n4-p1-mstd101")], ids=repr)
def test_vector_and_portable_loops_give_the_same_bits(op):
    with_vectors = variations(IMAGE, op, count=40)
    _native.allow_simd(False)
    try:
        assert np.array_equal(variations(IMAGE, op, count=40), with_vectors)
    finally:
        _native.allow_simd(True)


@pytest.mark.parametrize("kind", [T.MixUp, T.CutMix])
@pytest.mark.parametrize("p", [0, 1])
def test_smoothed_labels_give_torchs_smoothed_loss(kind, p):
    batches = hr.from_arrays({"image": np.stack([IMAGE] * 6), "label": [0, 3, 1, 4, 4, 2]}).batch(6)
    logits = torch.arange(30.0).reshape(6, 5).sin()

    def labels(smoothing):
        mix = T.RandomApply([kind(num_classes=5, label_smoothing=smoothing)], p)
        return torch.from_numpy(batches.transform(["image", "label"], mix)[0]["label"])

    expected = torch.nn.functional.cross_entropy(logits, labels(0), label_smoothing=0.1).item()
    assert torch.nn.functional.cross_entropy(logits, labels(0.1)).item() == pytest.approx(expected, rel=1e-6)
    assert labels(0.1).dtype == torch.float32
    with pytest.raises(ValueError, match="label_smoothing must be between 0 and 1"):
        kind(label_smoothing=10)
