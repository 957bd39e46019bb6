"""Instance masks and keypoints, against pycocotools and against the pixels that they annotate."""

import numpy as np
import pytest
from pycocotools import mask as coco

import headrace as hr
import headrace.transforms as T

# pycocotools has not caught up with NumPy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

HEIGHT, WIDTH = 48, 64
MASKS = {"image": hr.Image(), "masks": hr.Masks()}
ALL = MASKS | {"boxes": hr.Boxes(follow="labels"), "points": hr.Keypoints([(0, 1)])}


def with_masks(masks, images=None):
    images = np.zeros((len(masks), HEIGHT, WIDTH, 3), np.uint8) if images is None else images
    return hr.from_arrays({"image": images, "masks": masks})


def drawn_by_coco(polygons, height=HEIGHT, width=WIDTH):
    return coco.decode(coco.merge(coco.frPyObjects(polygons, height, width)))


def random_polygons(rng):
    """They cross themselves, each other and the image's edges."""
    counts = rng.integers(3, 9, rng.integers(1, 4))
    return [rng.uniform(-15, 80, 2 * count).round(rng.integers(3)).tolist() for count in counts]


def rectangles(count=12):
    """Each instance is a rectangle with the value `label` in a channel of its own, in all three forms of masks."""
    rng = np.random.default_rng(0)
    columns = {name: [] for name in ("image", "masks", "boxes", "labels", "points")}
    for index in range(count):
        starts = rng.integers(0, 30, (index % 4, 2))
        boxes = np.hstack([starts, starts + rng.integers(6, 18, starts.shape)])
        dense = np.zeros((3, HEIGHT, WIDTH), np.uint8)
        segmentations = []
        for number, (left, top, right, bottom) in enumerate(boxes.tolist()):
            dense[number, top:bottom, left:right] = 1
            polygon = [[left, top, right, top, right, bottom, left, bottom]]
            segmentations.append(coco.encode(np.asfortranarray(dense[number])) if number == 1 else polygon)
        columns["image"].append(255 * dense.transpose(1, 2, 0))
        columns["masks"].append(hr.Masks.encode(segmentations))
        columns["boxes"].append(np.float32(boxes))
        columns["labels"].append(np.arange(len(boxes)))
        inner_corners = (boxes + np.array([2, 2, -2, -2])).reshape(-1, 2, 2)
        columns["points"].append(np.float32(np.dstack([inner_corners, np.full((len(boxes), 2), 2)])))
    return hr.from_arrays(columns)


def test_polygons_have_the_pixels_of_pycocotools():
    rng = np.random.default_rng(1)
    instances = [random_polygons(rng) for _ in range(400)]
    masks = with_masks([hr.Masks.encode(instances)]).transform(MASKS, T.DrawMasks())[0]["masks"]
    assert masks.dtype == np.uint8
    assert np.array_equal(masks, [drawn_by_coco(polygons) for polygons in instances])


def test_polygons_are_drawn_once_after_all_moves():
    rng = np.random.default_rng(2)
    instances = [[rng.uniform(0, HEIGHT, 10).round(2).tolist()] for _ in range(20)]
    small = with_masks([hr.Masks.encode(instances)]).transform(MASKS, T.Resize(12))
    renamed = small.shuffle().rename_columns(masks="shapes").transform("image", T.ColorJitter(0.1))
    large = renamed.transform("image", T.RandomChoice([T.Resize(96), T.Resize((96, 128))]))
    expected = [drawn_by_coco([[2 * number for number in polygon]], 96, 128) for (polygon,) in instances]
    assert np.array_equal(next(iter(large.batch(1).to_numpy()))["shapes"][0], expected)
    assert small[0]["masks"].shape == (20, 12, 16)


def test_polygons_in_shares():
    masks = hr.Masks.encode([[[0.25, 0.25, 0.75, 0.25, 0.5, 1]]], normalized=True)
    drawn = with_masks([masks]).transform(MASKS, T.DrawMasks())[0]["masks"]
    assert np.array_equal(drawn, [drawn_by_coco([[16, 12, 48, 12, 32, 48]])])


@pytest.mark.parametrize(
    "ops",
    [
        [T.DrawMasks()],
        [T.Resize((80, 128))],
        [T.Resize(24), T.RandomHorizontalFlip(1)],
        [T.RandomCrop(20), T.Pad(9), T.RandomRot90()],
        [T.RandomAffine(40, (0.2, 0.2)), T.RandomVerticalFlip(1)],
    ],
    ids=str,
)
def test_runs_and_arrays_move_as_a_map_does(ops):
    dense = np.uint8(np.random.default_rng(3).random((3, HEIGHT, WIDTH)) < [[[0]], [[0.5]], [[1]]])
    runs = [coco.encode(np.asfortranarray(mask)) for mask in dense]
    runs[0] = {"size": [HEIGHT, WIDTH], "counts": [HEIGHT * WIDTH]}
    runs[1]["counts"] = runs[1]["counts"].decode()
    columns = {"map": [dense.transpose(1, 2, 0)], "runs": [hr.Masks.encode(runs)], "bools": [dense > 0]}
    roles = {"map": hr.Mask(), "runs": hr.Masks(), "bools": hr.Masks(), "bright": hr.Masks()}
    sample = hr.from_arrays(columns | {"bright": [255 * np.int64(dense)]}).transform(roles, *ops)[0]
    assert np.array_equal(sample["runs"], sample["map"].transpose(2, 0, 1))
    assert np.array_equal(sample["bools"], sample["runs"])
    assert np.array_equal(sample["bright"], 255 * sample["runs"])


@pytest.mark.parametrize(
    "ops",
    [
        [T.RandomCrop(20), T.Pad(12), T.RandomHorizontalFlip()],
        [T.ScaleJitter(64, (0.8, 2)), T.RandomCrop(56, pad_if_needed=True)],
        [T.RandomZoomOut(side_range=(1, 2)), T.RandomIoUCrop(), T.Resize((60, 60))],
        [T.RandomRot90(), T.LetterBox(80, 0)],
    ],
    ids=str,
)
def test_annotations_stay_on_their_objects(ops):
    seen = 0
    for sample in rectangles().transform(ALL, *ops):
        instances = (sample[name] for name in ("labels", "boxes", "masks", "points"))
        for label, box, mask, points in zip(*instances, strict=True):
            shown = sample["image"][..., label]
            assert mask[shown > 230].all()
            assert not mask[shown < 10].any()
            ys, xs = np.nonzero(mask)
            assert np.allclose(box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1)
            for x, y, visibility in points.tolist():
                assert (box[0] <= x <= box[2] and box[1] <= y <= box[3]) if visibility else x == y == 0
            seen += 1
    assert seen > 5


def test_a_crop_drops_an_instance_from_all_columns():
    sample = rectangles().subset([3])
    boxes = sample[0]["boxes"]
    cropped = sample.transform(ALL, T.CenterCrop((4, 64)))[0]
    left = np.flatnonzero((boxes[:, 1] < 26) & (boxes[:, 3] > 22))
    assert 0 < len(left) < 3
    assert cropped["labels"].tolist() == left.tolist()
    assert (cropped["masks"].shape, cropped["points"].shape) == ((len(left), 4, 64), (len(left), 2, 3))


def test_batches_are_ragged_or_padded_to_the_images():
    fixed = rectangles().transform(ALL, T.LetterBox(32))
    assert fixed.schema["masks"] == hr.Feature("uint8", (None, 32, 32))
    assert fixed.batch(4)[0]["masks"].lengths.tolist() == [0, 1, 2, 3]
    assert fixed.batch(1)[0]["points"].values.shape == (0, 2, 3)

    images = [np.zeros((side, side, 3), np.uint8) for side in (30, 10)]
    masks = [b"", hr.Masks.encode([[[0, 0, 9, 0, 9, 9]]])]
    padded = with_masks(masks, images).transform(MASKS, T.RandomHorizontalFlip()).batch(2, pad=0)[0]
    assert padded["masks"].shape == (2, 1, 30, 30)


def test_datasets_with_masks_of_different_sizes_share_a_padded_batch():
    parts = [rectangles(4).transform(ALL, T.LetterBox(side)) for side in (16, 24)]
    masks = hr.concat(parts).batch(8, pad=0)[0]["masks"]
    assert masks.shape == (8, 3, 24, 24)
    assert np.array_equal(masks[3, :, :16, :16], parts[0][3]["masks"])


def test_a_function_gets_drawn_masks():
    shapes = []

    def look(image, masks):
        shapes.append(masks.shape)
        return image, masks

    with_masks([hr.Masks.encode([[]])]).transform(MASKS, T.Resize(24), look, T.Resize(12))[0]
    assert shapes[-1] == (1, 24, 32)


@pytest.mark.parametrize(
    ("masks", "cause"),
    [
        (b"not masks", "not masks that hr.Masks.encode has made"),
        (hr.Masks.encode([[[0, 0, 4, 4, 0, 4]]])[:-4], "not masks that hr.Masks.encode has made"),
        (hr.Masks.encode([{"size": [2, 3], "counts": [6]}]), "a mask is 2 x 3, but the image is 48 x 64"),
        (np.full((1, HEIGHT, WIDTH), 0.5), "must be whole"),
        (np.arange(HEIGHT * WIDTH).reshape(1, HEIGHT, WIDTH) % 3, "has 1 and 2. A map of classes"),
    ],
    ids=range(5),
)
def test_bad_masks_name_their_record(masks, cause):
    empty = b"" if isinstance(masks, bytes) else masks[:0]
    with pytest.raises(hr.RecordError, match=f"record 1, column 'masks': .*{cause}"):
        with_masks([empty, masks]).transform(MASKS, T.Resize(8)).batch(2)[0]


@pytest.mark.parametrize(
    ("segmentation", "cause"),
    [
        ([0, 0, 4, 4, 0, 4], "list of polygons"),
        ([[0, 0, 4]], "pairs of x and y"),
        ([[0, 0, 4, np.nan]], "not finite"),
        ({"size": [2, 2], "counts": [1, 2]}, "add up to 3"),
        ({"size": [2, 2], "counts": [5, -1]}, "not negative"),
        ({"size": [2, 2], "counts": "é"}, "compressed form"),
        ({"segmentation": []}, "need 'size' and 'counts'"),
    ],
)
def test_bad_segmentations(segmentation, cause):
    with pytest.raises(ValueError, match=f"Segmentation 1 .*{cause}"):
        hr.Masks.encode([[], segmentation])


def test_instances_must_match_their_boxes():
    scenes = hr.zip([with_masks([hr.Masks.encode([[], []])]), hr.from_arrays({"boxes": [[[0, 0, 9, 9]]]})])
    with pytest.raises(hr.RecordError, match="2 instances, but 'boxes' has 1"):
        scenes.transform(MASKS | {"boxes": hr.Boxes()}, T.Resize(8))[0]
    assert len(scenes.transform(MASKS | {"boxes": hr.Boxes(unrelated="masks")}, T.Resize(8))[0]["masks"]) == 2
    with pytest.raises(ValueError, match="could belong to 'a' or to 'b'"):
        scenes.transform(MASKS | {"a": hr.Boxes(), "b": hr.Boxes()}, T.Resize(8))


def test_what_would_leave_instances_behind_is_refused():
    class Shift(T.Op):
        is_geometric = True

    scenes = with_masks([hr.Masks.encode([[]])])
    with pytest.raises(TypeError, match=r"cannot move hr\.Masks"):
        scenes.transform(MASKS, Shift())
    with pytest.raises(ValueError, match="would repeat objects"):
        scenes.transform(MASKS, T.Pad(2, padding_mode="reflect"))
    with pytest.raises(ValueError, match="has moved 'image' without 'masks'"):
        scenes.transform("image", T.Resize(8)).transform(MASKS, T.DrawMasks())
    with pytest.raises(ValueError, match=r"'points' has a value for each box.*hr\.Keypoints"):
        rectangles().transform(MASKS | {"boxes": hr.Boxes(follow="labels")}, T.RandomCrop(8))


def with_points(points):
    return hr.from_arrays({"image": np.zeros((len(points), 20, 40, 3), np.uint8), "points": points})


def test_each_mirroring_trades_the_paired_points():
    face = with_points([[[5, 8], [9, 7], [7, 12]]])
    roles = {"image": hr.Image(), "points": hr.Keypoints([(0, 1)])}
    assert face.transform(roles, T.RandomHorizontalFlip(1))[0]["points"].tolist() == [[30, 7], [34, 8], [32, 12]]
    half_turn = face.transform(roles, T.RandomHorizontalFlip(1), T.RandomVerticalFlip(1))
    assert half_turn[0]["points"].tolist() == [[34, 11], [30, 12], [32, 7]]
    with pytest.raises(ValueError, match="which keypoints trade places"):
        face.transform(roles | {"points": hr.Keypoints()}, T.RandomHorizontalFlip())
    with pytest.raises(hr.RecordError, match="names point 3, but there are only 3"):
        face.transform(roles | {"points": hr.Keypoints([(0, 3)])}, T.Resize(8))[0]


def test_points_that_leave_the_image():
    roles = {"image": hr.Image(), "points": hr.Keypoints()}
    ops = T.CenterCrop(20), T.Pad(10)
    visible = with_points([[[[5, 8, 2], [20, 8, 1], [0, 0, 0]]]]).transform(roles, *ops)
    assert visible[0]["points"].tolist() == [[[0, 0, 0], [20, 18, 1], [0, 0, 0]]]
    assert with_points([[[5, 8]]]).transform(roles, ops[0])[0]["points"].tolist() == [[-5, 8]]
    shares = with_points([[[0.5, 0.25]]]).transform(roles | {"points": hr.Keypoints(normalized=True)}, *ops)
    assert shares[0]["points"].tolist() == [[0.5, 0.375]]


def test_instances_stay_ragged_after_a_function():
    scenes = rectangles().map(dict)
    for op in (T.LetterBox(16), T.Mosaic(16)):
        batch = scenes.transform(ALL, op).batch(4)[0]
        assert batch["points"].lengths.tolist() == batch["masks"].lengths.tolist() == batch["boxes"].lengths.tolist()


def test_a_source_may_give_the_roles(monkeypatch):
    scenes = rectangles()
    expected = scenes.transform(ALL, T.RandomCrop(20))[3]
    monkeypatch.setattr(scenes._node.source, "roles", ALL, raising=False)
    sample = scenes.transform("image", T.RandomCrop(20))[3]
    assert all(np.array_equal(sample[name], value) for name, value in expected.items())


def test_preview_draws_masks_and_points():
    scenes = with_masks([hr.Masks.encode([[[0, 0, 32, 0, 32, 48, 0, 48]]])])
    scenes = hr.zip([scenes, hr.from_arrays({"points": [[[[48, 24, 2], [60, 40, 0]]]]})])
    roles = MASKS | {"points": hr.Keypoints()}
    for op in (T.DrawMasks(), T.ColorJitter()):
        sheet = np.asarray(scenes.transform(roles, op).preview())
        picture = sheet[8 : 8 + 96, 8 : 8 + 128].any(axis=2)
        assert picture[:, :64].all()
        assert picture[48, 96]
        assert 0 < picture[:, 64:].sum() < 30
