"""`views`: stacks of augmented views from one decode."""

import numpy as np
import pytest
from support import encoded, picture, pillow_pixels, plain

import headrace as hr
import headrace.transforms as T
from headrace import _native
from headrace._plan.reference import reference_samples

FILES = [encoded(picture(40 + index, 60 - index, seed=index)) for index in range(6)]
PHOTOS = hr.from_arrays({"image": FILES, "label": np.arange(6)})
CROPS = {"global": (2, [T.RandomResizedCrop(16)]), "local": (5, [T.RandomResizedCrop(6, (0.05, 0.4))])}


def corner_of(crop, image):
    windows = np.lib.stride_tricks.sliding_window_view(image, crop.shape)
    (top, left, *_), *_ = np.argwhere((windows == crop).all(axis=tuple(range(image.ndim, 2 * image.ndim))))
    return top, left


def test_views_replace_their_column():
    views = PHOTOS.views("image", CROPS)
    assert views.schema == {
        "label": hr.Feature("int64"),
        "global": hr.Feature("uint8", (2, 16, 16, 3)),
        "local": hr.Feature("uint8", (5, 6, 6, 3)),
    }
    assert views.batch(4)[0]["local"].shape == (4, 5, 6, 6, 3)
    assert "5 of local" in views.explain()


def test_each_view_is_another_crop_of_its_own_photo():
    views = PHOTOS.views("image", {"a": (3, [T.RandomCrop(9)]), "b": (2, [T.RandomCrop(9)])}).shuffle()
    for sample in views.to_numpy():
        photo = pillow_pixels(FILES[sample["label"]])
        assert len({corner_of(crop, photo) for crop in [*sample["a"], *sample["b"]]}) >= 4


def darker(image):
    image //= 2  # In place, which must not reach the other views.
    return image


@pytest.mark.parametrize(
    "ops",
    [
        [T.RandomResizedCrop(8), T.ColorJitter(0.4, 0.4), T.Normalize(), T.ChannelsFirst()],
        [T.RandomCrop(20), darker, T.Resize((8, 8))],
        [darker, T.RandomCrop(8), T.RandomErasing()],
        [],
    ],
)
def test_it_does_not_matter_where_the_decode_stands(ops):
    decoded = PHOTOS.transform("image", T.DecodeImage())
    chains = [
        PHOTOS.views("image", {"v": (3, ops)}),
        PHOTOS.views("image", {"v": (3, [T.DecodeImage(), *ops])}),
        decoded.views("image", {"v": (3, ops)}),
        decoded.cache().views("image", {"v": (3, ops)}),
    ]
    expected = plain(reference_samples(chains[0]._node, 6))
    for chain in chains:
        assert plain(list(chain.to_numpy())) == expected


@pytest.mark.parametrize("last_ops", [[], [darker]])
def test_each_file_is_decoded_once(monkeypatch, last_ops):
    decoded, render = [], _native.render_images

    def counting(recipe, places):
        decoded.extend(range(len(recipe) if recipe.source.mode is not None else 0))
        render(recipe, places)

    views = PHOTOS.views("image", {name: (count, [*ops, *last_ops]) for name, (count, ops) in CROPS.items()})
    monkeypatch.setattr(_native, "render_images", counting)
    views.batch(6)[0]
    assert len(decoded) == 6


@pytest.mark.parametrize("second", [T.Grayscale(3), lambda image: image[..., [0, 0, 0]]])
def test_views_with_different_ops_share_a_stack(second):
    kinds = [(1, [T.CenterCrop(8)]), (2, [T.CenterCrop(8), second])]
    batch = PHOTOS.views("image", {"v": kinds}).batch(6)[0]["v"]
    centres = PHOTOS.transform("image", T.DecodeImage(), T.CenterCrop(8))
    assert np.array_equal(batch[:, 0], centres.batch(6)[0]["image"])
    for view in (1, 2):
        assert np.array_equal(batch[:, view], centres.transform("image", second).batch(6)[0]["image"])


def test_columns_with_roles_share_each_views_draws():
    sharp = np.stack([picture(24, 32, seed=index) for index in range(3)])
    pairs = hr.from_arrays({"small": sharp[:, ::2, ::2], "sharp": sharp, "mask": sharp[..., 0]})
    roles = {"sharp": hr.Image(), "small": hr.Image(scale=0.5), "mask": hr.Mask()}
    for sample in pairs.views(roles, {"patch": (4, [T.RandomCrop(8)])}):
        assert np.array_equal(sample["patch_small"], sample["patch_sharp"][:, ::2, ::2])
        assert np.array_equal(sample["patch_mask"], sample["patch_sharp"][..., 0])
        assert len({patch.tobytes() for patch in sample["patch_sharp"]}) > 1


def test_masks_and_boxes_come_along_and_keep_their_roles_after_unbatch():
    image = np.zeros((2, 20, 20, 3), np.uint8)
    image[:, 5:15, 7:12] = 255
    boxes = np.float32([[[7, 5, 12, 15]]] * 2)
    scenes = hr.from_arrays({"image": image, "mask": image[..., 0], "boxes": boxes, "ids": [[3], [4]]})
    roles = {"image": hr.Image(), "mask": hr.Mask(), "boxes": hr.Boxes(follow="ids")}
    views = scenes.transform(roles, T.Pad(1)).views("image", {"v": (3, [T.RandomCrop(16)])})
    flipped = views.unbatch().transform("v", T.RandomHorizontalFlip(1))
    assert [sample["v_ids"].tolist() for sample in flipped] == [[3]] * 3 + [[4]] * 3
    for sample in flipped:
        rows, columns = np.nonzero(sample["v"][..., 0])
        assert sample["v_boxes"].tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
        assert np.array_equal(sample["v_mask"], sample["v"][..., 0])


def test_the_frames_of_a_clip_share_each_views_draw():
    clips = np.stack([[picture(12, 12, seed=index)] * 3 for index in range(2)])
    views = hr.from_arrays({"clip": clips}).with_axes(clip="time height width channel")
    views = views.views("clip", {"v": (4, [T.RandomCrop(5)])})
    stack = views.batch(2)[0]["v"]
    assert stack.shape == (2, 4, 3, 5, 5, 3)
    assert (stack == stack[:, :, :1]).all()
    assert views.unbatch().schema["v"].axes == ("time", "height", "width", "channel")


def test_dropping_a_stack_changes_no_other():
    views = PHOTOS.views("image", CROPS).batch(6)
    assert np.array_equal(next(iter(views.to_numpy("local"))), views[0]["local"])
    assert views.select_columns("label")[0]["label"].tolist() == list(range(6))


def test_normalizing_afterwards_follows_the_channels():
    normalize = T.Normalize((0.1, 0.5, 0.9), (1, 2, 3))
    inside = PHOTOS.views("image", {"v": (3, [T.RandomCrop(3), normalize])})
    after = PHOTOS.views("image", {"v": (3, [T.RandomCrop(3)])}).transform("v", normalize)
    np.testing.assert_allclose(after.batch(3)[0]["v"], inside.batch(3)[0]["v"], atol=1e-6)
    with pytest.raises(TypeError, match="holds several views"):
        PHOTOS.views("image", {"v": (3, [T.RandomCrop(3), T.ChannelsFirst()])}).transform("v", normalize)


def test_damage_names_its_record():
    files = [*FILES[:4], FILES[4][:-200], FILES[5]]
    views = hr.from_arrays({"image": files, "label": np.arange(6)}).views("image", CROPS).batch(6)
    with pytest.raises(hr.RecordError) as caught:
        views[0]
    assert (caught.value.record, caught.value.column) == (4, "image")


def test_a_view_that_fails_names_its_record():
    with pytest.raises(hr.RecordError) as caught:
        PHOTOS.views("image", {"v": (3, [T.RandomCrop((8, 57))])}).batch(6)[0]
    assert caught.value.record == 4


def test_views_are_previewed():
    views = PHOTOS.views("image", {"v": (2, [T.RandomCrop(32), T.Normalize(0.5, 0.5), T.ChannelsFirst()])})
    assert np.asarray(views.preview(count=2)).std() > 10


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PHOTOS.views("image", {}), "mapping of names"),
        (lambda: PHOTOS.views("image", {"v": [T.RandomCrop(4)]}), "a count and a list of ops"),
        (lambda: PHOTOS.views("image", {"v": (2, T.RandomCrop(4))}), "a count and a list of ops"),
        (lambda: PHOTOS.views("image", {"v": (0, [])}), "at least 1"),
        (lambda: PHOTOS.views("photo", CROPS), "no column 'photo'"),
        (lambda: PHOTOS.views("image", {"label": (2, [])}), "second column 'label'"),
        (lambda: PHOTOS.views("image", {"v": list(CROPS.values())}), "cannot share an axis"),
        (lambda: PHOTOS.views("image", CROPS).transform("local", T.RandomCrop(4)), "holds several views"),
        (lambda: PHOTOS.views("image", CROPS).cache(), "would repeat its first draws"),
        (lambda: PHOTOS.batch(2).views("image", CROPS), "before batch"),
    ],
)
def test_mistakes_are_explained(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_the_files_of_an_iterable_are_decoded_too():
    views = hr.from_iterable([{"image": file} for file in FILES]).views("image", CROPS)
    assert [batch["local"].shape for batch in views.unbatch("local").batch(20)] == [(20, 6, 6, 3), (10, 6, 6, 3)]
