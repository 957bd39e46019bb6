from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import applied, needs_shared, picture, pillow_pixels, shared_files
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

import headrace as hr
import headrace.transforms as T
from headrace import _native

FILTERS = {name: Image.Resampling[name.upper()] for name in ("nearest", "bilinear", "bicubic")}
SIDES = st.tuples(st.integers(1, 90), st.integers(1, 90))


def through_torchvision(image, function, *arguments, **options):
    return function(torch.from_numpy(image).permute(2, 0, 1), *arguments, **options).permute(1, 2, 0).numpy()


def difference(ours, theirs):
    assert ours.shape == np.shape(theirs)
    return np.abs(ours.astype(float) - np.asarray(theirs))


def coordinates(height, width):
    return np.dstack(np.mgrid[:height, :width]).astype(np.float32)


def many(image, op, count=4000):
    return hr.from_arrays({"x": image[None]}).repeat(count).transform("x", op).batch(count)[0]["x"]


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("size", [(224, 224), (31, 500), (600, 17), (333, 77), (3, 2), (700, 900)])
def test_resize_is_within_rounding_of_pillow(interpolation, size):
    noise = np.random.default_rng(0).integers(0, 256, (333, 411, 3), np.uint8)
    for image in (picture(333, 411), noise):
        errors = difference(
            applied(image, T.Resize(size, interpolation)),
            Image.fromarray(image).resize(size[::-1], FILTERS[interpolation]),
        )
        assert errors.mean() < 0.5
        # Bicubic overshoots and is clipped between its two passes, whose order Pillow's versions choose differently.
        assert errors.max() <= {"nearest": 0, "bilinear": 2, "bicubic": 8}[interpolation]


@needs_shared
@pytest.mark.parametrize("path", shared_files("jpegn/*", "pillow/*", "pngsuite/bas*8.png", "../photos/group0/*"))
def test_resize_to_256_and_crop_224_matches_torchvision(path):
    theirs = v2.Compose([v2.Resize(256), v2.CenterCrop(224)])(Image.fromarray(pillow_pixels(path.read_bytes())))
    assert (
        difference(applied(path.read_bytes(), T.DecodeImage(), T.Resize(256), T.CenterCrop(224)), theirs).mean() < 0.5
    )


@given(SIDES, SIDES, st.integers(1, 4), st.sampled_from(["bilinear", "bicubic"]), st.booleans())
def test_simd_and_portable_kernels_agree_exactly(before, after, channels, interpolation, antialias):
    image = np.random.default_rng(0).integers(0, 256, (*before, channels), np.uint8)
    ops = T.Resize(after, interpolation, antialias=antialias), T.Normalize(0.4, 0.3), T.ChannelsFirst()
    fast = applied(image, *ops)
    _native.allow_simd(False)
    try:
        np.testing.assert_array_equal(applied(image, *ops), fast)
    finally:
        _native.allow_simd(True)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("options", [{}, {"antialias": False}, {"interpolation": "bicubic"}])
def test_kernels_for_two_taps_round_as_the_portable_ones_do(channels, options):
    rng = np.random.default_rng(0)
    sizes = [((1, 1), (3, 40)), ((2, 2), (33, 37)), ((9, 30), (9, 31)), ((31, 47), (224, 223)), ((20, 60), (13, 34))]
    for before, after in sizes:
        noise = rng.integers(0, 256, (*before, channels), np.uint8)
        for image, flips in product([noise, noise // 128 * 255], [0, 1]):
            ops = T.Resize(after, **options), T.RandomHorizontalFlip(flips)
            fast = applied(image, *ops)
            _native.allow_simd(False)
            try:
                np.testing.assert_array_equal(applied(image, *ops), fast)
            finally:
                _native.allow_simd(True)


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_a_flip_after_a_resize_mirrors_its_result(interpolation, dtype):
    image = np.random.default_rng(0).integers(0, 256, (23, 41, 3)).astype(dtype)
    between = [[], [T.CenterCrop((7, 8))], [T.Pad((3, 0, 0, 1))]]
    for size, later in product([(50, 77), (11, 16), (9, 1)], between):
        ops = T.Resize(size, interpolation), *later
        np.testing.assert_array_equal(applied(image, *ops, T.RandomHorizontalFlip(1)), applied(image, *ops)[:, ::-1])


def test_images_of_odd_sizes_in_a_large_batch_are_whole():
    """Such a batch is written around the CPU's caches, in aligned pieces."""
    images = np.random.default_rng(0).integers(0, 256, (24, 101, 103, 3), np.uint8)
    resize = T.Resize((211, 213))
    batch = hr.from_arrays({"x": images}).transform("x", resize).batch(24)[0]["x"]
    np.testing.assert_array_equal(batch, [applied(image, resize) for image in images])


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("size", [(9, 70), (55, 12)])
def test_floats_and_sixteen_bits_match_torch(interpolation, antialias, size):
    image = picture(40, 50, channels=5).astype(np.float32) + 20
    mode = v2.InterpolationMode(interpolation)
    theirs = through_torchvision(image, functional.resize, size, mode, antialias=antialias)
    resize = T.Resize(size, mode, antialias=antialias)
    assert difference(applied(image, resize), theirs).max() < 0.01
    assert difference(applied((image * 200).astype(np.uint16), resize), theirs * 200).max() < 2


def test_a_flat_image_stays_flat_however_far_it_shrinks():
    assert (applied(np.full((3000, 2000, 3), 201, np.uint8), T.Resize((3, 1))) == 201).all()


@given(SIDES, st.integers(1, 60), st.none() | st.integers(61, 99))
def test_resize_of_the_shorter_side_has_torchvisions_size(sides, size, max_size):
    expected = functional._geometry._compute_resized_output_size(sides, [size], max_size)
    dataset = hr.from_arrays({"x": np.zeros((1, *sides), np.uint8)}).transform("x", T.Resize(size, max_size=max_size))
    assert dataset[0]["x"].shape == dataset.schema["x"].shape == tuple(max(side, 1) for side in expected)


@given(SIDES, SIDES)
def test_center_crop_matches_torchvision(sides, size):
    image = picture(*sides)
    np.testing.assert_array_equal(
        applied(image, T.CenterCrop(size)), through_torchvision(image, functional.center_crop, size)
    )


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize(("padding", "size"), [(2, (11, 13)), ((1, 3), (13, 11)), ((1, 2, 3, 4), (13, 13))])
def test_padding_matches_torchvision(mode, padding, size):
    image, fill = picture(7, 9), [1, 2, 3] if mode == "constant" else 0
    theirs = through_torchvision(image, functional.pad, padding, fill, mode)
    np.testing.assert_array_equal(applied(image, T.RandomCrop(size, padding, fill=fill, padding_mode=mode)), theirs)


def test_random_crop_reaches_every_place_equally():
    corners = many(coordinates(6, 8), T.RandomCrop((4, 5)))[:, 0, 0]
    places, counts = np.unique(corners, axis=0, return_counts=True)
    assert places.tolist() == [[top, left] for top in range(3) for left in range(4)]
    assert np.abs(counts / counts.mean() - 1).max() < 0.2


def test_an_image_smaller_than_the_crop_is_named_or_padded():
    images = hr.from_arrays({"x": [np.ones((6, 6)), np.ones((2, 6))]})
    with pytest.raises(hr.RecordError, match=r"record 1, column 'x': the image is 2 x 6, smaller than the crop of 4"):
        list(images.transform("x", T.RandomCrop(4)).batch(2))
    crops = many(np.ones((2, 4)), T.RandomCrop(4, pad_if_needed=True), 100)
    assert {tuple(crop[:, 0]) for crop in crops} == {(1, 1, 0, 0), (0, 1, 1, 0), (0, 0, 1, 1)}


@pytest.mark.parametrize("sides", [(40, 60), (50, 9), (6, 60)])
@pytest.mark.parametrize("scale", [(0.08, 1.0), (0.9, 1.0)])
def test_random_resized_crop_draws_boxes_as_torchvision_does(sides, scale):
    crops = many(coordinates(*sides), T.RandomResizedCrop(64, scale, interpolation="nearest"), 2000)
    ours = np.hstack([crops[:, 0, 0], crops[:, -1, -1] - crops[:, 0, 0] + 1])
    torch.manual_seed(0)
    theirs = np.array([v2.RandomResizedCrop.get_params(torch.empty(sides), scale, (3 / 4, 4 / 3)) for _ in range(2000)])
    for value in range(61):  # Kolmogorov-Smirnov, on top, left, height and width.
        assert np.abs((ours <= value).mean(axis=0) - (theirs <= value).mean(axis=0)).max() < 0.06


@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_flips_with_its_probability(p):
    image = picture(2, 5)
    results = many(image, T.RandomHorizontalFlip(p))
    flipped, kept = ((results == expected).all(axis=(1, 2, 3)) for expected in (image[:, ::-1], image))
    assert (flipped ^ kept).all()
    assert flipped.mean() == pytest.approx(p, abs=0.03 * (0 < p < 1))


def test_columns_of_one_transform_share_draws_and_separate_transforms_do_not():
    images = np.stack([picture(20, 30, seed=seed) for seed in range(16)])
    pairs, ops = hr.from_arrays({"a": images, "b": images}), (T.RandomResizedCrop(8), T.RandomHorizontalFlip())
    joint = pairs.transform(["a", "b"], *ops).batch(16)[0]
    apart = pairs.transform("a", *ops).transform("b", *ops).batch(16)[0]
    assert (joint["a"] == joint["b"]).all()
    assert (apart["a"] != apart["b"]).any()
    with pytest.raises(hr.RecordError, match="'b': the image is 20 x 29, but 'a' is 20 x 30"):
        hr.from_arrays({"a": images, "b": images[:, :, 1:]}).transform(["a", "b"], *ops)[0]


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_rows_of_any_width_are_mirrored(channels):
    for width in range(1, 18):
        image = picture(3, width, channels)
        np.testing.assert_array_equal(applied(image, T.RandomHorizontalFlip(1)), image[:, ::-1])


def test_channels_first_images_are_refused_instead_of_flipped_upside_down():
    images = hr.from_arrays({"x": np.zeros((2, 8, 8, 3), np.uint8)})
    with pytest.raises(TypeError, match=r"before T\.ChannelsFirst"):
        images.transform("x", T.ChannelsFirst()).transform("x", T.RandomHorizontalFlip())
    with pytest.raises(hr.RecordError, match="looks like channel x height x width"):
        images.transform("x", lambda x: x.transpose(2, 0, 1), T.RandomHorizontalFlip())[0]


def test_a_resize_past_the_pixel_limit_is_refused_but_its_crop_is_not():
    strip = np.zeros((2, 40_000), np.uint8)
    with pytest.raises(hr.RecordError, match="above the limit"):
        applied(strip, T.Resize(256))
    assert applied(strip, T.Resize(256), T.CenterCrop(224)).shape == (224, 224)


@pytest.mark.parametrize(
    "make",
    [
        lambda: T.Resize(0),
        lambda: T.Resize((1, 2, 3)),
        lambda: T.Resize(2.5),
        lambda: T.Resize(8, "lanczos"),
        lambda: T.Resize((8, 8), max_size=9),
        lambda: T.RandomCrop(8, padding=(1, 2, 3)),
        lambda: T.RandomCrop(8, padding_mode="wrap"),
        lambda: T.RandomResizedCrop(8, scale=(1, 0.5)),
        lambda: T.RandomResizedCrop(8, ratio=(1, np.inf)),
        lambda: T.RandomHorizontalFlip(50),
        lambda: T.DecodeImage("BGR"),
    ],
)
def test_unusable_arguments_are_refused(make):
    with pytest.raises((TypeError, ValueError), match=r"must|needs"):
        make()
