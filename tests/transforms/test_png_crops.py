"""A crop of a PNG stops after its last row, and still equals Pillow's."""

import struct
import zlib

import numpy as np
import pytest
from support import applied, encoded, picture, pillow_pixels, shared_files, variations

import headrace as hr
import headrace.transforms as T


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png_of(rows, width, channels, piece=50, height=None, end=True):
    """Takes rows as they are stored, each with its predictor first."""
    header = struct.pack(">IIBBBBB", width, height or len(rows), 8, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    stream = zlib.compress(rows.tobytes())
    data = b"".join(chunk(b"IDAT", stream[start : start + piece]) for start in range(0, len(stream), piece))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b"") + data + chunk(b"IEND", b"") * end


def noise(width, channels, predictors, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.integers(0, 256, (40, 1 + width * channels), np.uint8)
    rows[:, 0] = rng.choice(predictors, 40)
    return rows


def assert_crops_are_those_of_the_whole(file, decode, whole):
    crop = T.RandomCrop(tuple((side + 2) // 3 for side in whole.shape[:2]))
    assert np.array_equal(applied(file, decode), whole)
    assert np.array_equal(variations(file, decode, crop, count=12), variations(whole, crop, count=12))


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("predictors", [[0], [1], [2], [3], [4], [0, 1, 2, 3, 4, 4, 4, 3, 2]], ids=str)
@pytest.mark.parametrize(("mode", "channels"), [("L", 1), ("RGB", 3), ("RGBA", 4)])
@pytest.mark.parametrize("width", [1, 37])
def test_every_predictor(predictors, mode, channels, width):
    file = png_of(noise(width, channels, predictors), width, channels, piece=1 if width == 1 else 50)
    assert_crops_are_those_of_the_whole(file, T.DecodeImage(mode), pillow_pixels(file, mode))


@pytest.mark.parametrize("path", shared_files("pngsuite/[!x]*.png"))
@pytest.mark.parametrize(
    "decode", [T.DecodeImage(), T.DecodeImage("GRAY"), T.DecodeImage("RGBA", dtype="uint16")], ids=repr
)
def test_crops_of_the_png_suite(path, decode):
    assert_crops_are_those_of_the_whole(path.read_bytes(), decode, applied(path.read_bytes(), decode))


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("mode", ["RGB", "GRAY"], ids=["own rows", "libpng"])
def test_rows_below_the_crop_are_not_inflated(mode):
    """The stream lacks them, under correct checksums, so only a decoder that stops early succeeds."""
    rows = noise(30, 3, [4])
    short, ops = png_of(rows[:26], 30, 3, height=40), (T.DecodeImage(mode), T.CenterCrop(10))
    assert np.array_equal(applied(short, *ops), applied(png_of(rows, 30, 3), *ops))
    with pytest.raises(hr.RecordError, match="cannot be decoded"):
        applied(short, T.DecodeImage(mode, verify=True), T.CenterCrop(10))


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("mode", ["RGB", "GRAY"], ids=["own rows", "libpng"])
def test_damage_below_the_crop_is_still_found(mode):
    file = png_of(noise(30, 3, [4]), 30, 3)
    last_pieces = file.rindex(b"IDAT", 0, -200)
    flipped, renamed = bytearray(file), bytearray(file)
    flipped[last_pieces + 10] ^= 1
    renamed[last_pieces] ^= 32
    for damaged in (file[: last_pieces - 4], file[:-100], bytes(flipped), bytes(renamed)):
        with pytest.raises(hr.RecordError, match="cannot be decoded"):
            applied(damaged, T.DecodeImage(mode), T.CenterCrop(2))


def test_odd_but_whole_files_decode_and_wrong_predictors_do_not():
    rows = noise(30, 3, [1, 4])
    expected = pillow_pixels(png_of(rows, 30, 3))
    assert_crops_are_those_of_the_whole(png_of(rows, 30, 3, end=False), T.DecodeImage(), expected)
    assert_crops_are_those_of_the_whole(png_of(rows, 30, 3) + b"trailer", T.DecodeImage(), expected)
    rows[20, 0] = 5
    with pytest.raises(hr.RecordError, match="cannot be decoded"):
        applied(png_of(rows, 30, 3), T.DecodeImage(), T.CenterCrop(10))


def test_a_huge_header_is_refused_even_for_a_small_crop():
    with pytest.raises(hr.RecordError, match="above the limit of 268435456 pixels"):
        applied(png_of(noise(30, 3, [0]), 50_000, 3, height=50_000), T.DecodeImage(), T.RandomCrop(8))


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("layout", [[], [T.ChannelsFirst()]], ids=["last", "first"])
def test_a_large_batch_of_floats_equals_its_single_samples(layout):
    """Large outputs are stored around the CPU's caches."""
    frames = hr.from_arrays({"x": [encoded(picture(310, 320), "PNG")]}).transform("x", T.DecodeImage()).cache()
    ops = T.RandomCrop(301), T.RandomVerticalFlip(), T.RandomHorizontalFlip(), T.Normalize((0.1, 0.2, 0.3), 0.7)
    crops = frames.repeat(9).transform("x", *ops, *layout)
    assert np.array_equal(crops.batch(9)[0]["x"], [crops[index]["x"] for index in range(9)])
