"""Clips of video files with the other ops, from TFDS, with a cache and on a device."""

import runpy
import sys
from functools import partial

import numpy as np
import pytest
import torch
from support import ROOT, encoded, write_files, write_tfds
from video_files import moving_picture, video

import headrace as hr
import headrace.transforms as T

OPS = [
    T.RandomRotation(40),
    T.RandomRotation(40, "bilinear", expand=True),
    T.TimmRandAugment("rand-m9-n4-mstd0.5-inc1"),
    T.RandomSolarize(100),
    T.RandomGrayscale(0.5),
    T.ScaleJitter(32),
    T.LetterBox(40),
    T.RandomZoomOut(),
    T.ResizeToBucket([(32, 32), (24, 40)], "random"),
]
FILES = [video(4), video(4, rotation=(90, False))] * 3
FIRST_FRAMES = T.DecodeVideo(3, start=0)


def from_files():
    return hr.from_arrays({"x": FILES, "label": np.arange(6) % 2}), FIRST_FRAMES


def from_lists():
    frames = [encoded(moving_picture(number), "PNG") for number in range(3)]
    return hr.from_arrays({"x": [frames] * 6, "label": np.arange(6) % 2}), T.DecodeImage()


def last_frames(source, decode):
    """The last frame of each clip, as a dataset of images."""
    frames = [sample["x"][-1] for sample in source.transform("x", decode)]
    return hr.from_arrays({"x": frames, "label": np.arange(6) % 2})


def column_of(dataset, name="x", **options):
    return list(dataset.to_numpy(name, seed=3, **options))


def apart(dataset):
    return dataset.map(lambda sample: sample, features=dataset.schema)


@pytest.mark.parametrize("op", OPS, ids=repr)
@pytest.mark.parametrize("make", [from_files, from_lists])
def test_each_frame_is_as_an_image_with_the_same_draw(make, op):
    source, decode = make()
    clips = column_of(source.transform("x", decode, op))
    images = column_of(last_frames(source, decode).transform("x", op))
    for clip, image in zip(clips, images, strict=True):
        assert len(clip) == 3
        np.testing.assert_array_equal(clip[-1], image, strict=True)


@pytest.mark.parametrize("make", [from_files, from_lists])
def test_noise_is_as_on_decoded_clips(make):
    source, decode = make()
    ops = T.RandomCrop(9), T.GaussianNoise(), T.RandomHorizontalFlip()
    expected = column_of(apart(source.transform("x", decode)).transform("x", *ops))
    np.testing.assert_array_equal(column_of(source.transform("x", decode, *ops)), expected)


@pytest.mark.parametrize("make", [from_files, from_lists])
def test_views_and_mixing(make):
    def mixed_views(dataset):
        views = dataset.views("x", {"crops": (2, [T.RandomResizedCrop(8), T.RandomSolarize(100)])})
        batches = dataset.transform("x", T.RandomCrop(8)).batch(6).transform(["x", "label"], T.MixUp(num_classes=2))
        return column_of(views.batch(6), "crops")[0], column_of(batches)[0]

    source, decode = make()
    crops, mixed = mixed_views(source.transform("x", decode))
    expected_crops, expected_mixed = mixed_views(last_frames(source, decode))
    np.testing.assert_array_equal(crops[:, :, -1], expected_crops)
    np.testing.assert_array_equal(mixed[:, -1], expected_mixed)


def training_clips(videos):
    ops = T.DecodeVideo(2), T.RandomResizedCrop(8), T.Normalize()
    return videos.shuffle().transform("file", *ops).batch(2)


@pytest.fixture
def videos(tmp_path):
    files = {f"videos/{number % 2}/{number}.mp4": video(8 + number % 2) for number in range(5)}
    write_files(tmp_path, files | {"videos/1/a.avi": video(format="avi", codec="mpeg4")})
    return hr.read_folder(tmp_path / "videos", [".mp4", ".avi"])


def test_cached_files_give_new_clips_in_each_epoch(videos, tmp_path):
    plain = training_clips(videos).to_numpy("file", seed=3)
    cached = training_clips(videos.cache(tmp_path / "cache")).to_numpy("file", seed=3)
    epochs = [list(cached), list(cached)]
    np.testing.assert_array_equal(epochs, [list(plain), list(plain)])
    assert not np.array_equal(*epochs)


def test_the_device_gives_the_hosts_clips(videos, simulated):
    loader = training_clips(videos).to_torch("file", seed=3, device="cuda")
    assert "on the device" in loader.explain()
    np.testing.assert_array_equal([batch.numpy() for batch in loader], column_of(training_clips(videos), "file"))


def test_a_folder_that_tfds_wrote(tmp_path):
    import tensorflow_datasets as tfds

    clips = [np.stack([moving_picture(number) for number in range(count)]) for count in (3, 2)]
    features = tfds.features.FeaturesDict({"video": tfds.features.Video((None, 48, 64, 3))})
    write_tfds(tmp_path, features, {"train": [[{"video": clip} for clip in clips]]})
    decoded = hr.read_tfds(tmp_path, "train").transform("video", T.DecodeImage(), T.CenterCrop(16))
    for sample, clip in zip(decoded, clips, strict=True):
        np.testing.assert_array_equal(sample["video"], clip[:, 16:32, 24:40])


def test_the_example_learns_which_way_the_bars_move(monkeypatch, capsys, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    monkeypatch.setattr(sys, "argv", ["video_classes.py"])
    runpy.run_path(str(ROOT / "examples/video_classes.py"), run_name="__main__")
    assert "32 of 32 centre clips" in capsys.readouterr().out
