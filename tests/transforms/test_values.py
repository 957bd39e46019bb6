import numpy as np
import pytest
import torch
from PIL import Image
from support import applied, picture, plain
from torchvision import transforms
from torchvision.transforms import v2

import headrace as hr
import headrace.transforms as T

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGE = picture(19, 301)


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("shape", [(256,), (16, 16), (8, 8, 4), (2, 2, 8, 8)])
def test_normalize_scales_every_level_exactly(shape):
    levels = np.arange(256, dtype=np.uint8).reshape(shape)
    assert plain(applied(levels, T.Normalize())) == plain(levels.astype(np.float32) / 255)


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize(
    "ops",
    [
        [T.Normalize(MEAN, STD), T.ChannelsFirst()],
        [T.ChannelsFirst(), T.Normalize(MEAN, STD)],
        [T.ChannelsFirst(), T.ToDtype(torch.float32, scale=True), T.Normalize(MEAN, STD)],
        [T.Normalize(MEAN, STD), lambda x: x.transpose(2, 0, 1)],
        [T.ToDtype("uint16"), lambda x: x * 257, T.Normalize(MEAN, STD), T.ChannelsFirst()],
    ],
)
def test_pasted_imagenet_constants_give_torchvisions_values(ops):
    theirs = transforms.Normalize(MEAN, STD)(transforms.ToTensor()(IMAGE))
    np.testing.assert_allclose(applied(IMAGE, *ops), theirs, atol=1e-6)


def test_layout_is_remembered_after_a_function_of_unknown_columns():
    square = hr.from_arrays({"x": picture(5, 3)[None]}).map(dict).transform("x", T.ChannelsFirst()).shuffle()
    ours = square.rename_columns(x="y").transform("y", T.Normalize(MEAN))[0]["y"]
    np.testing.assert_allclose(ours, (picture(5, 3) / 255 - MEAN).transpose(2, 0, 1), atol=1e-6)


@pytest.mark.parametrize("op", [T.Normalize(127.5, 127.5), T.Normalize((123, 116, 103)), T.Normalize(0, 255)])
def test_constants_for_the_stored_range_are_refused_on_uint8(op):
    with pytest.raises(ValueError, match=r"Column 'x'.*divide its mean and std by 255"):
        applied(IMAGE, op)
    with pytest.raises(hr.RecordError, match="divide its mean and std by 255"):
        applied(IMAGE, np.copy, op)
    assert applied(IMAGE, T.ToDtype("float32"), op).max() > 0.9


def test_a_wrong_number_of_means_is_refused():
    with pytest.raises(ValueError, match="3 means"):
        applied(IMAGE[..., :1], T.Normalize(MEAN, STD))
    with pytest.raises(hr.RecordError, match="3 values"):
        applied(IMAGE, lambda x: x[..., :2], T.Normalize(MEAN, STD))


def test_tables_scalars_and_ragged_rows():
    data = hr.from_arrays({"row": np.float64([[2, 30]]), "n": [4], "ragged": hr.Ragged([1, 3], [0, 2])})
    data = data.transform("row", T.Normalize((1, 10), (1, 10))).transform(["n", "ragged"], T.Normalize(2, 2))
    assert plain(data[0]) == plain({"row": np.float64([1, 2]), "n": np.float32(1), "ragged": np.float32([-0.5, 0.5])})


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("after", ["uint8", "int16", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("before", ["uint8", "int16", "float32"])
def test_to_dtype_matches_torchvision(before, after, scale):
    if scale and (before, after) == ("float32", "int64"):
        pytest.skip("torchvision refuses this")
    image = v2.functional.to_dtype(torch.from_numpy(IMAGE), getattr(torch, before), scale=scale)
    theirs = v2.functional.to_dtype(image, getattr(torch, after), scale=scale).numpy()
    ours = applied(image.numpy(), T.ToDtype(after, scale))
    assert ours.dtype == theirs.dtype
    is_rounded = scale and "float32" in (before, after)
    np.testing.assert_allclose(ours, theirs, rtol=1e-3 if after == "float16" else 1e-4 if is_rounded else 1e-12)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 6])
def test_channels_first(dtype, channels):
    image = picture(7, 40, channels).astype(dtype)
    assert plain(applied(image, T.ChannelsFirst())) == plain(image.transpose(2, 0, 1))
    assert plain(applied(image[..., 0], T.ChannelsFirst())) == plain(image[None, ..., 0])


def test_channels_first_takes_no_arguments():
    with pytest.raises(TypeError):
        T.ChannelsFirst(False)


def test_an_op_on_the_wrong_kind_of_column_says_what_to_do():
    with pytest.raises(TypeError, match=r"Column 'x'.*Decode it first"):
        applied(b"bytes", T.Normalize())
    with pytest.raises(TypeError, match="needs one bytes value"):
        applied(IMAGE, T.DecodeImage())
    with pytest.raises(TypeError, match="Pass an instance"):
        applied(IMAGE, T.Normalize)


@pytest.mark.parametrize("module", [transforms, v2])
def test_torchvision_transforms_are_not_silently_skipped(module):
    np.testing.assert_array_equal(applied(IMAGE, module.RandomVerticalFlip(1)), IMAGE[::-1])
    np.testing.assert_array_equal(applied(IMAGE[..., 0], module.RandomVerticalFlip(1)), IMAGE[::-1, :, 0])
    flipped = applied(IMAGE, T.ChannelsFirst(), module.RandomVerticalFlip(1))
    np.testing.assert_array_equal(flipped, IMAGE[::-1].transpose(2, 0, 1))


def test_a_pasted_torchvision_recipe_gives_its_usual_result():
    recipe = transforms.Compose([transforms.Resize(10), transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    np.testing.assert_array_equal(applied(IMAGE, recipe), recipe(Image.fromarray(IMAGE)))


def test_torchvision_transforms_all_columns_of_a_joint_transform():
    pair = hr.from_arrays({"a": IMAGE[None], "b": IMAGE[None]}).transform(["a", "b"], v2.RandomCrop(5))[0]
    assert pair["a"].shape == (5, 5, 3)
    np.testing.assert_array_equal(pair["a"], pair["b"])


def test_channels_first_is_recognised_after_a_function():
    ops = T.ChannelsFirst(), np.copy
    np.testing.assert_array_equal(applied(IMAGE, *ops, v2.RandomHorizontalFlip(1)), IMAGE[:, ::-1].transpose(2, 0, 1))
    assert plain(applied(IMAGE, *ops, T.Normalize(MEAN, STD))) == plain(applied(IMAGE, T.Normalize(MEAN, STD), *ops))


def test_pixels_stored_as_int64_are_not_left_unscaled():
    with pytest.raises(ValueError, match=r"T\.ToDtype\('uint8'\)"):
        applied(IMAGE.astype(np.int64), T.Normalize(MEAN, STD))
