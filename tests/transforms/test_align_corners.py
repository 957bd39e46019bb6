import numpy as np
import pytest
import torch
from support import applied, by_torchvision, encoded, picture, tensorflow

import headrace as hr
import headrace.transforms as T
from headrace import _native

SIZES = [((375, 500), (84, 84)), ((28, 28), (84, 84)), ((9, 70), (33, 5)), ((20, 30), (1, 7)), ((1, 1), (3, 4))]


def aligned(size, interpolation="bilinear"):
    return T.Resize(size, interpolation, antialias=False, align_corners=True)


def noise(size):
    return np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)


def by_tensorflow(name, image, size):
    return getattr(tensorflow().compat.v1.image, name)(image[None], size, align_corners=True)[0].numpy()


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize(("before", "after"), SIZES)
def test_bilinear_and_nearest_match_tensorflow(before, after):
    image = noise(before)
    theirs = by_tensorflow("resize_bilinear", image, after)
    np.testing.assert_allclose(applied(image, aligned(after)), theirs, atol=1.02)
    np.testing.assert_allclose(applied(image, T.ToDtype("float32"), aligned(after)), theirs, atol=1e-4)
    nearest = by_tensorflow("resize_nearest_neighbor", image, after)
    np.testing.assert_array_equal(applied(image, aligned(after, "nearest")), nearest)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("before", "after"), SIZES)
def test_floats_match_torch(before, after, mode):
    def interpolate(planes):
        return torch.nn.functional.interpolate(planes[None], after, mode=mode, align_corners=True)[0]

    image = noise(before).astype(np.float32)
    np.testing.assert_allclose(applied(image, aligned(after, mode)), by_torchvision(interpolate, image), atol=1e-3)


def test_the_recipe_gives_the_floats_of_meta_dataset():
    file = encoded(picture(105, 130), "PNG")
    theirs = 2 * (by_tensorflow("resize_bilinear", tensorflow().io.decode_image(file, 3), (84, 84)) / 255 - 0.5)
    ours = applied(file, T.DecodeImage(), T.ToDtype("float32"), aligned((84, 84)), T.Normalize(127.5, 127.5))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_fused_crops_and_simd_change_no_pixel(interpolation, kernels):
    file, ops = encoded(picture(90, 120)), (T.RandomCrop(70), aligned((31, 99), interpolation), T.RandomCrop(20))
    fused = applied(file, T.DecodeImage(), *ops)
    _native.allow_simd(False)
    np.testing.assert_array_equal(fused, applied(file, T.DecodeImage(), ops[0], np.copy, ops[1], np.copy, ops[2]))


@pytest.mark.parametrize("scale", [1, 2])
def test_masks_and_boxes_follow(scale):
    ramps = np.dstack(np.mgrid[:12, :20]).astype(np.float32)
    boxes = np.float32([[[4.5, 2.5, 15.5, 9.5]]]) / scale  # From one pixel's centre to another's.
    scenes = hr.from_arrays({"image": ramps[None], "mask": ramps[None, ..., 1].astype(np.uint8), "boxes": boxes})
    roles = {"image": hr.Image(scale), "mask": hr.Mask(scale=scale), "boxes": hr.Boxes()}
    sample = scenes.transform(roles, aligned((34 // scale, 58 // scale)))[0]
    np.testing.assert_array_equal(sample["mask"], sample["image"][..., 1].round())
    np.testing.assert_allclose(sample["boxes"] * scale, [[12.5, 6.5, 45.5, 27.5]], atol=1e-4)


def test_refusals():
    with pytest.raises(ValueError, match="Pass antialias=False"):
        T.Resize(8, align_corners=True)
    pairs = hr.from_arrays({"large": noise((8, 8))[None], "small": noise((4, 4))[None]})
    with pytest.raises(ValueError, match="different scales"):
        pairs.transform({"large": hr.Image(), "small": hr.Image(1 / 2)}, aligned(4))
