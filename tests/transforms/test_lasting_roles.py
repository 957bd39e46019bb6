"""Roles stay with their columns, and what is not an image is not moved as one."""

import numpy as np
import pytest
from support import picture, plain
from torchvision.transforms import v2

import headrace as hr
import headrace.transforms as T

IMAGE = picture(40, 60)
MASK = np.zeros((40, 60), np.uint8)
MASK[2:10, 4:12], MASK[16:24, 26:34] = 1, 2
COLUMNS = {"image": [IMAGE], "mask": [MASK], "boxes": [[[4, 2, 12, 10], [26, 16, 34, 24]]], "labels": [[1, 2]]}
RAW = hr.from_arrays(COLUMNS)
ROLES = {"image": hr.Image(), "mask": hr.Mask(255), "boxes": hr.Boxes(follow="labels")}
SCENE = RAW.transform(ROLES, T.Pad(0))
FLIP = T.RandomHorizontalFlip(1)


@pytest.mark.parametrize(
    "between",
    [
        lambda scene: scene,
        lambda scene: scene.map(dict),
        lambda scene: scene.cache().shuffle(),
        lambda scene: scene.filter(lambda sample: True),
        lambda scene: scene.rename_columns(boxes="b", labels="l").rename_columns(b="boxes", l="labels"),
        lambda scene: hr.concat([scene, scene]),
        lambda scene: hr.mix([scene, scene], count=2),
        lambda scene: hr.zip([scene, hr.from_arrays({"id": [0]})]),
    ],
)
@pytest.mark.parametrize("columns", ["image", ["image", "boxes"], {"image": hr.Image()}])
def test_a_later_op_on_the_image_moves_the_whole_scene(between, columns):
    dataset, ops = between(SCENE.repeat(4).take(1)), (T.RandomCrop(24), T.RandomHorizontalFlip(), T.RandomAffine(20))
    moved, expected = (list(dataset.transform(given, *ops).to_numpy(epoch=0)) for given in (columns, ROLES))
    assert plain(moved) == plain(expected)


@pytest.mark.parametrize("concurrent", [False, True])
@pytest.mark.parametrize("op", [FLIP, T.RandomApply([FLIP], 1), v2.Compose([v2.RandomHorizontalFlip(1)])], ids=repr)
def test_only_the_ops_that_move_get_the_other_columns(op, concurrent):
    moved = SCENE.transform("image", np.invert, op, T.ToDtype("float32"), concurrent=concurrent)[0]
    assert np.array_equal(moved["image"], ~IMAGE[:, ::-1])
    assert plain(moved["mask"]) == plain(MASK[:, ::-1])
    assert moved["boxes"].tolist() == [[48, 2, 56, 10], [26, 16, 34, 24]]


def test_columns_that_are_gone_are_not_asked_for():
    for dataset in (SCENE.select_columns("image", "boxes"), SCENE.map(lambda s: {n: s[n] for n in ("image", "boxes")})):
        assert dataset.transform("image", T.CenterCrop(8))[0]["boxes"].tolist() == [[0, 0, 8, 8]]


def test_each_side_of_an_episode_keeps_its_roles():
    examples = hr.from_arrays({"image": [IMAGE] * 2, "mask": [MASK] * 2, "label": [0, 0]})
    tasks = examples.transform({"image": hr.Image(), "mask": hr.Mask()}, T.Pad(0)).episodes(1, 1, 1, 1)
    episode = tasks.transform("support_image", FLIP)[0]
    assert np.array_equal(episode["support_mask"][0], MASK[:, ::-1])
    assert np.array_equal(episode["query_mask"][0], MASK)


def test_one_column_can_be_moved_or_converted_alone():
    with pytest.raises(ValueError, match=r"apart from 'image'.*alone=True"):
        SCENE.transform("mask", T.Resize(20))
    small = SCENE.transform("mask", T.Resize(20), T.ToDtype("int64"), alone=True)[0]
    assert (small["image"].shape, plain(small["mask"])) == (IMAGE.shape, plain(MASK[1::2, 1::2].astype(np.int64)))
    assert np.array_equal(SCENE.transform("image", FLIP, alone=True)[0]["mask"], MASK)
    assert np.array_equal(SCENE.transform(["image", "mask"], T.Normalize(0.5, 0.5))[0]["mask"], MASK)


def test_a_scaled_image_follows_and_may_be_enlarged_alone():
    pairs = hr.from_arrays({"gt": [IMAGE], "lq": [IMAGE[::4, ::4]]})
    pairs = pairs.transform({"gt": hr.Image(), "lq": hr.Image(1 / 4)}, T.Pad(0))
    assert pairs.transform("gt", T.CenterCrop(16))[0]["lq"].shape == (4, 4, 3)
    enlarged = pairs.transform("lq", T.Resize(40)).transform(["gt", "lq"], T.CenterCrop(16))[0]
    assert enlarged["gt"].shape == enlarged["lq"].shape == (16, 16, 3)


def test_a_role_that_may_no_longer_hold_must_be_given_again():
    other = RAW.transform({**ROLES, "boxes": hr.Boxes("xywh", follow="labels")}, T.Pad(0))
    for dataset in (SCENE.transform("boxes", np.copy), hr.concat([SCENE, other])):
        with pytest.raises(ValueError, match="'boxes' must move with the images, but its role is in doubt"):
            dataset.transform("image", FLIP)
        assert dataset.transform(ROLES, T.Pad(0)).transform("image", FLIP)[0]["boxes"][0, 0] == 48


def test_roles_cannot_join_an_image_that_was_moved_without_them():
    with pytest.raises(ValueError, match="has moved 'image' without 'boxes'"):
        RAW.transform(["image", "mask"], T.Resize(20)).transform(ROLES, FLIP)
    pictures = {"image": hr.Image(), "mask": hr.Mask()}
    with pytest.raises(ValueError, match="has moved 'image' without 'mask'"):
        RAW.transform("image", T.RandomHorizontalFlip()).transform(pictures, FLIP)
    resized = RAW.transform("image", T.Resize(20)).transform("mask", T.Resize(20, "nearest"))
    assert resized.transform(pictures, FLIP)[0]["mask"].shape == (20, 30)
    assert RAW.transform("image", FLIP, alone=True).transform(ROLES, FLIP)[0]["boxes"][0, 0] == 48


@pytest.mark.parametrize("op", [FLIP, T.Resize(8), T.RandomCrop(2)], ids=repr)
def test_boxes_and_points_are_not_moved_as_images(op):
    points = hr.from_arrays({"image": [IMAGE], "points": np.ones((1, 17, 2))})
    cases = [(RAW, ["image", "boxes"]), (RAW.map(dict), "boxes"), (points.map(dict), ["image", "points"])]
    for dataset, columns in cases:
        with pytest.raises(TypeError, match=r"looks like boxes or points.*hr\.Boxes"):
            dataset.transform(columns, op)[0]


def test_shares_are_not_taken_for_pixels():
    def flipped(box, **options):
        dataset = hr.from_arrays({"image": [IMAGE], "boxes": [[box]]})
        return dataset.transform({"image": hr.Image(), "boxes": hr.Boxes(**options)}, FLIP)[0]["boxes"].tolist()

    for box in ([0.25, 0.0, 0.5, 1.0], [0.0, 0.0, 1.0, 1.0]):
        with pytest.raises(hr.RecordError, match="normalized=True"):
            flipped(box)
    assert flipped([0.25, 0.0, 0.5, 1.0], normalized=True) == [[0.5, 0, 0.75, 1]]
    assert flipped([0.0, 0.0, 1.0, 1.0], normalized=False) == flipped([0, 0, 1, 1]) == [[59, 0, 60, 1]]


def test_a_sliver_that_a_crop_leaves_in_the_corner_is_no_share():
    roles = {"image": hr.Image(), "boxes": hr.Boxes()}
    dataset = hr.from_arrays({"image": [IMAGE], "boxes": [[[0.0, 0.0, 21.0, 11.0]]]})
    cropped = dataset.transform(roles, T.CenterCrop(20), T.Pad(0)).transform(roles, T.Pad(0))
    assert cropped.transform("image", FLIP)[0]["boxes"].tolist() == [[19, 0, 20, 1]]


def test_shares_are_not_left_to_a_padded_image():
    def scenes(**options):
        dataset = hr.from_arrays({"image": [IMAGE, IMAGE[:20]], "boxes": [[[0.0, 0.0, 0.5, 1.0]]] * 2})
        return dataset.transform({"image": hr.Image(), "boxes": hr.Boxes(normalized=True, **options)}, FLIP)

    for group in (lambda dataset: dataset.batch(2, pad=0), lambda dataset: dataset.bucket(2, "image")):
        with pytest.raises(ValueError, match="unpadded=True"):
            group(scenes())
        for dataset in (scenes(unpadded=True), scenes().transform("image", T.Resize((8, 8)))):
            assert next(iter(group(dataset).to_numpy(epoch=0)))["boxes"].tolist() == [[[0.5, 0, 1, 1]]] * 2


@pytest.mark.parametrize(
    "dataset", [RAW, RAW.map(dict), RAW.filter(lambda sample: True)], ids=["known", "map", "stream"]
)
def test_labels_must_follow_boxes_that_may_be_dropped(dataset):
    def moved(op, **options):
        return dataset.transform({"image": hr.Image(), "boxes": hr.Boxes(**options)}, op)

    with pytest.raises(ValueError, match=r"'labels' has a value for each box.*follow="):
        moved(FLIP).transform("image", T.CenterCrop(8))
    assert next(iter(moved(T.CenterCrop(8), follow="labels")))["labels"].tolist() == [2]
    assert next(iter(moved(T.CenterCrop(8), unrelated="labels")))["labels"].tolist() == [1, 2]


@pytest.mark.parametrize("shape", [(20, 32, 32), (100, 64, 48), (30, 12, 12)])
@pytest.mark.parametrize("op", [T.RandomCrop(8), T.ChannelsFirst(), T.RandomErasing(), T.GaussianBlur(3)], ids=repr)
def test_a_clip_is_not_taken_for_an_image_with_many_channels(shape, op):
    clips = hr.from_arrays({"clip": np.zeros((1, *shape), np.uint8)})
    for dataset in (clips, clips.map(dict)):
        with pytest.raises((TypeError, hr.RecordError), match=r"frames x height x width.*hr\.Image"):
            dataset.transform("clip", op)[0]


def test_bands_are_channels_if_they_are_few_or_a_role_says_so():
    satellite = hr.from_arrays({"x": np.zeros((1, 64, 64, 13), np.uint8)})
    assert satellite.transform("x", T.RandomCrop(8))[0]["x"].shape == (8, 8, 13)
    cubes = hr.from_arrays({"x": np.zeros((1, 16, 16, 200), np.uint8)}).transform({"x": hr.Image()}, FLIP)
    assert cubes.transform("x", T.RandomCrop(8), T.ChannelsFirst())[0]["x"].shape == (200, 8, 8)
