"""Images of several scales, masks and boxes move as one."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import encoded, example, picture, write_files, write_records
from torchvision import tv_tensors
from torchvision.transforms import v2

import headrace as hr
import headrace.transforms as T
from headrace._plan.devices import DeviceWork
from headrace._plan.plan import Plan

IMAGE = picture(60, 84)
CORNERS = np.float32([[6, 6, 24, 18], [36, 12, 54, 48], [60, 36, 84, 60]])
MASK = np.zeros((60, 84), np.uint8)
for label, (left, top, right, bottom) in enumerate(CORNERS.astype(int), 1):
    MASK[top:bottom, left:right] = label
SCENE = hr.from_arrays({"image": [IMAGE], "mask": [MASK], "boxes": [CORNERS], "labels": [[1, 2, 3]]})
ROLES = {"image": hr.Image(), "mask": hr.Mask(fill=255), "boxes": hr.Boxes("xyxy", follow="labels")}

SIDE = st.integers(2, 7).map(lambda cells: 12 * cells)
EXACT_MOVES = st.one_of(
    st.builds(T.RandomCrop, st.tuples(SIDE, SIDE), st.sampled_from([0, 12]), st.just(True)),
    st.builds(T.CenterCrop, SIDE),
    st.builds(T.Pad, st.sampled_from([12, (0, 12, 24, 0)])),
    st.sampled_from([T.RandomHorizontalFlip(), T.RandomVerticalFlip(), T.RandomRot90()]),
)


def bounds(area):
    places = np.argwhere(area)
    return [*places.min(axis=0)[::-1], *places.max(axis=0)[::-1] + 1]


@settings(max_examples=150)
@given(st.lists(EXACT_MOVES, min_size=1, max_size=4), st.sampled_from([(1, 1 / 4), (1, 1 / 3), (4, 1), (3, 0.5)]))
def test_scaled_partners_cover_exactly_the_same_area(ops, scales):
    factor = round(scales[0] / scales[1])
    small = picture(round(96 * scales[1]), round(72 * scales[1]))
    pairs = hr.from_arrays({"gt": [small.repeat(factor, 0).repeat(factor, 1)], "lq": [encoded(small, "PNG")]})
    roles = {"gt": hr.Image(scale=scales[0]), "lq": hr.Image(scale=scales[1])}
    dataset = pairs.repeat(5).transform("lq", T.DecodeImage()).transform(roles, *ops)
    for sample in dataset:
        assert np.array_equal(sample["gt"], sample["lq"].repeat(factor, 0).repeat(factor, 1))
        assert all(
            size in (None, actual) for size, actual in zip(dataset.schema["gt"].shape, sample["gt"].shape, strict=True)
        )


def test_sizes_count_at_a_scale_of_one_and_every_aligned_place_is_drawn():
    grid = np.arange(12 * 16, dtype=np.float32).reshape(12, 16)
    pairs = hr.from_arrays({"gt": [grid], "lq": [grid[::4, ::4]]}).repeat(200)
    batch = pairs.transform({"gt": hr.Image(), "lq": hr.Image(scale=1 / 4)}, T.RandomCrop(8)).batch(200)[0]
    assert (batch["gt"].shape, batch["lq"].shape) == ((200, 8, 8), (200, 2, 2))
    assert set(batch["gt"][:, 0, 0]) == {16 * y + x for y in (0, 4) for x in (0, 4, 8)}


@pytest.mark.parametrize(
    "op", [T.RandomResizedCrop(32), T.Resize(36), T.RandomAffine(40, (0.1, 0.1), (1.6, 2), interpolation="bilinear")]
)
def test_resampled_partners_stay_aligned(op):
    def ramps(scale):
        return np.dstack(np.mgrid[: 96 * scale, : 128 * scale] + 0.5).astype(np.float32) / np.float32(scale)

    pairs = hr.from_arrays({"gt": [ramps(1)], "lq": [ramps(1 / 4)]}).repeat(20)
    for sample in pairs.transform({"gt": hr.Image(), "lq": hr.Image(scale=1 / 4)}, op):
        height, width, _ = sample["lq"].shape
        pooled = sample["gt"].reshape(height, 4, width, 4, 2).mean(axis=(1, 3))
        assert np.median(abs(pooled - sample["lq"])) < 0.3


@settings(max_examples=150)
@given(st.lists(EXACT_MOVES, min_size=1, max_size=4))
def test_boxes_bound_their_objects_and_leave_with_their_labels(ops):
    for sample in SCENE.repeat(5).transform(ROLES, *ops):
        assert sample["labels"].tolist() == sorted(set(np.unique(sample["mask"])) - {0, 255})
        assert sample["boxes"].tolist() == [bounds(sample["mask"] == label) for label in sample["labels"]]
        assert not sample["image"][sample["mask"] == 255].any()


@pytest.mark.parametrize("op", [T.RandomResizedCrop(200), T.Resize((150, 300)), T.RandAugment(1, 9)], ids=repr)
def test_boxes_and_masks_agree_after_resampling(op):
    for sample in SCENE.repeat(60).transform(ROLES, op):
        assert set(np.unique(sample["mask"])) <= {0, 1, 2, 3, 255}
        for box, label in zip(sample["boxes"], sample["labels"], strict=True):
            is_cut_at_an_angle = label == 3 and isinstance(op, T.RandAugment)
            assert abs(box - bounds(sample["mask"] == label)).max() <= (4.5 if is_cut_at_an_angle else 2.5)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Resize", {"size": 90}),
        ("CenterCrop", {"size": (50, 70)}),
        ("Pad", {"padding": (1, 2, 3, 4)}),
        ("RandomHorizontalFlip", {"p": 1}),
        ("RandomVerticalFlip", {"p": 1}),
        ("RandomAffine", {"degrees": (17, 17), "scale": (0.7, 0.7), "shear": (5, 5, 9, 9)}),
    ],
)
@pytest.mark.parametrize("format", ["XYXY", "XYWH", "CXCYWH"])
def test_boxes_move_as_in_torchvision(name, arguments, format):
    given = v2.ConvertBoundingBoxFormat(format)(tv_tensors.BoundingBoxes(CORNERS, format="XYXY", canvas_size=(60, 84)))
    dataset = hr.from_arrays({"image": [IMAGE], "boxes": [given.numpy()]})
    ours = dataset.transform({"image": hr.Image(), "boxes": hr.Boxes(given.format)}, getattr(T, name)(**arguments))
    np.testing.assert_allclose(ours[0]["boxes"], getattr(v2, name)(**arguments)(given), atol=1e-3)


def test_flat_normalized_boxes_from_tfrecords_with_names(tmp_path):
    shares = (CORNERS[:, [1, 0, 3, 2]] / (60, 84, 60, 84)).ravel().tolist()
    image = encoded(IMAGE)
    rows = [example(image=image, boxes=shares, names=[b"a", b"b", b"c"]), example(image=image)]
    roles = {"image": hr.Image(), "boxes": hr.Boxes("yxyx", ["names"], normalized=True)}
    records = hr.read_tfrecord(write_records(tmp_path / "shard", rows))
    batch = records.transform(roles, T.DecodeImage(), T.CenterCrop((24, 24))).batch(2)[0]
    assert (batch["names"], batch["boxes"].offsets.tolist()) == ([[b"b"], []], [0, 1, 1])
    assert batch["boxes"].values.tolist() == [[0, 0.25, 1, 1]]


def test_min_size_drops_only_boxes_that_were_cut():
    dataset = hr.from_arrays({"x": [IMAGE], "boxes": [[[40, 30, 41, 31], [0, 20, 35, 40], [0, 20, 40, 40]]]})
    moved = dataset.transform({"x": hr.Image(), "boxes": hr.Boxes(min_size=5)}, T.CenterCrop(20))
    assert moved[0]["boxes"].tolist() == [[8, 10, 9, 11], [0, 0, 8, 20]]


def test_batches_of_unequal_images_and_boxes():
    images, boxes = [picture(10, 30), picture(20, 20)], [[[1, 2, 3, 4], [5, 6, 7, 8]], []]
    roles = {"image": hr.Image(), "boxes": hr.Boxes(follow="labels")}
    dataset = hr.from_arrays({"image": images, "boxes": boxes, "labels": [[7, 8], []]})
    dataset = dataset.transform(roles, T.Resize(20), T.Normalize(), T.ChannelsFirst())
    padded = dataset.batch(2, pad={"image": 0, "boxes": 0, "labels": -1})[0]
    assert padded["image"].shape == (2, 3, 20, 60)
    assert (padded["boxes"][0, 1].tolist(), padded["labels"].tolist()) == ([10, 12, 14, 16], [[7, 8], [-1, -1]])
    assert dataset.skip(1).batch(1, pad=0)[0]["boxes"].shape == (1, 0, 4)
    listed = dataset.batch(2, collate=lambda samples: {name: [s[name] for s in samples] for name in samples[0]})[0]
    assert [value.shape for value in (*listed["image"], *listed["boxes"])] == [(3, 20, 60), (3, 20, 20), (2, 4), (0, 4)]


def test_a_palette_mask_keeps_its_indices_through_a_whole_recipe():
    palette = Image.fromarray(MASK).convert("P")
    palette.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
    files = hr.from_arrays({"image": [encoded(IMAGE)], "mask": [encoded(palette, "PNG", bits=8)]})
    looks = T.ColorJitter(0.5, 0.5), T.GaussianBlur(5), T.Grayscale(3), T.RandomErasing(1), T.Normalize(0.5, 0.5)
    ops = T.DecodeImage(), T.Resize((25, 33), "bicubic"), *looks, T.ChannelsFirst(), T.ToDtype("float16")
    dataset = files.transform({"image": hr.Image(), "mask": hr.Mask()}, *ops)
    assert dataset.schema["mask"] == hr.Feature("uint8", (25, 33))
    assert dataset.schema["image"] == hr.Feature("float16", (3, 25, 33), channels_first=True)
    assert np.array_equal(dataset[0]["mask"], Image.fromarray(MASK).resize((33, 25), Image.Resampling.NEAREST))


@pytest.mark.parametrize(
    "stored", [MASK.astype(np.int64), MASK > 1, np.dstack([MASK] * 6)], ids=["int64", "bool", "deep"]
)
def test_masks_of_any_dtype_and_depth_are_warped_alike(stored):
    fill = 1 if stored.dtype == bool else -100 if stored.dtype == np.int64 else 255
    dataset = hr.from_arrays({"plain": [MASK], "other": [stored]})
    roles = {"plain": hr.Mask(255), "other": hr.Mask(fill)}
    plain, other = dataset.transform(roles, T.RandomAffine(45, interpolation="bilinear"))[0].values()
    expected = plain > 1 if stored.dtype == bool else np.where(plain == 255, fill, plain.astype(int))
    assert other.dtype == stored.dtype
    assert (np.atleast_3d(other) == expected[..., None]).all()


def test_only_the_images_ops_move_to_a_device():
    recipe = SCENE.transform(ROLES, T.RandomCrop(24), T.Normalize(), T.ChannelsFirst()).batch(1)
    plan = Plan(recipe._node, recipe._batching, device=DeviceWork.LOOKUPS)
    assert {name: len(ops) for name, ops in plan.moved.last_ops.items()} == {"image": 2}


def test_torchvisions_transforms_get_masks_and_boxes():
    torch.manual_seed(0)
    for sample in SCENE.repeat(30).transform(ROLES, v2.RandomCrop(24), v2.RandomInvert(1)):
        assert sample["labels"].tolist() == sorted(set(np.unique(sample["mask"])) - {0})
        assert sample["boxes"].tolist() == [bounds(sample["mask"] == label) for label in sample["labels"]]


def test_a_function_gets_every_column_and_an_op_says_what_it_is():
    def drop_first(image, mask, boxes, labels):
        return image, mask, boxes[1:], labels[1:]

    assert SCENE.transform(ROLES, drop_first, T.RandomHorizontalFlip(1))[0]["labels"].tolist() == [2, 3]

    class Backwards(T.Op):
        def apply(self, value, parameters):
            return value[::-1]

    op, roles = Backwards(), {"image": hr.Image(), "mask": hr.Mask()}
    with pytest.raises(TypeError, match="must set is_geometric"):
        SCENE.transform(roles, op)
    for op.is_geometric in (False, True):
        assert np.array_equal(SCENE.transform(roles, op)[0]["mask"], MASK[::-1] if op.is_geometric else MASK)
    with pytest.raises(TypeError, match="cannot move boxes"):
        SCENE.transform(ROLES, op)


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize(
    ("lq_size", "roles", "message"),
    [
        ((40, 41), ["gt", "lq"], "the image is 40 x 41, but 'gt' is 40 x 40"),
        ((10, 11), {"gt": hr.Image(), "lq": hr.Image(1 / 4)}, "is 10 x 11, but 'gt' is 40 x 40.*as 1 to 4"),
        ((40, 40), ["gt", "lq"], "the image is 40 x 40, smaller than the crop of 48 x 48"),
    ],
)
def test_misfits_name_both_files(tmp_path, lq_size, roles, message, cached):
    write_files(tmp_path, {"gt/a.png": encoded(picture(40, 40), "PNG"), "lq/a.png": encoded(picture(*lq_size), "PNG")})
    pairs = hr.read_files({"gt": tmp_path / "gt", "lq": tmp_path / "lq"}).transform(["gt", "lq"], T.DecodeImage())
    with pytest.raises(hr.RecordError, match=message) as caught:
        (pairs.cache() if cached else pairs).transform(roles, T.RandomCrop(48))[0]
    assert all(str(tmp_path / name / "a.png") in str(caught.value) for name in ("gt", "lq"))


@pytest.mark.parametrize(
    ("columns", "role", "message"),
    [
        ({"boxes": [[[1, 2, 3, 4, 5]]]}, hr.Boxes(), "four for each box"),
        ({"boxes": [[[30, 2, 3, 4]]]}, hr.Boxes(), "ends before it starts, if its format is 'xyxy'"),
        ({"boxes": [[[1, 2, 3, np.nan]]]}, hr.Boxes(), "not finite"),
        ({"boxes": [CORNERS]}, hr.Boxes(normalized=True), "not normalized"),
        ({"boxes": [CORNERS], "labels": [[1]]}, hr.Boxes(follow="labels"), "'labels': it has 1 values, but follows 3"),
        ({"boxes": [CORNERS]}, hr.Boxes(follow="labels"), "no column 'labels'"),
        ({"boxes": [CORNERS]}, hr.Boxes, r"must be hr.Image\(\)"),
        ({"boxes": [MASK[1:]]}, hr.Mask(), "59 x 84, but 'x' is 60 x 84"),
        ({"boxes": [MASK]}, hr.Mask(-1), "does not fit uint8"),
        ({"boxes": [MASK]}, hr.Image(scale=1 / 4), "must be multiples of 4"),
    ],
)
def test_bad_annotations(columns, role, message):
    with pytest.raises((TypeError, ValueError), match=message):
        hr.from_arrays({"x": [IMAGE], **columns}).transform({"x": hr.Image(), "boxes": role}, T.Pad(2))[0]


def test_roles_that_cannot_work_are_refused_at_once():
    with pytest.raises(ValueError, match="without their boxes"):
        SCENE.transform(ROLES, T.Pad(2, padding_mode="reflect"))
    with pytest.raises(ValueError, match="to measure the boxes by"):
        SCENE.transform({"boxes": hr.Boxes()}, T.Pad(2))
    with pytest.raises(ValueError, match="ratio of small whole numbers"):
        hr.Image(scale=0.3333)


def test_boxes_that_torchvision_zeroes_are_dropped():
    torch.manual_seed(0)
    samples = list(SCENE.repeat(40).transform(ROLES, v2.RandomIoUCrop(), v2.ToPureTensor()))
    assert all((sample["boxes"][:, 2:] > sample["boxes"][:, :2]).all() for sample in samples)
    assert {(len(sample["boxes"]), len(sample["labels"])) for sample in samples} == {(1, 1), (2, 2), (3, 3)}


@pytest.mark.parametrize("size", [1, 8])
def test_boxes_have_one_form_whether_or_not_a_branch_moves_them(size):
    flat = hr.from_arrays({"x": [IMAGE], "boxes": [CORNERS.astype(int).ravel()]}).repeat(8)
    moved = flat.transform({"x": hr.Image(), "boxes": hr.Boxes()}, T.RandomApply([T.RandomHorizontalFlip(1)]))
    assert {(b.values.dtype.name, b.values.shape[1:]) for b in moved.batch(size).to_numpy("boxes")} == {
        ("float32", (4,))
    }


def test_masks_cannot_follow_boxes_unmoved_and_a_fill_must_fit_at_once():
    instances = hr.from_arrays({"x": [IMAGE], "boxes": [CORNERS], "masks": [np.stack([MASK] * 3)]})
    for dataset in (instances, instances.map(dict)):
        with pytest.raises(TypeError, match="cannot be masks"):
            dataset.transform({"x": hr.Image(), "boxes": hr.Boxes(follow="masks")}, T.RandomHorizontalFlip())[0]
    with pytest.raises(ValueError, match="does not fit uint8"):
        SCENE.transform({"mask": hr.Mask(-100)}, T.RandomCrop(8, pad_if_needed=True))
