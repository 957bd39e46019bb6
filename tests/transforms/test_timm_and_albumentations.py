"""`TimmRandAugment` against timm, and the transforms of timm and albumentations among the ops."""

import os
import random
import runpy
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from support import ROOT, applied, encoded, picture, plain, variations, write_files
from timm.data import auto_augment, create_transform

import headrace as hr
import headrace.transforms as T
from headrace._ops.timm_config import parsed_config

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or importing it asks a server for its newest version.
A = pytest.importorskip("albumentations")
pytest.importorskip("albumentations.pytorch")

# It is dull, so that autocontrast changes it.
IMAGE = picture(33, 46) // 4 * 3 + 20
FILL = (124, 116, 104)
PHOTOS = hr.from_arrays({"image": [picture(40 + index, 50, seed=index) for index in range(8)]})
FILTERS = {"nearest": Image.NEAREST, "bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC}


def all_that_timm_can_make(config, filters, monkeypatch):
    """By the op's name, its sign and its filter."""
    results = {}
    for name in filters:
        for op in auto_augment.rand_augment_transform(config, {"img_mean": FILL, "interpolation": FILTERS[name]}).ops:
            for sign in (-1, 1):
                monkeypatch.setattr(auto_augment, "_randomly_negate", lambda value, sign=sign: value * sign)
                results[op.name, sign, name] = np.asarray(op(Image.fromarray(IMAGE)), np.int16)
    return results


@pytest.mark.parametrize(
    ("config", "interpolation"),
    [
        ("rand-m9-inc1", "bicubic"),
        ("rand-m7", "bilinear"),
        ("rand-m3-inc1", "random"),
        ("rand-m14-mmax15", "bicubic"),
        ("rand-m13-mmax20-inc1", "bilinear"),
        ("rand-m10-t3a", "bicubic"),
        ("rand-m7-t3a", "bicubic"),
    ],
)
def test_each_op_is_within_a_level_of_timms(config, interpolation, monkeypatch):
    config += "-n1-p1"
    filters = ["bilinear", "bicubic"] if interpolation == "random" else [interpolation]
    theirs = all_that_timm_can_make(config, filters, monkeypatch)
    ours = variations(IMAGE, T.TimmRandAugment(config, interpolation, FILL), count=500)
    matched = set()
    for result in {result.tobytes(): result for result in ours}.values():
        matches = {key for key, image in theirs.items() if is_like(result, image, is_blur=key[0] == "GaussianBlur")}
        assert matches
        matched |= matches
    assert matched == set(theirs)


def is_like(ours, theirs, is_blur):
    errors = abs(ours - theirs)
    if is_blur:  # Pillow's blur is three box filters, and repeats the edge.
        return errors[3:-3, 3:-3].mean() < 0.6
    return (errors > 1).any(axis=2).sum() <= 2  # The centre of a pixel may lie right on the rim.


@pytest.mark.parametrize(
    "config", ["rand", "rand-m9-mstd0.5-inc1", "rand-n3-p0.25-mmax15-inc0", "rand-tweights", "rand-t3a", "rand-t3aw-m5"]
)
def test_a_config_means_what_it_does_in_timm(config):
    ours, theirs = parsed_config(config), auto_augment.rand_augment_transform(config)
    first = theirs.ops[0]
    assert ours.ops == tuple(op.name for op in theirs.ops)
    assert (ours.layers, ours.probability, ours.magnitude) == (theirs.num_layers, first.prob, first.magnitude)
    assert (ours.magnitude_std, ours.highest_magnitude) == (first.magnitude_std, first.magnitude_max or 10)
    if theirs.choice_weights is None:
        assert ours.weights is None
    else:
        assert np.divide(ours.weights, sum(ours.weights)) == pytest.approx(theirs.choice_weights)


@pytest.mark.parametrize("config", ["rand-m9-mstd0.5-inc1", "rand-m8-mstd101", "rand-m5-mstd4-n3-p0.8-t3aw"])
def test_the_strength_of_the_changes_is_spread_as_in_timm(config):
    small = IMAGE[:12, :12]
    transform = auto_augment.rand_augment_transform(config)
    random.seed(0)
    np.random.seed(0)
    theirs = np.array([transform(Image.fromarray(small)) for _ in range(800)], int)
    ours = np.array(variations(small, T.TimmRandAugment(config), count=800), int)

    def shares_below(results):
        changes = abs(results - small).mean(axis=(1, 2, 3))
        return [(changes < level).mean() for level in (1, 5, 10, 20, 40, 80)]

    assert shares_below(ours) == pytest.approx(shares_below(theirs), abs=0.06)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("augmix-m5", "must begin with 'rand'"),
        ("rand-mstdinf", "unknown section 'mstdinf'"),
        ("rand-m9 ", "unknown section 'm9 '"),
        ("rand-w0", "unknown section 'w0'"),
        ("rand-m9-m5", "sets m twice"),
        ("rand-p2", "between 0 and 1"),
        ("rand-n16-tweights", "at most 15"),
    ],
)
def test_bad_configs(config, message):
    with pytest.raises(ValueError, match=message):
        T.TimmRandAugment(config)


def scenes(count=12):
    """The first box of each is the bounds of its mask. The second is at the edge."""
    mask = np.zeros((40, 60), np.int64)
    mask[14:26, 22:40] = 7
    image = np.repeat(np.uint8(mask * 30)[..., None], 3, axis=2)
    boxes = np.float32([[22, 14, 18, 12], [0, 6, 4, 4]])
    columns = {"image": image, "mask": mask, "boxes": boxes, "labels": np.array([7, 1])}
    return hr.from_arrays({name: np.stack([value] * count) for name, value in columns.items()})


ROLES = {"image": hr.Image(), "mask": hr.Mask(255), "boxes": hr.Boxes("xywh", follow="labels")}


def assert_box_fits_mask(sample):
    rows, columns = np.nonzero(sample["mask"] == 7)
    left, top, width, height = sample["boxes"][0]
    bounds = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert [left, top, left + width, top + height] == pytest.approx(bounds, abs=1.6)
    assert set(np.unique(sample["mask"])) <= {0, 7, 255}
    assert sample["labels"].tolist() == [7, 1][: len(sample["boxes"])]


def test_timms_randaugment_moves_masks_and_boxes():
    moved = scenes(40).transform(ROLES, T.TimmRandAugment("rand-m5-n1-p1"))
    samples = list(moved.to_numpy())
    for sample in samples:
        assert_box_fits_mask(sample)
    assert any(255 in sample["mask"] for sample in samples)


def global_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


def timms_training_transform():
    return create_transform(16, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.5, re_mode="pixel")


def albumentations_transform():
    return A.Compose([A.RandomCrop(16, 16), A.OneOf([A.GaussNoise(), A.Affine(rotate=(-30, 30))], p=1)], seed=1)


def albumentations_with_global_draws():
    brighten = A.Lambda(image=lambda image, **_: image // 2 + np.uint8(np.random.randint(100)))
    return A.Compose([A.CenterCrop(16, 16), brighten])


@pytest.mark.filterwarnings("ignore:Using lambda")
@pytest.mark.parametrize("make", [timms_training_transform, albumentations_transform, albumentations_with_global_draws])
def test_draws_depend_only_on_the_seed_the_epoch_and_the_position(make):
    dataset = PHOTOS.take(1).repeat(8).transform("image", make())

    def epochs(batch, **options):
        loader = dataset.batch(batch).to_numpy("image", **options)
        return [[image.tobytes() for images in loader for image in images] for _ in range(2)]

    states = global_states()
    first, second = epochs(8, threads=0)
    assert global_states() == states
    assert len({*first, *second}) > 13
    np.random.seed(5)
    assert epochs(3, threads=2) == [first, second]
    assert epochs(8, seed=1)[0] != first
    assert "does not cover" not in dataset.explain()


def test_timms_evaluation_transform_gives_its_own_values_and_can_be_cached():
    transform = create_transform(16)
    dataset = PHOTOS.transform("image", transform).cache()
    assert dataset.schema["image"].channels_first
    assert np.array_equal(dataset[2]["image"], transform(Image.fromarray(PHOTOS[2]["image"])))


def test_a_pillow_transform_keeps_the_layout_and_gives_all_columns_one_draw():
    augment = auto_augment.rand_augment_transform("rand-m9-p1")
    pair = hr.from_arrays({"a": np.stack([IMAGE] * 4), "b": np.stack([IMAGE] * 4)})
    batch = pair.transform(["a", "b"], augment).batch(4)[0]
    assert batch["a"].shape == (4, *IMAGE.shape)
    assert np.array_equal(batch["a"], batch["b"])
    for grey in (IMAGE[..., 0], IMAGE[..., :1]):
        assert np.array_equal(applied(grey, T.Pillow(lambda image: image.rotate(180))), grey[::-1, ::-1])


def test_what_a_pillow_transform_cannot_take():
    with pytest.raises(TypeError, match="cannot move masks or boxes"):
        scenes().transform(ROLES, timms_training_transform())
    with pytest.raises(ValueError, match="has moved 'image' without 'mask'"):
        scenes().transform("image", auto_augment.rand_augment_transform("rand")).transform(ROLES, T.CenterCrop(9))
    with pytest.raises(TypeError, match="takes uint8 images, not float32"):
        PHOTOS.transform("image", T.Normalize(), create_transform(16))
    with pytest.raises(hr.RecordError, match="must return one image, tensor or array, not tuple"):
        applied(IMAGE, T.Pillow(lambda image: (image, image)))


@pytest.mark.parametrize("settings", [None, A.BboxParams("coco", label_fields=["category_ids"])])
def test_albumentations_moves_masks_and_boxes_by_their_roles(settings):
    steps = [A.RandomCrop(36, 52), A.HorizontalFlip(), A.Affine(rotate=(-20, 20), p=1), A.pytorch.ToTensorV2()]
    compose = A.Compose(steps, bbox_params=settings)
    before = repr(compose)
    samples = list(scenes(20).transform(ROLES, compose).to_numpy())
    for sample in samples:
        assert_box_fits_mask(sample)
        assert (sample["image"].shape, sample["mask"].dtype) == ((3, 36, 52), np.int64)
        assert ((sample["image"][0] > 105) != (sample["mask"] == 7)).sum() < 12
    assert {len(sample["boxes"]) for sample in samples} == {1, 2}
    assert any(255 in sample["mask"] for sample in samples)
    assert repr(compose) == before


def test_albumentations_keeps_its_limits_on_boxes_and_takes_samples_without_any():
    boxes = [np.float32([[-4, 2, 30, 30], [1, 1, 3, 3]]), np.zeros((0, 4), np.float32)]
    dataset = hr.from_arrays({"image": np.stack([IMAGE] * 2), "boxes": boxes, "names": [["large", "small"], []]})
    flip = A.Compose([A.HorizontalFlip(p=1)], A.BboxParams("pascal_voc", min_area=20))
    batch = dataset.transform({"image": hr.Image(), "boxes": hr.Boxes(follow="names")}, flip).batch(2)[0]
    assert batch["boxes"][0] == pytest.approx(np.float32([[16, 2, 46, 30]]), abs=1e-4)
    assert (len(batch["boxes"][1]), plain(batch["names"])) == (0, plain([["large"], []]))


def test_albumentations_gives_several_images_one_draw_and_spares_masks_their_colours():
    pair = hr.from_arrays({"a": np.stack([IMAGE] * 4), "b": np.stack([IMAGE] * 4)})
    batch = pair.transform(["a", "b"], A.Compose([A.RandomCrop(9, 9), A.ColorJitter(p=1)])).batch(4)[0]
    assert np.array_equal(batch["a"], batch["b"])
    sample = scenes().transform(ROLES, T.CenterCrop(30)).transform(["image", "mask"], A.InvertImg(p=1))[0]
    assert (sample["image"].max(), sample["mask"].max()) == (255, 7)


def test_albumentations_takes_turns_only_with_code_of_the_users():
    assert "take turns" not in PHOTOS.transform("image", A.Compose([A.ColorJitter(), A.HorizontalFlip()])).explain()
    assert "take turns" in PHOTOS.transform("image", A.Compose([A.Lambda(image=np.copy)])).explain()


def test_the_steps_of_albumentations_draw_independently():
    flips = A.Compose([A.HorizontalFlip(), A.VerticalFlip()])
    counts = Counter(result.tobytes() for result in variations(IMAGE[:6, :6], flips, count=200))
    assert len(counts) == 4
    assert min(counts.values()) > 30


def test_only_albumentations_without_draws_can_be_cached_and_its_settings_are_in_the_key(tmp_path):
    for side in (8, 9):
        resized = PHOTOS.transform("image", A.Compose([A.Resize(side, side), A.Normalize()]))
        assert resized.cache(tmp_path, version="1").batch(8)[0]["image"].shape == (8, side, side, 3)
    with pytest.raises(ValueError, match="Albumentations"):
        PHOTOS.transform("image", A.Compose([A.Resize(8, 8, p=0.5)])).cache()


def test_what_albumentations_cannot_take():
    with pytest.raises(ValueError, match=r"say 'yolo', which is hr\.Boxes\('cxcywh', normalized=True\)"):
        scenes().transform(ROLES, A.Compose([A.HorizontalFlip()], A.BboxParams("yolo")))
    with pytest.raises(ValueError, match="has moved 'image' without"):
        scenes().transform("image", A.HorizontalFlip()).transform(ROLES, T.CenterCrop(9))
    with pytest.raises(hr.RecordError, match="splits or adds boxes"):
        list(scenes().transform(ROLES, A.RandomGridShuffle((2, 2), p=1)).to_numpy())
    with pytest.raises(TypeError, match="HorizontalFlip is a class"):
        PHOTOS.transform("image", A.HorizontalFlip)


def test_the_example_trains(tmp_path, monkeypatch, capsys):
    colours = np.array([[220, 30, 30], [30, 30, 220]])
    for index in range(20):
        photo = np.uint8(picture(20, 24, seed=index) // 8 + colours[index % 2])
        write_files(tmp_path, {f"{'val' if index < 4 else 'train'}/{index % 2}/{index}.jpg": encoded(photo)})
    options = ["--model=test_resnet", "--size=16", "--batch=16", "--epochs=1"]
    monkeypatch.setattr("sys.argv", ["timm_recipe.py", str(tmp_path), *options])
    example = runpy.run_path(str(ROOT / "examples" / "timm_recipe.py"), run_name="__main__")
    assert "epoch 0: validation accuracy" in capsys.readouterr().out
    photos = hr.read_images(tmp_path / "train")
    batch = example["training_batches"](photos, 16, 16)[0]
    assert batch["image"].shape == (16, 3, 16, 16)
    assert batch["label"].min() >= 0.0499
    assert np.allclose(batch["label"].sum(axis=1), 1)
