"""`headrace convert --tile-jpeg`."""

import io
import re

import numpy as np
import pytest
from PIL import Image
from support import (
    SHARED,
    applied,
    encoded,
    headrace_command,
    needs_shared,
    picture,
    pillow_pixels,
    plain,
    shared_files,
    tensorflow,
    write_files,
)

import headrace as hr
import headrace.transforms as T
from headrace._cli.commands.tiling import Tile

PHOTO = picture(120, 190)


def tiled(file):
    return Tile().apply(file, None)


def interval_of(file):
    found = re.search(rb"\xff\xdd\x00\x04(..)\xff\xda", file, re.DOTALL)
    return int.from_bytes(found[1]) if found else None


def crops(dataset):
    ops = T.DecodeImage(), T.RandomResizedCrop(32), T.RandomHorizontalFlip()
    return plain(list(dataset.repeat(3).transform("image", *ops).batch(16)))


def test_convert_gives_the_same_batches_from_standard_files(tmp_path):
    jpegs = {f"a/{n}.jpg": encoded(PHOTO, subsampling=n, quality=90) for n in range(3)}
    jpegs["a/progressive.jpg"] = encoded(PHOTO, progressive=True, quality=95)
    photos = write_files(tmp_path / "photos", {**jpegs, "b/other.png": encoded(PHOTO, "PNG")})
    code, output = headrace_command("convert", photos, tmp_path / "tiled", "--tile-jpeg")
    assert (code, "100.0% of the JPEGs are tiled" in output) == (0, True), output
    assert crops(hr.read_tfrecord(tmp_path / "tiled")) == crops(hr.read_images(photos))

    tf = tensorflow()
    records = tf.data.TFRecordDataset(list(map(str, (tmp_path / "tiled").glob("*.tfrecord"))))
    *files, png = (tf.io.parse_single_example(r, {"image": tf.io.FixedLenFeature((), tf.string)}) for r in records)
    assert png["image"].numpy() == encoded(PHOTO, "PNG")
    for file, original in zip((file["image"].numpy() for file in files), jpegs.values(), strict=True):
        assert interval_of(file)
        np.testing.assert_array_equal(tf.io.decode_jpeg(file), tf.io.decode_jpeg(original))


def test_shrinking_comes_first_and_damage_is_kept_and_reported(tmp_path):
    cut = encoded(picture(90, 90))[:-500]
    photos = write_files(tmp_path / "photos", {"a/big.jpg": encoded(picture(300, 400)), "a/cut.jpg": cut})
    code, output = headrace_command("convert", photos, tmp_path / "out", "--tile-jpeg", "--max-side", 128)
    assert (code, "50.0% of the JPEGs" in output, "headrace verify" in output) == (0, True, True), output
    big, kept = (sample["image"] for sample in hr.read_tfrecord(tmp_path / "out"))
    assert (pillow_pixels(big).shape, bool(interval_of(big)), kept) == ((96, 128, 3), True, cut)


def test_data_without_images_is_refused(tmp_path):
    hr.from_arrays({"id": np.arange(3)}).write_tfrecord(tmp_path / "in")
    code, output = headrace_command("convert", tmp_path / "in", tmp_path / "out", "--tile-jpeg")
    assert (code, "--tile-jpeg was given, but no column" in output) == (1, True)


def test_metadata_and_trailing_bytes_stay():
    exif = Image.Exif()
    exif[0x0112] = 6
    original = encoded(PHOTO, exif=exif, icc_profile=bytes(70_000), comment="note", dpi=(300, 200)) + b"video"
    file = tiled(original)
    assert (bool(interval_of(file)), file.endswith(b"\xff\xd9video")) == (True, True)
    ours, theirs = (Image.open(io.BytesIO(each)) for each in (file, original))
    assert (ours.applist, ours.quantization, ours.layer) == (theirs.applist, theirs.quantization, theirs.layer)


def test_tiles_widen_until_the_file_is_small_enough():
    intervals = []
    for quality in (95, 50, 20):
        original = encoded(picture(96, 768), quality=quality, optimize=True, subsampling=0)
        file = tiled(original)
        assert len(file) <= 1.08 * len(original)
        intervals.append(interval_of(file))
    assert intervals == sorted(intervals)
    assert intervals[0] < intervals[-1]


def without_last_scans(file):
    return file[: [match.start() for match in re.finditer(rb"\xff\xda", file)][4]] + b"\xff\xd9"


@pytest.mark.parametrize(
    "file",
    [
        encoded(picture(200, 24)),
        encoded(np.zeros((512, 512, 3), np.uint8), optimize=True),
        encoded(PHOTO, restart_marker_blocks=3),
        encoded(PHOTO, "MPO", save_all=True, append_images=[Image.fromarray(PHOTO)]),
        without_last_scans(encoded(PHOTO, progressive=True)) + bytes(20_000),
    ],
    ids=["too narrow", "would grow", "tiled already", "several pictures", "smoothed when decoded"],
)
def test_some_files_keep_their_bytes(file):
    assert tiled(file) == file


def test_markers_that_the_decoder_cannot_jump_to_are_written_again():
    sound = encoded(PHOTO, restart_marker_blocks=2, quality=95)
    for odd in (sound[:-2], sound[:-2] + b"\xff\xd7\xff\xd9", sound.replace(b"\xff\xd3", b"\xff\xff\xd3")):
        assert tiled(odd) == tiled(encoded(PHOTO, quality=95))


def test_a_cut_file_with_markers_is_reported_and_not_counted_as_tiled():
    cut, op = encoded(PHOTO, restart_marker_blocks=2)[:-500], Tile()
    assert op.apply(cut, None) == cut
    assert (op.summary().startswith("0.0% of the JPEGs"), "headrace verify" in op.summary()) == (True, True)


def test_a_file_that_decodes_is_not_called_damaged_for_what_follows_its_scan():
    odd, op = encoded(PHOTO)[:-2] + encoded(PHOTO), Tile()
    np.testing.assert_array_equal(applied(odd, T.DecodeImage(verify=True)), pillow_pixels(encoded(PHOTO)))
    assert (op.apply(odd, None), "headrace verify" in op.summary()) == (odd, False)


def test_lists_of_frames():
    frame = encoded(PHOTO)
    assert tiled([frame, b""]) == [tiled(frame), b""] != [frame, b""]


@needs_shared
@pytest.mark.parametrize("path", shared_files("jpegn/*", "pillow/*.jpg"))
def test_corpus(path):
    original = path.read_bytes()
    file = tiled(original)
    assert len(file) <= 1.08 * len(original)
    np.testing.assert_array_equal(pillow_pixels(file), pillow_pixels(original))
    assert crops(hr.from_arrays({"image": [file] * 20})) == crops(hr.from_arrays({"image": [original] * 20}))


@needs_shared
def test_real_photos():
    photos = hr.read_images(SHARED / "photos")
    files = photos.transform("image", Tile()).cache()
    assert crops(files) == crops(photos)
    assert sum(bool(interval_of(sample["image"])) for sample in files) > 0.95 * len(photos)
