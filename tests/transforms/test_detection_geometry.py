"""The ops of detectors' recipes, against torchvision where it has them."""

import numpy as np
import pytest
import torch
from support import encoded, picture
from torchvision import tv_tensors
from torchvision.ops import box_convert, box_iou
from torchvision.transforms import v2

import headrace as hr
import headrace.transforms as T

ROLES = {"image": hr.Image(), "boxes": hr.Boxes(follow="labels")}
BOXES = np.float32([[5, 4, 30, 20], [20, 10, 58, 38], [50, 2, 56, 8]])
PHOTO = picture(40, 60)


def scenes(count=1):
    return hr.from_arrays({"image": [PHOTO] * count, "boxes": [BOXES] * count, "labels": [[0, 1, 2]] * count})


def as_tensors():
    boxes = tv_tensors.BoundingBoxes(BOXES.copy(), format="XYXY", canvas_size=(40, 60))
    return tv_tensors.Image(PHOTO.transpose(2, 0, 1).copy()), boxes


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ScaleJitter", {"target_size": (50, 90), "scale_range": (1.37, 1.37)}),
        ("ScaleJitter", {"target_size": (90, 50), "scale_range": (0.41, 0.41)}),
        ("Resize", {"size": None, "max_size": 50}),
        ("Resize", {"size": None, "max_size": 97}),
    ],
)
def test_resizes_are_torchvisions(name, arguments):
    sample = scenes().transform(ROLES, getattr(T, name)(**arguments))[0]
    image, boxes = getattr(v2, name)(**arguments)(*as_tensors())
    assert np.abs(sample["image"] - image.permute(1, 2, 0).numpy().astype(int)).max() <= 1
    assert np.allclose(sample["boxes"], boxes.numpy(), atol=1e-4)


def test_masks_and_keypoints_move_as_torchvisions():
    masks = np.uint8(PHOTO.transpose(2, 0, 1) > 128)
    points = BOXES.reshape(3, 2, 2)
    dataset = hr.from_arrays({"image": [PHOTO], "masks": [masks], "points": [points]})
    roles = {"image": hr.Image(), "masks": hr.Masks(), "points": hr.Keypoints()}
    sample = dataset.transform(roles, T.Resize(120), T.Pad((3, 5)), T.CenterCrop((126, 180)))[0]
    theirs = v2.Compose([v2.Resize(120), v2.Pad((3, 5)), v2.CenterCrop((126, 180))])
    their_masks, their_points = theirs(tv_tensors.Mask(masks), tv_tensors.KeyPoints(points, canvas_size=(40, 60)))
    assert np.array_equal(sample["masks"], their_masks)
    # Each pixel becomes three. A point stays at their centre, and torchvision puts it on the first.
    assert np.allclose(sample["points"], their_points.numpy() + 1)


@pytest.mark.parametrize("padding", [(400, 3, 5, 430), (0, 500, 380, 0)])
def test_a_large_padding_is_stored_as_a_small_one_is(padding):
    left, top, right, bottom = padding
    padded = np.pad(PHOTO, ((top, bottom), (left, right), (0, 0)), constant_values=7)
    pad = T.Pad(padding, fill=7)
    flips = T.RandomHorizontalFlip(1), T.RandomVerticalFlip(1)
    photo = hr.from_arrays({"image": [PHOTO]})
    assert np.array_equal(photo.transform("image", pad)[0]["image"], padded)
    turned = photo.transform("image", pad, *flips, T.ToDtype("float32", scale=True), T.ChannelsFirst())[0]["image"]
    assert np.array_equal(turned, padded[::-1, ::-1].transpose(2, 0, 1) / np.float32(255))


def test_zoom_out_pads_as_torchvision_does():
    sides = []
    for sample in scenes(60).transform(ROLES, T.RandomZoomOut((1, 2, 3))):
        left, top = (sample["boxes"][0, :2] - BOXES[0, :2]).astype(int).tolist()
        height, width, _ = sample["image"].shape
        padded = v2.functional.pad(as_tensors()[0], [left, top, width - 60 - left, height - 40 - top], [1, 2, 3])
        assert np.array_equal(sample["image"], padded.permute(1, 2, 0))
        assert abs(width / 60 - height / 40) < 1 / 40
        sides.append(width / 60)
    assert 20 < sides.count(1) < 40
    assert 3.3 < max(sides) < 4


def test_iou_crops_are_distributed_as_torchvisions():
    cropped = scenes(600).transform(ROLES, T.RandomIoUCrop())
    ours = [(*sample["image"].shape[:2], len(sample["labels"])) for sample in cropped.to_numpy()]
    torch.manual_seed(0)
    op, tensors = v2.RandomIoUCrop(trials=40), as_tensors()
    theirs = []
    for _ in range(100):
        crop = op.make_params(tensors)
        theirs.append((crop["height"], crop["width"], int(crop["is_within_crop_area"].sum())) if crop else (40, 60, 3))
    assert np.allclose(np.mean(ours, axis=0), np.mean(theirs, axis=0), rtol=0.1)


def test_iou_crop_keeps_its_overlap_and_drops_by_centres():
    places = np.dstack(np.meshgrid(np.arange(60), np.arange(40))).astype(np.uint8)
    dataset = hr.from_arrays({"image": [places] * 40, "boxes": [BOXES] * 40, "labels": [[0, 1, 2]] * 40})
    centres = (BOXES[:, :2] + BOXES[:, 2:]) / 2
    for sample in dataset.transform(ROLES, T.RandomIoUCrop(sampler_options=[0.5])):
        crop = np.float32([*sample["image"][0, 0], *sample["image"][-1, -1] + 1])
        is_inside = ((crop[:2] < centres) & (centres < crop[2:])).all(axis=1)
        assert sample["labels"].tolist() == np.flatnonzero(is_inside).tolist()
        assert box_iou(torch.tensor(BOXES[is_inside]), torch.tensor(crop[None])).max() >= 0.5


def test_iou_crop_leaves_whole_what_it_cannot_crop():
    dataset = hr.from_arrays({"image": [PHOTO] * 2, "boxes": [BOXES[2:], BOXES[:0]], "labels": [[1], []]})
    batch = dataset.transform(ROLES, T.RandomIoUCrop(sampler_options=[0.9])).batch(2)[0]
    assert np.array_equal(batch["image"], [PHOTO] * 2)
    with pytest.raises(TypeError, match="one column of boxes"):
        dataset.transform("image", T.RandomIoUCrop())


@pytest.mark.parametrize(
    ("options", "top", "left", "size"),
    [({}, 15, 0, (60, 90)), ({"center": False}, 0, 0, (60, 90)), ({"scale_up": False}, 25, 15, (40, 60))],
)
def test_letterbox(options, top, left, size):
    sample = scenes().transform(ROLES, T.LetterBox((91, 90), **options))[0]
    expected = np.full((91, 90, 3), 114)
    expected[top : top + size[0], left : left + size[1]] = scenes().transform("image", T.Resize(size))[0]["image"]
    assert np.array_equal(sample["image"], expected)
    assert np.allclose(sample["boxes"], BOXES * size[0] / 40 + [left, top, left, top])


def test_converted_boxes_keep_a_true_role():
    expected = scenes().transform(ROLES, T.RandomHorizontalFlip(1), T.CenterCrop(30))[0]["boxes"]
    expected = box_convert(torch.tensor(expected), "xyxy", "cxcywh").numpy() / 30
    convert, moves = T.ConvertBoxes("cxcywh", normalized=True), (T.RandomHorizontalFlip(1), T.CenterCrop(30))
    converted = scenes().transform(ROLES, convert)
    for dataset in (
        converted.transform("image", *moves),
        scenes().transform(ROLES, convert, *moves),
        scenes().transform(ROLES, *moves, T.ChannelsFirst()).map(dict).transform("boxes", convert),
    ):
        assert np.allclose(dataset[0]["boxes"], expected)
    assert np.allclose(converted.transform("boxes", T.ConvertBoxes("xyxy", normalized=False))[0]["boxes"], BOXES)
    with pytest.raises(ValueError, match="ConvertBoxes has made 'boxes' 'cxcywh'"):
        converted.transform(ROLES, *moves)
    with pytest.raises(TypeError, match="only some samples"):
        scenes().transform(ROLES, T.RandomApply([convert]))


def flat_photos(count=20):
    """Photo `n` has the value `n` all over, and one instance that covers it."""
    sizes = [(20 + n, 50 - n) for n in range(count)]
    columns = {
        "id": np.arange(count),
        "image": [encoded(np.full((*size, 3), n, np.uint8), "PNG") for n, size in enumerate(sizes)],
        "boxes": [[[0, 0, width, height]] for height, width in sizes],
        "labels": [[n] for n in range(count)],
        "names": [[f"photo {n}"] for n in range(count)],
        "masks": [hr.Masks.encode([[[-9, -9, 99, -9, 99, 99, -9, 99]]])] * count,
        "points": [[[[width / 2, height / 2, 2]]] for height, width in sizes],
    }
    roles = ROLES | {"boxes": hr.Boxes(follow=["labels", "names"]), "masks": hr.Masks(), "points": hr.Keypoints()}
    return hr.from_arrays(columns).transform(roles, T.DecodeImage())


def test_a_mosaics_annotations_cover_its_tiles():
    counts = []
    for sample in flat_photos().take(15).shuffle().transform("image", T.Mosaic((40, 48), fill=200)).to_numpy():
        painted = np.full((40, 48), 200)
        instances = (sample[name] for name in ("labels", "names", "boxes", "masks", "points"))
        for label, name, box, mask, ((x, y, visibility),) in zip(*instances, strict=True):
            left, top, right, bottom = np.rint(box).astype(int)
            painted[top:bottom, left:right] = label
            assert mask[top:bottom, left:right].all()
            assert mask.sum() == (bottom - top) * (right - left)
            assert not visibility or (left <= x <= right and top <= y <= bottom)
            assert name == f"photo {label}"
            assert label < 15
        assert np.array_equal(sample["image"][..., 0], painted)
        assert len(sample["labels"]) < 4 or sample["labels"][0] == sample["id"]
        counts.append(len(sample["labels"]))
    assert 3 < np.mean(counts) <= 4


def test_a_mosaic_joins_masks_of_any_scale():
    values = np.arange(8, dtype=np.uint8)[:, None, None]
    columns = {"image": values + np.zeros((24, 32), np.uint8), "mask": values + np.zeros((12, 16), np.uint8)}
    roles = {"image": hr.Image(), "mask": hr.Mask(255, scale=0.5)}
    mosaics = hr.from_arrays(columns).transform(roles, T.Mosaic(32, fill=255))
    batch = mosaics.batch(8)[0]
    assert np.array_equal(batch["image"][:, ::2, ::2], batch["mask"])
    assert "three other rows" in mosaics.explain()


def test_a_mosaic_of_one_is_a_letterbox():
    alone = scenes(3).transform(ROLES, T.Mosaic(90, (1, 1), translate=0, p=0))[1]
    for name, value in scenes().transform(ROLES, T.LetterBox(90))[0].items():
        assert np.array_equal(alone[name], value)


def test_a_damaged_partner_is_named_and_can_be_replaced():
    files = [encoded(PHOTO)] * 30
    files[7] = files[7][:-200]
    dataset = hr.from_arrays({"image": files}).transform("image", T.DecodeImage(), T.Mosaic(32, (0.5, 0.5)))
    blamed = []
    for position in range(30):
        try:
            dataset[position]
        except hr.RecordError as error:
            blamed.append((error.record, error.column))
    assert len(blamed) > 1
    assert set(blamed) == {(7, "image")}
    assert sum(len(batch["image"]) for batch in dataset.batch(8).to_numpy(on_error="replace")) == 30


def test_where_a_mosaic_cannot_stand():
    mosaics = scenes(4).transform(ROLES, T.Mosaic(32))
    with pytest.raises(ValueError, match=r"split\(\) after T.Mosaic"):
        mosaics.split(0.5, 0.5)
    with pytest.raises(ValueError, match="Mosaic"):
        mosaics.cache()
    with pytest.raises(ValueError, match="known length"):
        scenes().repeat().transform(ROLES, T.Mosaic(32))
    with pytest.raises(TypeError, match=r"Mosaic\(p=...\)"):
        scenes().transform(ROLES, T.RandomApply([T.Mosaic(32)]))
