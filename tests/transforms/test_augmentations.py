"""Each augmentation against torchvision: with its parameters fixed, or among all that it could have drawn."""

from collections import Counter

import numpy as np
import pytest
import torch
from support import applied, by_torchvision, picture, plain, variations
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

import headrace as hr
import headrace.transforms as T
from headrace import _native

IMAGE = picture(45, 62)
FLOATS = np.float32(IMAGE / 255)
KINDS = {"colour": IMAGE, "grey": IMAGE[..., :1], "flat": IMAGE[..., 0], "float": FLOATS}
each_kind = pytest.mark.parametrize("image", KINDS.values(), ids=KINDS)


def error(ours, theirs):
    """In levels of 255."""
    assert ours.dtype == theirs.dtype
    return abs(np.atleast_3d(ours).astype(float) - theirs) * (255 if ours.dtype.kind == "f" else 1)


@each_kind
def test_vertical_flip(image):
    assert not error(applied(image, T.RandomVerticalFlip(1)), by_torchvision(F.vertical_flip, image)).any()
    assert np.array_equal(applied(image, T.RandomVerticalFlip(0)), image)


@pytest.mark.parametrize(("p", "unturned"), [(1, 0.25), (0.4, 0.7)])
def test_quarter_turns_are_equally_likely(p, unturned):
    turns = {by_torchvision(torch.rot90, IMAGE, k, (1, 2)).tobytes(): k for k in range(4)}
    counts = Counter(turns[result.tobytes()] for result in variations(IMAGE, T.RandomRot90(p), count=1200))
    assert [counts[k] / 1200 for k in range(4)] == pytest.approx([unturned, *[(1 - unturned) / 3] * 3], abs=0.04)


@pytest.mark.parametrize("padding", [3, (2, 5), (1, 0, 4, 7)])
@pytest.mark.parametrize(
    "options", [{}, {"fill": (9, 8, 7)}, *({"padding_mode": m} for m in ("edge", "reflect", "symmetric"))]
)
def test_pad(padding, options):
    dataset = hr.from_arrays({"x": IMAGE[None]}).transform("x", T.Pad(padding, **options))
    expected = by_torchvision(v2.Pad(padding, **options), IMAGE)
    assert np.array_equal(dataset[0]["x"], expected)
    assert dataset.schema["x"].shape == expected.shape


@each_kind
@pytest.mark.parametrize("channels", [1, 3])
def test_grayscale(image, channels):
    ours, theirs = applied(image, T.Grayscale(channels)), by_torchvision(v2.Grayscale(channels), image)
    assert ours.shape == theirs.shape
    assert error(ours, theirs).max() <= 1


@each_kind
@pytest.mark.parametrize(
    ("name", "amount"),
    [
        *((name, f) for name in ("brightness", "contrast", "saturation") for f in (0, 0.6, 1.7)),
        ("hue", -0.5),
        ("hue", 0.13),
    ],
)
def test_each_part_of_color_jitter(image, name, amount):
    fixed = {name: (amount, amount)}
    assert error(applied(image, T.ColorJitter(**fixed)), by_torchvision(v2.ColorJitter(**fixed), image)).max() <= 1


def test_color_jitter_draws_its_amount_and_its_order():
    grey = np.full((2, 2, 3), 100, np.uint8)
    levels = [result[0, 0, 0] for result in variations(grey, T.ColorJitter(brightness=0.4), count=1000)]
    assert np.percentile(levels, [0, 25, 50, 75, 100]) == pytest.approx([60, 80, 100, 120, 139], abs=4)
    brighten, flatten = v2.ColorJitter(brightness=(3, 3)), v2.ColorJitter(contrast=(0.2, 0.2))
    orders = [by_torchvision(v2.Compose(ops), IMAGE) for ops in ([brighten, flatten], [flatten, brighten])]
    results = variations(IMAGE, T.ColorJitter(brightness=(3, 3), contrast=(0.2, 0.2)))
    matches = np.array([[error(result, order).max() <= 3 for order in orders] for result in results])
    assert (matches.sum(axis=1) == 1).all()
    assert matches.mean(axis=0) == pytest.approx(0.5, abs=0.12)


def test_sixteen_bits_keep_their_range():
    ops = T.ColorJitter((1.2, 1.2), (0.7, 0.7), (1.5, 1.5), (0.1, 0.1)), T.GaussianBlur(3, 1), T.RandomAffine((9, 9))
    deep = applied(IMAGE * np.uint16(257), *ops)
    assert deep.dtype == np.uint16
    assert abs(deep / 65535 - applied(FLOATS, *ops)).max() < 1e-3


def test_colour_ops_refuse_normalized_floats():
    with pytest.raises(hr.RecordError, match=r"must be in \[0, 1\].*before T.Normalize"):
        applied(IMAGE, T.Normalize(0.5, 0.2), T.ColorJitter(0.1))
    with pytest.raises(TypeError, match=r"takes uint8.*before T.Normalize"):
        applied(IMAGE, T.Normalize(), T.RandAugment())
    with pytest.raises(hr.RecordError, match="one or three channels, not 4"):
        applied(picture(9, 9, 4), T.ColorJitter(0.1))


@pytest.mark.parametrize("image", [*KINDS.values(), picture(30, 30, 7)], ids=[*KINDS, "seven channels"])
@pytest.mark.parametrize(("size", "sigma"), [(5, 1.5), ((3, 9), 2.0), (23, 0.3), (1, 1.0)])
def test_gaussian_blur(image, size, sigma):
    errors = error(applied(image, T.GaussianBlur(size, sigma)), by_torchvision(v2.GaussianBlur(size, sigma), image))
    assert errors.max() <= 1
    assert errors.mean() < 0.01


def test_gaussian_blur_draws_its_sigma():
    dot = np.zeros((21, 21), np.float32)
    dot[10, 10] = 1
    sigmas = [(2 * np.pi * result.max()) ** -0.5 for result in variations(dot, T.GaussianBlur(13, (1, 2)))]
    assert np.percentile(sigmas, [0, 50, 100]) == pytest.approx([1, 1.5, 2], abs=0.08)


AFFINES = [
    {"degrees": (25, 25)},
    {"degrees": (-70, -70), "scale": (1.3, 1.3), "fill": (10, 200, 30)},
    {"degrees": (10, 10), "shear": (15, 15, -8, -8), "center": (11, 30), "scale": (0.8, 0.8)},
    {"degrees": 0, "shear": (20, 20)},
]


@pytest.mark.parametrize("fixed", AFFINES)
def test_random_affine(fixed):
    nearest = error(applied(IMAGE, T.RandomAffine(**fixed)), by_torchvision(v2.RandomAffine(**fixed), IMAGE))
    assert nearest.any(axis=2).mean() < 0.01  # Where two pixels are as near.
    smooth = {**fixed, "interpolation": InterpolationMode.BILINEAR}
    # torchvision fades the rim into the fill twice.
    is_inside = by_torchvision(v2.RandomAffine(**{**smooth, "fill": 0}), np.full_like(IMAGE, 255)) == 255
    bilinear = error(applied(IMAGE, T.RandomAffine(**smooth)), by_torchvision(v2.RandomAffine(**smooth), IMAGE))
    assert bilinear[is_inside].max() <= 2
    bicubic = applied(IMAGE, T.RandomAffine(**{**fixed, "interpolation": "bicubic"}))
    on_pillow = v2.RandomAffine(**{**fixed, "interpolation": InterpolationMode.BICUBIC})(F.to_pil_image(IMAGE))
    assert error(bicubic, np.asarray(on_pillow))[is_inside].mean() < 2  # The two differ in their cubic's constant.


def test_random_affine_shifts_by_whole_pixels_within_its_range():
    dot = np.zeros((20, 40), np.uint8)
    dot[10, 20] = 255
    results = variations(dot, T.RandomAffine(0, (0.1, 0.1), interpolation="bilinear"), count=2000)
    places = {tuple(np.argwhere(result == 255)[0]) for result in results}
    assert places == {(y, x) for y in range(8, 13) for x in range(16, 25)}


def all_that_torchvision_could_give(op, image, magnitudes):
    results = {}
    for name, (magnitudes_for, is_signed) in op._AUGMENTATION_SPACE.items():
        levels = magnitudes_for(op.num_magnitude_bins, *image.shape[:2])
        for level in [0.0] if levels is None else levels[magnitudes].tolist():
            for amount in {level, -level} if is_signed else {level}:
                change = op._apply_image_or_video_transform
                results[name, amount] = by_torchvision(change, image, name, amount, op.interpolation, op._fill)
    return results


def closest(result, candidates):
    far_off = {key: (error(result, candidate) > 1).mean() for key, candidate in candidates.items()}
    assert min(far_off.values()) < 0.03
    return min(far_off, key=lambda key: (far_off[key], error(result, candidates[key]).mean()))


@pytest.mark.parametrize(
    ("image", "options"), [(IMAGE // 2 + 80, {}), (IMAGE, {"magnitude": 23, "fill": (1, 99, 200)})]
)
def test_rand_augment_picks_evenly_from_torchvisions_changes(image, options):
    candidates = all_that_torchvision_could_give(v2.RandAugment(**options), image, [options.get("magnitude", 9)])
    picks = [closest(result, candidates) for result in variations(image, T.RandAugment(1, **options), count=700)]
    assert set(picks) == set(candidates)
    assert all(25 <= count <= 80 for count in Counter(name for name, _ in picks).values())


@pytest.mark.parametrize("image", [IMAGE, IMAGE[..., 0]], ids=["colour", "flat"])
def test_trivial_augment_picks_from_torchvisions_changes_and_strengths(image):
    candidates = all_that_torchvision_could_give(v2.TrivialAugmentWide(3), image, [0, 1, 2])
    picks = {closest(result, candidates) for result in variations(image, T.TrivialAugmentWide(3), count=900)}
    assert {key for key in candidates if key[1] and key[0] not in ("Color", "Posterize", "Solarize")} <= picks


def test_rand_augment_makes_num_ops_changes():
    unchanged = [
        np.mean([np.array_equal(r, IMAGE) for r in variations(IMAGE, T.RandAugment(n), count=1500)]) for n in range(3)
    ]
    assert unchanged[0] == 1
    assert unchanged[2] < unchanged[1] / 2 < 0.1


def erased_boxes(results):
    spans = [np.argwhere(np.atleast_3d(result)[..., 0] == 0) for result in results]
    return np.array([[*span.min(axis=0), *(np.ptp(span, axis=0) + 1)] for span in spans if len(span)])


def test_random_erasing_draws_boxes_as_torchvision_does():
    torch.manual_seed(0)
    ones = np.ones((30, 50, 1), np.uint8)
    ours = erased_boxes(variations(ones, T.RandomErasing(0.7), count=3000))
    theirs = erased_boxes(by_torchvision(v2.RandomErasing(0.7), ones) for _ in range(3000))
    assert len(ours) / 3000 == pytest.approx(0.7, abs=0.03)
    assert abs(np.percentile(ours, [10, 50, 90], axis=0) - np.percentile(theirs, [10, 50, 90], axis=0)).max() <= 1.5


def test_random_erasing_paints_either_layout_alike_and_spares_its_source():
    source, op = FLOATS.copy(), T.RandomErasing(1, value=(0, 2, 3), inplace=True)
    last, first = applied(source, op), applied(source, T.ChannelsFirst(), op)
    (box,) = erased_boxes([last * (last[..., 1:2] != 2) + (last[..., 1:2] != 2)])
    assert np.array_equal(last, by_torchvision(F.erase, FLOATS, *box, torch.tensor([0, 2, 3.0])[:, None, None]))
    assert np.array_equal(first, last.transpose(2, 0, 1))
    assert np.array_equal(source, FLOATS)


def test_random_erasing_with_noise():
    floats = np.concatenate(
        [r[r != 9] for r in variations(FLOATS * 0 + 9, T.RandomErasing(1, value="random"), count=20)]
    )
    assert (floats.mean(), floats.std()) == pytest.approx((0, 1), abs=0.03)
    assert len(np.unique(variations(IMAGE * 0, T.RandomErasing(1, value="random"), count=20))) == 256


def test_random_apply_runs_all_its_ops_or_none_with_draws_of_their_own():
    flips = T.RandomApply([T.RandomHorizontalFlip(), T.RandomVerticalFlip(), lambda x: 255 - x], p=0.6)
    outcomes = [IMAGE, *(255 - IMAGE[::down, ::across] for down in (1, -1) for across in (1, -1))]
    counts = Counter(result.tobytes() for result in variations(IMAGE, flips, count=1500))
    assert [counts[outcome.tobytes()] / 1500 for outcome in outcomes] == pytest.approx([0.4, *[0.15] * 4], abs=0.04)


def test_random_choice_follows_its_weights():
    choice = T.RandomChoice([T.Resize((2, 2)), T.Resize((3, 3)), T.Resize((4, 4))], p=[1, 0, 3])
    counts = Counter(len(result) for result in variations(IMAGE, choice, count=1000))
    assert counts.keys() == {2, 4}
    assert counts[2] / 1000 == pytest.approx(0.25, abs=0.04)


def test_an_error_inside_a_branch_names_its_own_record():
    images = [picture(9 if index == 6 else 20, 20) for index in range(8)]
    dataset = hr.from_arrays({"x": images}).transform("x", T.RandomChoice([T.RandomCrop(12), T.RandomCrop(12)]))
    with pytest.raises(hr.RecordError, match=r"record 6.*smaller than the crop"):
        dataset.batch(8)[0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.ColorJitter(hue=0.6), "hue must be"),
        (lambda: T.ColorJitter(-1), "cannot be negative"),
        (lambda: T.GaussianBlur(4), "must be odd"),
        (lambda: T.GaussianBlur(3, 0), "sigma must be"),
        (lambda: T.RandomAffine(5, translate=(2, 0)), "between 0 and 1"),
        (lambda: T.RandomAffine((5, 1)), "least, most"),
        (lambda: T.RandAugment(magnitude=31), "below num_magnitude_bins"),
        (lambda: T.RandomErasing(value="noise"), "'random'"),
        (lambda: T.Pad((1, 2, 3)), "one, two or four"),
        (lambda: T.Pad(1, fill={"mask": 1}), "hr.Mask"),
        (lambda: T.Grayscale(2), "1, 3"),
        (lambda: T.RandomApply(T.Grayscale()), "a list"),
        (lambda: T.RandomChoice([T.Grayscale()], [1, 2]), "a weight"),
        (lambda: applied(IMAGE, T.RandomApply([T.Normalize()])), "some samples .*float32.* and others .*uint8"),
    ],
)
def test_wrong_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 3, 1), (9, 17, 3), (45, 62, 1), (45, 62, 3), (21, 40, 4)])
def test_simd_and_portable_loops_give_the_same_bits(shape, dtype):
    image = applied(picture(*shape), T.ToDtype(dtype, scale=True))
    ops = [T.GaussianBlur((9, 5), (0.1, 3))]
    for interpolation in ("nearest", "bilinear", "bicubic"):
        ops += [T.RandomAffine(180, (0.3, 0.3), (0.5, 2), 20, interpolation, fill=1)]
        ops += [T.RandomAffine(0, (0.3, 0.3), scale, None, interpolation) for scale in (None, (0.5, 2))]
    if shape[2] != 4:
        ops += [T.ColorJitter(0.9, 0.9, 0.9, 0.5), T.Grayscale(), T.Grayscale(3)]
        ops += [T.TrivialAugmentWide(interpolation="bilinear")] * (dtype == "uint8")
    for op in ops:
        with_simd = variations(image, op, count=40)
        _native.allow_simd(False)
        try:
            np.testing.assert_array_equal(variations(image, op, count=40), with_simd, repr(op))
        finally:
            _native.allow_simd(True)


def test_branches_that_share_a_recipe_give_what_separate_ones_would():
    """A function among a branch's ops makes it render its own rows apart."""

    def branches(*last):
        either = T.RandomChoice([T.GaussianBlur(5), T.RandomRot90(), T.RandAugment(), T.RandomAffine(30)])
        return T.RandomApply([T.ColorJitter(0.5, hue=0.2), T.RandomApply([T.Grayscale(3), *last]), either, *last], 0.7)

    assert plain(variations(IMAGE, branches())) == plain(variations(IMAGE, branches(np.copy)))


def test_a_fill_is_in_the_range_of_the_values_at_that_point():
    assert applied(IMAGE, T.Normalize(), T.RandomAffine((45, 45), fill=-0.5))[0, 0].tolist() == [-0.5] * 3


def test_torchvision_inside_a_module_and_with_new_channels():
    assert np.array_equal(applied(IMAGE, torch.nn.Sequential(v2.RandomHorizontalFlip(1))), IMAGE[:, ::-1])
    assert applied(IMAGE[..., 0], v2.RGB()).shape == IMAGE.shape
    with pytest.raises(hr.RecordError, match="returns several images"):
        applied(IMAGE, v2.FiveCrop(9))
    with pytest.raises(TypeError, match=r"Use T\.MixUp"):
        applied(IMAGE, v2.MixUp())
