"""Instance masks and keypoints in views, beside the recipe ops, and beside other libraries' transforms."""

import albumentations as A
import numpy as np
import pytest
import torch
from support import encoded, plain
from torchvision import tv_tensors
from torchvision.transforms import v2

import headrace as hr
import headrace.transforms as T
from headrace._plan.reference import reference_samples

PAIRED = hr.Keypoints([(0, 1)])
ROLES = {"image": hr.Image(), "boxes": hr.Boxes(follow="labels"), "masks": hr.Masks(), "points": PAIRED}
BOXES = np.float32([[3, 4, 19, 18], [22, 10, 38, 28]])


def scenes():
    """Sample n has n instances. Each fills its box in the channel of its label, and has a left and a right point."""
    columns = {name: [] for name in (*ROLES, "labels")}
    for count in range(3):
        image = np.zeros((32, 40, 3), np.uint8)
        polygons, points = [], []
        for label, (left, top, right, bottom) in enumerate(BOXES[:count].astype(int).tolist()):
            image[top:bottom, left:right, label] = 255
            polygons.append([[left, top, right, top, right, bottom, left, bottom]])
            points.append([[left + 4, top + 6, 2], [right - 5, top + 6, 1]])
        columns["image"].append(encoded(image, "PNG"))
        columns["boxes"].append(BOXES[:count])
        columns["masks"].append(hr.Masks.encode(polygons))
        columns["points"].append(np.float32(points).reshape(-1, 2, 3))
        columns["labels"].append(np.arange(count))
    return hr.from_arrays(columns)


def decoded():
    return scenes().transform(ROLES, T.DecodeImage())


def assert_aligned(image, masks, points, labels, boxes):
    assert len(masks) == len(points) == len(labels) == len(boxes)
    for mask, own_points, label in zip(masks, points, labels, strict=True):
        assert (mask.astype(bool) != (image[..., label] > 127)).sum() < 30
        visible = own_points[own_points[:, 2] > 0]
        assert all(mask[round(float(y)), round(float(x))] for x, y, _ in visible)
        assert len(visible) < 2 or visible[0, 0] < visible[1, 0]


def assert_all_aligned(dataset, prefix=""):
    samples = list(dataset.repeat(2))
    for sample in samples:
        others = (sample[prefix + name] for name in ("masks", "points", "labels", "boxes"))
        assert_aligned(sample[prefix + "image"], *others)
    assert sum(len(sample[prefix + "labels"]) for sample in samples) > 2


MOVES = [T.RandomCrop(24), T.RandomHorizontalFlip()]
RECIPES = {
    "rotation": [T.RandomRotation(20), *MOVES],
    "growing rotation": [T.RandomRotation(20, expand=True), *MOVES],
    "choice": [T.RandomApply([T.RandomRotation(20)]), *MOVES],
    "torchvision": [v2.Compose([v2.RandomRotation(20), v2.RandomCrop(24), v2.RandomHorizontalFlip()])],
    "albumentations": [A.Compose([A.Rotate(20), A.RandomCrop(24, 24), A.HorizontalFlip()])],
    "with their own settings": [A.Compose([A.RandomCrop(24, 24), A.HorizontalFlip()], None, A.KeypointParams("xy"))],
    "some of theirs": [T.RandomApply([v2.RandomHorizontalFlip(1)]), A.RandomCrop(28, 28), T.CenterCrop(24)],
}


@pytest.mark.parametrize("name", RECIPES)
def test_instances_stay_with_their_pixels(name):
    moved = decoded().transform("image", *RECIPES[name])
    assert_all_aligned(moved)
    batch = moved.batch(3)[0]
    assert batch["masks"].lengths.tolist() == batch["points"].lengths.tolist() == batch["labels"].lengths.tolist()


@pytest.mark.parametrize("name", ["choice", "torchvision"])
def test_each_view_has_its_own_instances(name):
    views = scenes().views(ROLES, {"v": [(2, RECIPES[name]), (1, [T.CenterCrop(24)])]})
    assert_all_aligned(views.unbatch(), "v_")
    assert plain(list(views.to_numpy())) == plain(reference_samples(views._node, 3))
    assert views.batch(3)[0]["v_masks"].values.values.shape[1:] == (24, 24)
    assert views.batch(3, pad=0)[0]["v_points"].shape[:2] == (3, 3)


def test_timms_randaugment_moves_instances_and_spares_them_its_colours():
    """A mask of classes stands in for the image, whose colours change."""
    with_classes = decoded().map(lambda sample: sample | {"classes": sample["image"].copy()})
    moved = with_classes.transform(ROLES | {"classes": hr.Mask()}, T.TimmRandAugment("rand-m3-n4-p1"))
    assert_all_aligned(
        moved.select_columns("classes", "masks", "points", "labels", "boxes").rename_columns(classes="image")
    )


def test_polygons_are_drawn_once_across_views():
    shrunk = decoded().transform("image", T.Resize((4, 5)))
    views = shrunk.views("image", {"v": (1, [T.Resize((8, 10)), T.ColorJitter(), T.Resize((32, 40))])})
    assert np.array_equal(views[2]["v_masks"][0], decoded().transform("image", T.DrawMasks())[2]["masks"])


def test_views_of_decoded_images_leave_encoded_masks_to_the_ops():
    views = scenes().transform("image", T.DecodeImage()).views(ROLES, {"v": (2, MOVES)})
    assert_all_aligned(views.unbatch(), "v_")


def test_views_without_ops_keep_the_roles_that_they_were_given():
    assert_all_aligned(scenes().views(ROLES, {"v": (2, [])}).unbatch().transform("v_image", *MOVES), "v_")


def test_a_mosaic_stands_before_views_or_after_them():
    mosaic = T.Mosaic(40, (1, 1))
    before = decoded().transform("image", mosaic).views("image", {"v": (2, MOVES)}).unbatch()
    after = decoded().views("image", {"v": (2, MOVES)}).unbatch().transform("v", mosaic)
    for sample in (*before, *after):
        shown = sample["v_masks"].any(axis=0)
        assert (shown != (sample["v"].max(axis=2) > 127)).mean() < 0.05
    with pytest.raises(ValueError, match=r"before views\(\) or after unbatch"):
        decoded().views("image", {"v": (2, [mosaic])})


def test_a_flipped_keypoint_is_torchvisions():
    given = tv_tensors.KeyPoints(scenes()[2]["points"][..., :2].copy(), canvas_size=(32, 40))
    ops = T.RandomHorizontalFlip(1), T.RandomVerticalFlip(1)
    flipped = decoded().transform("image", *ops)[2]["points"][..., :2]
    assert torch.equal(torch.from_numpy(flipped), v2.functional.vflip(v2.functional.hflip(given)))


def test_flips_of_other_libraries_need_known_sides():
    with pytest.raises(ValueError, match="which keypoints trade places"):
        decoded().transform(ROLES | {"points": hr.Keypoints()}, v2.RandomApply([v2.RandomHorizontalFlip()]))
    with pytest.raises(TypeError, match="both flips and distorts"):
        decoded().transform(ROLES, A.Compose([A.HorizontalFlip(), A.GridDistortion()]))


@pytest.mark.parametrize("then", [lambda views: views, lambda views: views.batch(2, pad=0), hr.Dataset.unbatch])
def test_each_view_is_previewed_with_its_own_masks(then):
    black = {
        "image": np.zeros((2, 32, 32, 3), np.uint8),
        "masks": [hr.Masks.encode([[[0, 0, 8, 0, 8, 32, 0, 32]]])] * 2,
    }
    kinds = [(1, [T.RandomHorizontalFlip(0)]), (1, [T.RandomHorizontalFlip(1)])]
    views = hr.from_arrays(black).views({"image": hr.Image(), "masks": hr.Masks()}, {"v": kinds})
    line = np.asarray(then(views).preview(count=2))[40].astype(int)
    is_coloured = np.ptp(line, axis=1) > 30
    first_start, first_end, second_start, *_ = np.flatnonzero(np.diff(is_coloured))
    assert second_start - first_end > 5 * (first_end - first_start)  # They lie at the far sides of two pictures.
