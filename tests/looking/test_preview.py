"""`Dataset.preview`, by the pixels and the words of its sheets."""

import numpy as np
import pytest
from PIL import Image
from support import encoded, picture, write_files

import headrace as hr
import headrace.transforms as T
from headrace._preview.overlays import colour_of

SIDE = 128  # Images of this size are drawn as they are.
PHOTO = picture(SIDE, SIDE)
GREY = PHOTO[..., :1].repeat(3, axis=2)
BLACK = np.zeros_like(PHOTO)
IMAGENET = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class Tensor:
    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array


def one(**columns):
    return hr.from_sequence([columns])


def panel(sheet, left=0, top=0):
    return np.asarray(sheet)[8 + top :, 8 + left :][:SIDE, :SIDE]


def words(sheet):
    return sheet.info["description"].splitlines()


def bounds(pixels, colour):
    rows, columns = np.nonzero((pixels == colour).all(axis=2))
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize(
    "chain",
    [
        lambda ds: ds,
        lambda ds: ds.transform("image", IMAGENET, T.ChannelsFirst()).batch(2),
        lambda ds: ds.transform("image", T.ToDtype("float32"), T.Normalize(128, 50)),
        lambda ds: ds.transform("image", T.Normalize(), T.Normalize(0.5, 0.5)).rename_columns(image="x").cache(),
        lambda ds: ds.transform("image", IMAGENET).map(lambda sample: sample).filter(lambda sample: True).batch(2),
        lambda ds: ds.batch(2, collate=lambda samples: {"image": [Tensor(s["image"]) for s in samples]}),
        lambda ds: hr.mix([ds.transform("image", IMAGENET)] * 2),
    ],
)
def test_the_chains_constants_bring_the_pixels_back(chain):
    sheet = chain(hr.from_arrays({"image": PHOTO[None]})).preview()
    assert np.array_equal(panel(sheet), PHOTO)
    assert "stretched" not in sheet.info["description"]


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        (PHOTO[..., 0], GREY),
        (PHOTO[..., :1], GREY),
        (PHOTO.astype(np.uint16) * 257, PHOTO),
        (PHOTO.transpose(2, 0, 1) / 255, PHOTO),
        (np.dstack([PHOTO, np.full((SIDE, SIDE), 255, np.uint8)]), PHOTO),
        (encoded(PHOTO, "PNG"), PHOTO),
        (encoded(PHOTO[..., 0].astype(np.uint16) * 257, "PNG"), GREY),
        (PHOTO[::4, ::4], PHOTO[::4, ::4].repeat(4, axis=0).repeat(4, axis=1)),
    ],
    ids=range(8),
)
def test_kinds_of_image(stored, shown):
    assert np.array_equal(panel(one(image=stored).preview()), shown)


def test_unknown_ranges_are_stretched_and_faults_stand_out():
    values = np.full((SIDE, SIDE), -3.0)
    values[0, :3] = 7, np.nan, -1
    sheet = one(image=values).preview()
    assert panel(sheet)[0, :4].tolist() == [[255] * 3, [255, 0, 255], [51] * 3, [0] * 3]
    assert words(sheet)[-1] == "image: stretched from -3 (black) to 7 (white), magenta is NaN or infinite."
    scaled = hr.from_arrays({"image": PHOTO[None]}).transform("image", IMAGENET, lambda image: image * 100)
    assert "stretched" in words(scaled.preview())[-1]
    assert np.unique(panel(one(image=np.zeros((SIDE, SIDE, 4), np.uint8)).preview())).tolist() == [170, 220]


@pytest.mark.parametrize("is_stream", [False, True])
def test_it_shows_what_a_loader_delivers_with_that_seed_and_epoch(is_stream):
    samples = [{"image": picture(150, 150, seed=n)} for n in range(5)]
    source = hr.from_iterable(samples) if is_stream else hr.from_sequence(samples).shuffle()
    dataset = source.transform("image", T.RandomCrop(SIDE)).batch(2)
    first, second, _ = dataset.to_numpy(seed=3, epoch=2)
    sheet = dataset.preview(count=3, seed=3, epoch=2)
    assert np.array_equal([panel(sheet, n * (SIDE + 8)) for n in range(3)], [*first["image"], second["image"][0]])
    assert words(sheet) == ["3 samples, 128 x 128 pixels, with seed 3 in epoch 2."]


@pytest.mark.parametrize("batched", [False, True])
def test_a_generator_loses_nothing(batched):
    items = ((np.stack([PHOTO] * 2), np.array([n, n])) if batched else (PHOTO, n) for n in range(20))
    dataset = hr.from_iterable(items, batched)
    assert np.array_equal(panel(dataset.preview()), PHOTO)
    assert len(list(dataset)) == 20


def test_a_pair_is_side_by_side_at_one_size():
    small = PHOTO[::4, ::4]
    sheet = one(gt=PHOTO, lq=small).preview()
    assert np.array_equal(panel(sheet, SIDE + 2)[::4, ::4], small)
    assert words(sheet) == ["1 sample, 128 x 128 and 32 x 32 pixels, with seed 0 in epoch 0.", "Left to right: gt, lq."]
    assert np.array_equal(panel(one(gt=PHOTO, lq=small).preview(columns="lq"))[::4, ::4], small)


def test_a_mask_is_coloured_and_its_fill_is_striped():
    mask = np.zeros((112, 112), np.uint8)
    mask[:40] = 3
    roles = {"image": hr.Image(), "truth": hr.Mask(fill=255)}
    dataset = one(image=BLACK[:112, :112], truth=mask).transform(roles, T.Pad(8), IMAGENET, T.ChannelsFirst())
    pixels = panel(dataset.batch(1).preview())
    assert np.abs(pixels[8:48, 8:120] - np.array(colour_of(3)) / 2).max() <= 1
    assert not pixels[48:120, 8:120].any()
    assert np.unique(pixels[:8].reshape(-1, 3), axis=0).tolist() == [[0] * 3, [128] * 3]
    assert panel(dataset.preview(columns="truth"))[60, 60].tolist() == [64] * 3


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(
    ("format", "box"),
    [("xyxy", [8, 4, 40, 24]), ("xywh", [8, 4, 32, 20]), ("cxcywh", [24, 14, 32, 20]), ("yxyx", [4, 8, 24, 40])],
)
def test_boxes_land_on_their_pixels_in_a_padded_batch(format, box, normalized):
    boxes = np.array([box], np.float32) / (64 if normalized else 1)
    samples = [{"image": BLACK[:64, :64], "boxes": boxes}, {"image": BLACK, "boxes": boxes.repeat(2, axis=0)}]
    roles = {"image": hr.Image(), "boxes": hr.Boxes(format, normalized=normalized, unpadded=True)}
    dataset = hr.from_sequence(samples).transform(roles, T.RandomHorizontalFlip(1)).batch(2, pad=0)
    assert bounds(panel(dataset.preview()), colour_of(0)) == [24, 4, 56, 24]


def test_a_box_has_its_label_above_it_even_after_a_renaming():
    roles = {"image": hr.Image(), "boxes": hr.Boxes(follow="kinds")}
    dataset = one(image=BLACK, boxes=np.array([[20, 40, 90, 80]]), kinds=np.array([2]))
    pixels = panel(dataset.transform(roles, T.RandomHorizontalFlip(0)).rename_columns(kinds="y").preview())
    assert bounds(pixels, colour_of(2)) == [20, 24, 90, 80]
    assert len(np.unique(pixels[24:40, 20:30].reshape(-1, 3), axis=0)) > 2


def test_captions_name_classes_sizes_damage_and_soft_labels(tmp_path):
    files = {"cat/a.png": encoded(PHOTO, "PNG"), "dog/b.png": encoded(BLACK[:50], "PNG"), "dog/c.png": b"<html>"}
    photos = hr.read_images(write_files(tmp_path, files))
    assert words(photos.preview())[:9] == [
        *("cat", "a.png", "128 x 128", "dog", "b.png", "128 x 50", "cannot be decoded", "dog", "c.png")
    ]
    mixed = photos.take(2).transform("image", T.DecodeImage(), T.Resize((8, 8))).batch(2)
    mixed = mixed.transform(["image", "label"], T.MixUp(num_classes=2))
    cat, dog = mixed[0]["label"][0]
    assert set(words(mixed.preview(count=1, columns=["image", "label"]))[:2]) == {f"{cat:.0%} cat", f"{dog:.0%} dog"}


def test_any_text_stays_under_its_image():
    texts = ["W" * 100_000, "猫", "犬", "a\nb\x00\udc80"]
    sheet = hr.from_sequence([{"image": BLACK, "query_text": text} for text in texts]).preview()
    captions = [panel(sheet, n * (SIDE + 8), SIDE)[:16] for n in range(4)]
    assert all(caption.min() < 100 for caption in captions)
    assert not np.array_equal(captions[1], captions[2])
    assert (np.asarray(sheet)[: SIDE + 24, SIDE + 9 : SIDE + 14] == 245).all()


@pytest.mark.parametrize("group", [lambda episodes: episodes, lambda episodes: episodes.batch(2)])
def test_an_episode_has_a_row_for_each_class(tmp_path, group):
    files = {f"c{c}/{n}.png": encoded(BLACK[:64, :64] + 50 * c, "PNG") for c in range(4) for n in range(3)}
    decoded = hr.read_images(write_files(tmp_path, files)).transform("image", T.DecodeImage(), IMAGENET)
    episodes = decoded.episodes(4, ways=2, shots=1, queries=2)
    sheet, class_ids = group(episodes).preview(count=6), episodes[0]["class_ids"]
    for label, class_id in enumerate(class_ids):
        assert words(sheet)[3 * label :][:3] == [f"Episode 0, label {label}: c{class_id}", "support: 1", "query: 2"]
        row = np.asarray(sheet)[70 + 104 * label, 40::72, 0]
        assert row[:4].tolist() == [50 * class_id, 245, 50 * class_id, 50 * class_id]


def test_the_sheet_is_bounded_and_saved(tmp_path):
    sheet = one(image=picture(3, 3000)).repeat().preview(tmp_path / "a.png", count=10**9)
    assert (sheet.width <= 2048, sheet.height <= 4096, words(sheet)[0][:11]) == (True, True, "256 samples")
    assert np.array_equal(Image.open(tmp_path / "a.png"), sheet)


def test_mistakes_are_named(tmp_path):
    for dataset, options, message in [
        (one(tokens=np.arange(9)), {}, "needs a column of images.*'tokens' is"),
        (one(image=bytes(784)), {}, "DecodeRaw"),
        (one(image=PHOTO), {"columns": "img"}, "Did you mean 'image'"),
        (one(image=PHOTO).take(0), {}, "empty"),
        (one(image=PHOTO), {"count": 0}, "count"),
        (one(image=PHOTO), {"path": tmp_path / "sheet"}, r"\.png"),
    ]:
        with pytest.raises(ValueError, match=message):
            dataset.preview(**options)
