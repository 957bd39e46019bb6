"""A function of the user's must not leave masks or boxes behind, or their roles stale."""

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

import headrace as hr
import headrace.transforms as T

RNG = np.random.default_rng(0)
COLUMNS = {
    "image": RNG.integers(0, 255, (3, 20, 30, 3), np.uint8),
    "mask": RNG.integers(0, 5, (3, 20, 30), np.uint8),
    "boxes": np.array([[[2.0, 4, 10, 10], [5, 5, 3, 3]]] * 3),
}
ROLES = {"image": hr.Image(), "mask": hr.Mask(), "boxes": hr.Boxes("xywh")}
SCENES = hr.from_arrays(COLUMNS).transform(ROLES, T.Pad(0))
FLIP = T.RandomHorizontalFlip(1)


def mapped(name, function):
    return SCENES.map(lambda sample: {**sample, name: function(sample[name])})


def to_corners(boxes):
    return np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1)


@pytest.mark.parametrize(
    "move", [lambda a: a[:, ::-1], lambda a: a[::-1] / 255, np.rot90, lambda a: a[2:], lambda a: a[::2, ::2]]
)
def test_a_function_that_moves_only_the_image_is_refused(move):
    with pytest.raises(ValueError, match=r"moves the pixels of 'image' without 'mask'.*alone=True"):
        SCENES.transform("image", move)
    assert np.array_equal(SCENES.transform("image", move, alone=True)[0]["image"], move(COLUMNS["image"][0]))
    with pytest.raises(ValueError, match="has moved 'image' without it"):
        mapped("image", move).transform("image", FLIP)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("image", lambda a: 255 - a),
        ("image", lambda a: a[..., ::-1] / 255),
        ("image", lambda a: a.mean(axis=2)),
        ("image", lambda a: a.transpose(2, 0, 1)),
        ("image", lambda a: a.reshape(-1, 75)),
        ("image", np.zeros_like),
        ("mask", lambda a: np.eye(5)[a].transpose(2, 0, 1)),
    ],
)
def test_functions_on_values_are_accepted(name, function):
    assert np.array_equal(SCENES.transform(name, function)[0][name], function(COLUMNS[name][0]))


def with_pillow(function):
    blobs = [Image.fromarray(image[:9, :12]).resize((120, 90), Image.BICUBIC) for image in COLUMNS["image"]]
    scenes = hr.from_arrays({"image": np.stack(blobs), "boxes": COLUMNS["boxes"]})
    scenes = scenes.transform({"image": hr.Image(), "boxes": ROLES["boxes"]}, T.Pad(0))
    return scenes.transform("image", lambda a: np.asarray(function(Image.fromarray(a))))


@pytest.mark.parametrize(
    "warp",
    [
        lambda image: image.rotate(0, translate=(9, -5)),
        lambda image: image.rotate(25, translate=(3, 3)),
        lambda image: image.resize(image.size, box=(20, 10, 110, 78)),
    ],
)
def test_a_warp_that_keeps_the_size_is_refused(warp):
    with pytest.raises(ValueError, match="moves the pixels of 'image' without 'boxes'"):
        with_pillow(warp)


@pytest.mark.parametrize("function", [ImageOps.solarize, lambda image: image.filter(ImageFilter.FIND_EDGES)])
def test_a_harsh_function_on_values_is_no_warp(function):
    assert with_pillow(function)[0]["boxes"].tolist() == COLUMNS["boxes"][0].tolist()


def test_boxes_in_pixels_fit_an_image_that_is_padded_at_its_end():
    boxed = SCENES.select_columns("image", "boxes")
    assert boxed.transform("image", lambda a: np.pad(a, [(0, 12), (0, 2), (0, 0)]))[0]["image"].shape == (32, 32, 3)
    with pytest.raises(ValueError, match="without 'boxes'"):
        boxed.transform("image", lambda a: np.pad(a, [(6, 6), (1, 1), (0, 0)]))


@pytest.mark.parametrize("convert", [to_corners, lambda boxes: boxes / 30])
@pytest.mark.parametrize("op", [FLIP, T.Resize(10)])
def test_boxes_that_a_map_has_converted_need_their_role_again(convert, op):
    with pytest.raises(ValueError, match=r"'boxes'.*has changed it since.*role"):
        mapped("boxes", convert).transform("image", op)


def test_roles_hold_after_a_map_that_keeps_them_or_once_given_again():
    fewer = mapped("boxes", lambda boxes: boxes[:1].astype(np.float32))
    assert fewer.transform("image", FLIP)[0]["boxes"].tolist() == [[18, 4, 10, 10]]
    assert mapped("image", lambda a: a // 2).transform("image", FLIP)[0]["boxes"][0].tolist() == [18, 4, 10, 10]
    again = mapped("boxes", to_corners).transform(ROLES | {"boxes": hr.Boxes("xyxy")}, T.Pad(0))
    assert again.transform("image", FLIP)[0]["boxes"][0].tolist() == [18, 4, 28, 14]


def test_grey_clips_are_not_cut_in_time():
    def of_shape(*shape):
        return hr.from_arrays({"image": np.zeros((2, *shape), np.uint8), "label": [0, 1]})

    with pytest.raises(TypeError, match="frames"):
        of_shape(30, 24, 16).transform("image", T.CenterCrop(8))
    for bands in [(16, 16, 13), (40, 32, 16)]:
        assert of_shape(*bands).transform("image", T.CenterCrop(8))[0]["image"].shape == (8, 8, bands[2])
    cut_mix = ["image", "label"], T.CutMix(num_classes=2)
    with pytest.raises(TypeError, match=r"frames.*ChannelsFirst"):
        of_shape(20, 32, 32).batch(2).transform(*cut_mix)[0]
    planes = of_shape(32, 32, 20).transform({"image": hr.Image()}, T.ChannelsFirst())
    assert planes.batch(2).transform(*cut_mix)[0]["image"].shape == (2, 20, 32, 32)
