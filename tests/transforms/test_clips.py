"""Named axes: the frames of a clip share one draw, and what is no image is refused."""

import numpy as np
import pytest
from support import picture

import headrace as hr
import headrace.transforms as T
from headrace import _native

COLOUR, GREY = "time height width channel", "time height width"
MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.4)
CLIPS = np.stack([picture(20, 24, seed=seed) for seed in range(30)]).reshape(6, 5, 20, 24, 3)

PIPELINES = [
    [T.RandomCrop(22, padding=3, padding_mode="reflect"), T.RandomVerticalFlip(), T.Pad(1)],
    [T.Resize(16), T.CenterCrop(12), T.RandomRot90(), T.GaussianBlur(3)],
    [T.RandomResizedCrop(10), T.RandomHorizontalFlip(), T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.ChannelsFirst()],
    [T.RandomAffine(30, interpolation="bilinear"), T.RandAugment(), T.TrivialAugmentWide(), T.ToDtype("float16")],
    [T.Grayscale(3), T.RandomApply([T.Grayscale(3)]), T.Normalize(MEAN, STD), T.RandomErasing(0.8, value="random")],
    [T.RandomChoice([T.RandomCrop(8), T.Resize((8, 8))]), T.ChannelsFirst(), T.RandomErasing(0.8)],
    [T.Grayscale(3), T.ToDtype("float64"), T.ChannelsFirst(), T.Normalize(MEAN, STD)],
    [T.RandomRot90()],
]


def column_of(dataset, name="x", **options):
    return list(dataset.to_numpy(name, seed=3, threads=0, **options))


def clips_of(values, axes=COLOUR):
    return hr.from_arrays({"x": values, "label": np.arange(len(values)) % 2}).with_axes(x=axes)


@pytest.mark.parametrize("ops", PIPELINES, ids=lambda ops: repr(ops[0]))
@pytest.mark.parametrize("axes", [COLOUR, GREY])
def test_each_frame_is_as_an_image_with_the_same_draw(ops, axes):
    clips = CLIPS if axes == COLOUR else CLIPS[..., 0]
    dataset = clips_of(clips, axes).transform("x", *ops)
    results = column_of(dataset)
    for frame in (0, 4):
        images = column_of(hr.from_arrays({"x": clips[:, frame]}).transform("x", *ops))
        for clip, image in zip(results, images, strict=True):
            np.testing.assert_array_equal(clip[frame], image, strict=True)
    feature = dataset.schema["x"]
    assert len(feature.axes) == results[0].ndim
    assert all(size in (None, real) for size, real in zip(feature.shape, results[0].shape, strict=True))


def test_a_chunk_is_one_native_call(monkeypatch):
    batches = clips_of(CLIPS).transform("x", *PIPELINES[2]).batch(6)
    render, frames = _native.render_images, []
    monkeypatch.setattr(
        _native, "render_images", lambda pixels, into: frames.append(len(pixels)) or render(pixels, into)
    )
    assert batches[0]["x"].shape == (6, 5, 3, 10, 10)
    assert frames == [30]


@pytest.mark.parametrize("cached", [False, True])
def test_clips_of_different_lengths_and_sizes(cached):
    clips = [CLIPS[0, :2], CLIPS[1, :, :16], CLIPS[2, :1, :, :12]]
    dataset = clips_of(clips).cache() if cached else clips_of(clips)
    ops = T.RandomCrop(8), T.Normalize(MEAN, STD), T.RandomErasing(1)
    last_frames = hr.from_arrays({"x": [clip[-1] for clip in clips]}).transform("x", *ops).batch(3)[0]["x"]
    for _ in range(2):
        batch = dataset.transform("x", *ops).batch(3)[0]["x"]
        assert batch.lengths.tolist() == [2, 5, 1]
        np.testing.assert_array_equal([clip[-1] for clip in batch], last_frames)


def test_an_error_names_the_clip_and_not_the_frame():
    clips = np.zeros((3, 4, 8, 8, 3), np.float32)
    clips[1, 3] = 2
    with pytest.raises(hr.RecordError, match="record 1"):
        clips_of(clips).transform("x", T.ColorJitter(0.4)).batch(3)[0]


def test_masks_and_boxes_move_with_the_clip():
    masks = np.zeros((6, 5, 20, 20), np.uint8)
    masks[..., 4:12, 6:10] = np.arange(1, 6)[:, None, None]
    columns = {"x": masks * 9, "mask": masks, "still": masks[:, 0], "boxes": np.tile([[6.0, 4, 10, 12]], (6, 1, 1))}
    roles = {"x": hr.Image(), "mask": hr.Mask(), "still": hr.Mask(), "boxes": hr.Boxes()}
    ops = T.RandomCrop(17), T.RandomRot90(), T.ChannelsFirst()
    with pytest.raises(TypeError, match=r"'mask' is beside the clip 'x'.*with_axes"):
        hr.from_arrays(columns).with_axes(x=GREY).transform(roles, *ops)
    for sample in hr.from_arrays(columns).with_axes(x=GREY, mask=GREY).transform(roles, *ops):
        np.testing.assert_array_equal(sample["x"][:, 0], sample["mask"] * 9)
        np.testing.assert_array_equal(sample["still"], sample["mask"][0])
        rows, columns = np.nonzero(sample["mask"][4])
        assert sample["boxes"].tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]


@pytest.mark.parametrize("first", [[], [T.ChannelsFirst()]])
def test_cut_mix_pastes_one_box_into_all_frames(first):
    def mixed(dataset):
        ready = dataset.transform("x", T.CenterCrop(20), *first).batch(6)
        ready = ready.transform(["x", "label"], T.MixUp(num_classes=2))
        return ready.transform(["x", "label"], T.CutMix(num_classes=2))[0]

    clips = mixed(clips_of(CLIPS[..., 0], GREY))
    images = mixed(hr.from_arrays({"x": CLIPS[:, 3, ..., 0], "label": np.arange(6) % 2}))
    np.testing.assert_array_equal(clips["x"][:, 3], images["x"])
    np.testing.assert_array_equal(clips["label"], images["label"])


def test_torchvision_takes_a_grey_clip():
    from torchvision.transforms import v2

    cropped = clips_of(CLIPS[..., 0], GREY).transform("x", v2.CenterCrop(10), T.CenterCrop(8))
    np.testing.assert_array_equal(cropped[0]["x"], CLIPS[0, :, 6:14, 8:16, 0])
    assert cropped.schema["x"] == hr.Feature("uint8", (5, 8, 8), axes=GREY)
    with pytest.raises(TypeError, match="audio"):
        clips_of(np.zeros((2, 100, 2)), "time channel").transform("x", v2.CenterCrop(2))


@pytest.mark.parametrize(
    "op", [*(op for ops in PIPELINES[:3] for op in ops), T.RandAugment(), T.RandomErasing()], ids=repr
)
def test_image_ops_refuse_audio(op):
    with pytest.raises(TypeError, match=r"audio.*time x channel"):
        clips_of(np.zeros((2, 100, 4), np.float32), "time channel").transform("x", op)


def test_value_ops_take_audio_and_go_by_the_channel_axis():
    sounds = np.random.default_rng(0).random((2, 2, 2))
    for axes, expected in (("time channel", sounds - [0.1, 0.2]), ("channel time", sounds - [[0.1], [0.2]])):
        batches = clips_of(sounds, axes).transform("x", T.Normalize((0.1, 0.2))).batch(2)
        np.testing.assert_allclose(batches[0]["x"], expected)
        with pytest.raises(TypeError, match="audio"):
            batches.transform(["x", "label"], T.CutMix(num_classes=2))
    with pytest.raises(ValueError, match="no channel axis"):
        clips_of(np.zeros((2, 4, 3, 3)), GREY).transform("x", T.Normalize(MEAN, STD))


def test_names_overrule_what_a_shape_looks_like():
    values = np.arange(2 * 3 * 8 * 8, dtype=np.uint8).reshape(2, 3, 8, 8)
    for axes, axis in ((GREY, 2), ("height width channel", 1)):
        flipped = clips_of(values, axes).transform("x", T.RandomHorizontalFlip(1))
        np.testing.assert_array_equal(flipped[0]["x"], np.flip(values[0], axis))


@pytest.mark.parametrize("shape", [(16, 32, 32), (3, 32, 32), (16, 32, 32, 3)])
def test_a_doubtful_shape_is_refused_with_the_way_to_name_it(shape):
    unnamed = hr.from_arrays({"x": np.zeros((1, *shape), np.uint8)})
    for dataset in (unnamed, unnamed.map(dict)):
        with pytest.raises((TypeError, hr.RecordError), match=r"with_axes.*time height width"):
            dataset.transform("x", T.RandomCrop(2))[0]
        named = dataset.with_axes({"x": COLOUR if len(shape) == 4 else GREY})
        assert named.transform("x", T.RandomCrop(2))[0]["x"].shape == (shape[0], 2, 2, *shape[3:])


def test_names_last_through_a_chain():
    sounds = hr.from_arrays({"x": np.zeros((2, 100, 2))}).map(dict).with_axes(x="time channel")
    later = [hr.concat([sounds, sounds]), hr.mix([sounds, sounds], count=2), sounds.filter(bool), sounds.cache()]
    for dataset in later:
        with pytest.raises(TypeError, match="audio"):
            dataset.rename_columns(x="y").transform("y", T.RandomHorizontalFlip())


def test_bad_axes():
    unnamed = hr.from_arrays({"x": CLIPS, "text": ["a"] * 6})
    for axes, cause in (
        ("time hight", "one of"),
        ("time time", "of its own"),
        (GREY, "does not fit"),
        ("", "in order"),
    ):
        with pytest.raises((TypeError, ValueError), match=cause):
            unnamed.with_axes(x=axes)
    with pytest.raises(hr.RecordError, match="does not fit the axes"):
        unnamed.map(dict).with_axes(x=GREY)[0]
    with pytest.raises(TypeError, match="needs numbers"):
        unnamed.with_axes(text="time")
    with pytest.raises(TypeError, match=r"channel x time x height x width. Reorder"):
        unnamed.with_axes(x="channel time height width").transform("x", T.Resize(4))
    with pytest.raises(ValueError, match="contradicts"):
        hr.Feature("uint8", None, channels_first=True, axes=GREY)
    with pytest.raises(ValueError, match="is both"):
        hr.concat([unnamed, unnamed.with_axes(x=COLOUR)])


def test_channels_first_is_short_for_its_axes():
    planes = hr.Feature("uint8", (3, 8, 8), axes=["channel", "height", "width"])
    assert planes == hr.Feature("uint8", (3, 8, 8), channels_first=True)
    assert planes.channels_first
    assert repr(planes) == "hr.Feature('uint8', (3, 8, 8), channels_first=True)"


@pytest.mark.parametrize("source", ["arrays", "map", "iterable"])
def test_names_survive_write_tfrecord(tmp_path, source):
    dataset = hr.from_arrays({"x": CLIPS})
    dataset = {"arrays": dataset, "map": dataset.map(dict), "iterable": hr.from_iterable(list(dataset))}[source]
    named = dataset.with_axes(x=COLOUR)
    named.write_tfrecord(tmp_path)
    stored = hr.read_tfrecord(tmp_path)
    assert stored.schema["x"] == hr.Feature("uint8", (5, 20, 24, 3), axes=COLOUR)
    expected = column_of(named.transform("x", T.RandomCrop(8)).batch(6))
    np.testing.assert_array_equal(column_of(stored.transform("x", T.RandomCrop(8)).batch(6)), expected)


def test_axes_are_part_of_a_caches_key(tmp_path):
    values = np.zeros((2, 6, 6, 6), np.uint8)
    hr.from_arrays({"x": values.reshape(2, -1)}).write_tfrecord(tmp_path / "data")
    for axes, shape in ((GREY, (6, 4, 4)), ("height width channel", (4, 4, 6))):
        assert clips_of(values, axes).transform("x", T.CenterCrop(4)).cache(tmp_path / "a")[0]["x"].shape == shape
        declared = {"x": hr.Feature("uint8", (6, 6, 6), axes=axes)}
        source = hr.read_tfrecord(tmp_path / "data", features=declared)._node.source
        assert f"axes={axes!r}" in source.cache_key()


@pytest.mark.parametrize("layout", [[], [T.ChannelsFirst()]])
@pytest.mark.parametrize("axes", [COLOUR, GREY])
def test_a_gpu_gives_the_same_clips(simulated, axes, layout):
    clips, normalize = (CLIPS, T.Normalize(MEAN, STD)) if axes == COLOUR else (CLIPS[..., :4, 0], T.Normalize(0.5))
    batches = clips_of(clips, axes).transform("x", T.RandomResizedCrop((8, 4)), *layout, normalize).batch(6)
    batches = batches.transform(["x", "label"], T.CutMix(num_classes=2))
    (ours,) = batches.to_torch("x", device="cuda", decode="gpu")
    np.testing.assert_array_equal(ours.cpu().numpy(), batches[0]["x"], strict=True)


def test_a_preview_shows_frames():
    roles = {"x": hr.Image(), "mask": hr.Mask()}
    dataset = hr.from_arrays({"x": CLIPS[..., 0], "mask": CLIPS[..., 0] // 128}).with_axes(x=GREY, mask=GREY)
    clips = dataset.transform(roles, T.CenterCrop(16))
    one_frame = hr.from_arrays({"x": CLIPS[:, 0, :16, :16, 0]})
    assert clips.preview(count=1).width > one_frame.preview(count=1).width
